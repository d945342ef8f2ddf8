//! How long three PyTorch ranks on the nodes of `make e2e` take to train again after one of them has crashed.

use crate::{
    nodes::{self, all_started_after},
    support::{batch::job, *},
};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use std::{env, net::TcpStream, time::Duration};

/// Each round crashes every member once, because the kubelet delays a container's second restart by 10 s.
const ROUNDS: usize = 2;
const HOSTS: [&str; 3] = ["j-1", "j-2", "j-0"];
const PER_SLOT: &str = "`restart: group` with `per-slot`";
const PEER: &str = "`ft_launcher`";
/// Runs the program after each connection to port 9001. Like the program, it says `started` once it listens.
const ON_REQUEST: &str = "while :; do nc -l -p 9001 & until netstat -ltn | grep -q :9001; do sleep 0.1; done
    echo started; wait; python /app/recovery.py; done";
const FT_LAUNCHER: &str = "PYTHONPATH=/peer exec python -m nvidia_resiliency_ext.fault_tolerance.launcher \
    --rdzv-backend=c10d --rdzv-endpoint=$MASTER_ADDR:29400 --max-restarts=9 /app/recovery.py";

pub fn on_a_new_cluster() {
    nodes::run_on_a_new_cluster("recovery-on-nodes");
}

/// Takes the measurements. Must run inside the cluster's network.
pub fn measure() {
    let api = nodes::install();
    let restart = json!({"rollcall.dev/restart": "group"});
    let per_slot = merged(restart.clone(), json!({"rollcall.dev/processes": "per-slot"}));
    let mut cases = vec![
        ("A bare start", trainer(json!({}), ON_REQUEST, None)),
        ("`restart: group` under torchrun", trainer(restart, "exec torchrun /app/recovery.py", None)),
        (PER_SLOT, trainer(per_slot, "exec python /app/recovery.py", None)),
    ];
    match env::var("PEER_FT_LAUNCHER") {
        Ok(folder) => {
            cases.push((PEER, trainer(json!({"rollcall.dev/wait-for": "group"}), FT_LAUNCHER, Some(&folder))))
        }
        Err(_) => println!("ft_launcher is left out, since PEER_FT_LAUNCHER is not set.\n"),
    }

    let mut times = vec![Vec::new(); cases.len()];
    for round in 0..ROUNDS {
        for (position, (_, job)) in cases.iter().enumerate() {
            let ns = api.namespace(&format!("recovery-{position}-{round}"));
            let data = json!({"recovery.py": include_str!("recovery.py")});
            ns.create(&json!({"kind": "ConfigMap", "metadata": {"name": "app"}, "data": data}));
            let applied = Timestamp::now();
            ns.create(job);
            all_started_after(&ns, applied);
            // Let the kubelets finish starting the pods first.
            until_steady("the pods", Duration::from_secs(2), || ns.list("Pod", ""));
            times[position].extend(HOSTS.map(|host| if position == 0 { start(&ns) } else { recover(&ns, host) }));
            nodes::remove(&api, &ns);
        }
    }

    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    let median = |times: &[f64]| times[(times.len() - 1) / 2].midpoint(times[times.len() / 2]);
    let beyond_bare = |own: &[f64]| median(own) - median(&times[0]);
    println!("| until all ranks train | median, s | fastest | slowest | beyond a bare start |\n|---|--:|--:|--:|--:|");
    for ((name, _), own) in cases.iter().zip(&times) {
        let (fastest, slowest) = (own[0], own[own.len() - 1]);
        println!("| {name} | {:.2} | {fastest:.2} | {slowest:.2} | {:.2} |", median(own), beyond_bare(own));
    }
    if let [_, _, per_slot, peer] = &times[..] {
        println!(
            "\nBeyond a bare start, {PER_SLOT} takes {:.2} times as long as {PEER}.",
            beyond_bare(per_slot) / beyond_bare(peer)
        );
    }
}

/// Starts the program in pods that are already running, and ends it again.
fn start(ns: &Namespace) -> f64 {
    let ips = HOSTS.map(|host| ip(ns, host));
    let began = Timestamp::now();
    ips.iter().for_each(|ip| connect(ip, 9001));
    let seconds = all_started_after(ns, began).0;
    let ended = Timestamp::now();
    connect(&ips[0], 9000);
    all_started_after(ns, ended);
    seconds
}

fn recover(ns: &Namespace, host: &str) -> f64 {
    connect(&ip(ns, host), 9000);
    all_started_after(ns, Timestamp::now()).0
}

fn ip(ns: &Namespace, host: &str) -> String {
    text(&ns.pod_at(host)["status"]["podIP"]).to_owned()
}

fn connect(ip: &str, port: u16) {
    drop(TcpStream::connect((ip, port)).unwrap());
}

/// A Job that runs `script` with PyTorch, and with the `peer`'s folder at `/peer`.
fn trainer(annotations: Value, script: &str, peer: Option<&str>) -> Value {
    let mut pod = nodes::member(&merged(json!({"rollcall.dev/frameworks": "torch"}), annotations), script);
    let mut volumes = vec![json!({"name": "app", "configMap": {"name": "app"}})];
    volumes.extend(peer.map(|path| json!({"name": "peer", "hostPath": {"path": path}})));
    let mount = |volume: &Value| json!({"name": volume["name"], "mountPath": format!("/{}", text(&volume["name"]))});
    pod["spec"]["containers"][0]["volumeMounts"] = volumes.iter().map(mount).collect();
    pod["spec"]["containers"][0]["image"] = "localhost/torch:e2e".into();
    pod["spec"]["volumes"] = volumes.into();
    job("j", 3, pod)
}

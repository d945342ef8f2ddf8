//! `restart: group` on the three real nodes of `make e2e`: a start, a recovery, and a program's output.

use crate::support::{batch::*, objects::IMAGE, *};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use std::{env, net::TcpStream, path::Path, process::Command};

const ROUNDS: usize = 5;
/// A program that starts and stops immediately, and crashes when it accepts a connection.
const PROGRAM: &str = "trap 'exit 0' TERM; echo started; nc -l -p 9000 & wait; exit 1";
/// Writes a million lines of 100 bytes, and then how many seconds that took.
const WRITER: &str = "read -r began _ </proc/uptime; yes $(printf %099d 0) | head -n 1000000
    read -r ended _ </proc/uptime; echo took $began $ended; sleep 3600";

pub fn on_a_new_cluster() {
    run_on_a_new_cluster("on-nodes");
}

/// Starts the cluster, and runs this program again in its network, with this `argument`.
pub fn run_on_a_new_cluster(argument: &str) {
    let mut run = Command::new(project("tests/e2e/run"));
    run.arg(rollcall().get_program()).arg("--").arg(env::current_exe().unwrap()).arg(argument);
    assert!(run.status().unwrap().success());
}

/// Installs Rollcall in that cluster.
pub fn install() -> Api {
    let state = env::var("CLUSTER_STATE").unwrap();
    let install = "upgrade --install rollcall manifests/chart --namespace rollcall-system --create-namespace --wait \
        --set image.repository=localhost/rollcall,image.tag=e2e";
    Output::of(helm().args(install.split(' ')).env("KUBECONFIG", Path::new(&state).join("kubeconfig")), "").success();
    Api::new("https://127.0.0.1:443".to_owned(), Path::new(&state))
}

/// Deletes a namespace, and waits until its pods are gone.
pub fn remove(api: &Api, ns: &Namespace) {
    api.kubectl(&["delete", "namespace", &ns.name, "--wait=false"], "").success();
    until_eq(|| ns.list("Pod", "").len(), 0);
}

/// Takes the measurements. Must run inside the cluster's network.
pub fn measure() {
    let api = install();
    let restart = json!({"rollcall.dev/restart": "group"});

    let barriers = [
        ("None", json!({})),
        ("`restart: group`", restart.clone()),
        ("`wait-for: group`", json!({"rollcall.dev/wait-for": "group"})),
    ];
    compare(&api, "barrier | from apply until all programs run", &barriers, |ns, annotations| {
        let applied = Timestamp::now();
        ns.create(&job("j", 3, member(annotations, PROGRAM)));
        all_started_after(ns, applied).0
    });

    let mut recoveries = vec![("`restart: group`", job("j", 3, member(&restart, PROGRAM)))];
    match env::var("PEER_JOBSET") {
        Ok(start) => {
            Output::of(Command::new("sh").args(["-c", &start]), "").success();
            recoveries.insert(0, ("JobSet's recreation", recreated_job_set()));
        }
        Err(_) => println!("JobSet is left out, since PEER_JOBSET is not set.\n"),
    }
    compare(&api, "recovery | from a crash until all programs run", &recoveries, |ns, parent| {
        let applied = Timestamp::now();
        ns.create(parent);
        let worker = all_started_after(ns, applied).1.remove(1);
        // Let the kubelets finish starting the pods first.
        until_steady("the pods", std::time::Duration::from_secs(2), || ns.list("Pod", ""));
        drop(TcpStream::connect((text(&ns.get("Pod", &worker)["status"]["podIP"]), 9000)).unwrap());
        all_started_after(ns, Timestamp::now()).0
    });

    compare(
        &api,
        "output | a million lines",
        &[("Without the agent", json!({})), ("Through it", restart)],
        |ns, annotations| {
            ns.create(&job("j", 1, member(annotations, WRITER)));
            let pod = ns.pod_at("j-0");
            let line = until("the last line", || log(ns, &pod, "tailLines=1"), |line| line.starts_with("took"));
            let times: Vec<f64> = line.split_whitespace().skip(1).map(|time| time.parse().unwrap()).collect();
            times[1] - times[0]
        },
    );
}

/// Prints a table with the median seconds of each case. The cases are interleaved, and each round uses a new namespace.
fn compare(api: &Api, headings: &str, cases: &[(&str, Value)], measure: impl Fn(&Namespace, &Value) -> f64) {
    let mut times = vec![Vec::new(); cases.len()];
    for round in 0..ROUNDS {
        for (position, (_, case)) in cases.iter().enumerate() {
            let ns = api.namespace(&format!("{}-{position}-{round}", headings.split(' ').next().unwrap()));
            times[position].push(measure(&ns, case));
            remove(api, &ns);
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    println!("| {headings}, s | slowest | ratio |\n|---|--:|--:|--:|");
    for ((name, _), own) in cases.iter().zip(&times) {
        let median = own[ROUNDS / 2];
        println!("| {name} | {median:.2} | {:.2} | {:.2} |", own[ROUNDS - 1], median / times[0][ROUNDS / 2]);
    }
    println!();
}

/// A pod template whose pods each take a node of their own.
pub fn member(annotations: &Value, script: &str) -> Value {
    let apart = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {}});
    json!({"metadata": {"annotations": annotations}, "spec": {
        "restartPolicy": "OnFailure", "terminationGracePeriodSeconds": 1,
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
        "containers": [{"name": "main", "image": IMAGE, "command": ["sh", "-c", script]}],
    }})
}

/// A JobSet without Rollcall annotations, which recreates its pods when one fails.
fn recreated_job_set() -> Value {
    let pod = merged(member(&json!({}), PROGRAM), json!({"spec": {"restartPolicy": "Never"}}));
    let jobs = merged(replicated("a", 1, 3, pod), json!({"template": {"spec": {"backoffLimit": 0}}}));
    merged(job_set("j", &[jobs]), json!({"spec": {"failurePolicy": {"maxRestarts": 3}}}))
}

fn log(ns: &Namespace, pod: &Value, options: &str) -> String {
    let log = ns.api.fetch(&ns.path("Pod", &format!("{}/log?container=main&{options}", name(pod))));
    log.map(|log| text(&log).to_owned()).unwrap_or_default()
}

/// The seconds from `since` until the last of three programs started, by the container runtime's log timestamps, and
/// the names of their pods.
pub fn all_started_after(ns: &Namespace, since: Timestamp) -> (f64, Vec<String>) {
    let started = |pod: Value| {
        let log = log(ns, &pod, "timestamps=true");
        let time: Timestamp = log.lines().rev().find_map(|line| line.strip_suffix(" started")?.parse().ok())?;
        (time > since).then(|| (time.duration_since(since).as_secs_f64(), name(&pod).to_owned()))
    };
    let look = || {
        // The timestamps do not depend on the polling interval, so poll slowly and leave the CPU to the nodes.
        std::thread::sleep(std::time::Duration::from_secs(2));
        ns.list("Pod", "").into_iter().filter_map(started).collect::<Vec<_>>()
    };
    let (times, pods): (Vec<f64>, _) = until("three programs", look, |found| found.len() == 3).into_iter().unzip();
    (times.into_iter().fold(0.0, f64::max), pods)
}

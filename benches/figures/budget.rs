//! What the objects of one namespace cost the controllers, `rollcall status`, and the other namespaces.

use crate::{
    reconcile::{Bench, in_parallel},
    support::{batch::*, jobs::*, objects::*, *},
};
use serde_json::{Value, json};
use std::{
    process::Stdio,
    time::{Duration, Instant},
};

/// Builds the object with this name.
type Make = fn(&str) -> Value;

const STORED: [(&str, usize, Make); 5] = [
    ("forged Jobs that claim 100,000 siblings", 7, forged_job),
    ("Jobs with 100,000 tolerations", 8, job_with_tolerations),
    ("ServiceAccounts with 100,000 pull secrets", 8, |name| forged_account(name, 100_000)),
    ("pods with 250 KB of annotations", 400, large_pod),
    ("MPIJobs with a spec of 1 MB", 100, large_mpi_job),
];

fn large_pod(name: &str) -> Value {
    let labels = json!({"app.kubernetes.io/managed-by": "rollcall", "rollcall.dev/controller": "mpijob"});
    let pod = json!({"kind": "Pod", "metadata": {"name": name, "labels": labels}});
    merged(unscheduled(json!({"example.k8s.io/filler": "x".repeat(250_000)})), pod)
}

fn large_mpi_job(name: &str) -> Value {
    let mut job = merged(mpijob(name, 1), json!({"spec": {"suspend": true}}));
    job["spec"]["workerTemplate"]["spec"]["containers"][0]["args"] = json!(["x".repeat(1_000_000)]);
    job
}

/// Stores each kind of costly object in a namespace of its own, and starts a process on that namespace.
pub fn stored() {
    let Bench { plane, .. } = Bench::start();
    let kubeconfig = plane.api.within("rollcall-system").kubeconfig(&plane.api.url);
    let row = |case: &str, ns: &Namespace| {
        let server = serve_with(&kubeconfig, &["--controllers=mpijob,group", "--watch-namespace", &ns.name]);
        until_eq(|| server.process.log().matches("watching").count(), 2);
        until_steady("the reconciles", Duration::from_secs(3), || server.metric(&["rollcall_reconciles_total"]));
        let peak = Process::memory_of(server.process.id(), "VmHWM");
        let is_over = server.metric(&["rollcall_namespace_over_budget"]) > 0.0;
        println!("| {case} | {peak:.1} | {:.0} | {} |", peak_of_status(ns), if is_over { "yes" } else { "no" });
    };
    println!("| stored | peak MiB of a start | peak MiB of `status -o json` | over the budget |\n|---|--:|--:|---|");
    row("nothing", &plane.api.namespace("empty"));
    for (position, (what, count, make)) in STORED.into_iter().enumerate() {
        let ns = plane.api.namespace(&format!("case-{position}"));
        (0..count).for_each(|number| drop(ns.create(&make(&format!("o{number}")))));
        row(&format!("{count} {what}"), &ns);
    }
}

/// The peak memory of `rollcall status`. `--watch` keeps the process alive after it has printed, so that its peak can
/// be read. If the process exits, the last sample counts.
fn peak_of_status(ns: &Namespace) -> f64 {
    let printed = tempfile::NamedTempFile::new().unwrap();
    let mut command = rollcall();
    command.env("KUBECONFIG", ns.api.admin_kubeconfig()).args(["status", "--watch", "-o", "json", "-n", &ns.name]);
    let mut child = command.stdout(printed.reopen().unwrap()).stderr(Stdio::null()).spawn().unwrap();
    let mut peak = 0.0;
    let mut is_done = false;
    while !is_done {
        is_done = printed.as_file().metadata().unwrap().len() > 0 || child.try_wait().unwrap().is_some();
        peak = Process::try_memory_of(child.id(), "VmHWM").unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(2));
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    peak
}

/// How long a new job waits for the ConfigMap of its start barrier, while another namespace has a backlog.
pub fn fairness() {
    let bench = Bench::start();
    let api = &bench.plane.api;
    let quiet = api.namespace("quiet");
    let mut jobs = 0..;
    let mut row = |case: &str| {
        let mut times = [(); 5].map(|()| {
            let name = format!("job-{}", jobs.next().unwrap());
            let start = Instant::now();
            quiet.create(&job_without_pods(&name, 2, json!({"rollcall.dev/wait-for": "group"})));
            quiet.wait("ConfigMap", &format!("{name}-wait"));
            start.elapsed().as_secs_f64()
        });
        times.sort_by(f64::total_cmp);
        let peak = Process::memory_of(bench.server.process.id(), "VmHWM");
        println!("| {case} | {:.2} | {:.2} | {peak:.0} |", times[2], times[4]);
    };
    println!("| beside | median s | slowest of 5 s | peak MiB so far |\n|---|--:|--:|--:|");
    row("nothing");

    let busy = |name: &str| {
        let ns = api.namespace(name);
        ns.create(&template_map("t", json!({"hosts": "{% for m in members %}{{ m.address }}\n{% endfor %}"})));
        ns
    };
    let files = json!({"rollcall.dev/files": "t"});
    let ns = busy("jobs");
    in_parallel(200, |number| drop(ns.create(&job_without_pods(&format!("j{number}"), 4096, files.clone()))));
    row("200 Jobs of 4,096 with `files` and no pods");
    (0..200).for_each(|number| ns.delete("Job", &format!("j{number}")));

    let ns = busy("pods");
    in_parallel(100, |number| {
        let metadata = json!({"name": format!("chat-{number}")});
        drop(ns.create(&merged(
            pod(0, 4096, files.clone()),
            json!({"metadata": metadata, "spec": {"schedulerName": "none"}}),
        )));
    });
    row("100 bare pods that claim to lead 4,096");
}

//! What one job costs the controllers as it grows.

use crate::{
    reconcile::{Bench, in_parallel},
    support::{batch::job, jobs::*, objects::*, *},
};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use std::time::Duration;

const SIZES: [usize; 3] = [100, 1000, 4096];
const RANK_TABLE: &str = "{% for m in members %}{{ m.index }} {{ m.address }} {{ m.ip }} {{ m.slots }}\n{% endfor %}";

/// The timestamps of one job's start.
struct Start {
    /// When the last pod's status was reported.
    arrived: Timestamp,
    /// When the last pod had been patched with the resulting hash.
    refreshed: Timestamp,
    /// The object whose last write before `refreshed` released the job.
    released_by: &'static str,
}

/// Starts one job of each kind and size, each on a new control plane.
pub fn one_job() {
    println!(
        "| job | members | CPU s | requests | sent MiB | received MiB | peak MiB | cached MiB | released after s | all refreshed after s |\n\
         |---|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
    );
    let kinds = [("Job", start_indexed_job as fn(&Bench, &Namespace, usize) -> Start), ("MPIJob", start_mpi_job)];
    let mut growth = Vec::new();
    for (kind, start) in kinds {
        let [small, large, largest] = SIZES.map(|size| measure(kind, size, start));
        let [cpu, requests, sent, received] = [0, 1, 2, 3].map(|figure| large[figure] / small[figure]);
        growth.push(format!(
            "{kind}, from 100 to 1,000: {cpu:.1} times the CPU, {requests:.1} the requests, {sent:.1} the bytes sent and \
             {received:.1} those received. To 4,096: {:.1} times the CPU again.",
            largest[0] / large[0]
        ));
    }
    println!("\n{}", growth.join("\n"));
}

/// Prints one row, and returns its first four figures.
fn measure(kind: &str, size: usize, start: fn(&Bench, &Namespace, usize) -> Start) -> [f64; 4] {
    let bench = Bench::start();
    let ns = bench.plane.api.namespace("giant");
    ns.create(&template_map("ranks", json!({"ranks": RANK_TABLE})));
    let pid = bench.server.process.id();
    let so_far = || {
        let [sent, received] = bench.relay.traffic().map(|bytes| bytes as f64 / f64::from(1 << 20));
        [Process::cpu_of(pid).as_secs_f64(), bench.requests().len() as f64, sent, received]
    };

    let before = so_far();
    let Start { arrived, refreshed, released_by } = start(&bench, &ns, size);
    let after = so_far();
    let [cpu, requests, sent, received] = [0, 1, 2, 3].map(|figure| after[figure] - before[figure]);
    let writes = patch_times(&bench, |object| object["name"] == released_by);
    let released = writes.into_iter().filter(|time| *time <= refreshed).max().unwrap();
    let [released, refreshed] = [released, refreshed].map(|time| time.duration_since(arrived).as_secs_f64());
    let cached = bench.server.metric(&["rollcall_namespace_cache_bytes"]) / f64::from(1 << 20);
    let peak = Process::memory_of(pid, "VmHWM");
    println!(
        "| {kind} | {size} | {cpu:.2} | {requests} | {sent:.2} | {received:.1} | {peak:.0} | {cached:.0} | {released:.1} | {refreshed:.1} |"
    );
    [cpu, requests, sent, received]
}

/// The job is released when its launcher's Job is created.
fn start_mpi_job(bench: &Bench, ns: &Namespace, size: usize) -> Start {
    let template = unscheduled(json!({"rollcall.dev/files": "ranks"}));
    let templates = json!({"spec": {"launcherTemplate": template, "workerTemplate": template}});
    ns.create(&merged(mpijob("j", size as u32), templates));
    in_parallel(size, |index| ns.run_pod(&format!("j-worker-{index}"), &ip(index)));
    let arrived = Timestamp::now();

    ns.wait("Job", "j-launcher");
    let launcher = ns.launcher_pod("j");
    let refreshed = until_all_are_refreshed(bench, ns, size);
    ns.run_pod(name(&launcher), "10.1.0.1");
    ns.wait_state("MPIJob", "j", "Running");
    Start { arrived, refreshed, released_by: "j-launcher" }
}

/// The job is released when its start barrier opens.
fn start_indexed_job(bench: &Bench, ns: &Namespace, size: usize) -> Start {
    let template = unscheduled(json!({"rollcall.dev/files": "ranks", "rollcall.dev/wait-for": "group"}));
    ns.create(&job("j", size as u32, template));
    ns.wait_for("Job", "j", |job| job["status"]["active"] == size);
    let pods = ns.names("Pod", "");
    in_parallel(size, |index| ns.hold_at_barrier(&pods[index], &ip(index), Duration::ZERO));
    let arrived = Timestamp::now();

    until_eq(|| ns.file("j-wait", "ready").lines().count(), size);
    let refreshed = until_all_are_refreshed(bench, ns, size);
    in_parallel(size, |index| ns.run_pod(&pods[index], &ip(index)));
    until_quiet(bench);
    Start { arrived, refreshed, released_by: "j-wait" }
}

fn ip(index: usize) -> String {
    format!("10.0.{}.{}", index / 250, index % 250 + 1)
}

/// Returns when the last pod was patched, which is what makes its kubelet refresh its files.
fn until_all_are_refreshed(bench: &Bench, ns: &Namespace, size: usize) -> Timestamp {
    let hashes = || {
        until_quiet(bench);
        let hash = |pod: &Value| pod["metadata"]["annotations"]["rollcall.dev/config-hash"].clone();
        let mut hashes: Vec<_> = ns.list("Pod", "").iter().map(hash).collect();
        hashes.dedup();
        hashes
    };
    until("one hash on every pod", hashes, |hashes| hashes.len() == 1 && hashes[0].is_string());
    assert_has(&ns.file("j-files", "ranks"), &[&ip(0), &ip(size - 1)]);
    patch_times(bench, |object| object["resource"] == "pods").into_iter().max().unwrap()
}

fn until_quiet(bench: &Bench) {
    until_steady("the writes to end", Duration::from_secs(5), || bench.server.metric(&["rollcall_api_writes_total"]));
}

/// When Rollcall's patches of the objects that pass `test` were answered.
fn patch_times(bench: &Bench, test: impl Fn(&Value) -> bool) -> Vec<Timestamp> {
    let patches =
        bench.requests().into_iter().filter(|request| request["verb"] == "patch" && test(&request["objectRef"]));
    patches.map(|request| text(&request["stageTimestamp"]).parse().unwrap()).collect()
}

//! What the controllers cost on a real control plane, and what their work does to admission.

use crate::{
    admission::sample,
    load::{Target, percentile},
    support::{jobs::*, objects::*, *},
};
use serde_json::{Value, json};
use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

/// With its launcher, a job has eight pods.
const WORKERS: u32 = 7;
const JOBS_PER_NAMESPACE: usize = 10;
const UNRELATED_OBJECTS: usize = 10_000;

/// Calls `work` with each number below `count`, on eight threads of the lowest priority.
pub fn in_parallel(count: usize, work: impl Fn(usize) + Sync) {
    let next = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                rustix::process::nice(19).unwrap();
                std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|at| *at < count).for_each(&work)
            });
        }
    });
}

/// The 99th percentile latency, in ms, of reviews sent until `work` ends. Reviews are sent at a steady 200 a second,
/// which is far faster than a cluster creates pods.
fn p99_during(server: &Rollcall, work: impl FnOnce()) -> f64 {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let probe = scope.spawn(|| {
            let burst = || Target::of(server).send(&sample("worker"), "--clients 2 --rps 100 --duration 5");
            let bursts = std::iter::repeat_with(burst).take_while(|_| !done.load(Relaxed));
            let replies = bursts.flatten().inspect(|reply| assert_eq!(reply.status, 200));
            replies.map(|reply| reply.micros).collect::<Vec<_>>()
        });
        // The probe must be stopped even after a panic, or the scope would wait for ever.
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        done.store(true, Relaxed);
        result.unwrap();
        percentile(&probe.join().unwrap(), 99) / 1e3
    })
}

/// The CPU time of the controllers' thread alone, so that the reviews do not count.
fn controllers_cpu(server: &Rollcall) -> f64 {
    let threads =
        std::fs::read_dir(format!("/proc/{}/task", server.process.id())).unwrap().map(|thread| thread.unwrap().path());
    let read = |path: std::path::PathBuf| std::fs::read_to_string(path).unwrap_or_default();
    let thread = threads.into_iter().find(|thread| read(thread.join("comm")).trim() == "controllers").unwrap();
    read(thread.join("schedstat")).split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
}

/// A control plane, and a Rollcall that runs the MPIJob and group controllers for all of it.
pub struct Bench {
    pub plane: ControlPlane,
    pub server: Rollcall,
    /// The proxy between Rollcall and the API server.
    pub relay: Relay,
}

impl Bench {
    pub fn start() -> Self {
        let plane = ControlPlane::start();
        for component in ["mpijob", "group"] {
            plane.api.authorize_everywhere(component);
        }
        let relay = Relay::to(&plane.api.url);
        let server = Self::serve(&plane.api, &relay.url);
        Self { plane, server, relay }
    }

    /// Starts a Rollcall that reaches the API server at `url`, and waits until both controllers are watching.
    pub fn serve(api: &Api, url: &str) -> Rollcall {
        let server = serve_with(&api.within("rollcall-system").kubeconfig(url), &["--controllers=mpijob,group"]);
        until_eq(|| server.process.log().matches("watching").count(), 2);
        server
    }

    /// Rollcall's requests to the API server, apart from lists and watches.
    pub fn requests(&self) -> Vec<Value> {
        self.plane
            .api
            .requests()
            .into_iter()
            .filter(|request| request["verb"] != "watch" && request["verb"] != "list")
            .collect()
    }

    /// Creates the jobs, and reports each pod as running as a kubelet would.
    fn run_jobs(&self, jobs: usize) {
        let api = &self.plane.api;
        let pod = with_limits(unscheduled(json!({})), json!({"nvidia.com/gpu": 8}));
        in_parallel(jobs / JOBS_PER_NAMESPACE, |at| {
            let ns = api.namespace(&format!("team-{at}"));
            let names: Vec<_> = (0..JOBS_PER_NAMESPACE).map(|job| format!("job-{job}")).collect();
            for job in &names {
                ns.create(&merged(
                    mpijob(job, WORKERS),
                    json!({"spec": {"launcherTemplate": pod, "workerTemplate": pod}}),
                ));
            }
            for job in &names {
                ns.run_workers(job, WORKERS);
            }
            for job in &names {
                ns.run_pod(name(&ns.launcher_pod(job)), "10.0.1.1");
            }
            for job in &names {
                ns.wait_state("MPIJob", job, "Running");
                ns.wait_for("Pod", name(&ns.launcher_pod(job)), |pod| {
                    pod["metadata"]["annotations"]["rollcall.dev/config-hash"].is_string()
                });
            }
        });
    }
}

/// What it takes to start 100 jobs and 1,000, and whether that grows faster than their number.
pub fn jobs() {
    println!(
        "| jobs | settled after s | requests a job | CPU s | peak MiB | p99 idle ms | p99 in churn ms | p99 of a \
         bystander ms |\n|--:|--:|--:|--:|--:|--:|--:|--:|"
    );
    let few = measure_jobs(100);
    let many = measure_jobs(1000);
    println!(
        "\nTen times the jobs took {:.1} times the requests and {:.1} times the CPU.",
        many.requests / few.requests,
        many.cpu_seconds / few.cpu_seconds
    );
    println!("{}\n{}", few.afterwards, many.afterwards);
}

/// What starting some jobs cost in all.
struct Totals {
    requests: f64,
    cpu_seconds: f64,
    /// A sentence on what the jobs cost at rest, and after a restart.
    afterwards: String,
}

/// Starts this many jobs on a new control plane, and prints their row of the table.
fn measure_jobs(jobs: usize) -> Totals {
    let bench = Bench::start();
    let Bench { server, plane, .. } = &bench;
    plane.lower_priority();
    // A second Rollcall with no controllers shows how much of the latency is caused by the machine's load.
    let bystander = Rollcall::start(&[]);
    let watch_for_a_while = || std::thread::sleep(Duration::from_secs(21));
    let idle = p99_during(server, watch_for_a_while);

    let mut churn = 0.0;
    let mut settled = 0.0;
    let beside = p99_during(&bystander, || {
        churn = p99_during(server, || {
            let start = Instant::now();
            bench.run_jobs(jobs);
            settled = start.elapsed().as_secs_f64();
        });
    });
    let requests = bench.requests().len() as f64;
    let cpu_seconds = controllers_cpu(server);
    let peak = Process::memory_of(server.process.id(), "VmHWM");
    println!(
        "| {jobs} | {settled:.0} | {:.1} | {cpu_seconds:.2} | {peak:.1} | {idle:.2} | {churn:.2} | {beside:.2} |",
        requests / jobs as f64
    );

    watch_for_a_while();
    let at_rest = bench.requests().len() as f64 - requests;
    let restarted = Bench::serve(&plane.api, &plane.api.url);
    let reconciles = || restarted.metric(&["rollcall_reconciles_total"]);
    until("a reconcile of every job", reconciles, |reconciles| *reconciles >= jobs as f64);
    let writes = restarted.metric(&["rollcall_api_writes_total"]);
    let memory = Process::memory_of(restarted.process.id(), "VmHWM");
    let afterwards = format!(
        "{jobs} jobs: {at_rest} requests at rest; a new process wrote {writes} times and peaked at {memory:.1} MiB"
    );
    Totals { requests, cpu_seconds, afterwards }
}

/// Whether unrelated pods and ConfigMaps cost the controllers anything.
pub fn unrelated() {
    let bench = Bench::start();
    bench.run_jobs(100);
    let Bench { server, plane, .. } = &bench;
    let report = |when: &str| {
        let fresh = Bench::serve(&plane.api, &plane.api.url);
        let [memory, fresh] = [server, &fresh].map(|server| Process::memory_of(server.process.id(), "VmRSS"));
        let reconciles = server.metric(&["rollcall_reconciles_total"]);
        println!("| {when} | {reconciles} | {:.2} | {memory:.1} | {fresh:.1} |", controllers_cpu(server));
    };
    println!("| with 100 jobs | reconciles | CPU s | MiB | MiB of a new process |\n|---|--:|--:|--:|--:|");
    report("alone");
    let ns = plane.api.within("team-0");
    in_parallel(UNRELATED_OBJECTS, |at| {
        let metadata = json!({"name": format!("stranger-{at}")});
        ns.create(&merged(
            template(json!({})),
            json!({"kind": "Pod", "metadata": metadata, "spec": {"schedulerName": "none"}}),
        ));
        ns.create(&json!({"kind": "ConfigMap", "metadata": metadata, "data": {"key": "value"}}));
    });
    report("and 10,000 pods and 10,000 ConfigMaps of others");
}

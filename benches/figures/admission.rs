//! The cost of an admission review: compared with other servers, by request size, and under sustained load.

use crate::{
    load::{JSON, Target, median},
    support::{objects::*, *},
};
use serde_json::{Value, json};
use std::{fs, path::PathBuf, process::Command, time::Duration};

const REVIEWS: [&str; 3] = ["worker", "gpu-leader", "tpu-worker-of-64"];
const ROUNDS: usize = 3;
/// The number of rounds in the soak test. Each round sends 100,000 reviews.
const SOAK_ROUNDS: usize = 10;
const BURST: Duration = Duration::from_secs(3);

/// The file of a review in `examples/reviews`.
pub fn sample(name: &str) -> PathBuf {
    project(&format!("examples/reviews/{name}.json"))
}

/// Writes a request body to a temporary file, because h2load reads bodies from files.
fn body_file(body: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, body).unwrap();
    file
}

/// Starts the Rollcall binary that `BASELINE` names, such as the last release. Build it with the same profile.
fn baseline() -> Option<Rollcall> {
    let mut command = Command::new(std::env::var_os("BASELINE")?);
    command.arg("serve").env("KUBECONFIG", "/nonexistent").env_remove("KUBERNETES_SERVICE_HOST").env_remove("RUST_LOG");
    Some(Rollcall::from(&mut command, Certs::new()))
}

/// Another project's webhook that is already running, as given by `PEER_URL` and `PEER_PID`.
fn peer() -> Option<Target> {
    let url = format!("{}/mutate--v1-pod", std::env::var("PEER_URL").ok()?.trim_end_matches('/'));
    let pid = std::env::var("PEER_PID").expect("PEER_PID, the process id of the webhook at PEER_URL").parse().unwrap();
    for review in REVIEWS {
        let mut curl = Command::new("curl");
        curl.args(["-sSk", "-H", &format!("Content-Type: {JSON}"), "-d", "@-", &url]);
        assert_has(&Output::of(&mut curl, fs::read(sample(review)).unwrap()).success(), &["JSONPatch"]);
    }
    Some(Target { url, pid })
}

/// Measures the CPU time and latency of three real reviews: for Rollcall, and for the [`baseline`] and the [`peer`] if
/// they are configured.
pub fn three_reviews() {
    let server = Rollcall::start(&[]);
    let baseline = baseline();
    let mut targets = vec![("Rollcall", Target::of(&server))];
    targets.extend(baseline.as_ref().map(|baseline| ("baseline", Target::of(baseline))));
    targets.extend(peer().map(|peer| ("peer", peer)));

    println!(
        "| review | server | CPU µs | reviews/s | p50 ms | p99 ms | CPU ratio | p99 ratio |\n\
         |---|---|--:|--:|--:|--:|--:|--:|"
    );
    let mut cpu_ratio_products = vec![1.0; targets.len()];
    for review in REVIEWS {
        // Interleave the targets, so that a spike in machine load does not affect only one of them.
        let mut rounds = vec![Vec::new(); targets.len()];
        for _ in 0..ROUNDS {
            for (index, (_, target)) in targets.iter().enumerate() {
                rounds[index].push(target.measure(&sample(review), 32, BURST));
            }
        }
        let ours = median(&rounds[0]);
        for (index, (name, _)) in targets.iter().enumerate() {
            let found = median(&rounds[index]);
            let cpu_ratio = found.cpu / ours.cpu;
            let p99_ratio = found.p99 / ours.p99;
            cpu_ratio_products[index] *= cpu_ratio;
            println!(
                "| {review} | {name} | {:.1} | {:.0} | {:.2} | {:.2} | {cpu_ratio:.2} | {p99_ratio:.1} |",
                found.cpu,
                found.per_second,
                found.p50 / 1e3,
                found.p99 / 1e3
            );
        }
    }
    println!();
    for ((name, target), product) in targets.iter().zip(cpu_ratio_products) {
        let ratio = f64::cbrt(product);
        let peak = Process::memory_of(target.pid, "VmHWM");
        println!("{name}: {ratio:.2} times Rollcall's CPU (geometric mean), peak {peak:.1} MiB resident");
        if *name == "baseline" {
            println!("Rollcall's CPU per review, relative to the baseline: {:+.1}%", (ratio.recip() - 1.0) * 100.0);
        }
    }
}

/// Measures whether CPU time grows faster than size, with pairs of pods in which the second is ten times as large as
/// the first.
pub fn growth() {
    let server = Rollcall::start(&[]);
    let wide = |containers: usize, variables: usize| {
        let env: Vec<_> = (0..variables).map(|at| json!({"name": format!("V{at}"), "value": "value"})).collect();
        let containers: Vec<_> =
            (0..containers).map(|at| json!({"name": format!("c{at}"), "image": IMAGE, "env": env})).collect();
        merged(pod(1, 2, json!({})), json!({"spec": {"containers": containers}}))
    };
    let tpu = |size: u32| with_limits(pod(1, size, json!({})), json!({"google.com/tpu": "4"}));
    let real = |times: usize| {
        let mut review: Value = serde_json::from_slice(&fs::read(sample("gpu-leader")).unwrap()).unwrap();
        let mut pod = review["request"]["object"].take();
        for path in ["/spec/containers", "/spec/volumes", "/metadata/managedFields"] {
            let items = pod.pointer_mut(path).unwrap();
            *items = vec![list(items); times].concat().into();
        }
        pod
    };
    let pairs = [
        [("gpu-leader", real(1)), ("gpu-leader, 10 times over", real(10))],
        [("10 containers of 1,000 variables", wide(10, 1000)), ("100 containers of 1,000 variables", wide(100, 1000))],
        [("TPU group of 102", tpu(102)), ("TPU group of 1,024", tpu(1024))],
    ];

    println!("| pod | review + reply, KiB | CPU µs | bytes ratio | CPU ratio |\n|---|--:|--:|--:|--:|");
    for pair in pairs {
        let mut first = None;
        for (name, pod) in pair {
            let body = review(&pod, None).to_string();
            let reply = server.post("/mutate--v1-pod", JSON, &body).1;
            assert_has(&reply, &["JSONPatch"]);
            let file = body_file(&body);
            let size = (body.len() + reply.len()) as f64 / 1024.0;
            let cpu = Target::of(&server).measure(file.path(), 4, BURST).cpu;
            let (first_size, first_cpu) = *first.get_or_insert((size, cpu));
            println!("| {name} | {size:.1} | {cpu:.0} | {:.1} | {:.1} |", size / first_size, cpu / first_cpu);
        }
    }
}

/// A server that does not log each denial.
fn quiet_server() -> Rollcall {
    Rollcall::from(rollcall().arg("serve").env("RUST_LOG", "error,rollcall::webhook::server=info"), Certs::new())
}

/// One kind of review in the soak test, with its expected HTTP status and metric label.
struct Traffic {
    body: String,
    per_round: usize,
    status: u16,
    verdict: &'static str,
}

/// Measures whether memory grows over a million valid and invalid reviews, and checks that the metrics count each one.
pub fn soak() {
    let server = quiet_server();
    let read = |name: &str| fs::read_to_string(sample(name)).unwrap();
    let worker = read("worker");
    let patched = |body, per_round| Traffic { body, per_round, status: 200, verdict: "patched" };
    let denied = |body, per_round| Traffic { body, per_round, status: 200, verdict: "denied" };
    let mix = [
        patched(worker.clone(), 30_000),
        patched(read("gpu-leader"), 25_000),
        patched(read("tpu-worker-of-64"), 25_000),
        denied(review(&pod(1, 0, json!({})), None).to_string(), 8_000),
        denied(worker.replace(r#""containers":["#, r#""containers":[7,"#), 6_000),
        Traffic { body: worker[..2000].to_owned(), per_round: 6_000, status: 400, verdict: "unreadable" },
    ];

    let mut resident = Vec::new();
    for _ in 0..SOAK_ROUNDS {
        std::thread::scope(|scope| {
            for traffic in &mix {
                scope.spawn(|| {
                    let options = format!("--clients 8 --requests {}", traffic.per_round);
                    let replies = Target::of(&server).send(body_file(&traffic.body).path(), &options);
                    let as_expected = replies.iter().filter(|reply| reply.status == traffic.status);
                    assert_eq!(as_expected.count(), traffic.per_round);
                });
            }
        });
        resident.push(format!("{:.1}", Process::memory_of(server.process.id(), "VmRSS")));
    }
    for verdict in ["patched", "denied", "unreadable"] {
        let with_verdict = mix.iter().filter(|traffic| traffic.verdict == verdict);
        let sent: usize = with_verdict.map(|traffic| SOAK_ROUNDS * traffic.per_round).sum();
        assert_eq!(server.metric(&["rollcall_reviews_total", verdict]), sent as f64);
        println!("{verdict}: {sent} sent, answered and counted");
    }
    println!("MiB resident after each 100,000: {}", resident.join(", "));
}

/// Measures peak memory while many clients at once send the requests that take the most memory to buffer, decode and
/// answer.
pub fn flood() {
    let server = quiet_server();
    let containers = |pod: Value, all: Vec<Value>| merged(pod, json!({"spec": {"containers": all}}));
    let tpu = json!({"resources": {"limits": {"google.com/tpu": "4"}}});
    let creation = |pod: Value| ("/mutate--v1-pod", review(&pod, None));
    let empty = |count: usize| vec![json!({}); count];
    let many_containers = json!({"spec": {"containers": empty(20_000), "initContainers": empty(20_000)}});
    let widest = containers(pod(1, 2, json!({})), vec![json!({"env": empty(249_000)})]);
    let nested = (0..50).fold(json!({}), |inner, _| json!({"a": inner}));
    let deep = merged(template(json!({})), json!({"spec": {"unknown": vec![nested.clone(); 280]}}));
    let metadata = json!({"managedFields": [{"fieldsV1": {"a": vec![nested; 1_000]}}]});
    let spec = json!({"launcherTemplate": deep, "workerTemplate": deep});
    let job = merged(jobs::mpijob("j", 1), json!({"metadata": metadata, "spec": spec}));
    let job = review(&job, Some(&job));
    let floods = [
        ("7 MiB", 400, creation(pod(1, 2, json!({"example.com/large": "x".repeat((7 << 20) - 4096)})))),
        ("40,000 empty containers", 100, creation(merged(pod(1, 2, json!({})), many_containers.clone()))),
        ("an update of 249,000 empty variables", 100, ("/validate--v1-pod", review(&widest, Some(&widest)))),
        ("an update of an MPIJob with 80,000 maps", 100, ("/validate-rollcall-dev-v1alpha1-mpijob", job)),
        ("a patch of nearly 1 MiB", 400, creation(containers(pod(1, 900, json!({})), vec![tpu; 5]))),
    ];
    let flood = |clients: usize, (path, review): &(&str, Value)| {
        let body = body_file(review.to_string());
        let target = Target { url: format!("https://{}{path}", server.address), ..Target::of(&server) };
        let answers = target.send(body.path(), &format!("--clients {clients} --requests {clients}"));
        answers.iter().filter(|reply| reply.status == 200).count()
    };
    let report = |name: &str, answered: usize, sent: usize| {
        let peak = Process::memory_of(server.process.id(), "VmHWM");
        println!("{name}: {answered} of {sent} answered; peak so far {peak:.0} MiB");
    };

    let streams = Target::of(&server).h2load(&sample("gpu-leader"), "--clients 500 -m 100 --requests 200000");
    report("HTTP/2, 500 clients of 100 streams", streams.iter().filter(|reply| reply.status == 200).count(), 200_000);
    for (name, clients, request) in &floods {
        report(name, flood(*clients, request), *clients);
    }
    // Pods and their parents are decoded concurrently.
    let templates = json!({"size": 2, "leaderTemplate": many_containers, "workerTemplate": many_containers});
    let group = json!({"leaderWorkerTemplate": templates});
    let roles = ["a", "b", "c"].map(|name| json!({"name": name, "spec": group}));
    let disaggregated_set = json!({"kind": "DisaggregatedSet", "metadata": {"name": "s"}, "spec": {"roles": roles}});
    let disaggregated_set = (
        "/validate-disaggregatedset-x-k8s-io-v1-disaggregatedset",
        review(&disaggregated_set, Some(&disaggregated_set)),
    );
    let answered = std::thread::scope(|scope| {
        let parents = scope.spawn(|| flood(20, &disaggregated_set));
        flood(100, &floods[2].2) + parents.join().unwrap()
    });
    report("concurrent updates of that pod and of a DisaggregatedSet with 240,000 containers", answered, 120);
}

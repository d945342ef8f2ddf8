//! Finished jobs leave the controllers' cache, and that loses nothing and disturbs no other job.

use crate::{
    support::{batch::*, jobs::*, objects::*, user::*, *},
    tenants::assert_is_served,
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

/// With this budget, twelve objects with a [`filler`] are just below 3 MiB, above which a namespace is nearly full.
const BUDGET_MIB: u32 = 4;

fn filler() -> Value {
    json!({"metadata": {"annotations": {"example.com/filler": "x".repeat(250_000)}}})
}

/// A namespace with this many large Jobs that never finish.
fn namespace(name: &str, large_jobs: usize) -> Namespace {
    let ns = ControlPlane::shared().api.namespace(name);
    ["group", "mpijob"].iter().for_each(|controller| ns.authorize(controller));
    for number in 0..large_jobs {
        let job = job_without_pods(&format!("a{number}"), 1, json!({"rollcall.dev/frameworks": "env"}));
        ns.create(&merged(job, filler()));
    }
    ns
}

fn serve_within(ns: &Namespace, mib: u32) -> Rollcall {
    let budget = format!("--namespace-budget={mib}");
    serve_with(&ns.kubeconfig(&ns.api.url), &["--controllers=group,mpijob", "--watch-namespace", &ns.name, &budget])
}

#[track_caller]
fn wait_cached_mib(server: &Rollcall, mib: u32) {
    until_eq(|| server.metric(&["rollcall_namespace_cache_bytes"]), f64::from(mib << 20));
}

/// Makes a finished object's conditions two minutes old, and returns that time.
fn backdate(ns: &Namespace, kind: &str, name: &str) -> String {
    let time = format!("{:.0}", Timestamp::now() - SignedDuration::from_mins(2));
    let aged = |condition: &Value| merged(condition.clone(), json!({"lastTransitionTime": time}));
    let conditions = Value::from_iter(list(&ns.get(kind, name)["status"]["conditions"]).iter().map(aged));
    ns.patch(kind, &format!("{name}/status"), json!({"status": {"conditions": conditions}}));
    time
}

/// Together, the finished jobs are several times the size of the budget.
#[test]
fn finished_jobs_leave_the_budget_to_new_ones_and_stay_in_the_metric() {
    const JOBS: usize = 12;
    let ns = namespace("finished-jobs", 0);
    let serve = || serve_within(&ns, 2);
    let expiring = merged(filler(), json!({"spec": {"activeDeadlineSeconds": 1}}));
    let has_failed = |job: &Value| condition(job, "Failed")["status"] == "True";

    let server = serve();
    for number in 0..JOBS {
        let name = format!("j{number}");
        ns.create(&merged(job(&name, 2, unscheduled(json!({"rollcall.dev/wait-for": "group"}))), expiring.clone()));
        ns.wait_for("Job", &name, has_failed);
        ns.wait_gone("Service", &name);
    }
    server.wait_counts(&[&format!("Job failed {JOBS}")]);
    // The other controller shares the budget.
    for number in 0..JOBS {
        let name = format!("m{number}");
        let workers = json!({"spec": {"workerTemplate": unscheduled(json!({}))}});
        ns.create(&merged(merged(mpijob(&name, 1), workers), expiring.clone()));
        ns.wait_for("MPIJob", &name, has_failed);
        ns.wait_gone("Service", &name);
    }
    let finished = [format!("Job failed {JOBS}"), format!("MPIJob failed {JOBS}")];
    server.wait_counts(&[&finished[0], &finished[1]]);

    drop(server);
    let server = serve();
    server.wait_counts(&[&finished[0], &finished[1]]);
    assert_is_served(&ns, "new");
    assert!(ns.list("Event", "").iter().all(|event| event["reason"] != "OverBudget"));

    // A finished job can still be given a time to live, and leaves the metric when it is deleted.
    ns.patch("MPIJob", "m0", json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    ns.delete("Job", "j0");
    ns.delete("Job", "new");
    server.wait_counts(&[&format!("Job failed {}", JOBS - 1), &format!("MPIJob failed {}", JOBS - 1)]);
    ns.api.cluster().delete("Namespace", &ns.name);
}

/// This Job has no Service of Rollcall's, whose deletion would delay the drop.
#[test]
fn in_a_nearly_full_namespace_a_failed_job_gets_its_incident_and_its_name_can_be_used_again() {
    let ns = namespace("finished-incident", 12);
    let (server, viewer) = (serve_within(&ns, BUDGET_MIB), ns.user_with("view"));
    let pods = merged(unscheduled(json!({"rollcall.dev/files": "t"})), json!({"spec": {"subdomain": "own"}}));
    let job = merged(merged(job("j", 1, pods), filler()), json!({"spec": {"backoffLimit": 0}}));
    ns.create(&template_map("t", json!({"ip": "{{ members[0].ip }}"})));

    for (ip, code) in [("10.0.0.1", 7), ("10.0.0.2", 8)] {
        let created = ns.create(&job);
        let pod = ns.run_host("j-0", ip);
        until_eq(|| ns.file("j-files", "ip"), ip);
        wait_cached_mib(&server, 3);
        ns.fail_pod(&pod, code, "");
        wait_cached_mib(&server, 2);
        assert_eq!(ns.get("ConfigMap", "j-incidents")["metadata"]["ownerReferences"][0]["uid"], uid(&created));
        assert_eq!(wait_incidents(&viewer, "job/j", &["j-0 Exited"])[0]["exitCode"], code);
        assert_eq!(ns.get("ConfigMap", "j-files"), Value::Null);
        server.wait_counts(&["Job failed 1", "Job starting 12"]);
        ns.kubectl(&["delete", "job", "j"], "").success();
    }
    ns.api.cluster().delete("Namespace", &ns.name);
}

#[test]
fn a_dropped_mpijob_keeps_its_objects_until_its_time_to_live_ends() {
    let ns = namespace("finished-mpijob", 11);
    let server = serve_within(&ns, BUDGET_MIB);
    let spec = json!({"ttlSecondsAfterFinished": 3600, "launcherTemplate": filler()});
    ns.start_job(&merged(mpijob("j", 1), json!({"spec": spec})));
    wait_cached_mib(&server, 3);
    ns.end_launcher("j", "Succeeded");
    wait_cached_mib(&server, 2);

    // Each edit brings the MPIJob back into the cache, without its objects.
    let kept = [("ConfigMap", "j-config"), ("ServiceAccount", "j-launcher"), ("Job", "j-launcher")];
    let stored = || kept.map(|(kind, name)| ns.get(kind, name));
    let before = (stored(), ns.wait_state("MPIJob", "j", "Succeeded")["status"].take());
    server.assert_no_more_writes(&ns, "MPIJob", "j");
    assert!(before.0.iter().all(Value::is_object));
    assert_eq!((stored(), ns.get("MPIJob", "j")["status"].take()), before);

    // The next process drops the job while it lists, and the time to live ends some seconds later.
    drop(server);
    let completed = backdate(&ns, "MPIJob", "j");
    ns.patch("MPIJob", "j/status", json!({"status": {"completionTime": completed}}));
    ns.patch("MPIJob", "j", json!({"spec": {"ttlSecondsAfterFinished": 125}}));
    let _server = serve_within(&ns, 3);
    ns.wait_gone("MPIJob", "j");
    ns.api.cluster().delete("Namespace", &ns.name);
}

/// A new process lists the Job that has finished, and drops it, before it sees that the leader's Job still runs.
#[test]
fn a_running_job_set_keeps_its_files_when_one_of_its_jobs_finished_long_ago() {
    let ns = namespace("finished-sibling", 13);
    let server = serve_within(&ns, BUDGET_MIB);
    let pods = || unscheduled(json!({"rollcall.dev/files": "t"}));
    ns.create(&template_map("t", json!({"ips": "{% for member in members %}{{ member.ip }},{% endfor %}"})));
    ns.start_job_set(&job_set("s", &[replicated("z", 1, 1, pods()), replicated("b", 1, 1, pods())]));
    let [leader, worker] = [("s-z-0-0", "10.0.0.1"), ("s-b-0-0", "10.0.0.2")].map(|(host, ip)| ns.run_host(host, ip));
    until_eq(|| ns.file("s-files", "ips"), "10.0.0.1,10.0.0.2,");
    ns.end_pod(&worker, "Succeeded");
    ns.wait_for("Job", "s-b-0", |job| condition(job, "Complete")["status"] == "True");
    let counts = ["Job starting 13", "JobSet whole 1"];
    server.assert_no_more_writes(&ns, "Job", "s-z-0");
    server.wait_counts(&counts);

    drop(server);
    backdate(&ns, "Job", "s-b-0");
    let before = ns.get("ConfigMap", "s-files");
    let server = serve_within(&ns, BUDGET_MIB);
    server.wait_counts(&counts);
    server.assert_no_more_writes(&ns, "Job", "s-z-0");
    assert_eq!(ns.get("ConfigMap", "s-files"), before);

    ns.end_pod(&leader, "Succeeded");
    ns.wait_gone("ConfigMap", "s-files");
    server.wait_counts(&["Job starting 13", "JobSet succeeded 1"]);
    ns.api.cluster().delete("Namespace", &ns.name);
}

//! Jobs with a node on which their program always fails, and the downtime that `status` reports for them.

use crate::{
    restart::supervised,
    support::{batch::job, user::*},
    *,
};
use k8s_openapi::jiff::Timestamp;
use std::path::Path;

const BAD_NODE: &str = NODES[1];

/// One line of a job's log in `/shared`.
#[derive(Debug)]
struct Line {
    time: f64,
    event: String,
    attempt: u64,
    node: String,
}

/// A Job of two whose program crashes after two seconds if the shell condition `is_faulty` holds, and otherwise runs
/// until the test ends it. `$crashes` is the job's number of crashes so far.
fn faulty_job(ns: &Sandbox, name: &str, restart_policy: &str, limit: Option<&str>, is_faulty: &str) -> Value {
    let script = format!(
        r#"log() {{ echo "$EPOCHREALTIME $1 $ROLLCALL_ATTEMPT $NODE" >>/shared/{name}; }}
        log start; crashes=$(grep -c crash /shared/{name})
        if {is_faulty}; then sleep 2; log crash; exit 1; fi
        until [ -e /shared/{name}.end ]; do sleep 0.5; done"#
    );
    let mut template = ns.with_shared_volume(supervised(&script, restart_policy));
    let main = &mut template["spec"]["containers"][0];
    main["env"] = json!([{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]);
    // The scheduler favours the bad node, as it does a node that already has the image.
    let favoured = json!({"weight": 10, "preference": among(&[BAD_NODE])});
    let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [favoured]}});
    let annotations = json!({"rollcall.dev/node-failure-limit": limit});
    job(name, 2, merged(template, json!({"metadata": {"annotations": annotations}, "spec": {"affinity": affinity}})))
}

fn among(nodes: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}]})
}

fn log(ns: &Sandbox, job: &str, event: &str) -> Vec<Line> {
    let parse = |line: &String| {
        let [time, event, attempt, node] = Vec::from_iter(line.split(' ')).try_into().unwrap();
        Line { time: time.parse().unwrap(), event: event.into(), attempt: attempt.parse().unwrap(), node: node.into() }
    };
    ns.shared_lines(job).iter().map(parse).filter(|line| line.event == event).collect()
}

/// Waits until the `job` runs in an attempt that `is_healthy`, given its starts and all crashes, and lets it complete.
/// Returns the job's status at the end, whose downtimes must agree with the program's log.
#[track_caller]
fn finish(ns: &Sandbox, viewer: &Path, job: &str, is_healthy: impl Fn(&[Line], &[Line]) -> bool) -> Value {
    let target = &format!("job/{job}");
    let latest = || {
        let mut starts = log(ns, job, "start");
        let latest = starts.last().map(|line| line.attempt);
        starts.retain(|line| Some(line.attempt) == latest);
        (starts, log(ns, job, "crash"))
    };
    let (starts, crashes) = until("a healthy attempt", latest, |(starts, crashes)| {
        starts.len() == 2
            && crashes.iter().all(|crash| crash.attempt < starts[0].attempt)
            && is_healthy(starts, crashes)
    });
    let has_resumed = |status: &Value| {
        status["attempts"][0]["number"] == starts[0].attempt
            && list(&status["incidents"]).len() >= crashes.len()
            && status["totals"]["withoutDowntime"] == 0
    };
    let running = until("every incident's downtime", || status_json(viewer, target), has_resumed);
    fs::write(ns.shared_path(&format!("{job}.end")), "").unwrap();
    assert!(ns.job_outcome(job));

    let errors = |status: &Value| Vec::from_iter(crashes.iter().map(|crash| downtime_error(ns, job, crash, status)));
    let agrees = |status: &Value| errors(status).iter().all(|error| error.abs() <= 2.0);
    let ended = until("downtimes that agree with the log", || status_json(viewer, target), agrees);
    let recovery = starts[1].time - crashes.last().unwrap().time;
    let (running, at_end) = (errors(&running), errors(&ended));
    println!("{job}: ran {recovery:.1} s after its last crash; downtime errors {running:.1?}, finally {at_end:.1?}");
    ended
}

/// By how many seconds the downtime of a `crash` in this `status` exceeds the time until both programs logged a start.
fn downtime_error(ns: &Sandbox, job: &str, crash: &Line, status: &Value) -> f64 {
    let starts = log(ns, job, "start").into_iter().filter(|line| line.attempt == crash.attempt + 1);
    let logged = starts.map(|line| line.time - crash.time).fold(f64::MIN, f64::max);
    let incident = list(&status["incidents"]).iter().find(|incident| incident["attempt"] == crash.attempt);
    let time = |field: &str| text(&incident?[field]).parse::<Timestamp>().ok();
    time("resumed").zip(time("time")).map_or(f64::MAX, |(end, start)| end.duration_since(start).as_secs_f64() - logged)
}

fn evictions(ns: &Sandbox, job: &str) -> usize {
    let is_eviction =
        |event: &&Value| event["reason"] == "EvictedFailingMember" && event["involvedObject"]["name"] == job;
    ns.list("Event", "").iter().filter(is_eviction).count()
}

#[test]
fn a_job_leaves_a_bad_node_for_a_spare_one_under_both_restart_policies() {
    let ns = Sandbox::privileged("bad-node-spare");
    let viewer = ns.user_with("view");
    let on_bad_node = format!("[ $NODE = {BAD_NODE} ]");
    ns.create(&faulty_job(&ns, "in-place", "OnFailure", Some("2"), &on_bad_node));
    ns.create(&faulty_job(&ns, "replaced", "Never", None, &on_bad_node));

    for (job, expected_evictions) in [("in-place", 1), ("replaced", 0)] {
        let status = finish(&ns, &viewer, job, |starts, _| starts.iter().all(|start| start.node != BAD_NODE));
        assert_eq!((evictions(&ns, job), text(&status["suspectNodes"][0]["node"])), (expected_evictions, BAD_NODE));
    }
    wait_status(&viewer, &[], 0, &[&format!("Check node {BAD_NODE}: 2 jobs suspect it")]);
}

#[test]
fn a_member_is_moved_only_once_when_no_node_is_spare_or_its_failure_follows_it() {
    let ns = Sandbox::privileged("bad-node-once");
    let viewer = ns.user_with("view");
    // Without the limit, these jobs complete with the same backoffLimit, and with no smaller one.
    let tight = json!({"spec": {"backoffLimit": 3}});
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [among(&NODES[1..])]}});
    let two_nodes = json!({"spec": {"template": {"spec": {"affinity": {"nodeAffinity": required}}}}});
    let recovers = format!("[ $NODE = {BAD_NODE} -a $crashes -lt 2 ]");
    for (job, limit) in [("full", Some("1")), ("unlimited", None)] {
        let job = merged(faulty_job(&ns, job, "OnFailure", limit, &recovers), tight.clone());
        ns.create(&merged(job, two_nodes.clone()));
    }
    // The member fails wherever it runs, until it has failed on two nodes.
    let follows = "[ $JOB_COMPLETION_INDEX = 1 -a $(grep crash /shared/bug | cut -d' ' -f4 | sort -u | wc -l) -lt 2 ]";
    ns.create(&faulty_job(&ns, "bug", "OnFailure", Some("1"), follows));

    for (job, expected_evictions) in [("unlimited", 0), ("full", 1)] {
        finish(&ns, &viewer, job, |_, crashes| crashes.len() == 2);
        assert_eq!(evictions(&ns, job), expected_evictions);
    }
    finish(&ns, &viewer, "bug", |_, crashes| crashes.iter().any(|crash| crash.node != crashes[0].node));
    assert_eq!(evictions(&ns, "bug"), 1);
    wait_status(&viewer, &["job/bug"], 0, &["probably not the cause"]);
}

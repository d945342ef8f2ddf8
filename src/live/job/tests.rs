//! Tests of the live view, for pods with various statuses.

use super::*;
use crate::{
    contract::{pod::agent_binary, supervisor::ProbeKind},
    inject::files::RosterEntry,
    live::cache::{
        Kind, NODE_LOST_LABEL,
        test_objects::{NOW, TestObject, cache, object, pod},
    },
    model::group::{Hosts, Numbering, Ranks, WaitFor},
};
use serde_json::{Value, json};

/// A pod with this status. Null stands for one that does not exist.
fn pod_with(status: &Value) -> Vec<TestObject> {
    let spec = json!({"containers": [{"name": "main"}], "nodeName": "node-1"});
    Vec::from_iter(status.is_object().then(|| pod("p").with(json!({"spec": spec, "status": status}))))
}

/// The view of a group whose members have these pods. Only the first has an owner, which is a Job.
fn view(leader: Leader, members: impl IntoIterator<Item = Vec<TestObject>>) -> LiveJob {
    let hosts = Hosts { prefix: "j".into(), numbering: Numbering::FromZero, subdomain: "", namespace: "" };
    let member = |(index, pods): (u32, Vec<TestObject>)| MemberOutline {
        pods: pods.iter().map(TestObject::cached).collect(),
        owner: (index == 0).then(|| object(Kind::JOB, "j").cached()),
        ..MemberOutline::vacant(RosterEntry::new(&hosts, index, 1))
    };
    let group = GroupOutline { members: (0..).zip(members).map(member).collect(), leader, ..GroupOutline::default() };
    LiveJob::of(JobOutline::of_group(Kind::JOB, Phase::Active, group), &Events::default(), NOW.parse().unwrap())
}

/// The message of the first cause, given the members' pod statuses and `others`, which are job-level causes.
fn first(statuses: &[Value], others: &[Reason]) -> String {
    let mut job = view(Leader::Member, statuses.iter().map(pod_with));
    job.add_causes(others.iter().map(|reason| Cause::new(*reason, format!("{reason:?}"))));
    job.cause.map(|cause| cause.message).unwrap_or_default()
}

fn container(restarts: i32, state: Value, last: Value) -> Value {
    let main = json!({"name": "main", "image": "i", "restartCount": restarts, "state": state, "lastState": last});
    json!({"phase": "Running", "containerStatuses": [main]})
}

fn crashing(restarts: i32, second: u32) -> Value {
    let exit = json!({"exitCode": 3, "reason": "Error", "finishedAt": format!("2026-01-01T00:00:0{second}Z")});
    container(restarts, json!({"waiting": {"reason": "CrashLoopBackOff"}}), json!({"terminated": exit}))
}

#[test]
fn a_crash_is_secondary_to_a_peer_that_cannot_start() {
    let no_image = container(0, json!({"waiting": {"reason": "ImagePullBackOff"}}), json!({}));
    assert_eq!(
        first(&[crashing(5, 0), no_image], &[Reason::Service]),
        "j-1: ImagePullBackOff: cannot pull the image i"
    );
    assert_eq!(first(&[crashing(5, 0)], &[Reason::Service]), "Service");
    assert_eq!(
        first(&[crashing(5, 0)], &[Reason::Objects]),
        "j-0: CrashLoopBackOff: container main exited with 3 (Error)"
    );
}

#[test]
fn the_member_with_most_restarts_is_the_cause_and_the_earliest_crash_breaks_ties() {
    assert!(first(&[crashing(1, 0), crashing(1, 0), crashing(4, 9)], &[]).starts_with("j-2"));
    assert!(first(&[crashing(1, 1), crashing(1, 2)], &[]).starts_with("j-0"));
    assert!(first(&[crashing(1, 1), crashing(1, 1)], &[]).starts_with("j-1"));
}

#[test]
fn a_restarted_member_is_crashing_until_its_group_resumes_or_it_outlasts_its_previous_run() {
    let running = |restarts: i32, tried: &str, started: &str| {
        let time = |minute: &str| format!("2026-01-01T11:{minute}:00Z");
        let last = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "startedAt": time(tried)}});
        container(restarts, json!({"running": {"startedAt": time(started)}}), last)
    };
    let both = view(Leader::Member, [crashing(2, 0), running(37, "50", "58")].iter().map(pod_with));
    assert_blocked(&both, Reason::Crashing, "j-1");
    assert_eq!(view(Leader::Member, [runner(), pod_with(&running(37, "50", "58"))]).state(), JobState::Whole);
    let recovering = view(Leader::Member, [pod_with(&running(37, "50", "58")), pod_with(&crashing(2, 0))]);
    assert_eq!(recovering.changes_at.unwrap().to_string(), "2026-01-01T12:06:00Z");
    for recovered in [running(37, "57", "58"), running(1, "50", "58"), running(37, "00", "45"), running(37, "00", "58")]
    {
        assert_eq!(
            view(Leader::Member, [pod_with(&recovered), Vec::new()]).groups[0].members[0].state,
            MemberState::NotReady
        );
    }
}

#[test]
fn workers_without_an_owner_are_secondary_to_their_leader() {
    let not_ready = container(0, json!({"running": {}}), json!({}));
    assert_eq!(first(&[not_ready.clone(), Value::Null], &[]), "j-0 is not ready");
    assert_eq!(first(&[Value::Null, not_ready], &[]), "j-0 does not exist yet");
    assert_eq!(first(&[json!({"phase": "Succeeded"})], &[]), "");
}

#[test]
fn a_job_member_whose_container_exited_successfully_is_not_starting() {
    let ended = container(0, json!({"terminated": {"exitCode": 0}}), json!({}));
    assert_eq!(view(Leader::Member, [pod_with(&ended)]).state(), JobState::Whole);
}

/// A time this many minutes before `NOW`.
fn ago(minutes: u32) -> String {
    format!("2026-01-01T11:{:02}:00Z", 60 - minutes)
}

/// A pod whose agent started waiting for `wait_for` this many `minutes` ago.
fn waiter(wait_for: &str, minutes: u32) -> Vec<TestObject> {
    let agent = json!({"name": "rollcall-agent", "state": {"running": {"startedAt": ago(minutes)}}});
    let pod = pod_with(&json!({"podIP": "10.0.0.1", "initContainerStatuses": [agent]})).remove(0);
    vec![pod.with(json!({"metadata": {"annotations": {"rollcall.dev/wait-for": wait_for}}}))]
}

fn runner() -> Vec<TestObject> {
    let running = container(0, json!({"running": {"startedAt": ago(50)}}), json!({}));
    vec![pod_with(&running).remove(0).with(json!({"status": {"podIP": "10.0.0.2"}}))]
}

#[track_caller]
fn assert_blocked(job: &LiveJob, reason: Reason, fragment: &str) {
    let cause = job.cause.as_ref().unwrap();
    assert_eq!((job.state(), cause.reason), (JobState::Blocked, reason), "{cause:?}");
    assert!(cause.message.contains(fragment), "{cause:?}");
}

#[test]
fn waiting_for_a_finished_head_or_worker_is_blocked_immediately() {
    let finished = || pod_with(&json!({"phase": "Succeeded"}));
    let for_head = view(Leader::Member, [finished(), waiter("head:80", 1)]);
    assert_blocked(&for_head, Reason::Stalled, "j-1 waits for j-0, which has finished");
    let for_worker = view(Leader::Launcher(Ranks::All), [waiter("none", 1), finished()]);
    assert_blocked(&for_worker, Reason::Stalled, "j-0 waits for j-1, which has finished");
    assert_eq!(view(Leader::Member, [finished(), waiter("group", 1)]).state(), JobState::Starting);
}

#[test]
fn a_wait_with_nobody_missing_is_blocked_after_three_minutes() {
    let recent = view(Leader::Member, [waiter("group", 20), waiter("group", 1)]);
    assert_eq!(
        (recent.state(), recent.changes_at.unwrap().to_string()),
        (JobState::Starting, "2026-01-01T12:02:00Z".to_owned())
    );
    assert_blocked(&view(Leader::Member, [runner(), waiter("group", 3)]), Reason::Stalled, "to resolve");
    assert_blocked(
        &view(Leader::Launcher(Ranks::All), [waiter("none", 3), runner()]),
        Reason::Stalled,
        "every worker is running",
    );
}

#[test]
fn any_other_wait_is_blocked_after_half_an_hour_without_progress() {
    for (wait_for, other, fragment) in
        [("group", Vec::new(), "j-0 does not exist yet"), ("head:80", runner(), "port 80")]
    {
        assert_eq!(view(Leader::Member, [other.clone(), waiter(wait_for, 29)]).state(), JobState::Starting);
        let stalled = view(Leader::Member, [other, waiter(wait_for, 30)]);
        assert_blocked(&stalled, Reason::Stalled, fragment);
        assert_blocked(&stalled, Reason::Stalled, "rollcall.dev/wait-timeout");
    }
}

#[test]
fn a_start_without_a_barrier_is_blocked_after_half_an_hour_without_progress() {
    let untouched =
        |minutes| vec![pod_with(&json!({})).remove(0).with(json!({"metadata": {"creationTimestamp": ago(minutes)}}))];
    assert_eq!(view(Leader::Member, [runner(), untouched(29)]).state(), JobState::Starting);
    assert_blocked(&view(Leader::Member, [runner(), untouched(30)]), Reason::Stalled, "j-1 is starting");
    assert_blocked(&view(Leader::Member, [runner(), Vec::new()]), Reason::Stalled, "j-1 does not exist yet");

    // In both cases the state is too recent to count as stalled.
    let ended = json!({"terminated": {"exitCode": 0, "startedAt": ago(50), "finishedAt": NOW}});
    for members in [[Vec::new(), runner()], [runner(), pod_with(&container(0, ended, json!({})))]] {
        assert_eq!(view(Leader::Member, members).state(), JobState::Starting);
    }
}

#[test]
fn the_start_barrier_stays_closed_while_the_head_is_on_a_lost_node() {
    let barrier = |head: Vec<TestObject>| {
        view(Leader::Member, [head, waiter("head:80", 1)]).groups[0]
            .barrier_closed_to(WaitFor::Head(80.try_into().unwrap()))
    };
    assert_eq!(barrier(runner()), None);
    let lost = runner().remove(0).with(json!({"metadata": {"labels": {NODE_LOST_LABEL: "true"}}}));
    assert!(barrier(vec![lost]).unwrap().contains("j-0: its node node-1 has stopped reporting"));
}

#[test]
fn a_pod_terminating_past_its_grace_period_blocks_unless_it_has_been_replaced() {
    let deleted = |due: String| runner().remove(0).with(json!({"metadata": {"deletionTimestamp": due, "uid": "old"}}));
    let in_time = view(Leader::Member, [vec![deleted(NOW.to_owned())]]);
    assert_eq!(
        (in_time.state(), in_time.changes_at.unwrap().to_string()),
        (JobState::Starting, "2026-01-01T12:01:00Z".to_owned())
    );
    assert_blocked(&view(Leader::Member, [vec![deleted(ago(1))]]), Reason::NotDeleted, "its node node-1");

    let replaced = view(Leader::Member, [[runner(), vec![deleted(ago(1))]].concat()]);
    assert_eq!(replaced.state(), JobState::Whole);
    assert_eq!(replaced.groups[0].members[0].predecessors[0].state.to_string(), "NotDeleted");
}

#[test]
fn a_mount_that_keeps_failing_blocks_and_one_that_is_only_late_does_not() {
    let with_failure_at = |time: String| {
        let scheduled = json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": ago(10)});
        let pods = pod_with(&json!({"conditions": [scheduled]}));
        let pod = pods[0].cached();
        let about = json!({"uid": pod.uid});
        let event =
            json!({"reason": "FailedMount", "message": "no Secret s", "lastTimestamp": time, "involvedObject": about});
        let events = Events::of([&*object(Kind::EVENT, "e").with(event).cached()], &cache(&pods));
        let members = vec![MemberOutline { pods: vec![pod], ..MemberOutline::vacant(RosterEntry::non_member("j-0")) }];
        let group = GroupOutline { members, ..GroupOutline::default() };
        LiveJob::of(JobOutline::of_group(Kind::JOB, Phase::Active, group), &events, NOW.parse().unwrap())
    };
    assert_blocked(&with_failure_at(ago(1)), Reason::CannotStart, "j-0: no Secret s");
    assert_eq!([9, 7].map(|minutes| with_failure_at(ago(minutes)).state()), [JobState::Starting; 2]);
}

/// A supervised pod whose attempt ended this many `minutes` ago, and whose container keeps running.
fn stopped(minutes: u32) -> Vec<TestObject> {
    let probe = |kind: ProbeKind| json!({"exec": {"command": kind.command()}});
    let main = json!({
        "name": "main", "command": [agent_binary(), "agent", "supervise"],
        "startupProbe": probe(ProbeKind::Started), "readinessProbe": probe(ProbeKind::Ready),
    });
    let status = json!({
        "conditions": [{"type": "ContainersReady", "status": "False", "lastTransitionTime": ago(minutes)}],
        "containerStatuses": [{"name": "main", "started": true, "state": {"running": {"startedAt": ago(50)}}}],
    });
    let annotations = json!({"rollcall.dev/restart": "group"});
    let changes = json!({"metadata": {"annotations": annotations}, "spec": {"containers": [main]}, "status": status});
    vec![runner().remove(0).with(changes)]
}

#[test]
fn a_group_whose_programs_stay_stopped_is_blocked_after_three_minutes() {
    assert_eq!(view(Leader::Member, [stopped(5), stopped(2)]).state(), JobState::Starting);
    assert_blocked(&view(Leader::Member, [stopped(5), stopped(3)]), Reason::Stalled, "j-0 has not reported that");
}

/// The view of a job of this `kind` with one member, which has these `pods` and no owner.
fn view_of_one(kind: Kind, phase: Phase, pods: &[TestObject], events: &Events) -> LiveJob {
    let pods = pods.iter().map(TestObject::cached).collect();
    let members = vec![MemberOutline { pods, ..MemberOutline::vacant(RosterEntry::non_member("j-0")) }];
    let group = GroupOutline { members, ..GroupOutline::default() };
    LiveJob::of(JobOutline::of_group(kind, phase, group), events, NOW.parse().unwrap())
}

#[test]
fn a_server_that_stays_unready_is_blocked_after_half_an_hour() {
    let unready = |minutes| {
        let conditions = json!([{"type": "Ready", "status": "False", "lastTransitionTime": ago(minutes)}]);
        let pod = runner().remove(0).with(json!({"status": {"conditions": conditions}}));
        view_of_one(Kind { name: "LeaderWorkerSet", api_version: "" }, Phase::Active, &[pod], &Events::default())
    };
    assert_eq!(unready(29).state(), JobState::Starting);
    assert_blocked(&unready(30), Reason::Stalled, "j-0 is not ready");
}

#[test]
fn a_budget_event_blocks_a_waiting_job_until_it_is_resolved_or_no_longer_repeated() {
    let state = |events: &[(&str, &str, u32)], pods: &[TestObject]| {
        let event = |(reason, controller, minutes): &(&str, &str, u32)| {
            let fields = json!({
                "reason": reason, "message": "m", "reportingInstance": controller, "lastTimestamp": ago(*minutes),
                "involvedObject": {},
            });
            object(Kind::EVENT, "e").with(fields).cached()
        };
        let events = Vec::from_iter(events.iter().map(event));
        let events = Events::of(events.iter().map(AsRef::as_ref), &cache(&[]));
        view_of_one(Kind::JOB, Phase::Active, pods, &events).state()
    };
    let (over, waiting) = ((OVER_BUDGET, "group", 2), waiter("group", 1));
    assert_eq!(state(&[over, (WITHIN_BUDGET, "mpijob", 1)], &waiting), JobState::Blocked);
    assert_eq!(state(&[over, (WITHIN_BUDGET, "group", 1)], &waiting), JobState::Starting);
    assert_eq!(state(&[(OVER_BUDGET, "group", 3)], &waiting), JobState::Starting);
    assert_eq!(state(&[over], &runner()), JobState::Whole);
}

#[test]
fn a_failed_job_blames_its_last_incident_only_if_that_is_recent_and_nothing_has_failed_since() {
    let blamed = |incident_minutes: u32, pods: &[TestObject]| {
        let condition =
            json!({"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded", "lastTransitionTime": NOW});
        let phase = Phase::of(&object(Kind::JOB, "j").with(json!({"status": {"conditions": [condition]}})).cached());
        let mut job = view_of_one(Kind::JOB, phase, pods, &Events::default());
        let incident = json!({"time": ago(incident_minutes), "member": "earlier", "reason": "Exited"});
        job.add_incidents(vec![serde_json::from_value(incident).unwrap()]);
        job.cause.unwrap().member
    };
    let failed = pod_with(&container(0, json!({"terminated": {"exitCode": 1, "startedAt": ago(5)}}), json!({})));
    assert_eq!(blamed(1, &failed).as_deref(), Some("earlier"));
    assert_eq!(blamed(10, &failed).as_deref(), Some("j-0"));
    assert_eq!(blamed(10, &[]).as_deref(), Some("earlier"));
    assert_eq!(blamed(20, &[]), None);
}

#[test]
fn a_cause_names_no_member_if_its_incident_has_several_candidates() {
    let mut job = view(Leader::Member, [runner(), pod_with(&crashing(2, 0))]);
    let incident = json!({"time": NOW, "member": "j-0", "candidates": ["j-0", "j-1"], "reason": "Exited"});
    job.add_incidents(vec![serde_json::from_value(incident).unwrap()]);
    assert_blocked(&job, Reason::Crashing, "one of");
    assert_eq!(job.cause.unwrap().member, None);
}

#[test]
fn a_pod_that_the_first_release_has_wired_has_not_missed_admission() {
    let with_env = |env: Value| {
        let metadata = json!({"annotations": {"rollcall.dev/frameworks": "torch"}});
        let changes = json!({"metadata": metadata, "spec": {"containers": [{"name": "main", "env": env}]}});
        view(Leader::Member, [runner(), vec![runner().remove(0).with(changes)]])
    };
    assert_eq!(with_env(json!([{"name": "PET_NODE_RANK", "value": "1"}])).state(), JobState::Whole);
    assert_blocked(&with_env(json!([{"name": "ROLLCALL_PORT", "value": "1"}])), Reason::NotWired, "j-1");
}

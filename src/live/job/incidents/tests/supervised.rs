//! Groups with `restart`: the agents' verdict decides, and no incident is lost or invented.

use super::*;

/// The verdict on an attempt that lasted from one second to another.
pub(super) fn attempt((started, failed): (i64, i64), cause: &str, candidates: &[usize]) -> Value {
    let [started, failed] = [started, failed].map(|second| at(second).as_millisecond());
    json!({"attempt": 0, "started": started, "failed": failed, "cause": cause, "candidates": candidates})
}

pub(super) fn with(mut attempt: Value, fields: Value) -> Value {
    json_patch::merge(&mut attempt, &fields);
    attempt
}

/// A run that has ended with a record of these `attempts`.
pub(super) fn recording(from: i64, until: i64, reason: &str, attempts: &[&Value]) -> Value {
    let message = json!({"rollcall": 1, "reason": reason, "incidents": attempts}).to_string();
    with(exited(from, until, 143), json!({"terminated": {"message": message}}))
}

pub(super) fn supervised(states: &[Value]) -> TestObject {
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    ran(states).with(json!({"metadata": {"annotations": {"rollcall.dev/restart": "group"}}, "status": status}))
}

pub(super) fn healthy() -> TestObject {
    supervised(&[running(0)])
}

#[test]
fn the_verdict_decides_although_every_container_exits_and_the_culprit_is_last() {
    let verdict = attempt((1, 10), "exited", &[1]);
    let view = with(attempt((1, 10), "exited", &[0]), json!({"provisional": true}));
    let victim = || supervised(&[recording(0, 11, "GroupRestart", &[&view]), running(12)]);
    let culprit = supervised(&[recording(0, 20, "ProgramFailed", &[&verdict])]);
    assert_eq!(record_of(&[&[victim(), healthy()], &[victim(), culprit]]), ["j-1 Exited"]);
}

#[test]
fn crashes_whose_runs_the_kubelet_no_longer_shows_are_all_recorded() {
    let attempts = [(1, 10), (11, 11), (12, 13)].map(|times| attempt(times, "exited", &[1]));
    let crashed = supervised(&[recording(12, 13, "ProgramFailed", &attempts.each_ref()), running(14)]);
    assert_eq!(record_of(&[&[healthy(), crashed]]), ["j-1 Exited"; 3]);
}

#[test]
fn the_first_of_two_crashes_is_recorded_even_if_it_is_reported_last() {
    let [first, second] = [attempt((1, 10), "disconnected", &[1]), attempt((11, 14), "disconnected", &[2])];
    let killed = |time| supervised(&[exited(0, time, 137), running(time + 1)]);
    let head =
        supervised(&[with(recording(0, 500, "Finished", &[&first, &second]), json!({"terminated": {"exitCode": 0}}))]);
    let views: [&[_]; 2] = [&[healthy(), healthy(), killed(14)], &[healthy(), killed(10), killed(14)]];
    assert_eq!(record_of(&views), ["j-1 Exited", "j-2 Exited"]);
    assert_eq!(record_of(&[views[0], &[head, killed(10), killed(14)]]), ["j-1 Exited", "j-2 Exited"]);
}

#[test]
fn a_kill_that_a_survivor_repeats_later_stays_one_incident() {
    let mut killed = exited(0, 12, 137);
    killed["terminated"]["reason"] = "OOMKilled".into();
    let culprit = || supervised(&[killed.clone(), running(13)]);
    let [kill, crash] = [attempt((1, 10), "disconnected", &[1]), attempt((14, 900), "exited", &[0])];
    let survivor = || supervised(&[recording(0, 901, "ProgramFailed", &[&kill, &crash])]);
    for later in [culprit(), supervised(&[running(13)])] {
        let expected = ["j-1 OOMKilled", "j-0 Exited"];
        assert_eq!(record_of(&[&[healthy(), culprit()], &[survivor(), later]]), expected);
    }
}

#[test]
fn a_member_that_has_left_was_deleted_or_evicted_unless_its_own_controller_stopped_it() {
    let left = with(attempt((1, 10), "left", &[0]), json!({"provisional": true}));
    let head = deleted(supervised(&[recording(0, 9, "Terminated", &[&left])]), 10);
    assert_eq!(record_of(&[&[deleted(healthy(), 10), healthy()], &[head.clone(), healthy()]]), ["j-0 Deleted"]);
    let evicted = with_condition(head.clone(), "DisruptionTarget", "True", 10);
    assert_eq!(record_of(&[&[evicted, healthy()]]), ["j-0 Evicted"]);

    let cache = &cache(&[object(Kind::JOB, "j").with(json!({"spec": {"suspend": true}}))]);
    let evidence = Evidence { cache, namespace: NAMESPACE, parent: "Job j", loss: None, now: at(1000) };
    assert!(view(&[head, supervised(&[recording(0, 9, "GroupRestart", &[&left])])]).breaks(&evidence).is_empty());
}

#[test]
fn a_partition_names_the_unreachable_member_and_not_the_head_that_reports_it() {
    let head = |candidates: &[usize]| {
        supervised(&[recording(0, 340, "PeerUnreachable", &[&attempt((1, 40), "unreachable", candidates)])])
    };
    assert_eq!(record_of(&[&[head(&[2]), healthy(), healthy()]]), ["j-2 NodeLost"]);
    let unclear = [head(&[1, 0]), healthy()];
    assert_eq!(record_of(&[&unclear]), ["j-1|j-0 NodeLost"]);
    assert_eq!(record_of(&[&unclear, &[head(&[1, 0]), unreachable(healthy(), 60)]]), ["j-1 NodeLost"]);
}

#[test]
fn a_node_is_lost_only_once_the_other_programs_have_stopped() {
    let (lost, stopped) = (|| unreachable(healthy(), 60), healthy().with(json!({"status": {"conditions": []}})));
    assert_eq!(record_of(&[&[healthy(), lost()]]), [""; 0]);
    assert_eq!(record_of(&[&[stopped.clone(), lost()], &[stopped, deleted(lost(), 70)]]), ["j-1 NodeLost"]);
}

#[test]
fn a_forged_record_adds_nothing_unbounded() {
    let forged = [
        attempt((1, 10), "exited", &[usize::MAX]),
        attempt((2, 10), "exited", &[]),
        with(attempt((3, 10), "exited", &[0]), json!({"failed": i64::MAX})),
        with(attempt((4, 99_999), "exited", &[0]), json!({"error": "\u{1b}".repeat(3000), "unlisted": usize::MAX})),
    ];
    let found = failures(&[supervised(&[recording(0, 10, "ProgramFailed", &forged.each_ref())])]);
    assert_eq!(Vec::from_iter(found.iter().map(|found| found.incident.time.0)), [at(10)]);
    assert!(found[0].incident.describe().len() < 400);
}

/// The suspect nodes after these failures, each an index and the fields of its verdict. Member `i` is on node `n<i>`.
fn suspects(failures_by_member: &[(usize, Value)]) -> Vec<String> {
    let of_failure = |(second, (index, fields)): (i64, &(usize, Value))| {
        with(attempt((second * 10, second * 10 + 5), "exited", &[*index]), fields.clone())
    };
    let attempts = Vec::from_iter((1..).zip(failures_by_member).map(of_failure));
    let incident = |attempt: &Value| {
        let pod = |index| {
            supervised(&[recording(0, 900, "GroupRestart", &[attempt])])
                .with(json!({"spec": {"nodeName": format!("n{index}")}}))
        };
        failures(&[0, 1, 2].map(pod)).remove(0).incident
    };
    suspect_nodes(&Vec::from_iter(attempts.iter().map(incident)), &NodeHistory::default())
        .into_iter()
        .map(|suspect| suspect.node)
        .collect()
}

#[test]
fn a_node_is_suspect_only_for_more_than_its_share_of_its_members_own_failures() {
    let own = |index| (index, json!({}));
    assert_eq!(suspects(&[1, 1].map(own)), ["n1"]);
    assert_eq!(suspects(&[1, 0, 1].map(own)), [""; 0]);
    assert_eq!(suspects(&[1, 0, 1, 2, 1].map(own)), ["n1"]);
    assert_eq!(suspects(&[own(1)]), [""; 0]);
    assert_eq!(suspects(&[0, 1, 2, 0, 1, 2].map(own)), [""; 0]);
    for fields in [
        json!({"cause": "silent"}),
        json!({"cause": "left"}),
        json!({"secondary": true}),
        json!({"candidates": [1, 2]}),
        json!({"earlyInReusedContainer": true}),
    ] {
        assert_eq!(suspects(&vec![(1, fields.clone()); 3]), [""; 0], "{fields}");
    }
    let raised = |index| (index, json!({"error": "ValueError at train.py:42"}));
    assert_eq!([suspects(&[1, 1, 1].map(raised)).len(), suspects(&[1, 1, 1, 2].map(raised)).len()], [1, 0]);
}

#[test]
fn a_rank_that_has_crashed_is_named_and_is_not_said_to_hang() {
    let verdict = with(attempt((1, 10), "exited", &[1]), json!({"rank": 3, "error": "ValueError at train.py:7"}));
    let crashed = supervised(&[recording(0, 10, "ProgramFailed", &[&verdict])]);
    let incident = failures(&[healthy(), crashed]).remove(0).incident;
    assert_eq!((incident.rank, incident.describe_hang()), (Some(3), None));
    assert!(incident.describe().ends_with("(rank 3: ValueError at train.py:7)"));
}

#[test]
fn a_server_that_is_slow_to_stop_is_not_named_as_the_first_cause() {
    let verdict = attempt((1, 990), "exited", &[1]);
    let crashed = supervised(&[recording(0, 990, "ProgramFailed", &[&verdict]), running(991)]);
    let admitted = |pod: TestObject| pod.with(json!({"metadata": {"labels": {"rollcall.dev/group": "j"}}}));
    let unready = json!([{"type": "Ready", "status": "False", "lastTransitionTime": Time(at(991))}]);
    let pods = [healthy().with(json!({"status": {"conditions": unready}})), crashed].map(admitted);
    let outline = JobOutline::of_group(Kind { name: "LeaderWorkerSet", ..Kind::JOB }, Phase::Active, group(&pods));
    let mut job = LiveJob::of(outline, &Events::default(), at(1000));
    assert_eq!(job.cause.as_ref().unwrap().member.as_deref(), Some("j-0"));
    job.add_incidents(vec![failures(&pods).remove(0).incident]);
    assert_eq!(job.cause.unwrap().member.as_deref(), Some("j-1"));
}

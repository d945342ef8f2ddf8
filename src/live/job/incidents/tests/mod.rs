//! The incidents that are recorded for a group's pods. Times are in seconds, and the view is taken at 1,000.

mod inferred;
mod lost_time;
mod supervised;

use super::*;
use crate::{
    contract::termination::{ExitReason, TerminationRecord},
    inject::files::RosterEntry,
    live::{
        cache::{
            Kind,
            test_objects::{NAMESPACE, TestObject, cache, object, pod},
        },
        job::{Events, GroupOutline, JobOutline, Leader, LiveJob, MemberOutline, Phase},
    },
};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::{Value, json};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

fn running(from: i64) -> Value {
    json!({"running": {"startedAt": Time(at(from))}})
}

fn exited(from: i64, until: i64, code: i32) -> Value {
    json!({"terminated": {"startedAt": Time(at(from)), "finishedAt": Time(at(until)), "exitCode": code}})
}

/// A pod whose main container has had these `states`, the latest last.
fn ran(states: &[Value]) -> TestObject {
    let mut latest = states.iter().rev();
    let main =
        json!({"name": "m", "restartCount": states.len() - 1, "state": latest.next(), "lastState": latest.next()});
    let status = json!({"phase": "Running", "podIP": "10.0.0.1", "containerStatuses": [main]});
    let mut status = json!({"spec": {"containers": [{"name": "m"}]}, "status": status});
    status["status"]["containerStatuses"][0].as_object_mut().unwrap().retain(|_, field| !field.is_null());
    pod("p").owned_by(&object(Kind::JOB, "j")).with(status)
}

fn with_condition(pod: TestObject, r#type: &str, status: &str, time: i64) -> TestObject {
    let condition = json!({"type": r#type, "status": status, "lastTransitionTime": Time(at(time))});
    pod.with(json!({"status": {"conditions": [condition, {"type": "ContainersReady", "status": "True"}]}}))
}

/// The status of a pod whose node Kubernetes has marked unreachable at this `time`.
fn unreachable(pod: TestObject, time: i64) -> TestObject {
    with_condition(pod, "Ready", "False", time)
}

/// Adds each of these successive `views` to one record. Returns the incidents, each as its candidates and its reason.
fn record_of(views: &[&[TestObject]]) -> Vec<String> {
    let mut record = IncidentRecord::default();
    for pods in views {
        record.add(&failures(pods), at(1000));
        record = IncidentRecord::read(&json!({"data": record.into_data()})).unwrap();
        assert!(!record.add(&failures(pods), at(1001)).has_changed);
    }
    record.incidents().iter().map(brief).collect()
}

fn brief(incident: &Incident) -> String {
    let names = if incident.is_certain() { incident.member.clone() } else { incident.candidates.join("|") };
    format!("{names} {:?}", incident.reason)
}

fn deleted(pod: TestObject, time: i64) -> TestObject {
    pod.with(json!({"metadata": {"deletionTimestamp": Time(at(time + 30)), "deletionGracePeriodSeconds": 30}}))
}

/// A group whose members have one of these `pods` each.
fn group(pods: &[TestObject]) -> GroupOutline {
    let member = |(index, pod): (u32, &TestObject)| MemberOutline {
        pods: vec![pod.with(json!({"metadata": {"uid": index.to_string()}})).cached()],
        ..MemberOutline::vacant(RosterEntry { index, ..RosterEntry::non_member(&format!("j-{index}")) })
    };
    GroupOutline { members: (0..).zip(pods).map(member).collect(), ..GroupOutline::default() }
}

fn view_of(group: GroupOutline) -> LiveJob {
    LiveJob::of(JobOutline::of_group(Kind::JOB, Phase::Active, group), &Events::default(), at(1000))
}

fn view(pods: &[TestObject]) -> LiveJob {
    view_of(group(pods))
}

fn failures(pods: &[TestObject]) -> Vec<GroupFailure> {
    let cache = &cache(&[object(Kind::JOB, "j")]);
    view(pods).breaks(&Evidence { cache, namespace: NAMESPACE, parent: "Job j", loss: None, now: at(1000) })
}

/// What is added to an empty record. Adding it again must change nothing.
fn recorded(pods: &[TestObject]) -> Vec<String> {
    let mut record = IncidentRecord::default();
    let added = record.add(&failures(pods), at(1000)).added;
    assert!(!record.add(&failures(pods), at(1001)).has_changed);
    added.iter().map(|incident| format!("{} {:?}", incident.member, incident.reason)).collect()
}

#[test]
fn a_failure_and_the_exits_that_follow_it_are_one_incident() {
    let victim = || ran(&[exited(0, 12, 1), exited(13, 20, 1)]);
    assert_eq!(recorded(&[victim(), ran(&[exited(0, 10, 1)]), victim()]), ["j-1 Exited"]);
    assert_eq!(recorded(&[ran(&[exited(0, 10, 137)]), ran(&[exited(0, 10, 1)])]), ["j-0 Exited"]);
}

#[test]
fn a_deletion_an_eviction_a_lost_node_and_a_lack_of_memory_come_before_the_exits_that_follow() {
    let after = |culprit: TestObject| recorded(&[culprit, ran(&[exited(0, 10, 1)])]);
    let stopped = || deleted(ran(&[exited(0, 11, 143)]), 10);
    assert_eq!(after(stopped()), ["j-0 Deleted"]);
    assert_eq!(after(with_condition(stopped(), "DisruptionTarget", "True", 10)), ["j-0 Evicted"]);
    assert_eq!(after(with_condition(ran(&[running(0)]), "Ready", "False", 55)), ["j-0 NodeLost"]);
    let mut killed = exited(0, 12, 137);
    killed["terminated"]["reason"] = "OOMKilled".into();
    assert_eq!(after(ran(&[killed])), ["j-0 OOMKilled"]);
    for (reason, incident) in [(ExitReason::Silent, "j-0 Silent"), (ExitReason::Partitioned, "j-0 NodeLost")] {
        let mut dismissed = exited(0, 10, 1);
        dismissed["terminated"]["message"] = TerminationRecord::new(reason, None).into_line(4096).into();
        assert_eq!(after(ran(&[dismissed])), [incident]);
    }
    assert_eq!(after(deleted(ran(&[running(0)]), 11)), ["j-1 Exited"]);
}

#[test]
fn a_deletion_that_is_seen_within_a_second_after_a_failure_is_the_jobs_own() {
    let was_wanted = |failed_at: i64| {
        let failed = json!({"metadata": {"name": "other", "uid": "other"}, "status": {"phase": "Failed"}});
        let cache = cache(&[object(Kind::JOB, "j"), ran(&[exited(0, failed_at, 1)]).with(failed)]);
        let survivor = ran(&[running(0)]);
        leaving(&survivor.cached(), &deleted(survivor, 10).cached(), &cache, at(10)).was_wanted
    };
    assert_eq!([8, 9, 10].map(was_wanted), [true, false, false]);
}

#[test]
fn a_deletion_after_a_failure_in_another_job_of_the_job_set_is_expected_even_if_that_pod_is_deleted() {
    let was_wanted = |(set, has_gone): (&str, bool)| {
        let job = |name: &str, set: &str| object(Kind::JOB, name).owned_by(&object(Kind::STATEFUL_SET, set));
        let failed = json!({"metadata": {"name": "other", "uid": "other"}, "status": {"phase": "Failed"}});
        let failed = ran(&[exited(0, 10, 1)]).with(failed).owned_by(&job("k", set));
        let mut cache = cache(&[job("j", "s"), job("k", set), failed.clone()]);
        if has_gone {
            let last = cache.remove(&failed.cached().key).unwrap();
            cache.recently_deleted.keep(last, at(10));
        }
        let survivor = ran(&[running(0)]);
        leaving(&survivor.cached(), &deleted(survivor, 10).cached(), &cache, at(10)).was_wanted
    };
    assert_eq!([("s", false), ("s", true), ("t", false), ("t", true)].map(was_wanted), [false, false, true, true]);
}

#[test]
fn a_supervised_group_that_has_never_gathered_has_no_incident() {
    let agent = json!({"name": "rollcall-agent", "state": exited(0, 0, 0)});
    let without_image = pod("p").with(json!({
        "metadata": {"annotations": {"rollcall.dev/restart": "group"}}, "status": {"initContainerStatuses": [agent]},
    }));
    assert_eq!(recorded(&[deleted(ran(&[running(1)]), 10), without_image]), [""; 0]);
    let mut gave_up = exited(0, 10, 1);
    gave_up["terminated"]["message"] = TerminationRecord::new(ExitReason::WaitTimeout, None).into_line(4096).into();
    assert_eq!(recorded(&[ran(&[gave_up]), ran(&[running(0)])]), [""; 0]);
}

#[test]
fn a_deletion_keeps_its_time_when_the_kubelet_confirms_it() {
    let own = json!({"metadata": {"uid": "0"}});
    let [before, told] =
        [ran(&[running(0)]), deleted(ran(&[running(0)]), 10)].map(|pod| pod.with(own.clone()).cached());
    let mut cache = cache(&[object(Kind::JOB, "j")]);
    let leaving = leaving(&before, &told, &cache, at(10));
    cache.recently_deleted.note_deletion(&before, leaving);
    let evidence = Evidence { cache: &cache, namespace: NAMESPACE, parent: "Job j", loss: None, now: at(1000) };
    let found = view(&[deleted(ran(&[exited(0, 11, 1)]), 12)]).breaks(&evidence).remove(0).incident;
    assert_eq!((found.reason, found.time.0, found.exit_code), (IncidentReason::Deleted, at(10), Some(1)));
}

#[test]
fn a_container_that_had_not_started_when_its_pod_was_deleted_has_not_been_killed() {
    let not_found = || ran(&[json!({"terminated": {"reason": "ContainerStatusUnknown", "exitCode": 137}})]);
    let reasons = |before: TestObject| {
        let last = deleted(not_found(), 10);
        let [before, told] = [&before, &last].map(|pod| pod.with(json!({"metadata": {"uid": "0"}})).cached());
        let mut cache = cache(&[object(Kind::JOB, "j")]);
        let leaving = leaving(&before, &told, &cache, at(10));
        cache.recently_deleted.note_deletion(&before, leaving);
        let evidence = Evidence { cache: &cache, namespace: NAMESPACE, parent: "Job j", loss: None, now: at(1000) };
        let found = view(&[last, ran(&[running(0)])]).breaks(&evidence);
        Vec::from_iter(found.iter().map(|found| brief(&found.incident)))
    };
    assert_eq!(reasons(ran(&[json!({"waiting": {"reason": "PodInitializing"}})])), [""; 0]);
    assert_eq!(reasons(ran(&[running(0)])), ["j-0 Deleted"]);
    assert_eq!(reasons(not_found()), ["j-0 Exited"]);
}

#[test]
fn the_clean_up_of_a_replacement_does_not_hide_a_loss_that_no_pod_shows() {
    let mut group = group(&[deleted(ran(&[running(8)]), 12), ran(&[exited(0, 10, 0)])]);
    (group.others, group.leader) = (group.members.split_off(1), Leader::Outside);
    let (cache, loss) = (&cache(&[object(Kind::JOB, "j")]), Some(ProvenLoss { member: "j-0", seen: at(11) }));
    let found = view_of(group).breaks(&Evidence { cache, namespace: NAMESPACE, parent: "Job j", loss, now: at(1000) });
    let found: Vec<_> = found.iter().map(|found| (&*found.incident.member, found.incident.time.0)).collect();
    assert_eq!(found, [("j-0", at(10))]);
}

#[test]
fn a_start_and_an_end_are_no_incident() {
    assert_eq!(recorded(&[ran(&[exited(0, 10, 1)]), pod("p")]), [""; 0]);
    assert_eq!(recorded(&[ran(&[exited(0, 10, 1)]), ran(&[running(11)])]), [""; 0]);
    assert_eq!(recorded(&[deleted(ran(&[exited(0, 10, 0)]), 20), ran(&[running(0)])]), [""; 0]);
    assert_eq!(recorded(&[ran(&[exited(0, 10, 0)]), ran(&[exited(0, 20, 1)])]), ["j-1 Exited"]);
}

#[test]
fn a_victim_that_ends_just_after_the_culprit_is_back_begins_no_new_incident() {
    let culprit = || ran(&[exited(0, 10, 1), running(11)]);
    assert_eq!(recorded(&[culprit(), ran(&[exited(0, 14, 1)])]), ["j-0 Exited"]);
    assert_eq!(recorded(&[culprit(), ran(&[exited(0, 400, 1)])]), ["j-0 Exited", "j-1 Exited"]);
    let supervised = json!({"metadata": {"annotations": {"rollcall.dev/restart": "group"}}});
    assert_eq!(recorded(&[culprit(), ran(&[exited(0, 14, 1)]).with(supervised)]), ["j-0 Exited", "j-1 Exited"]);
}

#[test]
fn the_first_cause_names_the_candidates_and_a_member_that_kept_running_is_pointed_out() {
    let pods = [ran(&[exited(0, 12, 1)]), ran(&[exited(0, 10, 2), running(30)]), ran(&[running(0)])];
    let mut job = view(&pods);
    job.add_incidents(failures(&pods).into_iter().map(|found| found.incident).collect());
    assert!(job.cause.as_ref().unwrap().message.contains("one of j-1, j-0 or j-2 failed first"));
    assert_eq!(Vec::from_iter(job.survivors().map(|member| &member.entry.name)), ["j-2"]);
}

#[test]
fn an_old_incident_is_not_the_cause_of_a_later_start() {
    let incident = || failures(&[ran(&[running(0)]), ran(&[exited(0, 10, 137)])]).remove(0).incident;
    let blamed = |created: i64| {
        let crashed =
            ran(&[exited(created, created + 1, 1)]).with(json!({"metadata": {"creationTimestamp": Time(at(created))}}));
        let mut job = view(&[crashed, pod("p")]);
        job.add_incidents(vec![incident()]);
        job.cause.unwrap().member.unwrap()
    };
    assert_eq!([30, 990].map(blamed), ["j-1", "j-0"]);
}

#[test]
fn set_up_steps_are_not_suspected_of_an_error_that_also_occurs_without_a_rerun() {
    let incident = |error: &str, early_in_reused_container| Incident {
        error: Some(error.to_owned()),
        early_in_reused_container,
        ..failures(&[ran(&[exited(0, 10, 1)])]).remove(0).incident
    };
    let warns = |error| Incident::latest_warning(&[incident("ValueError", false), incident(error, true)]).is_some();
    assert_eq!(["ValueError", "FileExistsError"].map(warns), [false, true]);
}

/// The failure of a group of its own at this `second`, with this error `output`.
fn failure_of_group(second: i64, output: &str) -> GroupFailure {
    let mut end = exited(0, second, 1);
    end["terminated"]["message"] = output.into();
    let found = failures(&[ran(&[end])]).remove(0);
    GroupFailure { incident: Incident { group: second.to_string(), ..found.incident }, ..found }
}

#[test]
fn however_many_groups_fail_a_record_takes_ten_a_minute_and_none_twice() {
    let all: Vec<_> = (1..=500).map(|second| failure_of_group(second, &"\"\u{1}".repeat(9000))).collect();
    let mut record = IncidentRecord::default();
    let mut added = Vec::new();
    for second in (1000..1180).step_by(10) {
        added.extend(all.chunks(1).flat_map(|of_group| record.add(of_group, at(second)).added).map(|new| new.time));
        let data = record.into_data();
        assert!(data.values().map(String::len).sum::<usize>() < 90_000);
        record = IncidentRecord::read(&json!({"data": data})).unwrap();
    }
    assert_eq!(added, Vec::from_iter((1..=30).map(|second| Time(at(second)))));
    assert_eq!(record.incidents().len(), 10);
}

#[test]
fn a_stored_record_is_read_with_what_a_later_release_adds_and_a_later_version_is_not() {
    let read = |record: Value| IncidentRecord::read(&json!({"data": {"incidents.json": record.to_string()}}));
    let incident =
        json!({"time": Time(at(0)), "member": "j-\u{1b}0", "reason": "Evicted", "output": "\u{9b}a", "new": 1});
    let found = read(json!({"version": 1, "incidents": [incident]})).unwrap().incidents().remove(0);
    assert_eq!((found.describe().as_str(), found.output.as_deref()), ("j- 0 was evicted", Some("a")));
    assert!(read(json!({"version": 2, "incidents": {}})).is_none());
    assert!(read(json!("spoilt")).unwrap().incidents().is_empty());
}

#[test]
fn the_headline_is_the_programs_exception_and_not_its_launchers() {
    let headline = |output: &str| failure_of_group(1, output).incident.headline();
    let torchrun = "Traceback (most recent call last):\n    raise ChildFailedError(\n\
        torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n====\n  traceback : Signal 9\n====\n";
    let own = format!(
        "step 3\n[rank1]:   File \"t.py\", line 3\n[rank1]:     raise Boom(x)\n[rank1]: \u{1b}[1;35mBoom\u{1b}[0m: no data\nRuntimeError: b\n{torchrun}"
    );
    assert_eq!(headline(&own).as_deref(), Some("Boom: no data"));
    assert_eq!(
        headline(&format!("torch.OutOfMemoryError: a\n{torchrun}")).as_deref(),
        Some("torch.OutOfMemoryError: a")
    );
    assert_eq!(headline(torchrun).as_deref(), None);
    assert_eq!(headline(""), None);
}

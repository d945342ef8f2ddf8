//! Groups without `restart`: a single named member is never wrong.

use super::*;
use crate::live::job::first_cause;

fn with_output(mut state: Value, output: &str) -> Value {
    state["terminated"]["message"] = output.into();
    state
}

#[test]
fn an_exit_alone_never_proves_that_its_member_failed_first() {
    let victim = || ran(&[exited(0, 10, 1)]);
    let first_seen = [victim(), ran(&[running(0)]), ran(&[running(0)])];
    assert_eq!(record_of(&[&first_seen]), ["j-0|j-1|j-2 Exited"]);
    let later = [victim(), ran(&[running(0)]), ran(&[exited(0, 25, 1)])];
    assert_eq!(record_of(&[&first_seen, &later]), ["j-0|j-2|j-1 Exited"]);

    let restarted = || ran(&[exited(0, 10, 1), running(11)]);
    assert_eq!(record_of(&[&[restarted(), ran(&[exited(0, 35, 1)])]]), ["j-0|j-1 Exited"]);
}

#[test]
fn a_kill_or_a_deletion_names_its_member_unless_another_exited_earlier() {
    let with_exit_at = |time, other: TestObject| record_of(&[&[ran(&[exited(0, time, 1)]), other]]);
    assert_eq!(with_exit_at(10, ran(&[exited(0, 11, 137)])), ["j-1 Exited"]);
    assert_eq!(with_exit_at(10, ran(&[exited(0, 14, 137)])), ["j-1|j-0 Exited"]);
    assert_eq!(with_exit_at(10, deleted(ran(&[running(0)]), 10)), ["j-1 Deleted"]);
    assert_eq!(with_exit_at(10, deleted(ran(&[running(0)]), 11)), ["j-0|j-1 Exited"]);
}

#[test]
fn published_output_tells_a_culprit_from_a_victim_that_exited_before_it() {
    let victim = ran(&[with_output(exited(0, 10, 1), "[rank0]: RuntimeError: Connection closed by peer")]);
    let culprit = ran(&[with_output(exited(0, 13, 1), "[rank1]: ValueError: no labels")]);
    assert_eq!(record_of(&[&[victim.clone(), ran(&[running(0)])], &[victim, culprit]]), ["j-1 Exited"]);
}

#[test]
fn a_crash_that_is_reported_after_a_later_one_is_not_lost() {
    let (second, before) = (|| ran(&[exited(0, 14, 137)]), ran(&[running(0)]));
    let first = ran(&[exited(0, 5, 137), running(6)]);
    assert_eq!(record_of(&[&[before, second()], &[first, second()]]), ["j-0 Exited", "j-1 Exited"]);
}

#[test]
fn missed_heartbeats_are_no_incident_and_do_not_hide_a_later_crash() {
    let (healthy, silent) = (|| ran(&[running(0)]), || unreachable(ran(&[running(0)]), 50));
    assert_eq!(record_of(&[&[silent(), healthy()], &[silent(), silent()]]), [""; 0]);
    assert_eq!(record_of(&[&[silent(), healthy()], &[ran(&[exited(0, 90, 137)]), healthy()]]), ["j-0 Exited"]);
}

#[test]
fn a_lost_node_that_is_marked_late_becomes_the_first_candidate() {
    let victim = || ran(&[exited(0, 20, 1), running(21)]);
    let marked_at = |time| {
        let lost = unreachable(ran(&[running(0)]), time);
        let evicted = deleted(lost.clone(), 400);
        record_of(&[&[victim(), ran(&[running(0)])], &[victim(), lost], &[victim(), evicted]])
    };
    assert_eq!(marked_at(50), ["j-1|j-0 NodeLost"]);
    assert_eq!(marked_at(80), ["j-0|j-1 Exited", "j-1 NodeLost"]);
}

#[test]
fn a_node_with_two_members_is_one_incident() {
    let evicted = |time| deleted(unreachable(ran(&[running(0)]), time), 350).with(json!({"spec": {"nodeName": "n"}}));
    assert_eq!(record_of(&[&[evicted(50), evicted(50)], &[evicted(80), evicted(80)]]), ["j-1|j-0 NodeLost"]);
}

#[test]
fn the_first_cause_says_when_another_crashed_member_may_have_failed_first() {
    let cause = |code| {
        let failed = |time, code| ran(&[exited(0, time, code)]).with(json!({"status": {"phase": "Failed"}}));
        let cause = first_cause(view(&[failed(10, 1), failed(11, code)]).all_pods()).unwrap();
        (cause.member.unwrap(), cause.message.contains("may have failed first"))
    };
    assert_eq!([1, 137].map(cause), [("j-0".to_owned(), true), ("j-1".to_owned(), false)]);
}

/// The incidents of a LeaderWorkerSet's group that has been recreated. The old worker outlives the new leader's start.
fn after_recreation(leader: TestObject, worker: TestObject) -> Vec<String> {
    add_recreation(&mut IncidentRecord::default(), 13, leader, worker)
}

/// What such a group adds to the `record`, if its new leader starts at the second `new_start`.
fn add_recreation(record: &mut IncidentRecord, new_start: i64, leader: TestObject, worker: TestObject) -> Vec<String> {
    let named = |pod: TestObject, uid: &str| pod.with(json!({"metadata": {"name": "s-0", "uid": uid}}));
    let leaders = object(Kind::STATEFUL_SET, "s").with(json!({"spec": {"replicas": 1}}));
    let leaders = leaders.owned_by(&object(Kind::DEPLOYMENT, "parent"));
    let [old, new] =
        [(leader, "old"), (ran(&[running(new_start)]), "new")].map(|(pod, uid)| named(pod, uid).owned_by(&leaders));
    let workers = object(Kind::STATEFUL_SET, "s-0").with(json!({"spec": {"replicas": 2}})).owned_by(&old);
    let worker = worker.with(json!({"metadata": {"name": "s-0-1"}})).owned_by(&workers);
    let mut group = group(&[pod("p"), pod("p")]);
    (group.members[0].pods, group.members[1].pods) = (vec![old.cached(), new.cached()], vec![worker.cached()]);
    let cache = &cache(&[leaders, old, workers, worker]);
    let evidence = Evidence { cache, namespace: NAMESPACE, parent: "Deployment parent", loss: None, now: at(1000) };
    record.add(&view_of(group).breaks(&evidence), at(1000)).added.iter().map(brief).collect()
}

#[test]
fn the_recreation_of_a_leader_worker_sets_group_is_one_incident() {
    let deleted_leader = |states: &[Value]| deleted(ran(states), 11);
    let stopped_late = || ran(&[exited(0, 15, 0)]);
    assert_eq!(after_recreation(deleted_leader(&[running(0)]), stopped_late()), ["j-0 Deleted"]);
    let killed = [exited(0, 9, 137), running(10)];
    assert_eq!(after_recreation(deleted_leader(&killed), stopped_late()), ["j-0 Exited"]);
    assert_eq!(after_recreation(deleted_leader(&[running(0)]), ran(&killed)), ["j-1 Exited"]);
    // The leader's engine may have been killed while its container was still shutting down.
    let exited_first = ran(&[exited(0, 9, 1), running(10)]);
    assert_eq!(after_recreation(deleted_leader(&[running(0)]), exited_first), ["j-1|j-0 Exited"]);
}

#[test]
fn a_recreation_that_comes_late_is_not_blamed_on_the_leader() {
    let incidents = |delete: fn(TestObject, i64) -> TestObject, deleted_at| {
        let leader = delete(ran(&[exited(0, 9, 1), running(10)]), deleted_at);
        add_recreation(&mut IncidentRecord::default(), deleted_at + 2, leader, ran(&[exited(0, 9, 137), running(10)]))
    };
    assert_eq!(incidents(recreated, 45), ["j-1 Exited"]);
    assert_eq!(incidents(recreated, 200), ["j-1 Exited", "j-0|j-1 Deleted"]);
    assert_eq!(incidents(deleted, 45), ["j-1 Exited", "j-0 Deleted"]);
}

/// A leader that the LeaderWorkerSet controller has deleted at this `time`.
fn recreated(leader: TestObject, time: i64) -> TestObject {
    deleted(leader, time).with(json!({"metadata": {"finalizers": ["foregroundDeletion"]}}))
}

#[test]
fn a_crash_that_the_kubelet_drops_from_a_terminating_pod_is_not_lost() {
    let stopped = || ran(&[json!(null), exited(10, 12, 143)]);
    let worker = || stopped().after(&stopped().after(&ran(&[exited(0, 9, 137), running(10)])));
    // The leader's own exit may never have been reported.
    for earlier in [ran(&[exited(0, 9, 1), running(10)]), ran(&[running(0)])] {
        assert_eq!(after_recreation(recreated(stopped().after(&earlier), 11), worker()), ["j-1 Exited"]);
    }
}

#[test]
fn containers_that_restart_just_before_their_group_is_recreated_add_no_incident() {
    let leader = || deleted(ran(&[exited(0, 9, 1), exited(10, 12, 143)]), 12);
    assert_eq!(after_recreation(leader(), ran(&[exited(0, 8, 137), running(10)])), ["j-1 Exited"]);
    assert_eq!(after_recreation(leader(), ran(&[exited(0, 8, 137), exited(10, 11, 1)])), ["j-1 Exited"]);
}

#[test]
fn a_recreation_adds_no_incident_once_the_kubelets_no_longer_show_the_crash() {
    let record = &mut IncidentRecord::default();
    let created = json!({"metadata": {"creationTimestamp": Time(at(0))}});
    let leader = |states: &[Value]| deleted(ran(states), 12).with(created.clone());
    let crashed = ran(&[exited(0, 8, 137), running(10)]);
    assert_eq!(add_recreation(record, 14, leader(&[exited(0, 9, 1), running(10)]), crashed), ["j-1 Exited"]);
    let unknown = || json!(null);
    let stopped = [unknown(), exited(10, 13, 143)];
    assert_eq!(add_recreation(record, 14, leader(&stopped), ran(&stopped)), [""; 0]);
    // If the crash was never recorded, the leader is not named alone.
    assert_eq!(after_recreation(leader(&stopped), ran(&[running(0)])), ["j-0|j-1 Deleted"]);
}

#[test]
fn a_culprit_that_exits_after_its_victims_have_restarted_is_not_taken_for_the_next_incident() {
    let slow = || ran(&[exited(0, 14, 1), running(15)]);
    let first = [ran(&[exited(0, 10, 1), running(11)]), slow()];
    let second = [ran(&[exited(0, 10, 1), exited(11, 20, 137)]), slow()];
    let without_first_run = [ran(&[exited(0, 10, 1), exited(11, 20, 137), running(30)]), slow()];
    assert_eq!(record_of(&[&first, &second, &without_first_run]), ["j-0|j-1 Exited", "j-0 Exited"]);
}

#[test]
fn a_stateful_set_that_is_being_deleted_is_not_taken_for_one_that_rolls_out() {
    let changed = json!({"metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": {"observedGeneration": 1}});
    let changed = object(Kind::STATEFUL_SET, "s-0").with(changed);
    let covers_worker = |owner: TestObject| deletions::OwnerDeletes::of(&owner.cached()).covers(&pod("s-0-1").cached());
    assert_eq!([changed.clone(), deleted(changed, 11)].map(covers_worker), [true, false]);
}

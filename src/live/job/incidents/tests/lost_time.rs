//! What a record adds up over many incidents: downtime, totals, repeated errors and moves.

use super::{
    supervised::{attempt, healthy, recording, supervised, with},
    *,
};
use std::num::NonZeroU32;

/// The failure of attempt `number`, which starts at 20 times that number and lasts 15 seconds.
fn numbered(number: i64, candidates: &[usize], fields: Value) -> Value {
    let failed = attempt((number * 20, number * 20 + 15), "exited", candidates);
    with(with(failed, json!({"attempt": number})), fields)
}

/// A group of two on these `nodes`. The second pod has recorded these `attempts`, and has been running since `restart`.
fn pair(nodes: [&str; 2], attempts: &[Value], restart: i64) -> [TestObject; 2] {
    let witness =
        supervised(&[recording(0, restart - 1, "ProgramFailed", &Vec::from_iter(attempts)), running(restart)]);
    let on = |pod: TestObject, node: &str| pod.with(json!({"spec": {"nodeName": node}}));
    [on(healthy(), nodes[0]), on(witness, nodes[1])]
}

/// Adds what the `pods` show to the `record` at this `second`, and reads the record back as it would be stored.
fn observe(record: &mut IncidentRecord, pods: &[TestObject], second: i64) {
    let mut recorded = record.add(&failures(pods), at(second));
    record.add_starts(&view(pods).groups[0].starts(), &mut recorded);
    *record = IncidentRecord::read(&json!({"data": std::mem::take(record).into_data()})).unwrap();
}

/// The record after the second member has failed once on each of these nodes, with these fields in its verdict.
fn record_after(failures: &[(&str, Value)]) -> IncidentRecord {
    let mut record = IncidentRecord::default();
    for (number, (node, fields)) in (0..).zip(failures) {
        let pods = pair(["other", node], &[numbered(number, &[1], fields.clone())], number * 20 + 20);
        observe(&mut record, &pods, 1000 + number * 60);
    }
    record
}

fn add_move(record: &mut IncidentRecord, member: &str, node: &str, limit: u32) -> bool {
    let limit = NonZeroU32::new(limit).unwrap();
    let mut recorded = record.add(&[], at(2000));
    record.add_moves(
        &[Movable { member: member.into(), node: node.into(), limit, pod: None }],
        at(2000),
        &mut recorded,
    );
    recorded.has_changed
}

#[test]
fn the_agents_record_of_the_next_attempt_corrects_the_estimated_downtime() {
    let downtimes = |record: &IncidentRecord| Vec::from_iter(record.incidents().iter().map(Incident::downtime_seconds));
    let attempts = [0, 1].map(|number| numbered(number, &[1], json!({})));
    let mut record = IncidentRecord::default();
    observe(&mut record, &pair(["a", "b"], &attempts[..1], 18), 1000);
    assert_eq!(downtimes(&record), [Some(3)]);
    observe(&mut record, &pair(["a", "b"], &attempts, 45), 1001);
    assert_eq!(downtimes(&record), [Some(5), Some(10)]);
}

#[test]
fn an_incident_has_no_downtime_until_the_group_runs_again() {
    let crashed = supervised(&[recording(0, 16, "ProgramFailed", &[&numbered(0, &[1], json!({}))])]);
    let mut record = IncidentRecord::default();
    observe(&mut record, &[healthy(), crashed], 1000);
    assert_eq!(record.totals(), Totals { incidents: 1, without_downtime: 1, ..Totals::default() });
}

#[test]
fn a_group_that_has_finished_has_no_current_attempt() {
    let current = |pods: &[TestObject]| view(pods).groups[0].current_attempt(&[], true).map(|attempt| attempt.number);
    let finished = supervised(&[exited(0, 20, 0)]).with(json!({"status": {"phase": "Succeeded"}}));
    assert_eq!(current(&[healthy(), healthy()]), Some(Some(0)));
    assert_eq!([current(&[healthy(), finished.clone()]), current(&[finished.clone(), finished])], [None; 2]);
}

#[test]
fn the_attempts_number_is_not_guessed_once_the_pods_have_been_replaced_one_by_one() {
    let number = |created: [i64; 2]| {
        let pods = created.map(|time| healthy().with(json!({"metadata": {"creationTimestamp": Time(at(time))}})));
        let group = view(&pods).groups.remove(0);
        let deletion =
            |time| json!({"time": Time(at(time)), "group": group.name, "member": "j-0", "reason": "Deleted"});
        let incidents = [10, 30].map(|time| serde_json::from_value(deletion(time)).unwrap());
        group.current_attempt(&incidents, true).unwrap().number
    };
    assert_eq!([number([0, 31]), number([31, 31]), number([11, 31])], [Some(2), Some(0), None]);
}

#[test]
fn totals_and_the_failures_on_a_node_include_the_incidents_that_the_record_has_dropped() {
    let mut record = record_after(&vec![("bad", json!({})); 25]);
    assert_eq!(record.incidents().len(), 10);
    assert_eq!(record.totals(), Totals { incidents: 25, downtime_seconds: 125, ..Totals::default() });
    assert!(!add_move(&mut record, "j-1", "bad", 26) && add_move(&mut record, "j-1", "bad", 25));
}

#[test]
fn a_failure_that_follows_its_member_clears_the_first_node_and_causes_no_move() {
    let on = |nodes: &[&'static str]| record_after(&Vec::from_iter(nodes.iter().map(|node| (*node, json!({})))));
    assert_eq!(Vec::from_iter(on(&["a", "a"]).avoided_nodes()), ["a"]);
    let mut followed = on(&["a", "a", "b", "b", "b", "b"]);
    assert!(followed.avoided_nodes().is_empty() && !add_move(&mut followed, "j-1", "b", 2));
}

#[test]
fn a_member_is_moved_once_and_a_job_has_a_bounded_number_of_moves() {
    let tally = |index| json!({"member": format!("j-{index}"), "node": "bad", "count": 9});
    let stored =
        json!({"version": 1, "incidents": [], "nodes": {"forgottenFailures": Vec::from_iter((0..40).map(tally))}});
    let mut record = IncidentRecord::read(&json!({"data": {"incidents.json": stored.to_string()}})).unwrap();
    let members = (0..40).flat_map(|index| [index; 2]);
    let moved = Vec::from_iter(members.filter(|index| add_move(&mut record, &format!("j-{index}"), "bad", 2)));
    assert_eq!(moved, Vec::from_iter(0..MAX_MOVES));
}

#[test]
fn an_error_is_repeated_only_in_consecutive_attempts_on_different_nodes_or_on_all_members_at_once() {
    let error = || json!({"error": "EOFError at load.py:7"});
    let repeated = |failures: &[(&str, Value)]| {
        let found = repeated_errors(&record_after(failures).incidents());
        Vec::from_iter(found.iter().map(|found| (found.attempts, found.all_members)))
    };
    assert_eq!(repeated(&[("a", error()), ("b", error())]), [(2, false)]);
    assert_eq!(repeated(&[("a", with(error(), json!({"candidates": [1, 0]})))]), [(1, true)]);
    assert_eq!(repeated(&[("a", error()), ("a", error())]), []);
    assert_eq!(repeated(&[("a", error()), ("a", json!({"error": "KeyError at a.py:1"})), ("b", error())]), []);
}

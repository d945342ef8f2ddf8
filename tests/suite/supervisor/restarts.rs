//! Which containers exit after a failure, and when the next attempt starts.

use super::finish;
use crate::support::{agents::*, *};
use rustix::process::Signal;
use std::fs;

#[test]
fn only_the_member_that_fails_first_exits_and_all_start_again_once_it_is_back() {
    let group = Agents::new(3);
    let mut members = group.start_all(&[]);
    let faults =
        [(1, Signal::USR1, Some(3)), (0, Signal::USR1, Some(3)), (2, Signal::KILL, None), (0, Signal::KILL, None)];
    for (attempt, (culprit, signal, code)) in faults.into_iter().enumerate() {
        members[culprit].signal(signal);
        assert_eq!(members[culprit].exit().code(), code);
        all_log([1, 2].map(|step| &members[(culprit + step) % 3]), &format!("stopped {attempt}"));
        members[culprit] = group.start(culprit, &[], STAND_IN);
        all_log(&members, &format!("started {}", attempt + 1));
    }
    assert_has(&members[1].log(), &["the program of member 0 has failed", "member 2 has disconnected"]);
    finish(&mut members);
}

#[test]
fn a_program_that_has_finished_runs_again_and_one_that_was_evicted_has_not_finished() {
    let group = Agents::new(2);
    let quick = group.start(0, &[], "echo \"finished $ROLLCALL_ATTEMPT\"");
    let mut evicted = group.start(1, &[], STAND_IN);
    quick.logs("finished 0");
    evicted.logs("started 0");
    evicted.signal(Signal::TERM);
    assert_eq!(evicted.exit().code(), Some(143));
    assert_has(&evicted.log(), &["stopped 0"]);

    group.list(&[0, 1]);
    let mut members = [quick, Process::start(group.command(1, 1, &[]).arg("true"))];
    assert_eq!(members.each_mut().map(|member| member.exit().code()), [Some(0); 2]);
    assert_has(&members[0].log(), &["finished 1"]);
}

#[test]
fn any_exit_of_a_server_is_a_failure() {
    let group = Agents::new(2);
    let mut members = group.start_all(&["--serves"]);
    members[1].signal(Signal::USR2);
    assert_eq!(members[1].exit().code(), Some(0));
    members[0].logs("stopped 0");
}

#[test]
fn silence_fails_an_attempt_only_once_every_member_is_silent() {
    let group = Agents::new(2);
    let flags = ["--silence-timeout=2s"];
    let mut head = group.start(0, &flags, &format!("trap 'exit 1' TERM; {IDLE}"));
    // The program writes without a pause, because it may be starved of CPU.
    let talker = "trap 'echo stopped; exit' TERM; end=$(($(date +%s) + 6))
        while [ $(date +%s) -lt $end ]; do echo talking; done; echo done talking; sleep 900 & wait";
    let worker = group.start(1, &flags, talker);
    assert_eq!(head.exit().code(), Some(143));
    assert_has(&group.message(0), &[r#""reason":"Silent""#]);
    assert_has(&worker.logs("stopped"), &["done talking"]);
}

#[test]
fn an_older_pod_gives_way_to_the_newer_and_is_not_admitted_again() {
    let group = Agents::new(2);
    let mut members = group.start_all(&[]);
    group.list(&[0, 1]);
    let newer = Process::start(group.command(1, 1, &[]).args(["sh", "-c", STAND_IN]));
    let mut older = std::mem::replace(&mut members[1], newer);
    assert_eq!(older.exit().code(), Some(143));
    assert_has(&older.log(), &["a newer pod"]);
    all_log(&members, "started 1");

    // The older pod's own barrier may be out of date, and still release it.
    group.write("ready", &group.uid(1, 0));
    group.start(1, &[], STAND_IN).logs("the head rejected the connection");
    finish(&mut members);
}

#[test]
fn with_restart_container_every_container_exits_and_the_attempt_number_survives() {
    let (group, flags) = (Agents::new(3), ["--restart-container"]);
    let mut members = group.start_all(&flags);
    for (attempt, culprit) in [2, 0].into_iter().enumerate() {
        members[culprit].signal(Signal::USR1);
        for (index, member) in members.iter_mut().enumerate() {
            let (code, reason) = if index == culprit { (3, "ProgramFailed") } else { (143, "GroupRestart") };
            assert_eq!(member.exit().code(), Some(code));
            let record = group.record(index);
            assert_eq!((text(&record["reason"]), list(&record["incidents"]).len()), (reason, attempt + 1));
            assert_eq!(record["incidents"][attempt]["candidates"], serde_json::json!([culprit]));
        }
        members = (0..3).map(|index| group.start(index, &flags, STAND_IN)).collect();
        all_log(&members, &format!("started {}", attempt + 1));
    }
    finish(&mut members);
}

#[test]
fn the_attempt_number_survives_when_every_container_is_killed() {
    let group = Agents::new(2);
    drop(group.start_all(&[]));
    all_log(&[0, 1].map(|index| group.start(index, &[], STAND_IN)), "started 1");
}

#[test]
fn a_member_that_has_finished_says_whom_it_waits_for() {
    let group = Agents::new(2);
    let mut members = [group.start(0, &[], "true"), group.start(1, &[], STAND_IN)];
    members[0].logs("waiting for 1 of 2 members to finish, such as member 1");
    finish(&mut members);
}

#[test]
fn shared_memory_segments_of_a_stopped_attempt_are_removed_and_those_of_a_sidecar_are_kept() {
    let cases = [
        (Some("--shared-memory=exclusive"), "initial subdirectory"),
        (Some("--shared-memory=shared"), "initial sidecar subdirectory"),
        (None, "initial nccl-1 sidecar subdirectory torch_1"),
    ];
    for (flag, kept) in cases {
        let group = Agents::new(1);
        fs::create_dir(group.path("shm")).unwrap();
        group.write("shm/initial", "");
        let flags = Vec::from_iter(flag.into_iter().chain(["--shared-memory-dir=shm"]));
        group.start(0, &flags, "cd shm; touch torch_1 nccl-1 sidecar; mkdir subdirectory; exit 1").exit();
        let mut next = group.start(0, &flags, "cd shm; echo found *");
        next.exit();
        assert_has(&next.log(), &[&format!("found {kept}\n")]);
    }
}

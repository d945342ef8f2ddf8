//! The start barrier, and the probes that show whether the program runs.

use super::finish;
use crate::support::{agents::*, *};
use rustix::process::Signal;

#[test]
fn a_new_container_waits_at_the_barrier_and_for_its_own_name_and_a_survivor_for_neither() {
    let group = Agents::new(2);
    group.write("ready", "");
    group.write("waiting", "waiting for 1 of 2 members to be present");
    let mut members = [0, 1].map(|index| group.start(index, &[], STAND_IN));
    let mut renamed = group.command(1, 0, &["--wait-timeout=1s"]);
    renamed.env("ROLLCALL_OWN_IPS", "127.0.0.1").args(["sh", "-c", STAND_IN]);
    assert_eq!(Process::start(&mut renamed).exit().code(), Some(1));
    assert_has(&group.message(1), &["gave up after 1s, waiting for 1 of 2 members to be present"]);
    assert!(members.iter().all(|member| !member.log().contains("started")));

    group.list(&[0, 0]);
    all_log(&members, "started 0");
    assert_eq!(Process::start(&mut renamed).exit().code(), Some(1));
    assert_has(&group.message(1), &[&format!("it still resolves to {}", group.head)]);

    group.write("ready", &group.uid(0, 0));
    members[0].signal(Signal::USR1);
    assert_eq!(members[0].exit().code(), Some(3));
    members[0] = group.start(0, &[], STAND_IN);
    all_log(&members, "started 1");
    finish(&mut members);
}

#[test]
fn a_member_that_has_missed_the_end_learns_it_from_the_barrier() {
    let group = Agents::new(2);
    group.write("head", "finished");
    let mut replacement = group.start(1, &[], STAND_IN);
    assert_eq!((replacement.exit().code(), &*replacement.log()), (Some(0), ""));
}

#[test]
fn members_say_whom_they_wait_for_and_the_probe_passes_only_with_the_program() {
    let group = Agents::new(3);
    let waiting = [0, 2].map(|index| group.start(index, &[], STAND_IN));
    let mut probe =
        Process::start(rollcall().args(["agent", "probe", "started"]).env("ROLLCALL_POD_UID", group.uid(2, 0)));
    all_log(&waiting, "waiting for 1 of 3 members to be ready, such as member 1");
    assert!(Process::try_memory_of(probe.id(), "VmRSS").is_some(), "the probe has passed too early");
    let _last = group.start(1, &[], STAND_IN);
    assert!(probe.exit().success());
}

#[test]
fn the_finished_barrier_of_an_earlier_job_finishes_nobody() {
    let group = Agents::new(2);
    group.list(&[7, 7]);
    group.write("head", "finished");
    for index in [0, 1] {
        assert_eq!(group.start(index, &["--wait-timeout=2s"], STAND_IN).exit().code(), Some(1));
        assert_eq!(group.record(index)["reason"], "WaitTimeout");
    }
}

#[test]
fn a_member_is_ready_only_while_its_attempt_has_not_failed() {
    let group = Agents::new(2);
    let is_ready = || {
        let mut probe = rollcall();
        Output::of(probe.args(["agent", "probe", "ready"]).env("ROLLCALL_POD_UID", group.uid(0, 0)), "").code == Some(0)
    };
    let head = group.start(0, &[], STAND_IN);
    assert!(!is_ready());
    for attempt in 0..2 {
        let mut worker = group.start(1, &[], STAND_IN);
        all_log([&head, &worker], &format!("started {attempt}"));
        until_eq(is_ready, true);
        worker.signal(Signal::USR1);
        worker.exit();
        until_eq(is_ready, false);
    }
}

#[test]
fn if_only_ready_pods_have_names_the_members_and_their_programs_use_the_heads_ip() {
    let group = Agents::new(2);
    group.write("dns", "ready-pods-only");
    let script = "echo $MASTER_ADDR $PET_RDZV_ENDPOINT $PET_MASTER_ADDR $ROLLCALL_VLLM_ARGS";
    let mut members = [0, 1].map(|index| {
        let mut command = group.command(index, 0, &["--head-address=head.invalid", "--own-address=own.invalid"]);
        command.env("MASTER_ADDR", "head.invalid").env("PET_RDZV_ENDPOINT", "head.invalid:29500");
        command.env("PET_MASTER_ADDR", "head.invalid.other").env("ROLLCALL_VLLM_ARGS", "--master-addr head.invalid");
        Process::start(command.args(["sh", "-c", script]))
    });
    let ip = group.head.to_string();
    group.write("head", &ip);
    for member in &mut members {
        assert_eq!(member.exit().code(), Some(0));
        assert_has(&member.log(), &[&format!("{ip} {ip}:29500 head.invalid.other --master-addr {ip}\n")]);
    }
}

//! The graceful stop, with the forms of command that people write. The stand-ins are in `tests/fixtures/programs`.

use crate::support::{agents::*, *};
use rustix::process::{Pid, Signal, kill_process};
use std::{
    fs,
    os::unix::fs::symlink,
    thread,
    time::{Duration, Instant},
};

const SHELLS: [&str; 2] = ["sh", "bash"];

/// Why a member's program is stopped.
#[derive(Clone, Copy, Debug)]
enum Cause {
    Eviction,
    PeerFailure,
}

/// A member that runs a script, and its peer.
struct Case {
    member: Process,
    peer: Process,
    group: Agents,
}

impl Case {
    /// Starts the script in which `TRAIN` and `TORCHRUN` stand for programs, and waits until it has printed `running`.
    fn start(shell: &str, script: &str, grace: &str) -> Self {
        let (group, flags) = (Agents::new(2), ["--restart-container", grace]);
        // Under this name, the agent does not take the interpreter for a shell.
        symlink("/bin/sh", group.path("python")).unwrap();
        for name in ["train.sh", "torchrun.sh"] {
            symlink(project("tests/fixtures/programs").join(name), group.path(name)).unwrap();
        }
        let script = script.replace("TRAIN", "./python train.sh").replace("TORCHRUN", "./python torchrun.sh");
        let member = Process::start(group.command(0, 0, &flags).args([shell, "-c", &script]));
        let peer = group.start(1, &flags, STAND_IN);
        member.logs("running");
        peer.logs("started 0");
        Self { member, peer, group }
    }

    /// Returns the member's log, once its container has exited.
    fn stop(&mut self, cause: Cause) -> String {
        match cause {
            Cause::Eviction => self.member.signal(Signal::TERM),
            Cause::PeerFailure => self.peer.signal(Signal::USR1),
        }
        assert_ne!(self.member.exit().code(), Some(0));
        self.member.log()
    }
}

/// Stops each script in each shell for each cause, and checks the log. No stop may wait for the hour of grace.
fn for_each_stop(shells: &[&str], scripts: &[&str], check: impl Fn(&str, &Agents) + Sync) {
    for script in scripts {
        thread::scope(|scope| {
            for (shell, cause) in
                shells.iter().flat_map(|shell| [(shell, Cause::Eviction), (shell, Cause::PeerFailure)])
            {
                let check = &check;
                let run = move || {
                    let mut case = Case::start(shell, script, "--grace=3600");
                    check(&case.stop(cause), &case.group);
                };
                thread::Builder::new()
                    .name(format!("{shell} -c {script:?}, {cause:?}"))
                    .spawn_scoped(scope, run)
                    .unwrap();
            }
        });
    }
}

/// Checks that the rank got one SIGTERM and saved with its helper alive, and that the script went no further.
#[track_caller]
fn assert_saved(log: &str) {
    assert!(log.matches("rank got SIGTERM").count() == 1 && log.contains("saved") && !log.contains("next"), "{log}");
}

#[test]
fn a_rank_saves_behind_any_wrapper() {
    let scripts = [
        "exec TRAIN",
        "TRAIN; echo next",
        "TRAIN & wait; echo next",
        "sh -c 'TRAIN; echo next' && echo next",
        "(cd . && TRAIN; echo next); echo next",
        "timeout 900 TRAIN; echo next",
        "exec timeout 900 TRAIN",
    ];
    for_each_stop(&SHELLS, &scripts, |log, _| assert_saved(log));
}

#[test]
fn a_rank_under_torchrun_saves() {
    let scripts = ["exec TORCHRUN TRAIN", "TORCHRUN TRAIN | cat; echo next", "TORCHRUN sh -c 'TRAIN; echo next'"];
    for_each_stop(&SHELLS, &scripts, |log, _| assert_saved(log));
}

#[test]
fn a_detached_daemon_outlives_the_rank() {
    let daemon = r#"(./python -c 'trap "echo daemon stopped; exit" TERM; : >up; while :; do sleep 0.1; done' &)
        until [ -e up ]; do sleep 0.1; done"#;
    for_each_stop(&SHELLS, &[&format!("{daemon}; exec TRAIN")], |log, _| {
        assert_saved(log);
        assert!(log.find("saved") < log.find("daemon stopped"), "{log}");
    });
}

#[test]
fn tee_keeps_the_last_lines() {
    let check = |log: &str, group: &Agents| {
        assert_saved(log);
        assert_saved(&fs::read_to_string(group.path("log")).unwrap());
    };
    for_each_stop(&SHELLS, &["TRAIN 2>&1 | tee log; echo next"], check);
    for_each_stop(&["bash"], &["TRAIN > >(tee log)", "exec > >(tee log) 2>&1; TRAIN; echo next"], check);
}

#[test]
fn a_rank_saves_and_the_shells_trap_runs() {
    let check = |log: &str, _: &Agents| {
        assert_saved(log);
        assert_has(log, &["trapped"]);
    };
    let scripts = [
        "trap 'echo trapped; exit' TERM; TRAIN; echo next",
        "trap 'echo trapped; exit' TERM; TRAIN & wait",
        "trap 'echo trapped; kill $pid; wait $pid; exit' TERM; TRAIN & pid=$!; wait",
        "trap 'echo trapped; kill $pid' TERM; TRAIN & pid=$!; wait $pid",
        r#"trap 'exit' TERM; bash -c "trap 'echo trapped; exit' TERM; TRAIN; echo next"; echo next"#,
        r#"trap 'exit' TERM; bash -c "trap 'echo trapped; exit' TERM; TRAIN & wait"; echo next"#,
    ];
    for_each_stop(&SHELLS, &scripts, check);
    for_each_stop(
        &["bash"],
        &["trap 'echo trapped' EXIT; TRAIN; echo next", "trap 'echo trapped' EXIT; TRAIN & wait"],
        check,
    );
}

#[test]
fn a_trap_can_make_ranks_save_that_do_not_handle_the_signal() {
    let rank = "echo running; until [ -e stop ] || [ ! -e python ]; do sleep 0.05; done; echo saved";
    let script = format!("trap 'touch stop; wait; exit' TERM; TORCHRUN ./python -c '{rank}' & wait");
    for_each_stop(&SHELLS, &[&script], |log, _| assert_has(log, &["saved"]));
}

#[test]
fn a_trap_runs_although_its_foreground_command_does_not_handle_the_signal() {
    let script = "trap 'echo trapped; exit' TERM; ./python -c 'echo running; exec sleep 900'; echo next";
    for_each_stop(&SHELLS, &[script], |log, _| assert!(log.contains("trapped") && !log.contains("next"), "{log}"));
}

#[test]
fn a_program_in_which_nothing_handles_the_signal_stops_at_once() {
    let scripts = ["echo running; sleep 900; echo next", "sleep 900 & (echo running; sleep 900) | cat; echo next"];
    for_each_stop(&SHELLS, &scripts, |log, _| assert!(!log.contains("next"), "{log}"));
}

#[test]
fn a_rank_that_has_been_paused_saves() {
    let mut case = Case::start("sh", "TRAIN & echo $! >pid; wait", "--grace=3600");
    let pid = eventually("the PID", || fs::read_to_string(case.group.path("pid")).unwrap_or_default().trim().parse());
    kill_process(Pid::from_raw(pid).unwrap(), Signal::STOP).unwrap();
    let stat = || fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    until("the rank to be paused", stat, |stat| stat.contains(") T "));
    assert_saved(&case.stop(Cause::PeerFailure));
}

#[test]
fn nothing_is_killed_before_the_end_of_the_grace_period() {
    for cause in [Cause::Eviction, Cause::PeerFailure] {
        let mut case = Case::start("bash", "SAVE_SECONDS=60 TRAIN | cat; echo next", "--grace=3");
        let stopped = Instant::now();
        let log = case.stop(cause);
        assert!(stopped.elapsed() >= Duration::from_secs(3), "{log}");
        assert!(
            log.matches("rank got SIGTERM").count() == 1 && !log.contains("helper") && !log.contains("next"),
            "{log}"
        );
    }
}

//! What the program sees of the agent, and which processes count as the program's.

use crate::support::{agents::*, *};
use rustix::process::Signal;
use std::{fs, path::Path};

#[test]
fn the_program_keeps_its_arguments_environment_limits_and_streams() {
    let script = r#"printf '[%s]' "$0" "$@"; env | sort; ulimit -Sn; grep -E 'Sig(Ign|Blk)' /proc/self/status; cat
        printf '\377no end of line' | od -c; echo apart >&2; exit 7"#;
    let group = Agents::new(1);
    let agent = group.command(0, 0, &[]);
    let run = |prefix: &[&std::ffi::OsStr], variables: &[(&str, &str)]| {
        let mut command = std::process::Command::new("sh");
        command
            .args(["-c", "ulimit -Sn 300; exec env --default-signal \"$@\"", "-"])
            .args(prefix)
            .envs(variables.iter().copied());
        let output = Output::of(
            command.args(["sh", "-c", script, "zero", "", "a b", "--head"]).current_dir(group.path("")),
            "input",
        );
        (output.code, output.stdout, output.stderr)
    };
    let prefix: Vec<_> = [agent.get_program()].into_iter().chain(agent.get_args()).collect();
    let own = [("ROLLCALL_POD_UID", &*group.uid(0, 0)), ("ROLLCALL_OWN_IPS", &group.head.to_string())];
    let supervised = run(&prefix, &own);
    assert_eq!(supervised, run(&[], &[("ROLLCALL_ATTEMPT", "0")]));
    assert_eq!((supervised.0, &*supervised.2), (Some(7), "apart\n"));
}

#[test]
fn a_program_that_does_not_exist_fails_its_container_with_the_reason() {
    let group = Agents::new(1);
    assert_eq!(Process::start(group.command(0, 0, &["--publish-output"]).arg("trian")).exit().code(), Some(127));
    assert_has(&group.message(0), &["cannot run trian: No such file"]);
}

#[test]
fn another_stop_signal_is_passed_on_and_finishes_no_work() {
    let group = Agents::new(1);
    let mut member = group.start(0, &[], "trap 'echo interrupted; exit 0' INT; echo started; sleep 900 & wait");
    member.logs("started");
    member.signal(Signal::INT);
    assert_eq!(member.exit().code(), Some(143));
    assert_has(&member.log(), &["interrupted"]);
}

#[test]
fn all_that_a_program_has_started_is_told_to_stop_and_then_killed() {
    let group = Agents::new(2);
    let stubborn = "trap 'echo told' TERM; echo $$ >pid; echo deaf; while kill -0 $AGENT; do sleep 0.1; done";
    let script = "export AGENT=$PPID; (setsid sh -c \"$0\" &); sleep 900";
    let mut command = group.command(0, 0, &["--grace=5"]);
    let survivor = Process::start(command.args(["sh", "-c", script, stubborn]));
    let mut culprit = group.start(1, &[], STAND_IN);
    survivor.logs("deaf");
    culprit.logs("started 0");
    let orphan = format!("/proc/{}", fs::read_to_string(group.path("pid")).unwrap().trim());

    culprit.signal(Signal::USR1);
    assert_eq!(culprit.exit().code(), Some(3));
    let replacement = group.start(1, &[], STAND_IN);
    replacement.logs("started 1");
    assert_has(&survivor.log(), &["told"]);
    assert!(!Path::new(&orphan).exists(), "the orphan runs beside the next attempt, or has not been reaped");
}

#[test]
fn a_process_that_a_hook_or_an_exec_session_has_left_is_neither_killed_nor_waited_for() {
    let group = Agents::new(2);
    // Such a process has the container's own environment, and the agent adopts it when its parent exits.
    let hook = "(ROLLCALL_POD_UID=any sh -c 'echo $$ >pid; echo left; while [ -e pid ]; do sleep 0.1; done' &)";
    let mut head = group.start(0, &[], &format!("[ -e pid ] || {hook}; {STAND_IN}"));
    let mut worker = group.start(1, &[], STAND_IN);
    head.logs("left");
    all_log([&head, &worker], "started 0");
    worker.signal(Signal::USR1);
    worker.exit();
    let worker = group.start(1, &[], STAND_IN);
    all_log([&head, &worker], "started 1");
    head.signal(Signal::USR1);
    assert_eq!(head.exit().code(), Some(3));
    let pid = fs::read_to_string(group.path("pid")).unwrap().trim().parse().unwrap();
    assert!(Process::try_memory_of(pid, "VmRSS").is_some(), "the process has been killed");
}

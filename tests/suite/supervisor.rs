//! `restart: group`, with real agents and real processes on loopback.

use crate::support::{agents::*, *};
use rustix::process::Signal;
use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
};

const PORT: u16 = 29499;

/// Has every program finish, and checks that every container then ends with 0.
#[track_caller]
fn finish(members: &mut [Process]) {
    members.iter().for_each(|member| member.signal(Signal::USR2));
    for member in members {
        assert_eq!(member.exit().code(), Some(0));
    }
}

#[test]
fn only_the_member_that_fails_first_ends_and_all_start_again_once_it_is_back() {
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
    assert_has(&members[1].log(), &["since the program of member 0 has failed", "since member 2 is gone"]);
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
fn another_stop_signal_is_passed_on_and_finishes_no_work() {
    let group = Agents::new(1);
    let mut member = group.start(0, &[], "trap 'echo interrupted; exit 0' INT; echo started; sleep 900 & wait");
    member.logs("started");
    member.signal(Signal::INT);
    assert_eq!(member.exit().code(), Some(143));
    assert_has(&member.log(), &["interrupted"]);
}

#[test]
fn any_end_of_a_server_is_a_failure() {
    let group = Agents::new(2);
    let mut members = group.start_all(&["--serves"]);
    members[1].signal(Signal::USR2);
    assert_eq!(members[1].exit().code(), Some(0));
    members[0].logs("stopped 0");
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
    assert!(!Path::new(&orphan).exists(), "it runs beside the next attempt, or has not been reaped");
}

#[test]
fn the_program_cannot_tell_that_it_is_supervised() {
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
fn a_program_that_does_not_exist_ends_its_container_with_the_reason() {
    let group = Agents::new(1);
    assert_eq!(Process::start(group.command(0, 0, &[]).arg("trian")).exit().code(), Some(127));
    assert_has(&group.message(0), &["cannot run trian: No such file"]);
}

#[test]
fn the_error_output_has_the_exception_unless_the_program_has_left_its_own() {
    let group = Agents::new(1);
    let traceback = "printf 'Traceback (most recent call last):\\n  File \"t.py\"\\nValueError: boom\\n' >&2";
    group.start(0, &[], &format!("{traceback}; seq 3000 >&2; exit 1")).exit();
    let message = group.message(0);
    assert!(message.lines().nth(1) == Some("ValueError: boom") && message.ends_with("3000\n") && message.len() <= 4096);

    group.start(0, &[], "echo noise; echo mine >message-0; exit 1").exit();
    assert_eq!(Vec::from_iter(group.message(0).lines().skip(1)), ["mine"]);
}

#[test]
fn silence_fails_an_attempt_only_once_every_member_is_silent() {
    let group = Agents::new(2);
    let flags = ["--silence-timeout=2s"];
    let mut head = group.start(0, &flags, STAND_IN);
    // Its own agent may be starved for as long as it is, so it writes without a pause.
    let talker = "trap 'echo stopped; exit' TERM; end=$(($(date +%s) + 6))
        while [ $(date +%s) -lt $end ]; do echo talking; done; echo done talking; sleep 900 & wait";
    let worker = group.start(1, &flags, talker);
    assert_eq!(head.exit().code(), Some(143));
    assert_has(&group.message(0), &[r#""reason":"Silent""#]);
    assert_has(&worker.logs("stopped"), &["done talking"]);
}

#[test]
fn strangers_and_garbage_on_the_port_change_nothing() {
    let group = Agents::new(2);
    let mut members = group.start_all(&[]);
    let connect = || TcpStream::connect((group.head, PORT)).unwrap();
    let _idle: Vec<_> = (0..300).map(|_| connect()).collect();
    let forged = br#"{"index":1,"life":1,"proof":"guess"}
        {"report":"failed"}
    "#;
    let outside = br#"{"index":18446744073709551615,"life":1,"proof":""}
    "#;
    for garbage in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0xff; 5000], b"{\"report\":\"leaving\"}\n", forged, outside] {
        let (mut stream, mut answer) = (connect(), Vec::new());
        let _ = stream.write_all(garbage).and_then(|()| stream.read_to_end(&mut answer));
        assert_eq!(answer, b"");
    }
    assert!(members.iter().all(|member| member.log() == "started 0\n"));

    // Nor do those that stay keep a member from coming back.
    members[1].signal(Signal::USR1);
    members[1].exit();
    members[1] = group.start(1, &[], STAND_IN);
    all_log(&members, "started 1");
    finish(&mut members);
}

#[test]
fn a_stranger_at_the_heads_address_is_not_obeyed_and_the_timeout_says_so() {
    let group = Agents::new(2);
    let stranger = TcpListener::bind((group.head, PORT)).unwrap();
    let mut worker = group.start(1, &["--wait-timeout=2s"], STAND_IN);
    let mut stream = stranger.accept().unwrap().0;
    let mut hello = String::new();
    BufReader::new(&stream).read_line(&mut hello).unwrap();
    assert!(!hello.contains(&group.uid(1, 0)));
    stream.write_all(format!("{hello}{{\"order\":\"finish\"}}\n").as_bytes()).unwrap();
    assert_eq!(worker.exit().code(), Some(1));
    assert_has(&group.message(1), &["gave up after 2s, waiting for"]);

    let mut head = group.start(0, &[], STAND_IN);
    assert_eq!(head.exit().code(), Some(1));
    assert_has(&group.message(0), &["cannot listen on", "ROLLCALL_PORT"]);
}

#[test]
fn the_port_can_be_changed_and_a_service_link_does_not_change_it() {
    for (value, port) in [("29123", 29123), ("tcp://10.96.0.7:443", PORT)] {
        let group = Agents::new(1);
        let head = Process::start(group.command(0, 0, &[]).args(["sh", "-c", STAND_IN]).env("ROLLCALL_PORT", value));
        head.logs("started 0");
        TcpStream::connect((group.head, port)).unwrap();
    }
}

#[test]
fn an_older_pod_gives_way_to_the_newer_and_is_not_let_in_again() {
    let group = Agents::new(2);
    let mut members = group.start_all(&[]);
    group.list(&[0, 1]);
    let newer = Process::start(group.command(1, 1, &[]).args(["sh", "-c", STAND_IN]));
    let mut older = std::mem::replace(&mut members[1], newer);
    assert_eq!(older.exit().code(), Some(143));
    assert_has(&older.log(), &["a newer pod"]);
    all_log(&members, "started 1");

    // Its own barrier may be behind, and still let it through.
    group.write("ready", &group.uid(1, 0));
    group.start(1, &[], STAND_IN).logs("it has not let this pod in");
    finish(&mut members);
}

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
    all_log(&waiting, "waiting for 1 of 3 members to be ready; member 1 is not");
    assert!(Process::try_memory_of(probe.id(), "VmRSS").is_some(), "it has passed");
    let _last = group.start(1, &[], STAND_IN);
    assert!(probe.exit().success());
}

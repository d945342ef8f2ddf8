//! Stalls and stacks, with real Python. A stall takes 20 seconds, so each test runs several groups side by side.

use crate::support::{agents::*, *};
use serde_json::{Value, json};
use std::fs;

/// Waits in `load` or in `wait`, as its argument says, while a helper thread prints.
const PROGRAM: &str = r#"import multiprocessing, os, sys, threading, time

def load(password):
    time.sleep(900)

def wait():
    threading.Event().wait()

def monitor():
    while True:
        print("monitor", flush=True)
        time.sleep(1)

def chatter():
    while True: print("step", flush=True); time.sleep(1)

def spawn():
    child = multiprocessing.get_context("spawn").Process(target=chatter)
    child.start()
    child.join()

def join():
    worker = threading.Thread(target=chatter)
    worker.start()
    worker.join()

def tool():
    os.system("while echo step; do sleep 1; done")

if __name__ == "__main__":
    threading.Thread(target=monitor, daemon=True).start()
    {"load": lambda: load("hunter2"), "wait": wait, "chatter": chatter, "spawn": spawn, "join": join, "tool": tool}[sys.argv[1]]()
"#;

struct Python {
    group: Agents,
    members: Vec<Process>,
}

impl Python {
    /// Starts one member for each of the `scripts`, which can run `train.py`.
    fn start(flags: &[&str], scripts: &[&str]) -> Self {
        let group = Agents::new(scripts.len());
        fs::write(group.path("train.py"), PROGRAM).unwrap();
        let start = |(index, script): (usize, &&str)| {
            Process::start(
                group.command(index, 0, flags).args(["sh", "-c", script]).env("RANK", (10 + index).to_string()),
            )
        };
        Self { members: scripts.iter().enumerate().map(start).collect(), group }
    }

    fn stacks(&self) -> Value {
        let output = Output::of(rollcall().args(["agent", "stacks"]).env("ROLLCALL_POD_UID", self.group.uid(0, 0)), "");
        serde_json::from_str(&output.stdout).unwrap_or_default()
    }
}

const WAIT: &str = "exec python3 train.py wait";
const LOAD: &str = "python3 train.py chatter >/dev/null & python3 train.py load 2>&1 | cat; exit 1";

#[test]
fn a_stall_is_reported_and_only_a_hang_timeout_ends_it() {
    let timeout = ["--hang-timeout=1s"];
    let healthy = [["chatter", "wait"], ["wait", "spawn"], ["join", "wait"], ["wait", "tool"]].map(|modes| {
        Python::start(&timeout, &modes.map(|mode| format!("python3 train.py {mode}")).each_ref().map(String::as_str))
    });
    let server = Python::start(&["--serves"], &[WAIT, WAIT]);
    let reported = Python::start(&[], &[WAIT, WAIT, LOAD]);
    let mut ended = Python::start(&timeout, &[WAIT, LOAD, WAIT]);
    let mut alike = Python::start(&timeout, &[WAIT, WAIT]);
    let mut not_python = Python::start(&timeout, &["sleep 900", "sleep 900"]);

    let sentence = "2 ranks are in Event.wait (train.py:7); rank 12 (member 2) is in load (train.py:4)";
    assert_has(&reported.members[0].logs("No progress for 2"), &[sentence]);

    assert_eq!(ended.members[1].exit().code(), Some(143));
    let record = ended.group.record(1);
    let incident = &record["incidents"][0];
    assert_eq!(
        (&record["reason"], &incident["cause"], &incident["candidates"]),
        (&json!("Hung"), &json!("hung"), &json!([1]))
    );
    assert_eq!(incident["suspect"]["ranks"], json!([{"member": 1, "rank": 11}]));
    assert_eq!(incident["suspect"]["frames"][0], json!({"function": "load", "file": "train.py", "line": 4}));

    assert_eq!(alike.members[0].exit().code(), Some(143));
    assert_has(&alike.members[0].log(), &["no rank stands out"]);
    assert_eq!(alike.group.record(0)["incidents"][0]["candidates"], json!([0, 1]));

    assert_eq!(not_python.members[0].exit().code(), Some(143));
    assert_eq!(not_python.group.record(0)["reason"], "Silent");
    assert_eq!(not_python.members[0].log().matches("cannot read the program's stacks").count(), 1);

    for quiet in healthy.iter().chain([&server]).flat_map(|group| &group.members).chain(&reported.members[1..]) {
        assert!(!quiet.log().contains("rollcall:"), "{}", quiet.log());
    }
}

#[test]
fn the_head_merges_equal_stacks_which_hold_no_values() {
    let python = Python::start(&[], &[WAIT, LOAD, WAIT, "sleep 900"]);
    let ranks = |stacks: &Value| Value::from_iter(list(&stacks["stacks"]).iter().map(|group| group["ranks"].clone()));
    let expected = json!([[{"member": 0, "rank": 10}, {"member": 2, "rank": 12}], [{"member": 1, "rank": 11}]]);
    let is_complete =
        |stacks: &Value| ranks(stacks) == expected && stacks["stacks"][1]["frames"][0]["function"] == "load";
    let stacks = until("the stacks", || python.stacks(), is_complete);
    assert_eq!(stacks["unreadable"], json!([3]));
    assert!(!stacks.to_string().contains("hunter2"));

    python.members[2].signal(rustix::process::Signal::STOP);
    until_eq(|| python.stacks()["unanswered"].take(), json!([2]));
    python.members[2].signal(rustix::process::Signal::CONT);
}

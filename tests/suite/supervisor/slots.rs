//! `rollcall.dev/processes: per-slot`, with which the agent starts the ranks itself.

use super::finish;
use crate::support::{agents::*, *};
use rustix::process::Signal;
use serde_json::json;
use std::fs;

const PEER_ERROR: &str = "echo '[rank0]: RuntimeError: Connection closed by peer' >&2";

/// Starts the member `index` of a group of `nodes`, with three slots.
fn start(group: &Agents, index: usize, nodes: usize, script: &str) -> Process {
    group.start(index, &["--slots=3", &format!("--node-rank={index}"), &format!("--nodes={nodes}")], script)
}

fn sorted_lines(log: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(log.lines().filter(|line| !line.starts_with("rollcall: ")));
    lines.sort_unstable();
    lines
}

#[test]
fn each_slot_gets_the_variables_of_its_rank_and_the_member_finishes_with_its_last_rank() {
    let group = Agents::new(2);
    let script = "[ $LOCAL_RANK = 0 ] || until [ -e first-$GROUP_RANK ]; do sleep 0.05; done
        echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK/$GROUP_WORLD_SIZE $TORCHELASTIC_RUN_ID
        touch first-$GROUP_RANK";
    let mut members = [0, 1].map(|index| start(&group, index, 2, script));
    assert_eq!(members.each_mut().map(|member| member.exit().code()), [Some(0); 2]);
    assert_eq!(sorted_lines(&members[0].log()), ["0/6 0/3 0/2 none", "1/6 1/3 0/2 none", "2/6 2/3 0/2 none"]);
    assert_eq!(sorted_lines(&members[1].log()), ["3/6 0/3 1/2 none", "4/6 1/3 1/2 none", "5/6 2/3 1/2 none"]);
}

#[test]
fn a_failed_rank_gives_its_member_its_exit_code_and_every_other_rank_may_save() {
    let group = Agents::new(2);
    let script = r#"sleep 900 &
        trap 'sleep 0.2; kill -0 $! && echo "saved $RANK"; exit 9' TERM; trap 'exit 0' USR2
        echo "started $RANK in $ROLLCALL_ATTEMPT"
        [ $RANK$ROLLCALL_ATTEMPT = 40 ] || wait
        until [ -e crash ]; do sleep 0.05; done; kill $!; exit 42"#;
    let mut members = [0, 1].map(|index| start(&group, index, 2, script));
    let all_started = |members: &[Process], attempt: u32| {
        (0..6).for_each(|rank| drop(members[rank / 3].logs(&format!("started {rank} in {attempt}"))));
    };
    all_started(&members, 0);
    fs::write(group.path("crash"), "").unwrap();
    assert_eq!(members[1].exit().code(), Some(42));
    assert_has(&members[1].log(), &["saved 3", "saved 5"]);
    let incident = &group.record(1)["incidents"][0];
    assert_eq!(json!([incident["candidates"], incident["rank"], incident["exitCode"]]), json!([[1], 4, 42]));

    members[1] = start(&group, 1, 2, script);
    all_started(&members, 1);
    assert_has(&members[0].log(), &["saved 0", "saved 1", "saved 2"]);
    finish(&mut members);
}

#[test]
fn a_victim_that_exits_before_the_culprit_in_its_pod_does_not_decide_the_exit_code() {
    let group = Agents::new(1);
    let script = format!(
        "case $RANK in
            0) echo $$ >draft; mv draft victim; {PEER_ERROR}; exit 1;;
            1) until [ -e victim ] && [ ! -e /proc/$(cat victim) ]; do sleep 0.02; done; exit 42;;
            2) exec sleep 900;;
        esac"
    );
    assert_eq!(start(&group, 0, 1, &script).exit().code(), Some(42));
    assert_eq!(group.record(0)["incidents"][0]["rank"], 1);
}

#[test]
fn a_victim_is_not_named_as_the_rank_that_has_failed() {
    let group = Agents::new(1);
    let script = format!("[ $RANK = 0 ] || exec sleep 900; {PEER_ERROR}; exit 1");
    assert_eq!(start(&group, 0, 1, &script).exit().code(), Some(1));
    let incident = &group.record(0)["incidents"][0];
    assert_eq!(json!([incident["secondary"], incident["rank"]]), json!([true, null]));
}

#[test]
fn a_stop_reaches_the_rank_below_each_slots_shell() {
    let group = Agents::new(1);
    let rank = r#"trap 'sleep 0.2; echo "saved $RANK"; exit' TERM; echo "started $RANK"; sleep 900 >/dev/null & wait"#;
    fs::write(group.path("rank.sh"), rank).unwrap();
    let mut member = start(&group, 0, 1, "sh rank.sh | cat; echo went on");
    (0..3).for_each(|rank| drop(member.logs(&format!("started {rank}"))));
    member.signal(Signal::TERM);
    assert_eq!(member.exit().code(), Some(143));
    assert_eq!(sorted_lines(&member.log())[..4], ["saved 0", "saved 1", "saved 2", "started 0"]);
    assert!(!member.log().contains("went on"));
}

#[test]
fn the_lines_of_different_ranks_are_not_mixed() {
    let group = Agents::new(1);
    let script = "for line in $(seq 20); do for part in 1 2 3; do head -c 30000 /dev/zero | tr '\\0' $RANK; done; echo
        done; printf $RANK";
    let mut member = start(&group, 0, 1, script);
    assert_eq!(member.exit().code(), Some(0));
    let of_rank = |rank: &'static str| [vec![rank.to_owned()], vec![rank.repeat(90_000); 20]].concat();
    assert!(sorted_lines(&member.log()) == ["0", "1", "2"].map(of_rank).concat(), "lines are mixed or lost");
}

#[test]
fn the_stacks_are_those_of_the_ranks_and_not_of_a_monitor_beside_them() {
    let group = Agents::new(1);
    let sleep = |name: &str| format!("python3 -S -c 'import time\ndef {name}(): time.sleep(900)\n{name}()'");
    let _member = start(&group, 0, 1, &format!("{} & {}; exit", sleep("monitor"), sleep("train")));
    let stacks = || {
        let mut query = rollcall();
        let output = Output::of(query.args(["agent", "stacks"]).env("ROLLCALL_POD_UID", group.uid(0, 0)), "");
        let found: serde_json::Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        let ranks = |stack: &serde_json::Value| list(&stack["ranks"]).iter().map(|rank| rank["rank"].clone()).collect();
        list(&found["stacks"]).iter().map(|stack| (stack.to_string().contains("train"), ranks(stack))).collect()
    };
    until_eq::<Vec<(bool, Vec<_>)>, _>(stacks, [(true, vec![json!(0), json!(1), json!(2)])]);
}

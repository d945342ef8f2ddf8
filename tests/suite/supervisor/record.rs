//! The record in the termination message, and the verdict in that record.

use crate::support::{agents::*, *};
use rustix::process::Signal;
use serde_json::json;

/// A command that prints the traceback of a rank's uncaught `exception`.
fn raise(exception: &str) -> String {
    let lines = format!(r#"'Traceback (most recent call last):' '  File "train.py", line 9, in step' '{exception}'"#);
    format!("printf '[rank0]: %s\\n' {lines} >&2")
}

#[test]
fn the_error_output_has_the_exception_unless_the_program_has_left_its_own() {
    let group = Agents::new(1);
    let traceback = "printf 'Traceback (most recent call last):\\n  File \"t.py\"\\nValueError: boom\\n' >&2";
    group.start(0, &["--publish-output"], &format!("{traceback}; seq 3000 >&2; exit 1")).exit();
    let message = group.message(0);
    assert!(message.lines().nth(1) == Some("ValueError: boom") && message.ends_with("3000\n") && message.len() <= 4096);

    group.start(0, &["--publish-output"], "echo noise; echo mine >message-0; exit 1").exit();
    assert_eq!(Vec::from_iter(group.message(0).lines().skip(1)), ["mine"]);
}

#[test]
fn the_record_has_no_text_from_the_log_unless_the_output_is_published() {
    let group = Agents::new(1);
    group.start(0, &[], &format!("{}; echo secret; exit 4", raise("ValueError: secret"))).exit();
    let (message, incident) = (group.message(0), &group.record(0)["incidents"][0]);
    assert!(!message.contains("secret") && message.lines().count() == 1, "{message}");
    assert_eq!((&incident["error"], &incident["exitCode"]), (&json!("ValueError at train.py:9"), &json!(4)));
}

#[test]
fn the_message_fits_its_limit_and_keeps_the_latest_incident_and_the_error_line() {
    let (group, flags) = (Agents::new(1), ["--publish-output", "--message-limit=1024"]);
    let fails = format!("{}; seq 3000 >&2; exit 1", raise("ValueError: boom"));
    let writes_its_own = "seq 3000 >message-0; exit 1";
    for (attempt, script) in [&fails, &fails, &fails, &fails, writes_its_own].into_iter().enumerate() {
        group.start(0, &flags, script).exit();
        let message = group.message(0);
        assert!(message.len() <= 1024 && message.ends_with("3000\n"), "{message}");
        assert_eq!(message.contains("ValueError: boom"), script == fails, "{message}");
        assert_eq!(list(&group.record(0)["incidents"]).last().unwrap()["attempt"], attempt);
    }
}

#[test]
fn a_long_explanation_is_shortened_to_fit() {
    let group = Agents::new(2);
    group.write("ready", "");
    group.write("waiting", &"ä".repeat(900));
    group.start(1, &["--wait-timeout=1s", "--message-limit=256"], STAND_IN).exit();
    assert!(group.message(1).len() <= 256 && group.record(1)["reason"] == "WaitTimeout", "{}", group.message(1));
}

#[test]
fn the_culprit_is_the_member_that_raised_first_even_if_its_victim_exits_first() {
    let group = Agents::new(2);
    let victim = format!("trap 'exit 1' USR1; {}; {IDLE}", raise("RuntimeError: Connection closed by peer"));
    let culprit = format!("{}; {IDLE}", raise("ValueError: boom"));
    let [victim, mut culprit] = [group.start(0, &[], &victim), group.start(1, &[], &culprit)];
    all_log([&victim, &culprit], "Error");
    victim.signal(Signal::USR1);
    culprit.exit();
    let record = group.record(1);
    assert_eq!((&record["reason"], &record["incidents"][0]["candidates"]), (&json!("ProgramFailed"), &json!([1])));
    assert_eq!(record["incidents"][0]["error"], "ValueError at train.py:9");
}

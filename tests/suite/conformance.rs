//! The cases in `tests/conformance`, whose README gives their form.

use crate::support::*;
use serde_json::Value;

fn run(file: &str, count: usize) {
    let cases = std::fs::read_to_string(project(file)).unwrap();
    assert_eq!(cases.lines().count(), count);
    for case in cases.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        println!("{}", case["name"]);
        let admit =
            |object: &Value| Rollcall::shared().send(text(&case["path"]), &review(object, case.get("oldObject")));
        let answer = admit(&case["object"]);
        if let Some(words) = case["denied"].as_str() {
            answer.rejects(&[words]);
            continue;
        }
        let expected = case.get("patched").unwrap_or(&case["object"]);
        assert_eq!(answer.patched, case.get("patched").is_some());
        // An update is also told of the faults that its old object had.
        let admitted = match case["warns"].as_str().or(case.get("oldObject").map(|_| "")) {
            Some(words) => answer.warns(&[words]),
            None => answer.accepts(),
        };
        assert_eq!(&admitted, expected);
        for admitted in [Some(expected), case.get("patchedByUpstream")].into_iter().flatten() {
            let again = admit(admitted);
            assert!(!again.patched && again.denial.is_none(), "{again:?}");
        }
    }
}

#[test]
fn pods() {
    run("tests/conformance/pods.jsonl", 138);
}

#[test]
fn sets() {
    run("tests/conformance/sets.jsonl", 63);
}

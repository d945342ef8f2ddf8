//! Runs the cases in `tests/conformance`, whose README describes their format.

use crate::support::*;
use serde_json::Value;

/// Runs the cases in `file`. The expected `count` guards against cases being lost.
fn run(file: &str, count: usize) {
    let cases = std::fs::read_to_string(project(file)).unwrap();
    assert_eq!(cases.lines().count(), count);
    for line in cases.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        // Shown only on failure, where the last name is that of the case that failed.
        println!("{}", case["name"]);
        check(&case);
    }
}

fn check(case: &Value) {
    let admit = |object: &Value| Rollcall::shared().send(text(&case["path"]), &review(object, case.get("oldObject")));
    let answer = admit(&case["object"]);
    if let Some(fragment) = case["denied"].as_str() {
        answer.rejects(&[fragment]);
        return;
    }

    assert_eq!(answer.denial, None);
    assert_warning(&answer, case["warns"].as_str());
    assert_eq!(answer.patched, case.get("patched").is_some());
    let expected = case.get("patched").unwrap_or(&case["object"]);
    assert_eq!(&answer.object, expected);

    for admitted in [Some(expected), case.get("patchedByUpstream")].into_iter().flatten() {
        let again = admit(admitted);
        assert!(!again.patched && again.denial.is_none(), "{again:?}");
    }
}

/// Asserts that there is exactly one warning and that it contains `expected`, or no warning if `expected` is `None`.
fn assert_warning(answer: &Answer, expected: Option<&str>) {
    match expected {
        Some(fragment) => {
            assert_eq!(answer.warnings.lines().count(), 1, "{}", answer.warnings);
            assert_has(&answer.warnings, &[fragment]);
        }
        None => assert_eq!(answer.warnings, ""),
    }
}

#[test]
fn pods() {
    run("tests/conformance/pods.jsonl", 138);
}

#[test]
fn leader_worker_sets() {
    run("tests/conformance/sets.jsonl", 63);
}

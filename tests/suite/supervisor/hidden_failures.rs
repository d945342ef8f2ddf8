//! A script that exits with 0 although its torchrun has failed.

use crate::support::{agents::*, *};
use std::fs;

/// Stands in for torchrun: runs a worker, and then fails in the way that its argument names.
const TORCHRUN: &str = r#"
import os, subprocess, sys
subprocess.run(["sleep", "1"], env={**os.environ, "TORCHELASTIC_RUN_ID": "none"})
errors = {
    "crash": "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
    "rendezvous": "torch.distributed.DistNetworkError: The client socket has timed out",
    "stopped": "torch.distributed.elastic.multiprocessing.api.SignalException: Process 7 got signal: 15",
}
if sys.argv[1] in errors:
    frame = '  File "/usr/lib/python3/site-packages/torch/distributed/run.py", line 991, in main'
    sys.exit("\n".join(["Traceback (most recent call last):", frame, errors[sys.argv[1]]]))
"#;

/// The container's exit code and log.
fn run(flags: &[&str], script: &str) -> (Option<i32>, String) {
    let group = Agents::new(1);
    for name in ["torchrun", "accelerate"] {
        fs::write(group.path(name), TORCHRUN).unwrap();
    }
    let mut member = group.start(0, flags, script);
    (member.exit().code(), member.log())
}

#[test]
fn the_attempt_fails_if_its_last_torchrun_has_failed() {
    for script in [
        "python3 torchrun crash; echo done",
        "python3 torchrun crash 2>&1 | tee log",
        "python3 torchrun rendezvous || true",
        "python3 torchrun crash; python3 torchrun crash; python3 -c 'import time; time.sleep(0.3)'",
    ] {
        let (code, log) = run(&[], script);
        assert_eq!(code, Some(1), "{script}");
        assert_has(&log, &["its last torchrun has failed", "rollcall.dev/trust-exit-code"]);
    }
}

#[test]
fn a_torchrun_that_was_retried_or_stopped_by_its_script_fails_nothing() {
    for script in [
        "python3 torchrun crash || python3 torchrun pass",
        "python3 accelerate crash || python3 accelerate pass",
        "python3 torchrun stopped; true",
    ] {
        assert_eq!(run(&[], script).0, Some(0), "{script}");
    }
}

#[test]
fn a_scripts_own_exit_code_is_kept_if_it_is_trusted_or_is_a_failure() {
    assert_eq!(run(&["--trust-exit-code"], "python3 torchrun crash; echo done").0, Some(0));
    assert_eq!(run(&[], "python3 torchrun crash; exit 7").0, Some(7));
}

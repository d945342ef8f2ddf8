//! Distributed PyTorch in an Indexed Job, with no launcher flags.

use crate::{support::batch::job, *};

/// Runs `launcher` on three nodes, with one annotation and no Service.
fn assert_all_reduce(launcher: &str) {
    let ns = Sandbox::baseline(launcher);
    let annotation = json!({"rollcall.dev/frameworks": "torch"});
    let trainer = template("localhost/torch:e2e", &[launcher, "/opt/allreduce.py"], annotation);
    ns.create(&merged(job("tune", 3, trainer), json!({"spec": {"backoffLimit": 0}})));

    let has_succeeded = ns.job_outcome("tune");
    let logs = ns.job_logs("tune");
    assert!(has_succeeded, "{logs}");
    assert_apart(&ns.list("Pod", ""));
    for rank in 0..3 {
        assert_has(&logs, &[&format!("rank {rank} of 3 on tune-{rank}: sum 6\n")]);
    }
}

#[test]
fn torchrun_without_flags_runs_an_all_reduce_on_three_nodes() {
    assert_all_reduce("torchrun");
}

#[test]
fn plain_python_with_one_slot_runs_an_all_reduce_on_three_nodes() {
    assert_all_reduce("python");
}

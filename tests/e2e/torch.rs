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

/// A template under `restart: group` whose pods have this many `slots`, and run their `processes` in this way.
fn trainer(command: &[&str], processes: &str, slots: usize) -> Value {
    let annotations = json!({
        "rollcall.dev/frameworks": "torch", "rollcall.dev/restart": "group",
        "rollcall.dev/processes": processes, "rollcall.dev/slots": slots.to_string(),
    });
    template("localhost/torch:e2e", command, annotations)
}

/// The digest of the weights that each rank of a finished Job has printed.
fn weights(ns: &Sandbox, job: &str) -> Vec<String> {
    let has_succeeded = ns.job_outcome(job);
    let logs = ns.job_logs(job);
    assert!(has_succeeded, "{logs}");
    // Under torchrun, two ranks may print to the same line.
    logs.split("weights ").skip(1).map(|rest| rest[..64].to_owned()).collect()
}

#[test]
fn per_slot_reaches_the_same_weights_as_torchrun_with_one_and_two_slots() {
    let ns = Sandbox::restricted("per-slot-weights");
    let digests = [1, 2].map(|slots| {
        let (launched, per_slot) = (format!("torchrun-{slots}"), format!("per-slot-{slots}"));
        ns.create(&job(&launched, 2, trainer(&["torchrun", "/opt/train.py", "0"], "per-pod", slots)));
        ns.create(&job(&per_slot, 2, trainer(&["python", "/opt/train.py", "0"], "per-slot", slots)));
        let expected = weights(&ns, &launched);
        assert_eq!(expected, vec![expected[0].clone(); 2 * slots]);
        assert_eq!(weights(&ns, &per_slot), expected);
        expected[0].clone()
    });
    assert_ne!(digests[0], digests[1], "the weights do not depend on the number of ranks");
}

#[test]
fn per_slot_gives_a_ranks_own_exit_code_to_the_pod_failure_policy() {
    let ns = Sandbox::restricted("per-slot-exit");
    let program = "import sys, torch.distributed as dist
dist.init_process_group('gloo')
dist.barrier()
if dist.get_rank() == 3: sys.exit(42)
dist.barrier()";
    let rule = json!({"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}});
    let policy = json!({"spec": {"podFailurePolicy": {"rules": [rule]}}});
    ns.create(&merged(job("j", 2, trainer(&["python", "-c", program], "per-slot", 2)), policy));
    assert!(!ns.job_outcome("j"));
    assert_eq!(jobs::condition(&ns.get("Job", "j"), "Failed")["reason"], "PodFailurePolicy");
    let incident = &user::wait_incidents(&ns.user_with("view"), "job/j", &["j-1 Exited"])[0];
    assert_eq!([&incident["rank"], &incident["exitCode"]], [3, 42]);
}

#[test]
fn a_crash_that_a_script_hides_restarts_a_group_whose_service_publishes_only_ready_pods() {
    let ns = Sandbox::restricted("hidden-crash");
    let service = json!({"clusterIP": "None", "selector": {"job-name": "j"}});
    ns.create(&json!({"kind": "Service", "metadata": {"name": "peers"}, "spec": service}));
    let script = r#"torchrun --no-python sh -c '[ $RANK$ROLLCALL_ATTEMPT != 10 ] || exit 3
        [ $ROLLCALL_ATTEMPT != 0 ] || exec sleep 900; exec python /opt/allreduce.py' 2>&1 | tee /tmp/log
        echo "all done""#;
    let spec = json!({"spec": {"subdomain": "peers", "restartPolicy": "OnFailure"}});
    ns.create(&job("j", 2, merged(trainer(&["bash", "-c", script], "per-pod", 1), spec)));
    assert!(ns.job_outcome("j"));
    assert_has(&ns.job_logs("j"), &["rank 0 of 2 on j-0: sum 3", "rank 1 of 2 on j-1: sum 3"]);
    user::wait_incidents(&ns.user_with("view"), "job/j", &["j-1 Exited"]);
}

//! Open MPI 5 wrapped by the agent: a launch that loses a daemon fails, and any other launch behaves as it would
//! without the agent.

use super::*;
use crate::support::batch;

const MPI: &str = "openmpi5";

/// A [`pausing_job`] with `container` merged into its launcher's container.
fn launched_by(name: &str, container: Value) -> Value {
    let mut job = pausing_job(name, MPI);
    json_patch::merge(&mut job["spec"]["launcherTemplate"]["spec"]["containers"][0], &container);
    job
}

/// An Indexed Job with a launcher and one worker, whose ranks pause. The worker's exit alone would not fail the Job.
fn indexed_job(name: &str, launcher_variables: &str) -> Value {
    let script =
        format!("[ $JOB_COMPLETION_INDEX = 0 ] || exec sleep infinity; {launcher_variables} mpirun allreduce hold");
    let pods = template(&image(MPI), &["sh", "-c", &script], json!({"rollcall.dev/frameworks": "mpi"}));
    let spec = json!({"successPolicy": {"rules": [{"succeededIndexes": "0"}]}});
    merged(batch::job(name, 2, pods), json!({"spec": spec}))
}

impl Sandbox {
    /// Waits until the ranks of an [`indexed_job`] pause, and returns the names of its launcher and its worker.
    #[track_caller]
    fn paused_pods(&self, job: &str) -> [String; 2] {
        let pods = [0, 1].map(|index| name(&self.pod_at(&format!("{job}-{index}"))).to_owned());
        until("the ranks to pause", || self.logs(&pods[0], "main"), |log| log.matches("holds").count() == 2);
        pods
    }

    /// Waits for a launcher's container to exit. Returns its exit status and its log.
    #[track_caller]
    fn launcher_result(&self, launcher: &str) -> (u64, String) {
        let status = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"].as_u64();
        let ended = self.wait_for("Pod", launcher, |pod| status(pod).is_some());
        (status(&ended).unwrap(), self.logs(launcher, "main"))
    }

    /// Asserts that the launcher's pod fails without printing a result, and that its log names the `lost` host.
    #[track_caller]
    pub(super) fn assert_launch_fails(&self, launcher: &str, lost: &str) {
        let (status, log) = self.launcher_result(launcher);
        assert!(status != 0 && log.contains(lost) && !log.contains(": sum"), "{launcher} ended with {status}: {log}");
    }

    /// Keeps the launcher of a [`pausing_job`] from learning that the daemon in this worker has exited. After losing a
    /// daemon, `prterun` then always exits with 0, which it otherwise does only most of the time.
    #[track_caller]
    fn stall_stream(&self, worker: &str) {
        // The oldest shell after the container's main process is the one that would report the daemon's exit.
        self.exec(worker, &["sh", "-c", "kill -STOP $(pidof sh | xargs -n1 | sort -n | sed -n 2p)"], "").success();
    }

    #[track_caller]
    pub(super) fn kill_daemon(&self, worker: &str) {
        // The newer of the two `prted` processes is the daemon. The older one only waits for it.
        self.exec(worker, &["sh", "-c", "kill -KILL $(pidof prted | xargs -n1 | sort -n | tail -1)"], "").success();
    }
}

#[test]
fn a_killed_daemon_fails_an_mpijob_however_mpirun_is_called_unless_the_job_has_become_elastic() {
    let ns = Sandbox::restricted("lost-daemons");
    let calls = [
        ("args", json!({"command": null, "args": ["mpirun", "allreduce", "hold"]})),
        ("mpiexec", json!({"command": ["mpiexec", "allreduce", "hold"]})),
        ("script", json!({"command": ["sh", "-ec", "$(which mpirun) allreduce hold; echo went on"]})),
    ];
    for (job, container) in &calls {
        ns.create(&launched_by(job, container.clone()));
    }
    ns.create(&pausing_job("elastic", MPI));
    let lose_daemon = |job: &str| {
        ns.wait_paused(job, 2);
        ns.stall_stream(&worker_name(job, 1));
        ns.kill_daemon(&worker_name(job, 1));
    };
    calls.iter().for_each(|(job, _)| lose_daemon(job));
    ns.wait_paused("elastic", 2);
    ns.patch("MPIJob", "elastic", json!({"spec": {"elastic": true}}));
    let launcher = ns.launcher_pod("elastic");
    until_eq(|| ns.exec(name(&launcher), &["test", "-e", "/etc/mpi/elastic"], "").code, Some(0));
    lose_daemon("elastic");

    for (job, _) in &calls {
        ns.assert_launch_fails(name(&ns.launcher_pod(job)), &worker_name(job, 1));
        let (state, log) = ns.outcome(job);
        assert_eq!(state, "Failed");
        assert_has(&log, &["although Open MPI ended with 0"]);
    }
    let (state, log) = ns.outcome("elastic");
    assert_eq!(state, "Succeeded", "{log}");
}

#[test]
fn a_killed_daemon_or_a_deleted_worker_fails_the_launcher_of_an_indexed_job() {
    let ns = Sandbox::restricted("indexed-losses");
    for job in ["killed", "deleted"] {
        ns.create(&indexed_job(job, ""));
    }
    let [first_launcher, worker] = ns.paused_pods("killed");
    ns.kill_daemon(&worker);
    let [second_launcher, worker] = ns.paused_pods("deleted");
    ns.delete("Pod", &worker);

    ns.assert_launch_fails(&first_launcher, "killed-1");
    ns.assert_launch_fails(&second_launcher, "deleted-1");
}

#[test]
fn scaling_down_costs_an_attempt_unless_the_worker_is_idle() {
    let ns = Sandbox::restricted("scaling-down");
    ns.create(&merged(pausing_job("busy", MPI), json!({"spec": {"backoffLimit": 1}})));
    ns.create(&launched_by("idle", json!({"command": ["mpirun", "--host", "idle-worker-0", "allreduce", "hold"]})));
    let scale_down = |job: &str, ranks: u32| {
        ns.wait_paused(job, ranks);
        let launcher = name(&ns.launcher_pod(job)).to_owned();
        ns.kubectl(&["scale", "mpijob", job, "--replicas=1"], "").success();
        launcher
    };
    let first_attempt = scale_down("busy", 2);
    scale_down("idle", 1);

    ns.wait_gone("Pod", "idle-worker-1");
    ns.resume("idle", 1);
    ns.assert_launch_fails(&first_attempt, "busy-worker-1");
    ns.resume("busy", 1);
    ns.assert_all_ranks_succeed("idle", 1);
    assert_eq!(ns.outcome("busy").0, "Succeeded");
    assert_has(&ns.job_logs("busy-launcher"), &["rank 0 of 1 on busy-worker-0: sum 1"]);
}

#[test]
fn exit_status_stdin_signals_and_a_custom_prterun_pass_through() {
    let ns = Sandbox::restricted("pass-through");
    // This launch is the container's PID 1 and runs for the whole test. The other launches run alongside it.
    let rank = "trap 'exit 9' USR1; echo listening; while true; do sleep 1; done";
    let own = json!([{"name": "OMPI_PRTERUN", "value": "prterun-of-mine"}]);
    let first =
        json!({"command": ["env", "-u", "ROLLCALL_PRTERUN", "mpirun", "-np", "1", "sh", "-c", rank], "env": own});
    ns.create(&merged(launched_by("j", first), json!({"spec": {"numWorkers": 1}})));
    let launcher = name(&ns.launcher_pod("j")).to_owned();
    ns.wait_log(&launcher, "main", "listening");
    let run = |script: &str, stdin: &str| {
        ns.exec(&launcher, &["sh", "-c", &format!("unset ROLLCALL_PRTERUN; {script}")], stdin)
    };

    let output = run(r#"mpirun sh -c 'read -r line; echo "$line [$1]"; sleep 1; exit 7' sh ''"#, "input\n");
    assert_eq!((output.code, &*output.stdout), (Some(7), "input []\n"), "{output:?}");

    let mine = r#"cd /tmp; printf '#!/bin/sh\necho "mine: $*"; exit 3' >prterun-of-mine; chmod +x prterun-of-mine
        mpirun a -- b"#;
    let output = ns.exec(&launcher, &["sh", "-c", mine], "");
    assert_eq!((output.code, &*output.stdout), (Some(3), "mine: a -- b\n"), "{output:?}");
    let output = run("OMPI_PRTERUN=$(which prterun) mpirun allreduce", "");
    assert_ne!(output.code, Some(0));
    assert_has(&output.stderr, &["set ROLLCALL_PRTERUN instead"]);
    for direct in ["prterun --allow-run-as-root allreduce", "prte --allow-run-as-root"] {
        let output = run(direct, "");
        assert_ne!(output.code, Some(0));
        assert_has(&output.stderr, &["call mpirun instead"]);
    }

    for signal in ["TERM", "KILL"] {
        let script = format!(
            "mpirun sh -c 'echo $$; exec sleep infinity' >/tmp/{signal} &
            until [ -s /tmp/{signal} ]; do sleep 0.1; done; kill -{signal} $!; ! wait $! && head -1 /tmp/{signal}"
        );
        let rank = format!("/proc/{}/exe", run(&script, "").success().trim());
        until_eq(|| ns.exec("j-worker-0", &["test", "-e", &rank], "").code, Some(1));
    }

    // The container may exit before `kill` returns, so the exit status is ignored.
    drop(run("kill -USR1 1", ""));
    let (status, log) = ns.launcher_result(&launcher);
    assert_eq!(status, 9, "{log}");
}

#[test]
fn a_completed_launch_succeeds_even_if_an_exec_stream_hangs() {
    let ns = Sandbox::restricted("hanging-stream");
    ns.create(&pausing_job("j", MPI));
    ns.wait_paused("j", 2);
    ns.stall_stream("j-worker-1");
    ns.resume("j", 2);
    ns.assert_all_ranks_succeed("j", 2);
}

mod alone {
    use super::*;

    #[test]
    fn a_worker_on_a_node_that_is_powered_off_fails_the_launch() {
        let ns = Sandbox::restricted("powered-off");
        let fast_keepalive =
            "PRTE_MCA_oob_tcp_keepalive_time=5 PRTE_MCA_oob_tcp_keepalive_intvl=2 PRTE_MCA_oob_tcp_keepalive_probes=3";
        let mut job = indexed_job("j", fast_keepalive);
        let not_control_node = json!({"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [CONTROL_NODE]});
        let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [not_control_node]}]});
        job["spec"]["template"]["spec"]["affinity"] =
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
        ns.create(&job);
        let [launcher, worker] = ns.paused_pods("j");
        let pods = [&launcher, &worker].map(|pod| ns.get("Pod", pod));
        assert_apart(&pods);

        let _lost = LostNode::power_off(node_of(&pods[1]));
        ns.assert_launch_fails(&launcher, "j-1");
    }
}

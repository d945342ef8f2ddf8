//! An attempt that loses a worker must not count as a success, whatever the exit status of `mpirun`.

use super::*;

/// The implementations under which each case runs.
const TESTED: [&str; 3] = ["openmpi4", "openmpi5", "mpich"];

/// How a job's second worker is lost.
#[derive(Clone, Copy)]
enum Loss {
    Deleted,
    Restarted,
}

/// A job whose worker the test will delete or restart.
struct DisruptedJob {
    job: String,
    loss: Loss,
}

impl DisruptedJob {
    /// Creates a job with retries left for each implementation and each kind of loss, and waits until all pause.
    ///
    /// Kubernetes would retry a launcher ten seconds after it fails, possibly before Rollcall has seen the loss. A
    /// ResourceQuota on pods with a deadline therefore blocks new launchers until [`assert_all_run_again`] deletes it.
    fn create_all(ns: &Sandbox) -> Vec<Self> {
        let spec = json!({"backoffLimit": 3, "launcherTemplate": {"spec": {"activeDeadlineSeconds": 3600}}});
        let mut disrupted_jobs = Vec::new();
        for mpi in TESTED {
            for (suffix, loss) in [("deleted", Loss::Deleted), ("restarted", Loss::Restarted)] {
                let job = format!("{mpi}-{suffix}");
                ns.create(&merged(pausing_job(&job, mpi), json!({"spec": spec})));
                disrupted_jobs.push(Self { job, loss });
            }
        }
        for disrupted in &disrupted_jobs {
            disrupted.wait_until_running(ns);
        }
        let none = json!({"hard": {"pods": "0"}, "scopes": ["Terminating"]});
        ns.create(&json!({"kind": "ResourceQuota", "metadata": {"name": "launchers"}, "spec": none}));
        let launchers = disrupted_jobs.len().to_string();
        ns.wait_for("ResourceQuota", "launchers", |quota| quota["status"]["used"]["pods"] == launchers);
        disrupted_jobs
    }

    /// Waits for both the log and the job's state. A launcher's log may be ahead of its pod's status, and losing a
    /// worker before the launcher is known to be running does not count as a failed attempt.
    fn wait_until_running(&self, ns: &Sandbox) {
        ns.wait_paused(&self.job, 2);
        ns.wait_state("MPIJob", &self.job, "Running");
    }

    /// Waits until the ranks pause, and then deletes or restarts the worker. Returns the launcher Job of that attempt.
    fn lose_worker(&self, ns: &Sandbox) -> Value {
        self.wait_until_running(ns);
        let attempt = launcher_job(ns, &self.job);
        let worker = worker_name(&self.job, 1);
        match self.loss {
            Loss::Deleted => ns.delete("Pod", &worker),
            // The container may exit before `kill` returns, so the exit status is ignored.
            Loss::Restarted => drop(ns.exec(&worker, &["kill", "1"], "")),
        }
        attempt
    }
}

fn launcher_job(ns: &Sandbox, job: &str) -> Value {
    ns.get("Job", &format!("{job}-launcher"))
}

/// Waits until the launcher Job `lost` and its pods are deleted. The MPIJob must not finish in the meantime.
#[track_caller]
fn wait_until_attempt_deleted(ns: &Sandbox, job: &str, lost: &Value) {
    let remains = || {
        let status = &ns.get("MPIJob", job)["status"];
        assert!(status["completionTime"].is_null(), "{job} ended with an attempt that lost a worker: {status}");
        let pods = ns.names("Pod", &format!("batch.kubernetes.io/controller-uid%3D{}", uid(lost)));
        !pods.is_empty() || uid(&launcher_job(ns, job)) == uid(lost)
    };
    until(&format!("the first attempt of {job} to be deleted"), remains, |remains| !remains);
}

/// Asserts that each job reports which worker it lost, and then succeeds in a new attempt on both workers.
fn assert_all_run_again(ns: &Sandbox, disrupted_jobs: &[DisruptedJob], lost_attempts: &[Value]) {
    for (DisruptedJob { job, .. }, lost) in disrupted_jobs.iter().zip(lost_attempts) {
        wait_until_attempt_deleted(ns, job, lost);
        ns.wait_event(job, &["Warning", "WorkerLost", &worker_name(job, 1)]);
    }
    ns.delete("ResourceQuota", "launchers");
    for DisruptedJob { job, .. } in disrupted_jobs {
        // Updating the Job makes its controller retry now, without the back-off.
        let launcher = format!("{job}-launcher");
        ns.wait("Job", &launcher);
        ns.patch("Job", &launcher, json!({"metadata": {"annotations": {"example.com/retry": "now"}}}));
    }
    for DisruptedJob { job, .. } in disrupted_jobs {
        ns.wait_paused(job, 2);
        ns.resume(job, 2);
    }
    for DisruptedJob { job, .. } in disrupted_jobs {
        ns.assert_all_ranks_succeed(job, 2);
    }
}

#[test]
fn a_job_that_loses_a_worker_is_retried_or_fails_and_names_the_worker() {
    let ns = Sandbox::restricted("losses");
    let disrupted_jobs = DisruptedJob::create_all(&ns);
    let without_retries = TESTED.map(|mpi| {
        let job = format!("{mpi}-last");
        ns.create(&pausing_job(&job, mpi));
        DisruptedJob { job, loss: Loss::Deleted }
    });
    let lost_attempts: Vec<_> = disrupted_jobs.iter().map(|disrupted| disrupted.lose_worker(&ns)).collect();
    for disrupted in &without_retries {
        disrupted.lose_worker(&ns);
    }

    for DisruptedJob { job, .. } in &without_retries {
        let (state, log) = ns.outcome(job);
        assert_eq!(state, "Failed", "{job}: {log}");
        assert_has(&log, &["rank 1 of 2 holds"]);
        let ended = ns.get("MPIJob", job);
        assert_eq!(condition(&ended, "Failed")["reason"], "WorkerLost", "{job}");
        assert_has(text(&condition(&ended, "Failed")["message"]), &[&worker_name(job, 1)]);
    }
    assert_all_run_again(&ns, &disrupted_jobs, &lost_attempts);
}

#[test]
fn a_launcher_that_restarts_in_place_does_not_run_on_a_subset_of_the_workers() {
    let ns = Sandbox::restricted("quota");
    let spec =
        json!({"numWorkers": 3, "backoffLimit": 6, "launcherTemplate": {"spec": {"restartPolicy": "OnFailure"}}});
    ns.create(&merged(pausing_job("j", "mpich"), json!({"spec": spec})));
    ns.wait_paused("j", 3);
    let lost = launcher_job(&ns, "j");

    ns.create(&json!({"kind": "ResourceQuota", "metadata": {"name": "full"}, "spec": {"hard": {"pods": "0"}}}));
    ns.wait_for("ResourceQuota", "full", |quota| quota["status"]["hard"].is_object());
    // Resume the two remaining workers, so that a launch on only those two would succeed if it were allowed.
    ns.resume("j", 2);
    ns.delete("Pod", "j-worker-2");
    wait_until_attempt_deleted(&ns, "j", &lost);
    assert_eq!(ns.file("j-config", "hostfile.hydra"), "j-worker-0:1\nj-worker-1:1\nj-worker-2:1\n");

    ns.delete("ResourceQuota", "full");
    // Updating the StatefulSet makes its controller retry now, without the back-off.
    ns.patch("StatefulSet", "j-worker", json!({"metadata": {"annotations": {"example.com/retry": "now"}}}));
    ns.wait_paused("j", 3);
    ns.resume("j", 3);
    ns.assert_all_ranks_succeed("j", 3);
}

/// A leader whose container restarts does not run its init container again, so only the hostfile can stop it.
#[test]
fn a_leader_that_launches_again_does_not_run_on_a_subset_of_the_workers() {
    let ns = Sandbox::restricted("set-quota");
    for mpi in TESTED {
        ns.create_leaders(mpi, 1, 3, template(&image(mpi), SLEEP, json!({"rollcall.dev/frameworks": "mpi"})));
        ns.create_workers(&format!("{mpi}-0"), template(&image(mpi), SLEEP, json!({})));
    }
    let launch = |mpi: &str| ns.exec(&format!("{mpi}-0"), &["timeout", "60", "mpirun", "allreduce"], "");
    for mpi in TESTED {
        ns.running(&format!("{mpi}-0"));
        assert_has(&launch(mpi).success(), &["sum 6"]);
    }

    ns.create(&json!({"kind": "ResourceQuota", "metadata": {"name": "full"}, "spec": {"hard": {"pods": "0"}}}));
    ns.wait_for("ResourceQuota", "full", |quota| quota["status"]["hard"].is_object());
    for mpi in TESTED {
        ns.delete("Pod", &format!("{mpi}-0-2"));
    }
    for mpi in TESTED {
        let mounted_reason = || ns.exec(&format!("{mpi}-0"), &["cat", "/etc/mpi/waiting"], "").stdout;
        let shows_loss =
            |reason: &String| reason.contains("-0-2 does not exist") || reason.contains("-0-2 was refused");
        until("the leader's files to show the loss", mounted_reason, shows_loss);
        let output = launch(mpi);
        assert!(output.code != Some(0) && !output.stdout.contains("sum"), "{mpi}: {output:?}");
        assert_has(&output.stderr, &[&format!("cannot exec in pod {mpi}-0-2")]);
    }
}

mod alone {
    use super::*;
    use crate::alone::Outage;

    #[test]
    fn after_an_outage_only_the_jobs_that_lost_a_worker_run_again() {
        let ns = Sandbox::restricted("unseen-losses");
        let disrupted_jobs = DisruptedJob::create_all(&ns);
        for mpi in TESTED {
            ns.create(&merged(pausing_job(mpi, mpi), json!({"spec": {"backoffLimit": 3}})));
        }
        for job in TESTED {
            ns.wait_paused(job, 2);
        }
        let undisturbed_launchers = TESTED.map(|job| ns.launcher_pod(job));
        let disrupted_launchers: Vec<_> =
            disrupted_jobs.iter().map(|disrupted| ns.launcher_pod(&disrupted.job)).collect();

        let outage = Outage::begin();
        let lost_attempts: Vec<_> = disrupted_jobs.iter().map(|disrupted| disrupted.lose_worker(&ns)).collect();
        for job in TESTED {
            ns.resume(job, 2);
        }
        // When Rollcall is back, every launcher has exited and every worker is running, so the losses are not obvious.
        for launcher in disrupted_launchers.iter().chain(&undisturbed_launchers) {
            ns.wait_for("Pod", name(launcher), |pod| pod["status"]["phase"] != "Running");
        }
        for DisruptedJob { job, .. } in &disrupted_jobs {
            ns.running(&worker_name(job, 1));
        }
        drop(outage);

        for (job, launcher) in TESTED.into_iter().zip(&undisturbed_launchers) {
            ns.assert_all_ranks_succeed(job, 2);
            let launchers = ns.names("Pod", &format!("rollcall.dev/job%3D{job},rollcall.dev/role%3Dlauncher"));
            assert_eq!(launchers, [name(launcher)]);
        }
        assert_all_run_again(&ns, &disrupted_jobs, &lost_attempts);
    }
}

//! Tests with a real `mpirun`. Most run one job per MPI implementation, in parallel.

mod basics;
mod examples;
mod job_sets;
mod losses;
mod open_mpi_5;
mod streams;
mod variables;

use crate::{
    support::{jobs::*, objects::IMAGE},
    *,
};

/// The implementations, by the names of their images.
const MPIS: [&str; 4] = ["openmpi4", "openmpi5", "mpich", "intel"];

/// An image with this implementation and `allreduce.c`, whose user is root.
fn image(mpi: &str) -> String {
    format!("localhost/{mpi}:e2e")
}

/// A pod template that sleeps, and has no MPI: an emptyDir hides the programs that `images` gives every container.
fn without_mpi() -> Value {
    let mut pod = template(IMAGE, SLEEP, json!({}));
    let prefixes = fs::read_link(state("prefixes")).unwrap();
    pod["spec"]["volumes"] = json!([{"name": "empty", "emptyDir": {}}]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "empty", "mountPath": prefixes}]);
    pod
}

/// An MPIJob with two workers of one slot each, and no retries.
fn small_job(name: &str, launcher: Value, worker: Value) -> Value {
    json!({
        "apiVersion": "rollcall.dev/v1alpha1", "kind": "MPIJob", "metadata": {"name": name},
        "spec": {"numWorkers": 2, "backoffLimit": 0, "launcherTemplate": launcher, "workerTemplate": worker},
    })
}

/// A [`small_job`] whose ranks pause mid-run until they are resumed. `kill 1` restarts a worker's container.
fn pausing_job(name: &str, mpi: &str) -> Value {
    let launcher = template(&image(mpi), &["mpirun", "allreduce", "hold"], json!({}));
    let worker = template(&image(mpi), &["sh", "-c", "trap exit TERM; sleep infinity & wait"], json!({}));
    small_job(name, launcher, worker)
}

fn worker_name(job: &str, index: u32) -> String {
    format!("{job}-worker-{index}")
}

impl Sandbox {
    /// The log of the job's launcher.
    fn launcher_log(&self, job: &str) -> String {
        self.logs(name(&self.launcher_pod(job)), "main")
    }

    /// Waits for the job to finish. Returns its state and its launcher's log.
    #[track_caller]
    fn outcome(&self, job: &str) -> (String, String) {
        let ended = self.wait_for("MPIJob", job, |job| job["status"]["completionTime"].is_string());
        (text(&ended["status"]["state"]).to_owned(), self.launcher_log(job))
    }

    /// Waits until every rank of a [`pausing_job`] has paused.
    #[track_caller]
    fn wait_paused(&self, job: &str, ranks: u32) {
        let all_paused = |log: &String| (0..ranks).all(|rank| log.contains(&format!("rank {rank} of {ranks} holds")));
        until(&format!("the ranks of {job} to pause"), || self.launcher_log(job), all_paused);
    }

    /// Resumes the ranks in the job's first `workers` workers.
    #[track_caller]
    fn resume(&self, job: &str, workers: u32) {
        for index in 0..workers {
            self.exec(&worker_name(job, index), &["touch", "/tmp/go"], "").success();
        }
    }

    /// Waits for the job to finish, and asserts that it succeeded with one rank on each of `workers` workers.
    #[track_caller]
    fn assert_all_ranks_succeed(&self, job: &str, workers: u32) {
        let (state, log) = self.outcome(job);
        assert_eq!(state, "Succeeded", "{job}: {log}");
        let sum: u32 = (1..=workers).sum();
        for rank in 0..workers {
            assert_has(&log, &[&format!("rank {rank} of {workers} on {}: sum {sum}\n", worker_name(job, rank))]);
        }
    }
}

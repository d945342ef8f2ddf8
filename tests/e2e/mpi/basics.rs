//! A launch without faults under each MPI implementation, and direct use of the remote shell.

use super::*;
use std::time::Instant;

/// A worker template whose first container is a sidecar without MPI, followed by the default container with MPI.
fn worker(image: &str) -> Value {
    let mut worker = template(image, SLEEP, json!({"kubectl.kubernetes.io/default-container": "main"}));
    let sidecar = merged(worker["spec"]["containers"][0].clone(), json!({"name": "sidecar", "image": IMAGE}));
    worker["spec"]["containers"].as_array_mut().unwrap().insert(0, sidecar);
    worker
}

fn job(name: &str, image: &str, command: &[&str]) -> Value {
    let mut launcher = template(image, command, json!({}));
    // Between two ranks in one pod MPICH would use process_vm_readv, which this runtime's seccomp profile forbids.
    launcher["spec"]["containers"][0]["env"] = json!([{"name": "MPIR_CVAR_CH4_CMA_ENABLE", "value": "0"}]);
    let spec = json!({"backoffLimit": 0, "launcherTemplate": launcher, "workerTemplate": worker(image)});
    merged(load("examples/mpijob.yaml").remove(0), json!({"metadata": {"name": name}, "spec": spec}))
}

fn all_reduce(mpi: &str) {
    let ns = Sandbox::restricted(mpi);
    let image = image(mpi);
    ns.create(&job("j", &image, &["mpirun", "allreduce"]));
    let scheduled = |pod: &str| ns.wait_for("Pod", pod, |pod| pod["spec"]["nodeName"].is_string());
    assert_apart(&["j-worker-0", "j-worker-1", name(&ns.launcher_pod("j"))].map(scheduled));
    let (state, log) = ns.outcome("j");
    assert_eq!(state, "Succeeded", "{log}");
    for (rank, worker) in [(0, 0), (1, 0), (2, 1), (3, 1)] {
        assert_has(&log, &[&format!("rank {rank} of 4 on j-worker-{worker}: sum 10\n")]);
    }
    ns.create(&job("bad", &image, &["mpirun", "allreduce", "fail"]));
    let (state, log) = ns.outcome("bad");
    assert_eq!(state, "Failed");
    assert_has(&log, &["sum 10"]);
}

#[test]
fn a_job_under_open_mpi_4() {
    all_reduce("openmpi4");
}

#[test]
fn a_job_under_open_mpi_5() {
    all_reduce("openmpi5");
}

#[test]
fn a_job_under_mpich() {
    all_reduce("mpich");
}

#[test]
fn a_job_under_intel_mpi() {
    all_reduce("intel");
}

#[test]
fn ppn_overrides_the_slots_under_intel_mpi() {
    let ns = Sandbox::restricted("intel-ppn");
    ns.create(&job("j", &image("intel"), &["mpirun", "-ppn", "1", "allreduce"]));
    ns.assert_all_ranks_succeed("j", 2);
}

#[test]
fn the_remote_shell_behaves_like_ssh_and_the_hostfile_follows_scaling() {
    let ns = Sandbox::restricted("shell");
    ns.create(&job("j", IMAGE, SLEEP));
    ns.wait_state("MPIJob", "j", "Running");
    let launcher = name(&ns.launcher_pod("j")).to_owned();
    let remote = |args: &[&str], stdin: &str| ns.exec(&launcher, &[&["/etc/mpi/kubexec.sh"], args].concat(), stdin);

    let output =
        remote(&["-x", "-o", "A=b", "j-worker-1", "hostname;", "cat;", "echo", "oops", ">&2;", "exit", "7"], "input\n");
    assert_eq!((output.code, &*output.stdout), (Some(7), "j-worker-1\ninput\n"));
    assert_has(&output.stderr, &["oops"]);
    assert_eq!(remote(&["j-worker-0", "head -c 3000000 /dev/zero"], "").success().len(), 3_000_000);
    let refused = remote(&["j-worker-2", "true"], "");
    assert_eq!(refused.code, Some(255));
    assert_has(&refused.stderr, &["cannot exec in pod j-worker-2", "forbidden"]);

    ns.kubectl(&["scale", "mpijob", "j", "--replicas=3"], "").success();
    ns.running("j-worker-2");
    let started = Instant::now();
    until_eq(
        || ns.exec(&launcher, &["/etc/mpi/discover_hosts.sh"], "").stdout,
        "j-worker-0:2\nj-worker-1:2\nj-worker-2:2\n",
    );
    println!("the new worker was in the mounted files after {:.1?}", started.elapsed());
    assert_has(&ns.exec(&launcher, &["cat", "/etc/mpi/hostfile"], "").stdout, &["j-worker-2 slots=2"]);
    assert_eq!(ns.get("Pod", &launcher)["status"]["containerStatuses"][0]["restartCount"], 0);

    std::thread::scope(|scope| {
        let lost = scope.spawn(|| remote(&["j-worker-2", "touch /tmp/started; sleep infinity"], ""));
        until_eq(|| ns.exec("j-worker-2", &["test", "-e", "/tmp/started"], "").code, Some(0));
        ns.delete("Pod", "j-worker-2");
        assert_ne!(lost.join().unwrap().code, Some(0));
    });
}

#[test]
fn each_group_runs_an_all_reduce_from_its_leader() {
    let ns = Sandbox::restricted("groups");
    ns.create(&json!({"kind": "ServiceAccount", "metadata": {"name": "mine"}}));
    for (lws, mpi, groups, account) in
        [("a", "openmpi5", 2, None), ("b", "mpich", 1, Some("mine")), ("c", "openmpi4", 1, None)]
    {
        let image = image(mpi);
        let leader = template(&image, &["mpirun", "allreduce"], json!({"rollcall.dev/frameworks": "mpi"}));
        ns.create_leaders(lws, groups, 3, merged(leader, json!({"spec": {"serviceAccountName": account}})));
        for leader in (0..groups).map(|group| format!("{lws}-{group}")) {
            until("the leader to wait", || ns.logs(&leader, "rollcall-agent"), |log| log.contains("2 of 2 workers"));
            let pod = ns.create_workers(&leader, worker(&image));
            assert_eq!(pod["spec"]["serviceAccountName"], account.unwrap_or(&format!("{lws}-launcher")));

            let ranks = [(0, ""), (1, "-1"), (2, "-2")]
                .map(|(rank, worker)| format!("rank {rank} of 3 on {leader}{worker}: sum 6\n"));
            until("the ranks", || ns.logs(&leader, "main"), |log| ranks.iter().all(|rank| log.contains(rank)));
            assert_eq!(ns.file(&format!("{leader}-config"), "ready"), uid(&pod));
            let status = &ns.get("Pod", &leader)["status"]["containerStatuses"][0];
            assert!(
                [json!(0), Value::Null].contains(&status["lastState"]["terminated"]["exitCode"]),
                "the leader started before its workers: {status}"
            );
        }
        ns.delete("StatefulSet", lws);
    }
}

//! The `mpi` framework in a JobSet and in an Indexed Job. The tests simulate the JobSet controller.

use super::*;
use crate::support::batch::*;

/// `examples/mpi-jobset.yaml` with this name and implementation.
fn example(name: &str, mpi: &str) -> Value {
    let text = fs::read_to_string(project("examples/mpi-jobset.yaml")).unwrap();
    let job_set = yaml(&text.replace("example.com/mpi-program:1", &image(mpi))).remove(0);
    merged(job_set, json!({"metadata": {"name": name}}))
}

fn start(namespace: &str) -> Sandbox {
    install_jobset_and_lws_crds();
    Sandbox::baseline(namespace)
}

#[test]
fn the_example_runs_from_a_launcher_over_two_worker_jobs() {
    let ns = start("example-jobset");
    for mpi in MPIS {
        ns.start_job_set(&example(mpi, mpi));
    }
    for mpi in MPIS {
        let launcher = format!("{mpi}-launcher-0");
        let has_succeeded = ns.job_outcome(&launcher);
        let log = ns.job_logs(&launcher);
        assert!(has_succeeded, "{mpi}: {log}");
        for rank in 0..4 {
            assert_has(&log, &[&format!("rank {rank} of 4 on {mpi}-worker-{}-0: sum 10\n", rank / 2)]);
        }
    }
}

#[test]
fn the_example_fails_if_a_daemon_is_lost() {
    let ns = start("jobset-loss");
    let pausing = example("s", "openmpi5").to_string().replace(r#""allreduce"]"#, r#""allreduce", "hold"]"#);
    ns.start_job_set(&serde_json::from_str(&pausing).unwrap());
    until("the ranks to pause", || ns.job_logs("s-launcher-0"), |log| log.matches("holds").count() == 4);

    let launcher = ns.pod_at("s-launcher-0-0");
    ns.kill_daemon(name(&ns.pod_at("s-worker-1-0")));
    ns.assert_launch_fails(name(&launcher), "s-worker-1-0");
    assert!(!ns.job_outcome("s-launcher-0"));
}

#[test]
fn the_launchers_role_covers_a_replacement_worker_and_no_longer_the_old_pod() {
    let ns = start("jobset-replaced");
    let pod = |annotations: Value| template(&image("openmpi4"), SLEEP, annotations);
    let launcher = pod(json!({"rollcall.dev/frameworks": "mpi", "rollcall.dev/ranks": "workers"}));
    // A long grace period keeps the old pod running for the rest of the test.
    let lingering = json!({"spec": {"terminationGracePeriodSeconds": 600}});
    let worker = merged(pod(json!({"rollcall.dev/frameworks": "mpi"})), lingering);
    ns.start_job_set(&job_set("s", &[replicated("l", 1, 1, launcher), replicated("w", 2, 1, worker)]));
    let [launcher, first, old] = ["s-l-0-0", "s-w-0-0", "s-w-1-0"].map(|host| name(&ns.pod_at(host)).to_owned());
    ns.running(&launcher);
    let shell = |host: &str| ns.exec(&launcher, &["/etc/mpi/kubexec.sh", host, "hostname"], "");
    assert_eq!(shell(&old).success(), "s-w-1-0\n");

    ns.delete("Pod", &old);
    let new = name(&ns.pod_at("s-w-1-0")).to_owned();
    ns.wait_exec_allowed("s-launcher", &[&first, &new]);
    ns.running(&new);
    ns.exec(&old, &["true"], "").success();
    let refused = shell(&old);
    assert_eq!(refused.code, Some(255));
    assert_has(&refused.stderr, &[&old, "forbidden"]);

    until("the shell to find the new pod", || shell("s-w-1-0"), |output| output.code == Some(0));
    assert_has(&ns.exec(&launcher, &["mpirun", "allreduce"], "").success(), &["rank 1 of 2 on s-w-1-0: sum 3"]);
    ns.kubectl(&["delete", "jobs,pods", "--all", "--force", "--wait=false"], "").success();
}

#[test]
fn the_first_pod_of_an_indexed_job_launches_on_itself_and_the_others() {
    let ns = Sandbox::restricted("indexed-mpi");
    let script = "if [ $JOB_COMPLETION_INDEX = 0 ]; then mpirun allreduce; else sleep infinity; fi";
    for mpi in MPIS {
        let pods = template(&image(mpi), &["sh", "-c", script], json!({"rollcall.dev/frameworks": "mpi"}));
        let spec = json!({"backoffLimit": 0, "successPolicy": {"rules": [{"succeededIndexes": "0"}]}});
        ns.create(&merged(job(mpi, 2, pods), json!({"spec": spec})));
    }
    for mpi in MPIS {
        let has_succeeded = ns.job_outcome(mpi);
        let log = ns.job_logs(mpi);
        assert!(has_succeeded, "{mpi}: {log}");
        assert_has(&log, &[&format!("rank 0 of 2 on {mpi}-0: sum 3"), &format!("rank 1 of 2 on {mpi}-1: sum 3")]);
    }
}

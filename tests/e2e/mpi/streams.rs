//! A launch survives the loss of its exec streams, but still fails when a daemon fails.

use super::*;
use crate::alone::disturb;

/// Restarts the API server, which disconnects every exec stream.
fn restart_api_server() {
    disturb(&["restart-api"]);
    wait_until_admitting(&API);
}

/// A job whose launcher calls the remote shell directly and logs its exit status. Lines that contain only a number are
/// counted instead of logged, because the runtime may drop the end of a burst of output when a container exits.
fn shell_job(name: &str, command: &[&str]) -> Value {
    let script = format!(
        r#"{{ /etc/mpi/kubexec.sh {name}-worker-0 "$@"; echo "the shell ended with $?"; }} 2>&1 |
        awk '/^[0-9]+$/ {{ count++; next }} {{ print }} END {{ print count, "numbers" }}'"#
    );
    let launcher = template(IMAGE, &[&["sh", "-c", &script, "sh"], command].concat(), json!({}));
    small_job(name, launcher, template(IMAGE, SLEEP, json!({})))
}

/// A job whose workers have an `sh` that accepts an exec stream but never runs the command.
fn stalled_job(name: &str, mpi: &str) -> Value {
    let setup =
        r"printf '#!/bin/sh\ntouch /tmp/asked; exec sleep infinity' >/tmp/sh; chmod +x /tmp/sh; exec sleep infinity";
    let mut worker = template(IMAGE, &["/bin/sh", "-c", setup], json!({}));
    let container = &mut worker["spec"]["containers"][0];
    container["env"] = json!([{"name": "PATH", "value": "/tmp:/bin"}]);
    container["startupProbe"] =
        json!({"exec": {"command": ["test", "-x", "/tmp/sh"]}, "periodSeconds": 1, "failureThreshold": 600});
    small_job(name, template(&image(mpi), &["mpirun", "allreduce"], json!({})), worker)
}

#[track_caller]
fn wait_until_exec_started(ns: &Sandbox, job: &str) {
    until_eq(|| ns.exec(&worker_name(job, 0), &["test", "-e", "/tmp/asked"], "").code, Some(0));
}

/// How many exec streams the job's launcher has opened, according to the audit log.
fn streams_opened(ns: &Sandbox, job: &str) -> usize {
    let account = format!("system:serviceaccount:{}:{job}-launcher", ns.name);
    let is_opening = |request: &&Value| {
        request["user"]["username"] == account
            && request["stage"] == "ResponseStarted"
            && request["responseStatus"]["code"] == 101
    };
    API.requests().iter().filter(is_opening).count()
}

#[test]
fn a_daemon_that_cannot_start_fails_the_launch() {
    let ns = Sandbox::restricted("daemons");
    let launcher = |mpi: &str| template(&image(mpi), &["mpirun", "allreduce"], json!({}));
    for mpi in MPIS {
        ns.create(&small_job(mpi, launcher(mpi), without_mpi()));
    }
    // This daemon fails only after the point at which it would daemonize.
    let mut misconfigured = template(&image("openmpi4"), SLEEP, json!({}));
    misconfigured["spec"]["containers"][0]["env"] = json!([{"name": "OMPI_MCA_oob", "value": "absent"}]);
    ns.create(&small_job("late", launcher("openmpi4"), misconfigured));

    for job in MPIS.into_iter().chain(["late"]) {
        let (state, log) = ns.outcome(job);
        assert_eq!(state, "Failed", "{job}: {log}");
        assert_has(&log, &["not found"]);
    }
}

/// Open MPI 5 has [tests of its own](super::open_mpi_5).
#[test]
fn a_daemon_that_is_killed_in_mid_run_fails_the_launch() {
    let ns = Sandbox::restricted("killed-daemons");
    let daemons = [("openmpi4", "orted"), ("mpich", "hydra_pmi_proxy"), ("intel", "hydra_pmi_proxy")];
    for (mpi, _) in daemons {
        ns.create(&pausing_job(mpi, mpi));
    }
    for (mpi, daemon) in daemons {
        ns.wait_paused(mpi, 2);
        ns.exec(&worker_name(mpi, 1), &["sh", "-c", &format!("kill -KILL $(pidof {daemon})")], "").success();
    }
    for (mpi, _) in daemons {
        let (state, log) = ns.outcome(mpi);
        assert_eq!(state, "Failed", "{mpi}: {log}");
    }
}

mod alone {
    use super::*;

    #[test]
    fn a_launch_whose_daemons_are_running_survives_an_api_server_restart() {
        let ns = Sandbox::restricted("streams");
        for mpi in MPIS {
            ns.create(&pausing_job(mpi, mpi));
            ns.create(&stalled_job(&format!("{mpi}-stalled"), mpi));
        }
        ns.create(&shell_job("by-hand", &["touch /tmp/asked; sleep infinity"]));
        // The argument `prte_hnp_uri` makes the remote shell treat this command as a daemon. The command writes more
        // than the pipes of a disconnected stream could buffer.
        let noisy = "touch /tmp/asked; until [ -e /tmp/go ]; do sleep 0.1; done; seq 1000001 1050000; exit 7 #";
        ns.create(&shell_job("noisy", &[noisy, "prte_hnp_uri"]));
        for mpi in MPIS {
            ns.wait_paused(mpi, 2);
            wait_until_exec_started(&ns, &format!("{mpi}-stalled"));
        }
        wait_until_exec_started(&ns, "by-hand");
        wait_until_exec_started(&ns, "noisy");

        restart_api_server();
        for mpi in MPIS {
            until(
                "both streams to be lost",
                || ns.launcher_log(mpi),
                |log| log.matches("lost the exec stream").count() == 2,
            );
            // The ranks must exit while the second stream is open, or reconnecting would not be tested.
            until("a second stream to each worker", || streams_opened(&ns, mpi), |opened| *opened >= 4);
            ns.resume(mpi, 2);
        }
        ns.resume("noisy", 1);

        for mpi in MPIS {
            ns.assert_all_ranks_succeed(mpi, 2);
            let (state, log) = ns.outcome(&format!("{mpi}-stalled"));
            assert_eq!(state, "Failed", "{mpi}: {log}");
            assert_has(&log, &["the MPI daemon did not start"]);
        }
        assert_has(&ns.outcome("by-hand").1, &["cannot get the exit status", "the shell ended with 255"]);
        assert_has(&ns.outcome("noisy").1, &["lost the exec stream", "the shell ended with 7", "50000 numbers"]);
    }
}

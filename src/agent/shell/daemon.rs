//! Runs an MPI daemon in a worker so that the daemon survives the loss of its exec stream.
//!
//! The API server closes a stream that has been idle for 4 hours, and closes all streams when it restarts. A process
//! that still writes to a closed stream blocks or gets SIGPIPE. The daemon's output and exit status therefore go to
//! files in the worker (see `daemon.sh`), and when the stream disconnects the remote shell opens a new one and keeps
//! waiting. `mpirun` sees a single remote shell that exits when the daemon does.

use super::{Error, daemon_state::DaemonState, script, worker::Worker};
use std::{
    io::Write,
    time::{Duration, SystemTime},
};
use tokio::{
    io::{self, AsyncWriteExt},
    time::{Instant, sleep, timeout},
};

const WORKER_SCRIPT: &str = include_str!("daemon.sh");

/// How often the shell tries to reconnect and, once reconnected, how often it checks whether the daemon has exited.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How long to wait for a response before retrying a request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a worker's pod must stay forbidden or not found before the worker is considered lost. An API server that is
/// starting may not have loaded the launcher's Role and RoleBinding yet.
const INACCESSIBLE_TIMEOUT: Duration = Duration::from_secs(30);

/// Runs `daemon`, which is a script, and returns its exit status.
pub async fn run(worker: &Worker, daemon: &[u8]) -> Result<u8, Error> {
    let name = unique_name();
    // Keep stdin open: before Kubernetes 1.30, closing stdin closes the whole stream.
    let (_writer, no_input) = io::duplex(1);
    let stream = worker.exec(&script_calling(&name, "start", daemon), no_input).await?;
    let mut reports = Vec::new();
    let result = stream.finish(&mut reports).await;

    let reason = result.map_or_else(|reason| reason, |status| format!("sh exited with status {status}"));
    match DaemonState::parse(&reports) {
        Some(DaemonState::Exited { status, output }) => Ok(print_output_and_return(status, &output)),
        Some(DaemonState::Vanished) => Err(daemon_lost(worker)),
        Some(DaemonState::Started { pid }) => {
            eprintln!("rollcall: lost the exec stream to pod {}, reconnecting: {reason}", worker.pod);
            reconnect_until_exit(worker, &script_calling(&name, "watch", pid.to_string().as_bytes())).await
        }
        None => Err(worker.lost(format!("the MPI daemon did not start: {reason}"))),
    }
}

/// Runs the `watch` script, reconnecting as needed, until the daemon has exited or the worker is lost. Keeps retrying
/// while the API server is unreachable, because the ranks do not need the API server.
async fn reconnect_until_exit(worker: &Worker, watch: &[u8]) -> Result<u8, Error> {
    let mut inaccessible_since = None;
    loop {
        sleep(POLL_INTERVAL).await;
        match watch_once(worker, watch).await {
            Some(DaemonState::Exited { status, output }) => return Ok(print_output_and_return(status, &output)),
            Some(DaemonState::Vanished) => return Err(daemon_lost(worker)),
            Some(DaemonState::Started { .. }) | None => {}
        }
        if timeout(REQUEST_TIMEOUT, worker.is_inaccessible()).await != Ok(true) {
            inaccessible_since = None;
        } else if inaccessible_since.get_or_insert_with(Instant::now).elapsed() > INACCESSIBLE_TIMEOUT {
            return Err(worker.lost("the pod was deleted, or the launcher's Role no longer allows access to it"));
        }
    }
}

/// Runs `watch` on one stream. Returns `None` if the stream could not be opened or disconnected before a report
/// arrived.
async fn watch_once(worker: &Worker, watch: &[u8]) -> Option<DaemonState> {
    let (mut writer, input) = io::duplex(1);
    let stream = timeout(REQUEST_TIMEOUT, worker.exec(watch, input)).await.ok()?.ok()?;
    let poll = async {
        while writer.write_all(b"\n").await.is_ok() {
            sleep(POLL_INTERVAL).await;
        }
    };
    let mut reports = Vec::new();
    tokio::select! {
        _ = stream.finish(&mut reports) => {}
        () = poll => {}
    }
    DaemonState::parse(&reports)
}

/// Copies the daemon's output to stderr, and returns the daemon's exit status.
fn print_output_and_return(status: u8, output: &[u8]) -> u8 {
    // The exit status is valid even if stderr has been closed.
    let _ = std::io::stderr().write_all(output);
    status
}

fn daemon_lost(worker: &Worker) -> Error {
    worker.lost("the MPI daemon is no longer running; check whether the worker's container restarted")
}

/// Returns a name for the daemon's files that is unique even if workers share a volume.
fn unique_name() -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    format!("rollcall-{}-{}", now.as_nanos(), std::process::id())
}

/// Builds a script that calls one function of `daemon.sh` for the daemon called `name`.
fn script_calling(name: &str, function: &str, argument: &[u8]) -> Vec<u8> {
    let mut script = format!("{WORKER_SCRIPT}\nlocate {name}\n{function} ").into_bytes();
    script.extend(script::quote(argument));
    script
}

#[cfg(test)]
mod tests {
    use super::{script::tests::load, *};

    #[test]
    fn a_later_stream_can_read_the_daemons_exit_status_and_output() {
        for shell in ["/bin/sh", "/bin/bash"] {
            let dir = tempfile::tempdir().unwrap();
            // With an unusable PATH, only shell builtins can run.
            let variables = [("TMPDIR", dir.path().to_str().unwrap()), ("PATH", "/nonexistent")];
            let run = |name: &str, function: &str, argument: &[u8]| {
                DaemonState::parse(
                    &load(shell, &variables, &script::encode(&script_calling(name, function, argument))).stdout,
                )
            };
            let ended = Some(DaemonState::Exited { status: 7, output: b"ended 0\nit's over\n".to_vec() });
            assert_eq!(run("a", "start", br#"echo ended 0; printf "it's over" >&2; exit 7"#), ended);
            // The PID of a running process that is not the daemon.
            let other = std::process::id().to_string();
            assert_eq!(run("a", "watch", other.as_bytes()), ended);
            assert_eq!(run("b", "watch", other.as_bytes()), Some(DaemonState::Vanished));
        }
    }
}

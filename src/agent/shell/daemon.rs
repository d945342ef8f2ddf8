//! Running a daemon so that it outlasts its exec stream.
//!
//! The API server closes a stream that has been idle for 4 hours, and all of them when it restarts. A process that
//! still writes to such a stream blocks or gets SIGPIPE. So a daemon's output and exit status go to files in the
//! worker (see `daemon.sh`), and when the stream is lost the shell opens another and goes on waiting. `mpirun` sees one
//! remote shell that ends as its daemon does.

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

/// How often a new stream is tried, and how often the worker is then asked whether the daemon has ended.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How long a request may go unanswered before it is made again.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a worker must stay denied to count as gone. An API server that is starting may not know the grant yet.
const INACCESSIBLE_TIMEOUT: Duration = Duration::from_secs(30);

/// Runs `daemon`, which is a script, and returns its exit status.
pub async fn run(worker: &Worker, daemon: &[u8]) -> Result<u8, Error> {
    let name = unique_name();
    // Input stays open: before Kubernetes 1.30, its end is the stream's.
    let (_writer, no_input) = io::duplex(1);
    let stream = worker.exec(&script_calling(&name, "start", daemon), no_input).await?;
    let mut reports = Vec::new();
    let result = stream.finish(&mut reports).await;

    let reason = result.map_or_else(|reason| reason, |status| format!("sh ended with {status}"));
    match DaemonState::parse(&reports) {
        Some(DaemonState::Exited { status, output }) => Ok(print_output_and_return(status, &output)),
        Some(DaemonState::Vanished) => Err(daemon_lost(worker)),
        Some(DaemonState::Started { pid }) => {
            eprintln!("rollcall: lost the stream to pod {}, and will open another: {reason}", worker.pod);
            reconnect_until_exit(worker, &script_calling(&name, "watch", pid.to_string().as_bytes())).await
        }
        None => Err(worker.lost(format!("MPI's daemon did not start: {reason}"))),
    }
}

/// Runs `watch` on one stream after another, until the daemon has ended or the worker is gone. An API server that
/// cannot be reached is no reason to give up, since the ranks do not need it.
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
            return Err(worker.lost("the pod is gone, or the launcher's grant is"));
        }
    }
}

/// `None` when the stream could not be opened, or was lost in its turn.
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

/// Shows what the daemon wrote, and returns its exit status.
fn print_output_and_return(status: u8, output: &[u8]) -> u8 {
    // The status holds even if nobody reads this any more.
    let _ = std::io::stderr().write_all(output);
    status
}

fn daemon_lost(worker: &Worker) -> Error {
    worker.lost("MPI's daemon is gone, as it is when its container restarts")
}

/// A name for the daemon's files that no other daemon has, even where workers share a volume.
fn unique_name() -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    format!("rollcall-{}-{}", now.as_nanos(), std::process::id())
}

/// A script that calls one function of `daemon.sh`, for the daemon with this name.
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
            // With no PATH to speak of, only what is built in can run.
            let variables = [("TMPDIR", dir.path().to_str().unwrap()), ("PATH", "/nonexistent")];
            let run = |name: &str, function: &str, argument: &[u8]| {
                DaemonState::parse(
                    &load(shell, &variables, &script::encode(&script_calling(name, function, argument))).stdout,
                )
            };
            let ended = Some(DaemonState::Exited { status: 7, output: b"ended 0\nit's over\n".to_vec() });
            assert_eq!(run("a", "start", br#"echo ended 0; printf "it's over" >&2; exit 7"#), ended);
            // A process that runs, but is not the daemon's.
            let other = std::process::id().to_string();
            assert_eq!(run("a", "watch", other.as_bytes()), ended);
            assert_eq!(run("b", "watch", other.as_bytes()), Some(DaemonState::Vanished));
        }
    }
}

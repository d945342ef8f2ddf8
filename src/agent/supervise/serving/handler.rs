//! Performs the action of a probe or a hook, with the result that the kubelet would have had.

use super::http;
use crate::contract::serving::Handler;
use rustix::process::{self, Pid, Signal};
use std::{
    io,
    net::{IpAddr, SocketAddr},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    time::Duration,
};
use tokio::{net::TcpStream, time};

const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Why an action has not succeeded.
#[derive(Debug, thiserror::Error)]
pub enum HandlerError {
    #[error(transparent)]
    Failed(#[from] io::Error),
    /// The kubelet counts a probe whose command cannot be started as neither a success nor a failure.
    #[error("cannot run {0}: {1}")]
    NotRun(String, io::Error),
}

/// Performs the `handler` in the pod that has this `ip`.
pub async fn perform(handler: &Handler, ip: IpAddr, timeout: Duration) -> Result<(), HandlerError> {
    let at = |port: &u16| SocketAddr::new(ip, *port);
    let action = async {
        match handler {
            Handler::Exec(command) => run(command).await?,
            Handler::Http { port, path, headers, tls } => http::get(at(port), path, headers, *tls).await?,
            Handler::Tcp { port } => drop(connect(at(port)).await?),
            Handler::Grpc { port, service } => http::check_grpc(connect(at(port)).await?, at(port), service).await?,
            Handler::Sleep { seconds } => time::sleep(Duration::from_secs((*seconds).into())).await,
        }
        Ok(())
    };
    let timed_out = |_| Err(io::Error::other(format!("timed out after {} s", timeout.as_secs())).into());
    time::timeout(timeout, action).await.unwrap_or_else(timed_out)
}

pub async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let explain = |error: io::Error| io::Error::other(format!("cannot connect to {address}: {error}"));
    let stream = TcpStream::connect(address).await.map_err(explain)?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// A command that is killed, with its process group, if it is still running when its action is abandoned.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = process::kill_process_group(Pid::from_child(&self.0), Signal::KILL);
            let _ = self.0.wait();
        }
    }
}

async fn run(command: &[String]) -> Result<(), HandlerError> {
    let (program, arguments) = command.split_first().ok_or(io::Error::from(io::ErrorKind::InvalidInput))?;
    let child = Command::new(program).args(arguments).stdin(Stdio::null()).process_group(0).spawn();
    let mut running = Running(child.map_err(|error| HandlerError::NotRun(program.clone(), error))?);
    loop {
        match running.0.try_wait()? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(io::Error::other(format!("{program} failed: {status}")).into()),
            None => time::sleep(EXIT_POLL_INTERVAL).await,
        }
    }
}

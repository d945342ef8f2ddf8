//! A server's `preStop` hook, during which the program gets no signal.
//!
//! When the kubelet runs the hook, the supervisor is told first, so that the group starts draining at once. When the
//! group stops its head because a worker is terminating, the kubelet runs no hook in the head, so the supervisor does.

use super::{
    check::pod_ip,
    handler::{HandlerError, perform},
    http::BadStatus,
};
use crate::{
    agent::{
        child,
        supervise::{Config, log},
    },
    contract::{
        pod::{OWN_IPS_VARIABLE, UID_VARIABLE},
        protocol::Order,
        serving::Handler,
        termination::FailureCause,
    },
};
use rustix::process;
use std::{
    env,
    ffi::OsString,
    future, io, mem,
    net::IpAddr,
    os::{
        fd::OwnedFd,
        linux::net::SocketAddrExt,
        unix::net::{self, SocketAddr},
    },
    process::Stdio,
    time::Duration,
};
use tokio::{
    io::AsyncReadExt,
    net::{UnixListener, UnixStream},
};

/// A hook that the supervisor runs is ended this many seconds before the grace period does, to leave time for SIGTERM.
const SIGNAL_MARGIN: u32 = 2;

/// One run of a hook.
#[derive(clap::Args)]
pub struct Hook {
    /// What the hook does, as JSON
    handler: Handler,
    /// The UID of the pod whose supervisor is to be told
    #[arg(long, env = UID_VARIABLE)]
    uid: Option<String>,
    /// This pod's IPs, of which the first gets any request
    #[arg(long, env = OWN_IPS_VARIABLE, value_delimiter = ',')]
    own_ips: Vec<IpAddr>,
    /// End the hook after this many seconds
    #[arg(long, default_value_t = u32::MAX)]
    timeout: u32,
}

impl Hook {
    pub async fn run(&self) -> io::Result<()> {
        // A supervisor that cannot be told still learns of the shutdown from SIGTERM.
        let _notice = self.uid.as_ref().map(|uid| net::UnixStream::connect_addr(&address(uid)?));
        let timeout = Duration::from_secs(self.timeout.into());
        let ip = pod_ip(&self.own_ips);
        let mut outcome = perform(&self.handler, ip, timeout).await;
        // The kubelet repeats a hook without TLS, and without credentials, if the server answers in plain HTTP.
        if let (Err(HandlerError::Failed(error)), Handler::Http { port, path, headers, tls: true }) =
            (&outcome, &self.handler)
            && error.kind() == io::ErrorKind::InvalidData
        {
            let headers = headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("authorization")).cloned();
            let plain = Handler::Http { port: *port, path: path.clone(), headers: headers.collect(), tls: false };
            outcome = perform(&plain, ip, timeout).await;
        }
        match outcome {
            // The kubelet ignores the status of a hook's response.
            Err(HandlerError::Failed(error)) if error.get_ref().is_some_and(|inner| inner.is::<BadStatus>()) => Ok(()),
            other => other.map_err(io::Error::other),
        }
    }
}

/// What the supervisor learns about the hook.
pub enum HookEvent {
    /// The kubelet has started the hook.
    Terminating,
    /// The hook that the supervisor has started is over.
    Finished,
}

/// The supervisor's side of the hook.
#[derive(Default)]
pub struct PreStop {
    notices: Option<UnixListener>,
    /// Reaches its end when the hook that the supervisor has started exits.
    own_hook: Option<UnixStream>,
    is_running: bool,
    is_stop_postponed: bool,
}

impl PreStop {
    pub fn listen(config: &Config) -> Self {
        let bind = || {
            let listener = net::UnixListener::bind_addr(&address(&config.uid)?)?;
            listener.set_nonblocking(true)?;
            UnixListener::from_std(listener)
        };
        Self { notices: config.flags.pre_stop.as_ref().and_then(|_| bind().ok()), ..Self::default() }
    }

    /// Waits for the next event. This is safe to cancel.
    pub async fn next(&mut self) -> HookEvent {
        let Self { notices, own_hook, .. } = self;
        tokio::select! {
            () = notice(notices.as_ref()) => {
                (self.notices, self.is_running) = (None, true);
                HookEvent::Terminating
            }
            Some(_) = async { Some(own_hook.as_mut()?.read(&mut [0]).await) } => {
                self.own_hook = None;
                HookEvent::Finished
            }
        }
    }

    /// Starts the hook if the `order` stops the head's running program for the planned stop of a worker.
    pub fn on_order(&mut self, order: &Order, config: &Config) {
        let is_planned = matches!(order, Order::Stop { cause: FailureCause::Left, .. });
        let Some(handler) = config.flags.pre_stop.as_ref().filter(|_| is_planned && config.flags.head) else { return };
        match start(handler, config.flags.grace.saturating_sub(SIGNAL_MARGIN)) {
            Ok(end) => (self.own_hook, self.is_running) = (Some(end), true),
            Err(error) => log::line(&format!("cannot run the preStop hook: {error}")),
        }
    }

    /// Whether the program must not be signalled yet. [`PreStop::finish`] then says when it is to be.
    pub fn postpones_stop(&mut self) -> bool {
        self.is_stop_postponed = self.is_running;
        self.is_running
    }

    /// Stops waiting for any hook, and returns whether the program is now to be stopped.
    pub fn finish(&mut self) -> bool {
        self.is_running = false;
        mem::take(&mut self.is_stop_postponed)
    }
}

fn start(handler: &Handler, timeout: u32) -> io::Result<UnixStream> {
    let (end, held_by_hook) = net::UnixStream::pair()?;
    let argv = ["rollcall", "agent", "pre-stop", &format!("--timeout={timeout}"), &handler.to_argument()];
    let mut command = child::command(&env::current_exe()?, &argv.map(OsString::from), None)?;
    command.env_remove(UID_VARIABLE).stdin(OwnedFd::from(held_by_hook)).stdout(Stdio::null()).stderr(Stdio::null());
    // The supervisor reaps every child.
    drop(command.spawn()?);
    end.set_nonblocking(true)?;
    UnixStream::from_std(end)
}

/// Waits for a connection from this container. With `hostNetwork`, other pods on the node can connect too.
async fn notice(listener: Option<&UnixListener>) {
    while let Some(listener) = listener
        && let Ok((stream, _)) = listener.accept().await
    {
        // A process in another PID namespace has the ID 0.
        if stream.peer_cred().is_ok_and(|peer| peer.pid() != Some(0) && peer.uid() == process::geteuid().as_raw()) {
            return;
        }
    }
    future::pending().await
}

fn address(uid: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("rollcall/{uid}/pre-stop"))
}

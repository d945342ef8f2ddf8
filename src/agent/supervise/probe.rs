//! Answering the kubelet's startup and readiness probes.
//!
//! The supervisor holds an abstract socket for each condition that is true. Such a socket needs no writable file, and
//! disappears with its process.

use crate::contract::supervisor::ProbeKind;
use std::{
    io,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    time::Duration,
};
use tokio::time;

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The supervisor's side of one probe.
pub struct Condition {
    kind: ProbeKind,
    socket: Option<UnixDatagram>,
}

impl Condition {
    /// A condition that is false.
    pub fn new(kind: ProbeKind) -> Self {
        Self { kind, socket: None }
    }

    pub fn is_true(&self) -> bool {
        self.socket.is_some()
    }

    /// Sets the condition of the pod with this `uid`.
    pub fn set(&mut self, uid: &str, is_true: bool) -> io::Result<()> {
        if is_true != self.is_true() {
            self.socket = is_true.then(|| UnixDatagram::bind_addr(&address(self.kind, uid)?)).transpose()?;
        }
        Ok(())
    }
}

/// Runs a probe in the pod with this `uid`. The startup probe waits, because each failure would cause a warning event.
pub async fn run(kind: ProbeKind, uid: &str) -> io::Result<()> {
    if kind == ProbeKind::Started {
        until(kind, uid, true).await;
    }
    holds(kind, uid).then_some(()).ok_or_else(not_running)
}

/// Whether the condition is true in the pod with this `uid`.
pub(super) fn holds(kind: ProbeKind, uid: &str) -> bool {
    UnixDatagram::unbound().and_then(|socket| socket.connect_addr(&address(kind, uid)?)).is_ok()
}

/// Waits until the condition has the `wanted` value.
pub(super) async fn until(kind: ProbeKind, uid: &str, wanted: bool) {
    while holds(kind, uid) != wanted {
        time::sleep(POLL_INTERVAL).await;
    }
}

/// Why a member is not ready.
pub(super) fn not_running() -> io::Error {
    io::Error::other("the program is not running, or is stopping with its group")
}

fn address(kind: ProbeKind, uid: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("rollcall/{uid}/{}", kind as u8))
}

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
    thread,
    time::Duration,
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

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
pub fn run(kind: ProbeKind, uid: &str) -> io::Result<()> {
    let (socket, address) = (UnixDatagram::unbound()?, address(kind, uid)?);
    while socket.connect_addr(&address).is_err() {
        match kind {
            ProbeKind::Started => thread::sleep(POLL_INTERVAL),
            ProbeKind::Ready => {
                return Err(io::Error::other("the program is not running: its group's attempt is over"));
            }
        }
    }
    Ok(())
}

fn address(kind: ProbeKind, uid: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("rollcall/{uid}/{}", kind as u8))
}

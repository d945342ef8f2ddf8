//! The local socket on which the head answers `rollcall stacks`, which runs the agent in the head's container.

use crate::contract::stacks::GroupStacks;
use std::{
    io::{self, Read, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{self, SocketAddr},
    },
};
use tokio::{
    io::AsyncWriteExt,
    net::{UnixListener, UnixStream},
    task,
};

/// Further callers that arrive during one collection are turned away.
const MAX_CALLERS: usize = 16;

/// The head's side.
pub struct Queries {
    listener: UnixListener,
    callers: Vec<UnixStream>,
}

impl Queries {
    /// Listens in the pod with this `uid`.
    pub fn listen(uid: &str) -> io::Result<Self> {
        let listener = net::UnixListener::bind_addr(&address(uid)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener: UnixListener::from_std(listener)?, callers: Vec::new() })
    }

    /// Returns once another caller is waiting for the stacks.
    pub async fn next(&mut self) {
        loop {
            let Ok((caller, _)) = self.listener.accept().await else { return std::future::pending().await };
            // With `hostNetwork`, other pods can reach the socket, but their processes have no PID in this namespace.
            let is_local = caller.peer_cred().is_ok_and(|caller| caller.pid().is_some_and(|pid| pid > 0));
            if is_local && self.callers.len() < MAX_CALLERS {
                return self.callers.push(caller);
            }
        }
    }

    /// Answers every caller that is waiting.
    pub fn answer(&mut self, stacks: &GroupStacks) {
        let json = serde_json::to_vec(stacks).unwrap_or_default();
        for (mut caller, json) in self.callers.drain(..).zip(std::iter::repeat(json)) {
            task::spawn(async move { caller.write_all(&json).await });
        }
    }
}

/// Prints the stacks that the head in the pod with this `uid` collects.
pub fn print_stacks(uid: &str) -> io::Result<()> {
    let mut json = Vec::new();
    let answer = net::UnixStream::connect_addr(&address(uid)?).and_then(|mut head| head.read_to_end(&mut json));
    answer.map_err(|error| io::Error::other(format!("cannot reach the head's agent: {error}")))?;
    io::stdout().write_all(&json)
}

fn address(uid: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("rollcall/{uid}/stacks"))
}

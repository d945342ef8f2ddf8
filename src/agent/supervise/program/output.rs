//! Passing a program's output on unchanged, and keeping its end.

use crate::contract::error_output;
use std::{
    collections::VecDeque,
    fs::File,
    io::{self, IsTerminal, PipeReader, Read, Write},
    mem,
    os::fd::AsFd,
    process::Command,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
    time::Duration,
};

/// Enough for the tracebacks of a pod's ranks, and for what their launcher adds.
const KEPT: usize = 64 << 10;
/// The capacity of a pipe.
const CHUNK: usize = 64 << 10;
/// The pipes close with the program's last process, unless `kubectl exec` has opened one.
const DRAIN: Duration = Duration::from_secs(10);

/// What one run of the program has written.
pub struct Output {
    tail: Arc<Mutex<Tail>>,
    /// Nothing is sent on it. It closes once everything has been passed on.
    relays: mpsc::Receiver<()>,
}

#[derive(Default)]
struct Tail {
    bytes: VecDeque<u8>,
    has_grown: bool,
}

impl Output {
    /// Has `command` write through this process. A terminal is left to the program, which would notice a pipe.
    pub fn relay(command: &mut Command) -> io::Result<Self> {
        let tail = Arc::<Mutex<Tail>>::default();
        let (is_open, relays) = mpsc::channel();
        if !io::stdout().is_terminal() {
            let [stdout, stderr] = [io::stdout().as_fd(), io::stderr().as_fd()].map(|destination| {
                let (source, entry) = io::pipe()?;
                let destination = File::from(destination.try_clone_to_owned()?);
                let (tail, is_open) = (tail.clone(), is_open.clone());
                thread::Builder::new().spawn(move || {
                    let _ = pass_on(source, destination, &tail);
                    drop(is_open);
                })?;
                io::Result::Ok(entry)
            });
            command.stdout(stdout?).stderr(stderr?);
        }
        Ok(Self { tail, relays })
    }

    /// Whether anything has been written since this was last asked.
    pub fn has_grown(&self) -> bool {
        mem::take(&mut lock(&self.tail).has_grown)
    }

    /// Waits until all has been passed on.
    pub fn drain(&self) {
        let _ = self.relays.recv_timeout(DRAIN);
    }

    /// The end of it, in at most `room` bytes.
    pub fn error_output(&self, room: usize) -> String {
        error_output::excerpt(&String::from_utf8_lossy(lock(&self.tail).bytes.make_contiguous()), room)
    }
}

/// If the `destination` is closed, the program finds its own output closed, as it would have.
fn pass_on(mut source: PipeReader, mut destination: File, tail: &Mutex<Tail>) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        let length = source.read(&mut buffer)?;
        let Some(chunk @ [_, ..]) = buffer.get(..length) else { return Ok(()) };
        destination.write_all(chunk)?;
        let mut tail = lock(tail);
        let excess = (tail.bytes.len() + length).saturating_sub(KEPT);
        tail.bytes.drain(..excess);
        tail.bytes.extend(chunk);
        tail.has_grown = true;
    }
}

fn lock(tail: &Mutex<Tail>) -> MutexGuard<'_, Tail> {
    tail.lock().unwrap_or_else(PoisonError::into_inner)
}

//! Passing a program's output on unchanged, and keeping its end.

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
const TAIL_BYTES: usize = 64 << 10;
/// The capacity of a pipe.
const CHUNK_BYTES: usize = 64 << 10;

/// What one run of the program has written.
pub struct Output {
    tail: Arc<Mutex<Tail>>,
    /// Nothing is sent on this channel. It closes once all output has been passed on.
    relays: mpsc::Receiver<()>,
}

#[derive(Default)]
struct Tail {
    bytes: VecDeque<u8>,
    has_grown: bool,
}

impl Tail {
    fn push(&mut self, chunk: &[u8]) {
        let excess = (self.bytes.len() + chunk.len()).saturating_sub(TAIL_BYTES);
        self.bytes.drain(..excess);
        self.bytes.extend(chunk);
        self.has_grown = true;
    }
}

impl Output {
    /// Makes `command` write through this process, unless the output is a terminal: the program would notice the pipe.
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

    /// Whether anything has been written since the previous call.
    pub fn has_grown(&self) -> bool {
        mem::take(&mut lock(&self.tail).has_grown)
    }

    /// Waits until all output has been passed on. The pipes stay open as long as any process holds them.
    pub fn drain(&self, timeout: Duration) {
        let _ = self.relays.recv_timeout(timeout);
    }

    /// The end of the output.
    pub fn tail(&self) -> String {
        String::from_utf8_lossy(lock(&self.tail).bytes.make_contiguous()).into_owned()
    }
}

/// If the `destination` is closed, the program finds its own output closed, as it would without the agent.
fn pass_on(mut source: PipeReader, mut destination: File, tail: &Mutex<Tail>) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        let length = source.read(&mut buffer)?;
        let Some(chunk @ [_, ..]) = buffer.get(..length) else { return Ok(()) };
        lock(tail).push(chunk);
        destination.write_all(chunk)?;
    }
}

fn lock(tail: &Mutex<Tail>) -> MutexGuard<'_, Tail> {
    tail.lock().unwrap_or_else(PoisonError::into_inner)
}

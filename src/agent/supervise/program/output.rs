//! Passing a program's output on, and keeping its end.

use super::{
    lines::{Lines, Stream},
    torchrun::Torchruns,
};
use crate::contract::{error_output::ProgramError, protocol::ProgramFailure};
use std::{
    collections::VecDeque,
    fs::File,
    io::{self, IsTerminal, PipeReader, Read, Write},
    mem,
    os::fd::AsFd,
    process::Command,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
    time::{Duration, Instant},
};

/// Enough for the tracebacks of a pod's ranks, and for what their launcher adds.
const TAIL_BYTES: usize = 64 << 10;
/// The capacity of a pipe.
const CHUNK_BYTES: usize = 64 << 10;
/// How long to wait for the rest of the output of a process that has failed.
const FAILURE_DRAIN_TIMEOUT: Duration = Duration::from_millis(250);
/// The same for a script that has succeeded, and whose `tee` may still hold a torchrun's error.
const SUCCESS_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// What one attempt's program has written.
pub struct Output {
    /// One for each time that the command was started, in the order of the slots.
    sources: Vec<Source>,
    /// The slot whose failure has ended the attempt.
    blamed: Option<usize>,
    torchruns: Option<Torchruns>,
}

struct Source {
    /// The rank, if the agent has assigned it.
    rank: Option<u32>,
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

impl Source {
    fn text(&self) -> String {
        String::from_utf8_lossy(lock(&self.tail).bytes.make_contiguous()).into_owned()
    }

    fn has_error(&self, counts: impl Fn(&ProgramError<'_>) -> bool) -> bool {
        ProgramError::find(&self.text()).is_some_and(|error| counts(&error))
    }

    /// The pipes stay open as long as any process holds them.
    fn drain(&self, deadline: Instant) {
        let _ = self.relays.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    }
}

impl Output {
    /// Makes the `commands`, each with its rank, write through this process. A single command's output is passed on
    /// unchanged, and keeps its terminal if it has one, because the program would notice the pipe.
    pub fn relay(commands: &mut [(Option<u32>, Command)], watches_torchrun: bool) -> io::Result<Self> {
        let (is_alone, torchruns) = (commands.len() == 1, watches_torchrun.then(Torchruns::default));
        let files = [io::stdout().as_fd().try_clone_to_owned()?, io::stderr().as_fd().try_clone_to_owned()?];
        let files = files.map(|file| Arc::new(File::from(file)));
        let streams = files.clone().map(Stream::shared);
        let mut sources = Vec::new();
        for (slot, (rank, command)) in commands.iter_mut().enumerate() {
            let (tail, (is_open, relays)) = (Arc::<Mutex<Tail>>::default(), mpsc::channel());
            sources.push(Source { rank: *rank, tail: tail.clone(), relays });
            if is_alone && io::stdout().is_terminal() {
                continue;
            }
            let destinations: [Box<dyn Write + Send>; 2] = if is_alone {
                files.clone().map(|file| Box::new(file) as _)
            } else {
                streams.clone().map(|stream| Box::new(Lines::new(stream, slot)) as _)
            };
            let [stdout, stderr] = destinations.map(|destination| {
                let (source, entry) = io::pipe()?;
                let (tail, torchruns, is_open) = (tail.clone(), torchruns.clone(), is_open.clone());
                thread::Builder::new().spawn(move || {
                    let _ = pass_on(source, destination, &tail, torchruns.as_ref());
                    drop(is_open);
                })?;
                io::Result::Ok(entry)
            });
            command.stdout(stdout?).stderr(stderr?);
        }
        Ok(Self { sources, blamed: None, torchruns })
    }

    /// Whether anything has been written since the previous call.
    pub fn has_grown(&self) -> bool {
        self.sources.iter().filter(|source| mem::take(&mut lock(&source.tail).has_grown)).count() > 0
    }

    /// Waits until all output has been passed on.
    pub fn drain(&self, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        self.sources.iter().for_each(|source| source.drain(deadline));
    }

    /// Whether the rank in this `slot`, which has exited, only says that another rank has failed.
    pub(super) fn is_victim(&self, slot: usize) -> bool {
        let source = self.sources.get(slot).inspect(|source| source.drain(Instant::now() + FAILURE_DRAIN_TIMEOUT));
        source.is_some_and(|source| source.has_error(|error| error.is_secondary()))
    }

    /// Notes that the failure in this `slot` has ended the attempt.
    pub(super) fn blame(&mut self, slot: usize) {
        self.blamed = Some(slot);
    }

    /// Whether the last torchrun of a program that has exited has failed.
    pub(super) fn has_torchrun_failed(&self) -> bool {
        self.torchruns.as_ref().is_some_and(|torchruns| {
            self.drain(SUCCESS_DRAIN_TIMEOUT);
            torchruns.has_last_failed()
        })
    }

    /// Completes the `failure` of a program that has exited, with its error and its rank.
    pub fn explain_exit(&self, failure: ProgramFailure) -> ProgramFailure {
        let source = self.blamed.and_then(|slot| self.sources.get(slot));
        source.inspect(|source| source.drain(Instant::now() + FAILURE_DRAIN_TIMEOUT));
        self.explain(failure, source, |_| true).0
    }

    /// Completes the `failure` of a program that is still running, if its output proves that a rank has failed.
    pub fn explain_stop(&self, failure: ProgramFailure) -> Option<ProgramFailure> {
        let (failure, has_error) = self.explain(failure, self.most_telling(), |error| error.is_fatal());
        has_error.then_some(failure)
    }

    /// Also returns whether the `source` has an error that `counts`.
    fn explain(
        &self,
        failure: ProgramFailure,
        source: Option<&Source>,
        counts: impl Fn(&ProgramError<'_>) -> bool,
    ) -> (ProgramFailure, bool) {
        let text = source.map(Source::text).unwrap_or_default();
        let error = ProgramError::find(&text).filter(counts);
        let secondary = error.as_ref().is_some_and(ProgramError::is_secondary);
        let rank = source.and_then(|source| source.rank).filter(|_| !secondary);
        (
            ProgramFailure { error: error.as_ref().map(ProgramError::summary), secondary, rank, ..failure },
            error.is_some(),
        )
    }

    /// The end of the output that says most about a failure.
    pub fn tail(&self) -> String {
        self.most_telling().map(Source::text).unwrap_or_default()
    }

    fn most_telling(&self) -> Option<&Source> {
        let with_fatal_error = |is_secondary: bool| {
            let counts = |error: &ProgramError<'_>| error.is_fatal() && error.is_secondary() == is_secondary;
            self.sources.iter().find(|source| source.has_error(counts))
        };
        let blamed = self.blamed.and_then(|slot| self.sources.get(slot));
        blamed.or_else(|| with_fatal_error(false)).or_else(|| with_fatal_error(true)).or(self.sources.first())
    }
}

/// If the `destination` is closed, the program finds its own output closed, as it would without the agent.
fn pass_on(
    mut source: PipeReader,
    mut destination: impl Write,
    tail: &Mutex<Tail>,
    torchruns: Option<&Torchruns>,
) -> io::Result<()> {
    let (mut buffer, mut unfinished) = (vec![0; CHUNK_BYTES], Vec::new());
    loop {
        let length = source.read(&mut buffer)?;
        let Some(chunk @ [_, ..]) = buffer.get(..length) else { return destination.flush() };
        lock(tail).push(chunk);
        torchruns.inspect(|torchruns| torchruns.read(&mut unfinished, chunk));
        destination.write_all(chunk)?;
    }
}

fn lock(tail: &Mutex<Tail>) -> MutexGuard<'_, Tail> {
    tail.lock().unwrap_or_else(PoisonError::into_inner)
}

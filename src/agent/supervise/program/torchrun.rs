//! Whether the last torchrun of an attempt has failed, which a script's own exit code may hide.
//!
//! The agent cannot get the exit code of a process that is not its child. But a torchrun that fails prints a traceback.
//! One that succeeds may print nothing, so after a failure the agent watches the processes for another torchrun.

use super::{
    proc,
    tree::{Process, Tree},
};
use rustix::process::Pid;
use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    thread,
    time::Duration,
};

/// torchrun lives much longer than this, because it imports PyTorch.
const SCAN_INTERVAL: Duration = Duration::from_millis(50);
/// Only so much of the start of an unfinished line is kept for the next chunk.
const MAX_LINE_BYTES: usize = 1024;
/// Every line that matters contains this text.
const PACKAGE: &str = "distributed";
/// The last line of the traceback if a worker has failed, and a frame that is there for any other error too.
const FAILURES: [&str; 2] =
    ["torch.distributed.elastic.multiprocessing.errors.ChildFailedError", "torch/distributed/run.py\", line "];
/// A script that stops its torchrun, as `timeout` does, has not seen it fail.
const STOPPED: &str = "torch.distributed.elastic.multiprocessing.api.SignalException";
const MODULES: [&str; 2] = ["torch.distributed.run", "torch.distributed.launch"];

/// The torchruns of one attempt.
#[derive(Clone, Default)]
pub struct Torchruns(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// If the last torchrun has failed, the torchruns that were running when it said so.
    failed_among: Option<Vec<Pid>>,
    is_watching: bool,
}

impl Torchruns {
    pub fn has_last_failed(&self) -> bool {
        lock(&self.0).failed_among.is_some()
    }

    /// Reads the next `chunk` of a stream whose `unfinished` line is kept by the caller.
    pub fn read(&self, unfinished: &mut Vec<u8>, chunk: &[u8]) {
        let end = chunk.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let (complete, rest) = chunk.split_at(end);
        if !complete.is_empty() {
            unfinished.extend(complete);
            let text = String::from_utf8_lossy(unfinished);
            match text.contains(PACKAGE).then(|| text.lines().rev().find_map(says_failed)).flatten() {
                Some(true) => self.note_failure(),
                Some(false) => lock(&self.0).failed_among = None,
                None => {}
            }
            unfinished.clear();
        }
        unfinished.extend(rest.iter().take(MAX_LINE_BYTES.saturating_sub(unfinished.len())));
    }

    /// Without a thread to watch for a later torchrun, the failure is not known to be the last.
    fn note_failure(&self) {
        let mut state = lock(&self.0);
        let shared = Arc::downgrade(&self.0);
        state.is_watching = state.is_watching || thread::Builder::new().spawn(move || watch(&shared)).is_ok();
        let running = || Tree::read(&[]).0.into_iter().filter(is_torchrun).map(|found| found.pid).collect();
        state.failed_among = state.is_watching.then(running);
    }
}

/// Whether a `line` that torchrun prints as it ends says that it has failed. `None` for any other line.
fn says_failed(line: &str) -> Option<bool> {
    let is_failure = FAILURES.iter().any(|failure| line.contains(failure));
    (is_failure || line.contains(STOPPED)).then_some(is_failure)
}

/// Forgets the failure once another torchrun is running.
fn watch(shared: &Weak<Mutex<State>>) {
    loop {
        thread::sleep(SCAN_INTERVAL);
        let Some(state) = shared.upgrade() else { return };
        let mut state = lock(&state);
        state.failed_among.take_if(|known| has_another(&Tree::read(&[]), known));
        if state.failed_among.is_none() {
            state.is_watching = false;
            return;
        }
    }
}

/// A torchrun has no workers left when it prints its traceback, so a worker is another torchrun's. That also finds one
/// that runs under another name, such as `accelerate launch`.
fn has_another(tree: &Tree, known: &[Pid]) -> bool {
    tree.0.iter().any(|process| {
        let has_launcher = tree.ancestors(process).next().is_some_and(|parent| !parent.is_under_torchrun);
        (process.is_under_torchrun && has_launcher) || (!known.contains(&process.pid) && is_torchrun(process))
    })
}

fn is_torchrun(process: &Process) -> bool {
    let command_line = proc::command_line(process.pid);
    let names_it = |word: &str| word.rsplit('/').next() == Some("torchrun") || MODULES.contains(&word);
    process.is_python && command_line.split('\0').take(4).any(names_it)
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

//! Reading the stack of a Python process's main thread from outside, without pausing the process.

use super::proc;
use crate::contract::stacks::{Frame, Stack};
use py_spy::{Config, PythonSpy, config::LockingStrategy};
use rustix::process::Pid;
use std::panic::{self, AssertUnwindSafe};

/// A deeper stack loses frames from its middle, so that it fits in one line of the protocol.
const INNERMOST_FRAMES: usize = 24;
const OUTERMOST_FRAMES: usize = 8;
/// The longest function or file name, in bytes.
const MAX_NAME: usize = 100;

/// The modules in which a process waits for its child processes, as `torch.multiprocessing.spawn` does.
const JOINING_FILES: [&str; 8] = [
    "subprocess.py",
    "multiprocessing/popen_",
    "multiprocessing/pool.py",
    "multiprocessing/process.py",
    "multiprocessing/forkserver.py",
    "torch/multiprocessing/spawn.py",
    "concurrent/futures/",
    "deepspeed/launcher/",
];
/// The modules below those, in which any kind of waiting is done.
const WAITING_FILES: [&str; 3] = ["selectors.py", "threading.py", "multiprocessing/connection.py"];

/// A reader for one process. Under Yama only an ancestor may read a process, so this must run in the supervisor itself.
pub struct Interpreter {
    pid: Pid,
    /// `None` before the first read and after an error, since the process may have executed another interpreter.
    spy: Option<PythonSpy>,
}

impl Interpreter {
    pub fn new(pid: Pid) -> Self {
        Self { pid, spy: None }
    }

    /// Reads the stack. A read can fail now and then, because the process keeps running.
    pub fn read(&mut self) -> Result<Stack, String> {
        let read = panic::catch_unwind(AssertUnwindSafe(|| self.read_frames()));
        let frames = read.unwrap_or_else(|_| Err("the reader has panicked".to_owned()))?;
        Ok(Stack { frames, stopped: proc::stat(self.pid).is_some_and(|stat| stat.is_stopped) })
    }

    fn read_frames(&mut self) -> Result<Vec<Frame>, String> {
        let config =
            Config { blocking: LockingStrategy::NonBlocking, collect_thread_names: false, ..Config::default() };
        let attach = || PythonSpy::new(self.pid.as_raw_pid(), &config);
        let mut spy = self.spy.take().map_or_else(attach, Ok).map_err(|error| error.root_cause().to_string())?;
        let threads = spy
            .get_stack_traces()
            .or_else(|_| spy.get_stack_traces())
            .map_err(|error| error.root_cause().to_string())?;
        self.spy = Some(spy);

        // Before Python 3.11 a thread's ID is not known, but the oldest thread is the last in the list.
        let pid = u64::from(self.pid.as_raw_pid().unsigned_abs());
        let main = threads.iter().rfind(|thread| thread.os_thread_id.is_none_or(|id| id == pid));
        let frames = main.map_or(&[][..], |thread| &thread.frames);
        let outermost = frames.iter().skip(INNERMOST_FRAMES.max(frames.len().saturating_sub(OUTERMOST_FRAMES)));
        Ok(frames.iter().take(INNERMOST_FRAMES).chain(outermost).map(convert).collect())
    }
}

/// Whether a process with this `stack` is only waiting for its child processes, which then do its work.
pub fn is_joining_children(stack: &Stack) -> bool {
    let is_among =
        |frame: &Frame, files: &[&str]| frame.library && files.iter().any(|file| frame.file.starts_with(file));
    stack
        .frames
        .iter()
        .find(|frame| !is_among(frame, &WAITING_FILES))
        .is_some_and(|frame| is_among(frame, &JOINING_FILES))
}

/// Whether a process with this `stack` may be waiting for one of its threads to finish. A hang at exit does not count.
pub fn is_joining_threads(stack: &Stack) -> bool {
    stack.frames.iter().take_while(|frame| frame.library).any(|frame| {
        ["concurrent/futures/_base.py", "asyncio/"].iter().any(|file| frame.file.starts_with(file))
            || (frame.file == "threading.py" && frame.function.rsplit('.').next() == Some("join"))
    }) && stack.frames.iter().any(|frame| !frame.library)
}

fn convert(frame: &py_spy::Frame) -> Frame {
    let path = &frame.filename;
    let file = frame.short_filename.as_ref().unwrap_or(path);
    // The end of a name says most. Quotes and backslashes would double in length in JSON.
    let name = |text: &str| {
        let (_, end) = text.split_at(text.ceil_char_boundary(text.len().saturating_sub(MAX_NAME)));
        end.replace(|character: char| character.is_control() || "\"\\".contains(character), "?")
    };
    Frame {
        function: name(&frame.name),
        file: name(file),
        line: frame.line.try_into().unwrap_or(0),
        // A framework may also run from a checkout, or from `pip install --target`.
        library: ["-packages/", "/lib/python"].iter().any(|part| path.contains(part))
            || path.starts_with("<frozen ")
            || ["torch/", "jax/", "horovod/"].iter().any(|package| file.starts_with(package)),
    }
}

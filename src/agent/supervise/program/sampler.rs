//! Watching whether the rank processes make progress.
//!
//! A rank makes progress when the stack of its main thread changes, or when that thread writes something. The samples
//! are taken on a thread that nothing waits for, so a read that blocks cannot delay the supervisor.

use super::{
    proc,
    python::{self, Interpreter},
    tree::{Process, Tree},
};
use crate::contract::stacks::Stack;
use rustix::process::Pid;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
    thread,
    time::{Duration, Instant},
};

const INTERVAL: Duration = Duration::from_secs(1);
/// A healthy rank can spend nearly all its time on one line, so one that seems idle is sampled more often.
const IDLE_INTERVAL: Duration = Duration::from_millis(250);
const SEEMS_IDLE_AFTER: Duration = Duration::from_secs(3);
/// How often the processes are listed again.
const SCAN_INTERVAL: Duration = Duration::from_secs(2);
/// A sample that is older than this says nothing. A process that cannot be read is tried again after this time too.
const MAX_AGE: Duration = Duration::from_secs(10);
/// A pod with more Python processes than this is not sampled, which bounds the cost.
const MAX_PROCESSES: usize = 64;

/// The latest look at the rank processes.
#[derive(Clone)]
pub enum Sample {
    Ranks(Vec<RankSample>),
    NotPython,
    /// A read is blocking, or the agent itself has not been running.
    Overdue,
    /// With the reason.
    Unreadable(String),
}

#[derive(Clone)]
pub struct RankSample {
    pub rank: Option<u32>,
    pub stack: Stack,
    /// How long the rank has been seen to make no progress.
    pub idle: Duration,
}

/// The sampling of one attempt, which ends when this is dropped.
pub struct Sampler(Arc<Mutex<(Instant, Sample)>>);

/// What is remembered about one process.
struct Watched {
    interpreter: Interpreter,
    /// The stack, and the count of [`writes`].
    state: Result<(Stack, u64), String>,
    idle: Duration,
    /// When the process was last read, and when it last could be.
    read: Option<Instant>,
    readable: Instant,
}

impl Sampler {
    /// Starts sampling the program with these `first` processes. Without a thread there are no samples.
    pub fn start(first: Vec<Pid>) -> Self {
        let latest = Arc::new(Mutex::new((Instant::now(), Sample::NotPython)));
        let shared = Arc::downgrade(&latest);
        let _ = thread::Builder::new().name("sampler".to_owned()).spawn(move || run(&first, &shared));
        Self(latest)
    }

    pub fn latest(&self) -> Sample {
        match &*self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            (taken, _) if taken.elapsed() > MAX_AGE => Sample::Overdue,
            (_, sample) => sample.clone(),
        }
    }
}

fn run(first: &[Pid], shared: &Weak<Mutex<(Instant, Sample)>>) {
    let mut watched = HashMap::new();
    let (mut tree, mut next_scan) = (Tree(Vec::new()), Instant::now());
    let mut pause = INTERVAL;
    loop {
        thread::sleep(pause);
        let Some(latest) = shared.upgrade() else { return };
        if next_scan <= Instant::now() {
            (tree, next_scan) = (Tree::read(first), Instant::now() + SCAN_INTERVAL);
        }
        let mut round = Round { tree: &tree, previous: std::mem::take(&mut watched), current: &mut watched };
        let sample = match round.sample_all(ranks(&tree), None) {
            Ok(ranks) if ranks.is_empty() => Sample::NotPython,
            Ok(ranks) => Sample::Ranks(ranks),
            Err(reason) => Sample::Unreadable(reason),
        };
        let seems_idle =
            matches!(&sample, Sample::Ranks(ranks) if ranks.iter().all(|rank| rank.idle >= SEEMS_IDLE_AFTER));
        pause = if seems_idle { IDLE_INTERVAL } else { INTERVAL };
        *latest.lock().unwrap_or_else(PoisonError::into_inner) = (Instant::now(), sample);
    }
}

/// The program's topmost Python processes, without a monitor or a server that a script has started in the background.
fn ranks(tree: &Tree) -> Vec<&Process> {
    let mut found = tree.rank_processes(|process| process.is_python, |process| !process.stat.is_zombie);
    let is_background =
        |process: &Process| process.is_background || tree.ancestors(process).any(|above| above.is_background);
    // If the script only waits, its background commands are the program.
    if tree.0.iter().any(|process| !is_background(process) && !process.is_shell && !process.reads_pipe) {
        // A script may start torchrun in the background, but the agent starts no rank there.
        let has_launcher = |process: &Process| tree.ancestors(process).any(|above| !above.is_under_torchrun);
        found.retain(|process| (process.is_under_torchrun && has_launcher(process)) || !is_background(process));
    }
    found
}

fn is_joining_children(process: &Process, stack: &Stack) -> bool {
    python::is_joining_children(stack) || proc::waits_for_child(process.pid)
}

/// Counts the writes that show a rank's progress: those of its main thread and, while that only waits for its threads or
/// for a tool that is not Python, theirs.
fn writes(process: &Process, stack: &Stack, tree: &Tree) -> u64 {
    let own = if python::is_joining_threads(stack) {
        proc::writes(process.pid)
    } else {
        proc::main_thread_writes(process.pid)
    };
    let is_joining = is_joining_children(process, stack);
    let is_tool = |other: &&Process| !other.is_python && tree.ancestors(other).any(|above| above.pid == process.pid);
    let tools = tree.0.iter().filter(|other| is_joining && is_tool(other)).filter_map(|tool| proc::writes(tool.pid));
    tools.chain(own).fold(0, u64::wrapping_add)
}

/// One sample of every rank.
struct Round<'a> {
    tree: &'a Tree,
    previous: HashMap<Pid, Watched>,
    current: &'a mut HashMap<Pid, Watched>,
}

impl<'a> Round<'a> {
    /// Samples these `processes`, and those of their descendants that are ranks too. A process that has inherited the
    /// variable `RANK` from a parent with this `parent_rank` has no rank of its own.
    fn sample_all(&mut self, processes: Vec<&'a Process>, parent_rank: Option<u32>) -> Result<Vec<RankSample>, String> {
        let mut samples = Vec::new();
        for process in processes {
            let Some((stack, idle)) = self.sample(process)? else { continue };
            let own = RankSample { rank: process.rank.filter(|rank| Some(*rank) != parent_rank), stack, idle };
            let mut children = self.tree.topmost_below(process, |below| below.is_python);
            let is_joining = is_joining_children(process, &own.stack);
            // Otherwise its children are helpers such as DataLoader workers, unless it has started other ranks, as
            // Lightning's first rank does.
            children.retain(|child| is_joining || child.local_rank != process.local_rank);
            let children = self.sample_all(children, process.rank)?;
            match children.iter().map(|child| child.idle).min().filter(|_| is_joining) {
                Some(idle) if process.is_under_torchrun => samples.push(RankSample { idle: idle.min(own.idle), ..own }),
                Some(_) => samples.extend(children),
                None => samples.extend([own].into_iter().chain(children)),
            }
        }
        Ok(samples)
    }

    /// The stack of a process, and how long it has been idle. `None` if the process is gone.
    fn sample(&mut self, process: &Process) -> Result<Option<(Stack, Duration)>, String> {
        let pid = process.pid;
        if proc::stat(pid).is_none_or(|stat| stat.is_zombie) {
            return Ok(None);
        }
        if self.current.len() >= MAX_PROCESSES {
            return Err(format!("the program has over {MAX_PROCESSES} Python processes"));
        }
        let known = self.previous.remove(&pid).unwrap_or_else(|| Watched::new(pid));
        let watched = self.current.entry(pid).or_insert(known);
        watched.update(process, self.tree);
        match &watched.state {
            Ok((stack, _)) => Ok(Some((stack.clone(), watched.idle))),
            Err(reason) => Err(reason.clone()),
        }
    }
}

impl Watched {
    fn new(pid: Pid) -> Self {
        // If that is needed and fails, the read says so.
        let _ = proc::switch_thread_to_owner(pid);
        let state = Ok((Stack::default(), 0));
        Self { interpreter: Interpreter::new(pid), state, idle: Duration::ZERO, read: None, readable: Instant::now() }
    }

    fn update(&mut self, process: &Process, tree: &Tree) {
        let now = Instant::now();
        let elapsed = self.read.map_or(Duration::ZERO, |read| now - read);
        if self.state.is_err() && elapsed < MAX_AGE {
            return;
        }
        self.read = Some(now);
        match self.interpreter.read() {
            Ok(stack) => {
                let writes = writes(process, &stack, tree);
                let state = Ok((stack, writes));
                // If the sampler itself has not run for a while, the rank was not seen to be idle for that time.
                self.idle = if state == self.state { self.idle + elapsed.min(2 * INTERVAL) } else { Duration::ZERO };
                (self.state, self.readable) = (state, now);
            }
            // A read fails while the interpreter is starting, and when the stack changes during the read.
            Err(_) if now < self.readable + MAX_AGE => self.idle = Duration::ZERO,
            Err(reason) => self.state = Err(reason),
        }
    }
}

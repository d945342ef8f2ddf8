//! The program's processes, and which of them are its ranks.
//!
//! The tree is read from `/proc`, because a process group would miss torchrun's workers, which have their own sessions.

use super::proc;
use crate::contract::pod::UID_VARIABLE;
use rustix::process::{self, Pid, Signal};
use std::{collections::HashMap, env, fs};

/// torchrun sets this variable for its workers, and the agent does so for the ranks of `per-slot`.
pub const TORCHRUN_VARIABLE: &str = "TORCHELASTIC_RUN_ID";
const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ash", "ksh", "mksh", "zsh"];
/// `timeout` forwards a signal twice: to its child, and then to the child's whole process group. `su` and `runuser` kill
/// their child 2 s after forwarding it.
const WRAPPERS: [&str; 3] = ["timeout", "su", "runuser"];

/// One process of the program.
#[derive(Clone, Debug)]
pub struct Process {
    pub pid: Pid,
    /// The position of its parent in the [`Tree`], unless its parent is the agent.
    pub parent: Option<usize>,
    pub stat: proc::Stat,
    /// Whether the agent has started it.
    pub is_first: bool,
    pub is_shell: bool,
    /// Whether it is a shell or one of the [`WRAPPERS`], whose handler exists for the sake of the commands below it.
    pub is_wrapper: bool,
    /// Whether a script has started it with `&`. POSIX shells make such a command ignore SIGINT and SIGQUIT, and read
    /// `/dev/null`. A command can undo either, and its children inherit both.
    pub is_background: bool,
    /// Whether its input is a pipe within the program, as for `tee` at the end of a pipeline.
    pub reads_pipe: bool,
    pub is_under_torchrun: bool,
    /// Whether it runs a Python program, other than the helper that `multiprocessing` starts to clean up after itself.
    pub is_python: bool,
    /// The process's environment variables `RANK` and `LOCAL_RANK`.
    pub rank: Option<u32>,
    pub local_rank: Option<u32>,
}

/// A snapshot of the program's processes. A parent comes before its children.
pub struct Tree(pub Vec<Process>);

impl Tree {
    /// Reads the descendants of this process. `first` has the program's first processes that are still running.
    pub fn read(first: &[Pid]) -> Self {
        let mut children: HashMap<Pid, Vec<(Pid, proc::Stat)>> = HashMap::new();
        for (pid, stat) in proc::pids().filter_map(|pid| Some((pid, proc::stat(pid)?))) {
            children.entry(stat.parent).or_default().push((pid, stat));
        }
        let own_input = fs::read_link("/proc/self/fd/0").ok();
        let is_marker_inherited = env::var_os(TORCHRUN_VARIABLE).is_some();
        let describe = |(pid, stat): (Pid, proc::Stat), parent: Option<usize>| {
            let name = proc::program_name(pid).unwrap_or_default();
            let environment = proc::Environment::of(pid);
            let number = |name: &str| environment.get(name)?.parse().ok();
            let is_shell = SHELLS.contains(&name.as_str());
            Process {
                is_wrapper: is_shell || WRAPPERS.contains(&name.as_str()),
                // bash always ignores SIGQUIT, and many other programs handle SIGINT.
                is_background: stat.ignores(if is_shell { Signal::INT } else { Signal::QUIT })
                    || (proc::reads_null(pid) && !proc::reads_null(stat.parent)),
                reads_pipe: proc::input(pid).is_some_and(|input| {
                    input.to_string_lossy().starts_with("pipe:") && Some(&input) != own_input.as_ref()
                }),
                is_under_torchrun: !is_marker_inherited && environment.get(TORCHRUN_VARIABLE).is_some(),
                is_python: proc::runs_python(pid)
                    && !proc::command_line(pid).contains("multiprocessing.resource_tracker"),
                rank: number("RANK"),
                local_rank: number("LOCAL_RANK"),
                is_first: first.contains(&pid),
                is_shell,
                pid,
                parent,
                stat,
            }
        };

        let own = children.remove(&process::getpid()).unwrap_or_default().into_iter();
        let mut found = Vec::from_iter(
            own.filter(|(pid, _)| first.contains(pid) || !is_foreign(*pid)).map(|child| describe(child, None)),
        );
        let mut position = 0;
        while let Some(parent) = found.get(position) {
            let below = children.remove(&parent.pid).unwrap_or_default();
            found.extend(below.into_iter().map(|child| describe(child, Some(position))));
            position += 1;
        }
        Self(found)
    }

    /// The processes that do the program's work: torchrun's workers, or else the topmost processes that `qualify`. To be
    /// signalled first, a process qualifies by handling the signal, and to be sampled, by running Python. Only processes
    /// that are `eligible` are returned, and the search passes through the others.
    ///
    /// torchrun itself would signal its workers' whole process groups. If no worker qualifies, nothing is lost by that,
    /// and a script around torchrun may have another way to make them save.
    pub fn rank_processes(
        &self,
        qualifies: impl Fn(&Process) -> bool,
        eligible: impl Fn(&Process) -> bool,
    ) -> Vec<&Process> {
        let handles = |process: &Process| eligible(process) && qualifies(process);
        let is_worker = |process: &&Process| {
            process.is_under_torchrun && !self.ancestors(process).any(|above| above.is_under_torchrun)
        };
        let workers = self.0.iter().filter(is_worker);
        let workers = workers.flat_map(|worker| match self.topmost_handlers(Some(worker), &handles) {
            // The worker is a wrapper script, as with `torchrun --no-python`.
            wrapped if worker.is_wrapper && !wrapped.is_empty() => wrapped,
            _ => vec![worker],
        });
        let workers = Vec::from_iter(workers.filter(|worker| eligible(worker)));
        if workers.iter().any(|worker| handles(worker)) { workers } else { self.topmost_handlers(None, &handles) }
    }

    /// The topmost descendants of `process` that `qualify`.
    pub fn topmost_below(&self, process: &Process, qualifies: impl Fn(&Process) -> bool) -> Vec<&Process> {
        self.topmost_handlers(Some(process), &|below| below.pid != process.pid && qualifies(below))
    }

    /// The parent of `process`, the parent of that one, and so on.
    pub fn ancestors<'a>(&'a self, process: &'a Process) -> impl Iterator<Item = &'a Process> {
        let parent = |child: &Process| self.0.get(child.parent?);
        std::iter::successors(parent(process), move |child| parent(child))
    }

    /// The topmost processes that `handles` selects, at or below `root` or else in the whole tree.
    fn topmost_handlers(&self, root: Option<&Process>, handles: &impl Fn(&Process) -> bool) -> Vec<&Process> {
        // Children come after their parents, so going backwards finds each process's handlers before its parent's.
        let mut below: Vec<Vec<&Process>> = vec![Vec::new(); self.0.len()];
        let mut topmost = Vec::new();
        for (position, process) in self.0.iter().enumerate().rev() {
            let mut found = below.get_mut(position).map(std::mem::take).unwrap_or_default();
            // A shell runs its trap only after its foreground command has exited, so it cannot pass the signal on. Below a
            // shell that is itself in the background, any command may be the foreground one.
            let is_in_foreground = |handler: &&Process| {
                let mut path = std::iter::once(*handler).chain(self.ancestors(handler));
                path.any(|command| {
                    command.parent == Some(position) && (process.is_background || !command.is_background)
                })
            };
            let is_bypassed = if process.is_shell {
                found.iter().any(is_in_foreground)
            } else {
                process.is_wrapper && !found.is_empty()
            };
            if handles(process) && !is_bypassed {
                found = vec![process];
            }
            if root.is_some_and(|root| root.pid == process.pid) {
                topmost = found;
                break;
            }
            process.parent.and_then(|parent| below.get_mut(parent)).unwrap_or(&mut topmost).extend(found);
        }
        // A daemon that the script has detached, such as a database, must outlive the ranks that save to it.
        let is_attached = |handler: &&Process| self.ancestors(handler).last().unwrap_or(*handler).is_first;
        if topmost.iter().any(is_attached) {
            topmost.retain(is_attached);
        }
        // A log filter at the end of a pipeline must outlive the program that writes to it.
        if topmost.iter().any(|handler| !handler.reads_pipe) {
            topmost.retain(|handler| !handler.reads_pipe);
        }
        topmost
    }
}

/// Whether an orphan that the agent has adopted was started from outside the program: by a lifecycle hook or by
/// `kubectl exec`, whose processes have the variable that the program does not inherit, or by a debug container.
fn is_foreign(orphan: Pid) -> bool {
    proc::Environment::of(orphan).get(UID_VARIABLE).is_some() || proc::is_in_another_container(orphan)
}

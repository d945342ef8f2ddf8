//! The command line that admission puts in front of a supervised container's command.

use super::{pod::agent_binary, serving::Handler, termination::MESSAGE_LIMIT};
use k8s_openapi::jiff::SignedDuration;

pub const DEFAULT_TERMINATION_LOG: &str = "/dev/termination-log";
/// The variables that tell a process of `per-slot` which rank it is, and that admission cannot set for several slots.
pub const RANK_VARIABLES: [&str; 4] = ["RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"];
const SUBCOMMAND: [&str; 2] = ["agent", "supervise"];
const HEAD_FLAG: &str = "--head";

/// One member of a supervised group.
#[derive(clap::Args)]
pub struct SupervisorFlags {
    /// Coordinate the group
    #[arg(long)]
    pub head: bool,
    /// This member's index
    #[arg(long)]
    pub index: usize,
    /// The number of members in the group
    #[arg(long)]
    pub size: usize,
    /// The head's DNS name
    #[arg(long)]
    pub head_address: String,
    /// Wait at the start barrier, and until this name resolves to this pod. Left out if an init container does that
    #[arg(long)]
    pub own_address: Option<String>,
    /// The pod's grace period, in seconds
    #[arg(long)]
    pub grace: u32,
    /// A shorter grace period, in seconds, for when another member has crashed
    #[arg(long)]
    pub crash_grace: Option<u32>,
    /// The program is a server, so any exit is a failure
    #[arg(long)]
    pub serves: bool,
    /// Exit after a failed attempt, so that every attempt runs in a new container
    #[arg(long)]
    pub restart_container: bool,
    #[command(flatten)]
    pub slots: Option<Slots>,
    /// Take an exit with 0 for a success even if the program's last torchrun has failed
    #[arg(long)]
    pub trust_exit_code: bool,
    /// Fail an attempt in which no member has written any output for this long
    #[arg(long)]
    pub silence_timeout: Option<SignedDuration>,
    /// Fail an attempt in which no rank has made progress for this long
    #[arg(long)]
    pub hang_timeout: Option<SignedDuration>,
    /// Fail after waiting this long for an attempt to start
    #[arg(long)]
    pub wait_timeout: Option<SignedDuration>,
    /// The container's terminationMessagePath
    #[arg(long, default_value = DEFAULT_TERMINATION_LOG)]
    pub termination_log: String,
    /// How many bytes of the termination message the kubelet keeps for this container
    #[arg(long, default_value_t = MESSAGE_LIMIT)]
    pub message_limit: usize,
    /// Add the end of the program's output to the termination message, as FallbackToLogsOnError asks
    #[arg(long)]
    pub publish_output: bool,
    /// The container has a postStart hook, during which the kubelet does not refresh the start barrier
    #[arg(long)]
    pub post_start_hook: bool,
    /// What the container's preStop hook does, as JSON
    #[arg(long)]
    pub pre_stop: Option<Handler>,
    /// Remove the segments that an earlier attempt has left in Rollcall's /dev/shm
    #[arg(long)]
    pub shared_memory: Option<SharedMemory>,
}

/// The ranks of one pod under `per-slot`.
#[derive(Clone, Copy, clap::Args)]
#[group(requires_all = ["count", "node_rank", "nodes"])]
pub struct Slots {
    /// Run the program this many times, each as one rank
    #[arg(long = "slots", required = false, value_parser = clap::value_parser!(u32).range(1..))]
    pub count: u32,
    /// This member's position among the members that have ranks
    #[arg(long, required = false)]
    pub node_rank: u32,
    /// The number of members that have ranks
    #[arg(long, required = false)]
    pub nodes: u32,
}

/// Which containers of the pod write to Rollcall's `/dev/shm` while the program runs.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum SharedMemory {
    /// Only the main container
    Exclusive,
    /// Sidecars too
    Shared,
}

/// What a probe of a supervised container checks.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ProbeKind {
    /// Wait until the program has started for the first time in this container
    Started,
    /// Check that this member is taking part in an attempt that has not failed
    Ready,
}

impl ProbeKind {
    /// The command of such an exec probe.
    pub fn command(self) -> Vec<String> {
        vec![agent_binary(), SUBCOMMAND[0].to_owned(), "probe".to_owned(), value_name(self)]
    }

    /// Whether an exec probe with this `command` is such a probe.
    pub fn is_run_by(self, command: &[impl AsRef<str>]) -> bool {
        agent_arguments(command)
            .is_some_and(|arguments| arguments.iter().take(3).any(|found| found.as_ref() == value_name(self)))
    }
}

fn value_name(value: impl clap::ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

impl SupervisorFlags {
    /// The elements that come before the user's `command`.
    pub fn command_line(&self) -> Vec<String> {
        let flags = [
            self.head.then(|| HEAD_FLAG.to_owned()),
            Some(format!("--index={}", self.index)),
            Some(format!("--size={}", self.size)),
            Some(format!("--head-address={}", self.head_address)),
            self.own_address.as_ref().map(|address| format!("--own-address={address}")),
            Some(format!("--grace={}", self.grace)),
            self.crash_grace.map(|seconds| format!("--crash-grace={seconds}")),
            self.serves.then(|| "--serves".to_owned()),
            self.restart_container.then(|| "--restart-container".to_owned()),
            self.slots.map(|slots| format!("--slots={}", slots.count)),
            self.slots.map(|slots| format!("--node-rank={}", slots.node_rank)),
            self.slots.map(|slots| format!("--nodes={}", slots.nodes)),
            self.trust_exit_code.then(|| "--trust-exit-code".to_owned()),
            (self.message_limit != MESSAGE_LIMIT).then(|| format!("--message-limit={}", self.message_limit)),
            self.publish_output.then(|| "--publish-output".to_owned()),
            self.post_start_hook.then(|| "--post-start-hook".to_owned()),
            self.pre_stop.as_ref().map(|handler| format!("--pre-stop={}", handler.to_argument())),
            self.shared_memory.map(|sharing| format!("--shared-memory={}", value_name(sharing))),
            self.silence_timeout.map(|timeout| format!("--silence-timeout={}s", timeout.as_secs())),
            self.hang_timeout.map(|timeout| format!("--hang-timeout={}s", timeout.as_secs())),
            self.wait_timeout.map(|timeout| format!("--wait-timeout={}s", timeout.as_secs())),
            // The kubelet would expand `$(NAME)`.
            (self.termination_log != DEFAULT_TERMINATION_LOG)
                .then(|| format!("--termination-log={}", self.termination_log.replace('$', "$$"))),
        ];
        let program = [agent_binary()].into_iter().chain(SUBCOMMAND.map(str::to_owned));
        program.chain(flags.into_iter().flatten()).chain(["--".to_owned()]).collect()
    }
}

/// Whether a container's `command` runs the supervisor.
pub fn is_supervisor(command: &[impl AsRef<str>]) -> bool {
    agent_arguments(command).is_some_and(|arguments| arguments.iter().map(AsRef::as_ref).take(2).eq(SUBCOMMAND))
}

/// Whether a container's `command` runs the supervisor of a group's head.
pub fn is_head(command: &[impl AsRef<str>]) -> bool {
    is_supervisor(command) && command.get(3).is_some_and(|flag| flag.as_ref() == HEAD_FLAG)
}

/// The arguments of a `command` that runs the agent. The binary's directory differs between releases.
fn agent_arguments<T: AsRef<str>>(command: &[T]) -> Option<&[T]> {
    let (program, arguments) = command.split_first()?;
    (program.as_ref().ends_with("/rollcall") && arguments.first()?.as_ref() == SUBCOMMAND[0]).then_some(arguments)
}

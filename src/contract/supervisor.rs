//! The command line that admission puts in front of a supervised container's command.

use super::pod::agent_binary;
use k8s_openapi::jiff::SignedDuration;
use std::time::Duration;

pub const DEFAULT_TERMINATION_LOG: &str = "/dev/termination-log";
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
    /// This member's DNS name
    #[arg(long)]
    pub own_address: String,
    /// The pod's grace period, in seconds
    #[arg(long)]
    pub grace: u32,
    /// The program is a server, so any exit is a failure
    #[arg(long)]
    pub serves: bool,
    /// Fail an attempt in which no member has written any output for this long
    #[arg(long)]
    pub silence_timeout: Option<SignedDuration>,
    /// Fail after waiting this long for an attempt to start
    #[arg(long)]
    pub wait_timeout: Option<SignedDuration>,
    /// The container's terminationMessagePath
    #[arg(long, default_value = DEFAULT_TERMINATION_LOG)]
    pub termination_log: String,
}

impl SupervisorFlags {
    /// The elements that come before the user's `command`.
    pub fn command_line(&self) -> Vec<String> {
        let flags = [
            self.head.then(|| HEAD_FLAG.to_owned()),
            Some(format!("--index={}", self.index)),
            Some(format!("--size={}", self.size)),
            Some(format!("--head-address={}", self.head_address)),
            Some(format!("--own-address={}", self.own_address)),
            Some(format!("--grace={}", self.grace)),
            self.serves.then(|| "--serves".to_owned()),
            self.silence_timeout.map(|timeout| format!("--silence-timeout={}s", timeout.as_secs())),
            self.wait_timeout.map(|timeout| format!("--wait-timeout={}s", timeout.as_secs())),
            // The kubelet would expand `$(NAME)`.
            (self.termination_log != DEFAULT_TERMINATION_LOG)
                .then(|| format!("--termination-log={}", self.termination_log.replace('$', "$$"))),
        ];
        let program = [agent_binary()].into_iter().chain(SUBCOMMAND.map(str::to_owned));
        program.chain(flags.into_iter().flatten()).chain(["--".to_owned()]).collect()
    }

    /// The time from SIGTERM to SIGKILL.
    pub fn grace(&self) -> Duration {
        Duration::from_secs(self.grace.into())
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
pub fn agent_arguments<T: AsRef<str>>(command: &[T]) -> Option<&[T]> {
    let (program, arguments) = command.split_first()?;
    (program.as_ref().ends_with("/rollcall") && arguments.first()?.as_ref() == SUBCOMMAND[0]).then_some(arguments)
}

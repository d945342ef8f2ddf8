//! The command lines with which the agent runs a server's own probes and its `preStop` hook.

use super::pod::agent_binary;
use serde::{Deserialize, Serialize};
use std::str::FromStr;

/// The variables with the multi-node flags of vLLM and SGLang, and the flag in each that gives the head's address.
pub const VLLM_FLAGS: &str = "ROLLCALL_VLLM_ARGS";
pub const VLLM_HEAD_FLAG: &str = "--master-addr";
pub const SGLANG_FLAGS: &str = "ROLLCALL_SGLANG_ARGS";
pub const SGLANG_HEAD_FLAG: &str = "--dist-init-addr";
pub const RAY_FLAGS: &str = "ROLLCALL_RAY_ARGS";
pub const RAY_HEAD_FLAG: &str = "--address";

/// What a probe or a hook does. Ports are those of the pod's own IP.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Handler {
    Exec(Vec<String>),
    Http { port: u16, path: String, headers: Vec<(String, String)>, tls: bool },
    Tcp { port: u16 },
    Grpc { port: u16, service: String },
    Sleep { seconds: u32 },
}

/// Which of a container's probes a [`Check`] is.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum CheckKind {
    Startup,
    Readiness,
    Liveness,
}

/// One of the user's probes. Times are in seconds.
#[derive(clap::Args)]
pub struct Check {
    pub kind: CheckKind,
    /// The probe's initialDelaySeconds, which count from the start of the program
    #[arg(long)]
    pub delay: u32,
    /// The probe's periodSeconds
    #[arg(long)]
    pub period: u32,
    /// The probe's timeoutSeconds
    #[arg(long)]
    pub timeout: u32,
    /// The probe's successThreshold
    #[arg(long)]
    pub successes: u32,
    /// The probe's failureThreshold
    #[arg(long)]
    pub failures: u32,
    /// What the probe does, as JSON, unless it runs a command
    #[arg(long, required_unless_present = "command")]
    pub handler: Option<Handler>,
    /// The command of an exec probe. The kubelet expands its references to variables, as it would have without the agent
    #[arg(last = true)]
    pub command: Vec<String>,
}

impl CheckKind {
    /// The container's field for such a probe.
    pub fn field(self) -> &'static str {
        match self {
            Self::Startup => "startupProbe",
            Self::Readiness => "readinessProbe",
            Self::Liveness => "livenessProbe",
        }
    }
}

impl Handler {
    /// The handler as one argument. The argument has no dollar sign, so the kubelet expands nothing in it.
    pub fn to_argument(&self) -> String {
        // A search of the processes' command lines must not find its own pattern in the agent's.
        if let (Self::Exec(command), true) = (self, self.searches_processes()) {
            let escape = |word: &String| word.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect::<String>();
            let words: Vec<String> = command.iter().map(escape).collect();
            return format!(r#"{{"exec":["{}"]}}"#, words.join(r#"",""#));
        }
        serde_json::to_string(self).unwrap_or_default().replace('$', "\\u0024")
    }

    /// Whether the handler runs a command that looks for processes by their command lines.
    pub fn searches_processes(&self) -> bool {
        let Self::Exec(command) = self else { return false };
        let mut words = command.iter().flat_map(|word| word.split(|next: char| !next.is_ascii_alphanumeric()));
        words.any(|word| ["pgrep", "pkill", "ps"].contains(&word))
    }

    /// The command of a `preStop` hook that tells the supervisor that its container is terminating, and then does this.
    pub fn pre_stop_command(&self) -> Vec<String> {
        vec![agent_binary(), "agent".to_owned(), "pre-stop".to_owned(), self.to_argument()]
    }
}

impl FromStr for Handler {
    type Err = serde_json::Error;

    fn from_str(json: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(json)
    }
}

impl Check {
    /// The command of the exec probe that takes the place of the user's.
    pub fn command_line(self) -> Vec<String> {
        let Self { kind, delay, period, timeout, successes, failures, handler, command } = self;
        let numbers = [
            ("delay", delay),
            ("period", period),
            ("timeout", timeout),
            ("successes", successes),
            ("failures", failures),
        ];
        let mut words = vec![agent_binary()];
        words.extend(["agent", "check", kind.field().trim_end_matches("Probe")].map(str::to_owned));
        words.extend(numbers.map(|(name, number)| format!("--{name}={number}")));
        words.push(handler.map_or_else(|| "--".to_owned(), |handler| format!("--handler={}", handler.to_argument())));
        words.extend(command);
        words
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_of_the_processes_does_not_find_its_pattern_in_the_agents_argument() {
        let command = ["sh", "-c", "pgrep -f 'engine \u{1f680}' >$LOG"].map(str::to_owned).to_vec();
        let argument = Handler::Exec(command.clone()).to_argument();
        assert!(!argument.contains("engine") && !argument.contains('$'), "{argument}");
        assert!(matches!(serde_json::from_str(&argument), Ok(Handler::Exec(parsed)) if parsed == command));
    }
}

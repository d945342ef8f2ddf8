//! Parses the reports that `daemon.sh` sends to the launcher.
//!
//! The script first writes `started PID`. At the end it writes either `vanished`, or `wrote LINE` for each line of the
//! daemon's output followed by `ended STATUS`. All reports use one channel, so a reader that has received the status
//! has also received the output. The exec stream's own exit status is not used, because it belongs to a shell that can
//! be killed while the daemon keeps running.

/// The last known state of a daemon.
#[derive(Debug, PartialEq)]
pub enum DaemonState {
    /// The daemon has started, under the subshell with this PID.
    Started { pid: u32 },
    /// The daemon has exited.
    Exited { status: u8, output: Vec<u8> },
    /// The daemon is no longer running and did not record an exit status.
    Vanished,
}

impl DaemonState {
    /// Parses everything received on one stream, which may have disconnected at any byte.
    pub fn parse(received: &[u8]) -> Option<Self> {
        let mut known = None;
        let mut output = Vec::new();
        for line in received.split_inclusive(|&byte| byte == b'\n') {
            if let Some(text) = line.strip_prefix(b"wrote ") {
                output.extend(text);
            } else if let Some(pid) = number_after("started ", line) {
                known = Some(Self::Started { pid });
            } else if let Some(status) = number_after("ended ", line) {
                return Some(Self::Exited { status, output });
            } else if line == b"vanished\n" {
                return Some(Self::Vanished);
            }
        }
        known
    }
}

/// Parses the number after `prefix`. A line without a newline is ignored, because its number may be truncated.
fn number_after<T: std::str::FromStr>(prefix: &str, line: &[u8]) -> Option<T> {
    str::from_utf8(line).ok()?.strip_prefix(prefix)?.strip_suffix('\n')?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_truncated_report_is_ignored() {
        assert_eq!(DaemonState::parse(b"started 1"), None);
        assert_eq!(DaemonState::parse(b"started 12\nwrote oops\nended 1"), Some(DaemonState::Started { pid: 12 }));
    }
}

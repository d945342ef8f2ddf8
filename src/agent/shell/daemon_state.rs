//! What `daemon.sh` tells the launcher.
//!
//! It writes `started PID` first. At the end it writes `vanished`, or else `wrote LINE` for each line of the daemon's
//! output and then `ended STATUS`. All of that is on one channel, so whoever has seen the status has seen the output.
//! The stream's own exit status is not used: it is that of a shell, which can be killed while the daemon runs.

/// The last that is known of a daemon.
#[derive(Debug, PartialEq)]
pub enum DaemonState {
    /// It has started, under the process with this ID.
    Started { pid: u32 },
    /// It has ended.
    Exited { status: u8, output: Vec<u8> },
    /// It no longer runs, and has left no status.
    Vanished,
}

impl DaemonState {
    /// Reads all that came over one stream, which may have been lost at any byte.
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

/// A line with no end does not count: it may have been cut short inside its number.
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

//! Parses an ssh-style command line.

use std::{ffi::OsString, os::unix::ffi::OsStrExt};

/// The ssh options that take a value.
const OPTIONS_WITH_VALUE: &[u8] = b"BbcDEeFIiJLlmOoPpQRSWw";

/// The target host and the command to run on it.
pub struct Arguments<'a> {
    pub host: &'a str,
    /// The command. As with ssh, the words are joined into one shell script, and may contain arbitrary bytes.
    pub command: Vec<&'a [u8]>,
}

impl<'a> Arguments<'a> {
    /// Parses `args`, ignoring the options. Returns `None` if the host or the command is missing.
    pub fn parse(args: &'a [OsString]) -> Option<Self> {
        let mut args = args.iter().map(|arg| arg.as_bytes());
        let host = loop {
            let arg = args.next()?;
            let Some(letters) = arg.strip_prefix(b"-") else { break arg };
            if value_follows(letters) {
                args.next()?;
            }
        };
        let command: Vec<_> = args.collect();
        if command.is_empty() {
            return None;
        }
        Some(Self { host: host_name(str::from_utf8(host).ok()?), command })
    }
}

/// Whether the next argument is a value, as it is after `-xp` but not after `-x` or `-p22`.
fn value_follows(letters: &[u8]) -> bool {
    let Some((last, others)) = letters.split_last() else { return false };
    let has_value = |letter: &u8| OPTIONS_WITH_VALUE.contains(letter);
    has_value(last) && !others.iter().any(has_value)
}

/// Extracts `host` from `user@host.domain`.
fn host_name(host: &str) -> &str {
    let address = host.rsplit_once('@').map_or(host, |(_user, address)| address);
    address.split_once('.').map_or(address, |(name, _domain)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Option<String> {
        let args: Vec<_> = line.split(' ').map(OsString::from).collect();
        let Arguments { host, command } = Arguments::parse(&args)?;
        Some(format!("{host}: {}", command.join(&b' ').escape_ascii()))
    }

    #[test]
    fn options_before_the_host_are_skipped_with_their_values() {
        for line in ["w-0 ls -l", "-x w-0 ls -l", "-o A=b -xp 22 -p22 -- me@w-0.w.default ls -l"] {
            assert_eq!(parsed(line).unwrap(), "w-0: ls -l");
        }
        assert_eq!([parsed("-x"), parsed("-p"), parsed("w-0")], [None, None, None]);
    }
}

//! Builds scripts for a worker's `sh`, and encodes them for an exec stream.
//!
//! The command of an exec request is part of its URL, which is logged. The command is therefore always [`LOADER`], and
//! the real script is sent as the first line of standard input.

/// Reads one line of [`encode`]d script and runs it. A truncated line is not run.
pub const LOADER: &str = r#"eval "$(IFS= read -r line && printf %b "$line" || echo exit 255)""#;

/// Encodes the script as one line of ASCII, because `read` corrupts other bytes in some shells.
pub fn encode(script: &[u8]) -> String {
    let mut line = String::new();
    for &byte in script {
        if byte == b' ' || (byte.is_ascii_graphic() && byte != b'\\') {
            line.push(byte.into());
        } else {
            line.push_str(&format!("\\0{byte:03o}"));
        }
    }
    line.push('\n');
    line
}

/// Quotes `text` so that `sh` reads it as one word with exactly these bytes.
pub fn quote(text: &[u8]) -> Vec<u8> {
    let pieces: Vec<_> = text.split(|&byte| byte == b'\'').collect();
    [b"'", pieces.join(br"'\''".as_slice()).as_slice(), b"'"].concat()
}

/// Joins a command's words into one script, as ssh does.
pub fn join(words: &[&[u8]]) -> Vec<u8> {
    words.join(&b' ')
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use std::{
        io::Write,
        process::{Command, Output, Stdio},
    };

    /// Runs the loader in this machine's `shell`, as an exec request does in a worker.
    pub fn load(shell: &str, variables: &[(&str, &str)], stdin: &str) -> Output {
        let mut command = Command::new(shell);
        command.args(["-c", LOADER]).env_clear().envs(variables.iter().copied());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(stdin.as_bytes()).unwrap();
        child.wait_with_output().unwrap()
    }

    #[test]
    fn every_byte_is_preserved_and_the_script_receives_the_remaining_input() {
        let text: Vec<u8> = (1..=255).chain(*b"\\c \\0101 %s $(exit) '' \xc3\n\n").collect();
        let script = [b"read -r input; printf %s \"$input\" ", quote(&text).as_slice()].concat();
        for shell in ["/bin/sh", "/bin/bash"] {
            let output = load(shell, &[("LC_ALL", "C.UTF-8")], &format!("{}input\n", encode(&script)));
            assert_eq!(output.stdout, [b"input", text.as_slice()].concat(), "{shell}");
        }
    }

    #[test]
    fn a_truncated_script_is_not_run() {
        let output = load("/bin/sh", &[], encode(b"echo ran").trim_end());
        assert_eq!((output.status.code(), output.stdout), (Some(255), Vec::new()));
    }
}

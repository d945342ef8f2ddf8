//! Finding the error in a failed program's output.
//!
//! The last line is seldom the error: torchrun prints up to 4 KB after a rank's exception, and the other ranks in the
//! pod add their own tracebacks.

/// The agent logs this text, followed by the attempt's number, before each attempt but the first.
pub const ATTEMPT_LINE: &str = "starting attempt";
const TRACEBACK: &str = "Traceback (most recent call last):";
/// torchrun's own exceptions only say that a worker has failed, or that torchrun was told to stop.
const LAUNCHER_MODULE: &str = "torch.distributed.elastic.multiprocessing.";
/// How PyTorch, Gloo and NCCL report that another rank has gone away or has not answered, in lower case.
const PEER_ERRORS: [&str; 13] = [
    "connection closed by peer",
    "connection reset by peer",
    "broken pipe",
    "distnetworkerror",
    "diststoreerror",
    "gloo connectfullmesh failed",
    "timed out waiting",
    "ncclremoteerror",
    "remote process exited",
    "nccl communicator was aborted",
    "collective operation timeout",
    "rendezvousconnectionerror",
    "deadline_exceeded",
];
/// The signals with which the kernel or an operator kills a rank.
const FATAL_SIGNALS: [(i32, &str); 5] = [(4, "SIGILL"), (7, "SIGBUS"), (8, "SIGFPE"), (9, "SIGKILL"), (11, "SIGSEGV")];
const ERROR_LEVELS: [&str; 3] = ["ERROR", "CRITICAL", "FATAL"];
/// A program that logs an error and then shuts down in an orderly way, as vLLM does, writes a few more lines.
const SHUTDOWN_LINES: usize = 6;
const OMISSION: &str = "...\n";
/// A pod usually has at most 8 ranks, and an exception may have a cause.
const MAX_EXCEPTIONS: usize = 16;
const MAX_LINE: usize = 240;
const MAX_NAME: usize = 48;

/// The last line of a Python traceback.
#[derive(Debug, PartialEq)]
pub struct Exception<'a> {
    /// The line's offset in the output.
    offset: usize,
    /// The whole line, with any prefix that a launcher or logger has added.
    line: &'a str,
    /// The line from the exception's type on.
    text: &'a str,
    /// The file and line number of the innermost frame outside installed packages, or else of the innermost frame.
    location: Option<(&'a str, u32)>,
}

/// What a program's output says about its failure.
#[derive(Debug, PartialEq)]
pub enum ProgramError<'a> {
    Exception(Exception<'a>),
    /// A rank under torchrun was killed by this signal.
    Signal(&'static str),
    /// A library that raises no exception has reported in this line that another rank went away.
    PeerLost(&'a str),
}

impl Exception<'_> {
    fn type_path(&self) -> &str {
        self.text.split_once(':').map_or(self.text, |(path, _)| path)
    }

    /// PyTorch adds the prefix `[rankN]: ` only to an exception that the program has not caught.
    fn is_uncaught(&self) -> bool {
        self.line.strip_suffix(self.text).is_some_and(|prefix| prefix.contains("[rank"))
    }
}

impl<'a> ProgramError<'a> {
    /// Finds the error in the end of a program's `output`. A rank's own error is preferred to one that a peer has caused.
    pub fn find(output: &'a str) -> Option<Self> {
        let mut found = exceptions(output);
        found.retain(|exception| !exception.text.starts_with(LAUNCHER_MODULE));
        let signal = rank_exit_code(output).and_then(|code| {
            FATAL_SIGNALS.into_iter().find(|(number, _)| code == -number).map(|(_, name)| Self::Signal(name))
        });
        if signal.is_some() || found.iter().any(Exception::is_uncaught) {
            found.retain(Exception::is_uncaught);
        } else {
            // An earlier exception may have been caught and logged.
            found.drain(..found.len().saturating_sub(1));
        }
        let (secondary, primary): (Vec<_>, Vec<_>) = found.into_iter().partition(|found| is_peer_error(found.text));
        let first = |exceptions: Vec<Exception<'a>>| exceptions.into_iter().next().map(Self::Exception);
        let native = || output.lines().rfind(|line| line.contains("what():") && is_peer_error(line));
        first(primary).or(signal).or_else(|| first(secondary)).or_else(|| native().map(Self::PeerLost))
    }

    /// Whether the error only says that another rank has failed or has not answered.
    pub fn is_secondary(&self) -> bool {
        match self {
            Self::Exception(exception) => is_peer_error(exception.text),
            Self::Signal(_) => false,
            Self::PeerLost(_) => true,
        }
    }

    /// Whether the output alone proves that a rank has failed, even while the program is still shutting down.
    pub fn is_fatal(&self) -> bool {
        !matches!(self, Self::Exception(exception) if !exception.is_uncaught())
    }

    /// The error's type and location, such as `ValueError at train.py:42`, and no other text from the log.
    pub fn summary(&self) -> String {
        let exception = match self {
            Self::Exception(exception) => exception,
            Self::Signal(name) => return format!("a rank was killed by {name}"),
            Self::PeerLost(_) => return "a collective operation failed".to_owned(),
        };
        let name = |text: &str| -> String {
            text.chars().filter(|found| found.is_alphanumeric() || "._-<>".contains(*found)).take(MAX_NAME).collect()
        };
        let class = name(exception.type_path().rsplit('.').next().unwrap_or_default());
        match exception.location {
            Some((path, line)) => format!("{class} at {}:{line}", name(path.rsplit('/').next().unwrap_or_default())),
            None => class,
        }
    }
}

/// The one line that says most about a failure: the exception, an error that was logged just before the end, or else the
/// last line that is not a warning or torchrun's.
pub fn headline(output: &str) -> Option<String> {
    match ProgramError::find(output) {
        Some(ProgramError::Exception(Exception { text: line, .. }) | ProgramError::PeerLost(line)) => {
            // Gloo begins a message with the path of its own source file, which can fill the whole line.
            let is_source_path = |word: &&str| word.starts_with('[') && word.ends_with(']') && word.contains('/');
            Some(Vec::from_iter(line.split_whitespace().filter(|word| !is_source_path(word))).join(" "))
        }
        Some(signal @ ProgramError::Signal(_)) => Some(signal.summary()),
        // torchrun itself exits with 1, whatever its rank has exited with.
        None if output.contains(LAUNCHER_MODULE) => rank_exit_code(output).map(|code| match code {
            ..0 => format!("a rank was killed by signal {}", code.unsigned_abs()),
            _ => format!("a rank exited with {code}"),
        }),
        None => {
            let is_warning = |line: &str| line.contains("Warning: ") || line.trim_start().starts_with("warnings.warn");
            let is_error =
                |line: &&str| line.split(|found: char| !found.is_alphabetic()).any(|word| ERROR_LEVELS.contains(&word));
            let lines =
                || output.lines().rev().filter(|line| line.contains(char::is_alphanumeric) && !is_warning(line));
            let line = lines().take(SHUTDOWN_LINES).find(is_error).or_else(|| lines().next())?;
            Some(line.trim().to_owned())
        }
    }
}

/// The [`headline`] of one `rank`, in an `output` that it shares with the other ranks of its pod. `summary` is that of
/// the rank's own error, so an error with another summary is not the rank's.
pub fn headline_of_rank(output: &str, rank: u32, summary: Option<&str>) -> Option<String> {
    let own_tag = format!("[rank{rank}]:");
    let is_own = |line: &&str| !tags(line).contains("[rank") || tags(line).contains(&own_tag);
    let output = String::from_iter(output.split_inclusive('\n').filter(is_own));
    let found = ProgramError::find(&output).map(|error| error.summary());
    // An excerpt may have kept an exception without its location.
    let is_same = |(found, own): (&str, &str)| own == found || own.starts_with(&format!("{found} at "));
    headline(&output).filter(|_| found.as_deref().zip(summary).map_or(found.as_deref() == summary, is_same))
}

/// At most `limit` bytes of `output`: the last line of each recent exception, and then as much of the end as fits.
pub fn excerpt(output: &str, limit: usize) -> String {
    if output.len() <= limit {
        return output.to_owned();
    }
    let mut excerpt = String::new();
    let tail_start = output.len() - limit / 2;
    let exceptions = exceptions(output);
    let recent = exceptions.iter().skip(exceptions.len().saturating_sub(MAX_EXCEPTIONS));
    for Exception { line, .. } in recent.filter(|exception| exception.offset < tail_start) {
        let (line, _) = line.split_at(line.floor_char_boundary(MAX_LINE));
        if excerpt.len() + line.len() + "\n".len() + OMISSION.len() <= limit / 2 {
            excerpt.extend([line, "\n"]);
        }
    }
    if !excerpt.is_empty() {
        excerpt.push_str(OMISSION);
    }
    // The tail is taken with the byte before it, which shows whether the tail begins at the start of a line.
    let (_, tail) = output.split_at(output.ceil_char_boundary(output.len() - (limit - excerpt.len()) - 1));
    let whole_lines = tail.split_once('\n').map(|(_, rest)| rest).filter(|rest| rest.len() >= limit / 2);
    let (_, partial) = tail.split_at(tail.ceil_char_boundary(1));
    excerpt + whole_lines.unwrap_or(partial)
}

/// The exit code that torchrun has reported for a failed rank. A negative code is the number of a signal.
fn rank_exit_code(output: &str) -> Option<i32> {
    output.rsplit_once("failed (exitcode: ")?.1.split_once(')')?.0.parse().ok()
}

fn is_peer_error(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    PEER_ERRORS.iter().any(|known| text.contains(known))
}

/// The exceptions in `output`, in order. The tracebacks of several ranks can be interleaved, each with its own prefix.
fn exceptions(output: &str) -> Vec<Exception<'_>> {
    // The prefix of each traceback that has begun, and its location so far.
    let mut open: Vec<(&str, Option<(&str, u32)>)> = Vec::new();
    let mut found = Vec::new();
    let mut offset = 0;
    for whole in output.split_inclusive('\n') {
        let line = whole.trim_end();
        let known = open.iter().map(|(prefix, _)| *prefix).filter(|prefix| line.starts_with(prefix));
        let prefix =
            line.strip_suffix(TRACEBACK).or_else(|| known.chain([tags(line)]).max_by_key(|prefix| prefix.len()));
        let (prefix, text) = line.split_at(prefix.map_or(0, str::len));
        let position = open.iter().position(|(known, _)| *known == prefix);
        if text == TRACEBACK && position.is_none() && open.len() < MAX_EXCEPTIONS {
            open.push((prefix, None));
        } else if let Some(frame) = frame(text) {
            let is_installed = |path: &str| path.contains("-packages/") || path.contains("/lib/python");
            // A traceback may have lost its first line where the output was truncated.
            match position.and_then(|position| open.get_mut(position)) {
                Some((_, Some((known, _)))) if is_installed(frame.0) && !is_installed(known) => {}
                Some((_, location)) => *location = Some(frame),
                None => open.extend((open.len() < MAX_EXCEPTIONS).then_some((prefix, Some(frame)))),
            }
        } else if is_exception(text, position.is_some()) {
            let location = position.and_then(|position| open.swap_remove(position).1);
            found.push(Exception { offset, line, text, location });
        }
        offset += whole.len();
    }
    found
}

/// The tags that PyTorch, torchrun and vLLM put before each line: `[rank1]: `, `[default0]:`, `(Worker pid=7) `.
fn tags(line: &str) -> &str {
    let after_tag = |text: &str| -> Option<usize> {
        let end = if text.starts_with('[') { "]:" } else { text.starts_with('(').then_some(") ")? };
        let length = text.find(end).filter(|length| *length < MAX_NAME)? + end.len();
        Some(length + usize::from(end == "]:" && text.get(length..)?.starts_with(' ')))
    };
    let mut length = 0;
    while let Some(tag) = line.get(length..).and_then(after_tag) {
        length += tag;
    }
    line.get(..length).unwrap_or_default()
}

/// The file and line number in a line such as `  File "train.py", line 9, in step`.
fn frame(text: &str) -> Option<(&str, u32)> {
    let (path, rest) = text.strip_prefix("  File \"")?.split_once("\", line ")?;
    Some((path, rest.split(',').next()?.parse().ok()?))
}

/// Whether `text` is such as `KeyboardInterrupt` or `torch.OutOfMemoryError: CUDA out of memory`. Outside a traceback,
/// as in an [`excerpt`], only the usual names of exceptions count.
fn is_exception(text: &str, is_in_traceback: bool) -> bool {
    let path = text.split_once(':').map_or(text, |(path, _)| path);
    let class = path.rsplit('.').next().unwrap_or_default();
    let has_usual_name =
        ["Error", "Exception"].iter().any(|end| class.strip_suffix(end).is_some_and(|start| !start.is_empty()));
    path.chars().all(|character| character.is_alphanumeric() || "._<>".contains(character))
        && (has_usual_name
            || (is_in_traceback && class.contains(char::is_uppercase) && class.contains(char::is_lowercase)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TORCHRUN: &str = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ";
    const CLOSED: &str =
        "RuntimeError: [/build/gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.2]:4711";

    fn traceback(prefix: &str, exception: &str) -> Vec<String> {
        let lines = [
            TRACEBACK,
            "  File \"/app/train.py\", line 9, in <module>",
            "    step(password='secret')",
            "  File \"/usr/lib/python3.12/site-packages/torch/nn/module.py\", line 1700, in forward",
            exception,
        ];
        lines.iter().map(|line| format!("{prefix}{line}\n")).collect()
    }

    fn summary(output: &str) -> Option<(String, bool)> {
        ProgramError::find(output).map(|error| (error.summary(), error.is_secondary()))
    }

    #[test]
    fn the_summary_has_only_the_type_and_the_location_in_the_users_code() {
        for prefix in ["", "[rank3]: ", "[default0]:[rank3]: ", "(EngineCore pid=7) ERROR core.py:710] "] {
            let output = [traceback(prefix, "data.BadBatch: secret"), traceback("", TORCHRUN)].concat().concat();
            assert_eq!(summary(&output), Some(("BadBatch at train.py:9".to_owned(), false)), "{prefix}");
            assert_eq!(headline(&output).unwrap(), "data.BadBatch: secret");
        }
        assert_eq!(summary("INFO: the password is secret\nError: secret\n"), None);
    }

    #[test]
    fn a_ranks_own_error_comes_before_one_that_a_peer_has_caused() {
        let victim = traceback("[rank0]: ", CLOSED).concat();
        assert_eq!(summary(&victim), Some(("RuntimeError at train.py:9".to_owned(), true)));
        assert_eq!(headline(&victim).unwrap(), "RuntimeError: Connection closed by peer [10.0.0.2]:4711");

        let caught_earlier = traceback("", "OSError: retrying").concat();
        assert!(summary(&(caught_earlier + &victim)).unwrap().1);
        let sibling = traceback("[rank1]: ", "ValueError: no labels").concat();
        assert_eq!(summary(&(victim.clone() + &sibling)), Some(("ValueError at train.py:9".to_owned(), false)));
        let killed = victim + "E0102 api.py:882] failed (exitcode: -9) local_rank: 1 (pid: 8)\n";
        assert_eq!(summary(&killed), Some(("a rank was killed by SIGKILL".to_owned(), false)));
        let retried = traceback("", "OSError: retrying").concat() + "E0102 api.py:882] failed (exitcode: -9)\n";
        assert_eq!(summary(&retried), summary(&killed));
    }

    #[test]
    fn the_headline_is_never_a_warning_or_torchruns_own_exception() {
        let leaked =
            "resource_tracker.py:279: UserWarning: resource_tracker: 1 leaked semaphore\n  warnings.warn('x')\n";
        assert_eq!(headline(&format!("worker died\n{leaked}")).unwrap(), "worker died");
        let stopped = "torch.distributed.elastic.multiprocessing.api.SignalException: Process 1 got signal: 15";
        assert_eq!([headline(&traceback("", stopped).concat()), headline("")], [None, None]);
    }

    #[test]
    fn a_rank_is_not_quoted_with_the_error_of_another_rank_in_its_pod() {
        let tagged = "[rank2]: KeyError: 'x'\n[rank3]: ValueError: bad batch\n";
        let of_rank_3 = |output, summary| headline_of_rank(output, 3, summary);
        assert_eq!(of_rank_3(tagged, Some("ValueError at t.py:7")).as_deref(), Some("ValueError: bad batch"));
        assert_eq!(of_rank_3("KeyError: 'x'\n", Some("ValueError at t.py:7")), None);
        assert_eq!(of_rank_3("KeyError: 'x'\n", None), None);
        assert_eq!(of_rank_3("out of disk\n[rank2]: KeyError: 'x'\n", None).as_deref(), Some("out of disk"));
    }

    #[test]
    fn an_error_that_is_logged_just_before_the_end_is_the_headline() {
        let error = "(MainProcess pid=18) ERROR 01-03 [executor.py:315] Worker proc 0 died unexpectedly";
        let routine = "INFO 01-03 [executor.py:486] all workers exited gracefully";
        let after = |lines: usize| headline(&format!("{error}\n{}", format!("{routine}\n").repeat(lines))).unwrap();
        assert_eq!([after(2), after(20)], [error, routine]);
    }

    #[test]
    fn a_rank_that_exits_without_an_exception_has_its_own_exit_code_as_the_headline() {
        for (code, expected) in [(3, "a rank exited with 3"), (-6, "a rank was killed by signal 6")] {
            let report = format!("E0102 api.py:882] failed (exitcode: {code}) local_rank: 0 (pid: 8)\n");
            assert_eq!(headline(&(report + &traceback("", TORCHRUN).concat())).unwrap(), expected);
        }
    }

    #[test]
    fn each_ranks_exception_is_kept_however_much_follows_it() {
        let [first, second] = [("[rank2]: ", "ValueError: loss is NaN"), ("[rank3]: ", "RuntimeError: closed by peer")]
            .map(|(prefix, exception)| traceback(prefix, exception));
        let mixed: String = first.iter().zip(&second).flat_map(|(one, other)| [one, "loss: 0.3\n", other]).collect();
        let launcher = traceback("", TORCHRUN).concat();
        let kept = excerpt(&format!("{mixed}{}{launcher}", "a warning\n".repeat(900)), 4096);
        let expected = "[rank2]: ValueError: loss is NaN\n[rank3]: RuntimeError: closed by peer\n...\na warning\n";
        assert!(kept.starts_with(expected) && kept.ends_with(&launcher), "{kept}");
        assert_eq!(headline(&kept).unwrap(), "ValueError: loss is NaN");
    }

    #[test]
    fn a_short_output_is_kept_whole() {
        let output = traceback("", "KeyboardInterrupt").concat();
        assert_eq!(excerpt(&output, 4096), output);
    }

    #[test]
    fn the_limit_is_never_exceeded_and_no_character_is_split() {
        let long_exception = traceback("", &format!("Fehler: {}", "ä".repeat(500))).concat();
        for output in ["語".repeat(9000), long_exception.repeat(40), format!("a\n{}", "é".repeat(3000))] {
            for limit in [0, 1, 100, 4095, 4096] {
                let kept = excerpt(&output, limit);
                assert!(kept.len() <= limit && kept.len() + 3 >= limit / 2, "{} in {limit}", kept.len());
            }
        }
    }
}

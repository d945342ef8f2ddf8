//! Finds the real program in a command, after variable assignments, wrappers such as `env`, and Python's options.

use super::variables::{assignment, known};

/// Programs that run their remaining arguments as a command. `run` is the subcommand in `uv run` and similar tools.
const WRAPPERS: [&str; 18] = [
    "exec",
    "env",
    "time",
    "timeout",
    "nohup",
    "nice",
    "setsid",
    "stdbuf",
    "numactl",
    "tini",
    "dumb-init",
    "uv",
    "poetry",
    "pixi",
    "conda",
    "mamba",
    "micromamba",
    "run",
];
/// The wrappers' short options that take a non-numeric value.
const SHORT_WITH_VALUE: [&str; 6] = ["-n", "-p", "-e", "-u", "-w", "-C"];
/// Prefixes of the wrappers' long options that take no value. Any other long option is assumed to take one, which at
/// worst hides the program.
const LONG_SWITCHES: [&str; 12] = [
    "--no-",
    "--all-",
    "--frozen",
    "--locked",
    "--offline",
    "--active",
    "--quiet",
    "--verbose",
    "--module",
    "--live-stream",
    "--foreground",
    "--preserve-status",
];

/// How many of a command's `words` come before its program.
pub fn before_program(words: &[String]) -> usize {
    let mut is_wrapped = false;
    let mut is_value_due = false;
    let is_before = |word: &&String| {
        let is_option = is_wrapped && word.starts_with(|first: char| first == '-' || first.is_ascii_digit());
        let is_value = std::mem::replace(&mut is_value_due, is_option && has_value(word));
        let is_wrapper = WRAPPERS.contains(&file_name(word));
        is_wrapped |= is_wrapper;
        is_option || is_value || is_wrapper || assignment(word).is_some()
    };
    words.iter().take_while(is_before).count()
}

fn has_value(option: &str) -> bool {
    let is_long = option.starts_with("--") && option != "--" && !option.contains('=');
    SHORT_WITH_VALUE.contains(&option) || (is_long && !LONG_SWITCHES.iter().any(|switch| option.starts_with(switch)))
}

/// The module or installed command that Python runs with these `arguments`, and the arguments that it receives.
pub fn python_target(arguments: &[String]) -> Option<(&str, &[String])> {
    let mut is_value_due = false;
    let is_option = |word: &&String| {
        std::mem::replace(&mut is_value_due, ["-W", "-X"].contains(&word.as_str())) || word.starts_with('-')
    };
    let (options, rest) = arguments.split_at(arguments.iter().take_while(is_option).count());
    let (first, rest) = rest.split_first()?;
    match options.last() {
        Some(last) if last.starts_with('-') && last.ends_with('m') => Some((first, rest)),
        Some(last) if last == "-c" || last == "-" => None,
        _ => Some((known(file_name(first)).filter(|name| !name.contains('.'))?, rest)),
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

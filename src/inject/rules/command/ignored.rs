//! Works out which commands of a script can fail without failing the script.
//!
//! The result is used for a warning, so a script that may look at an exit status in any way is given no such commands.

use super::{TESTS, variables::assignment};
use crate::model::pod::shell::{Context, Separator, SimpleCommand, Word};
use std::collections::HashSet;

/// Why a script loses the exit status of a command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IgnoredBy {
    /// The command's output goes into a pipe, and `pipefail` is off.
    Pipe,
    /// The script goes on, and exits with the status of a later command.
    LaterCommand,
    /// The command is followed by `|| true` or the like.
    Handler,
    /// The command runs in the background, and `wait` without arguments returns 0.
    Wait,
}

/// The shell options that may be on when a command runs.
#[derive(Clone, Copy)]
pub struct ShellOptions {
    pub errexit: bool,
    pub pipefail: bool,
}

/// What follows one command, from the end of its pipeline onwards.
#[derive(Clone, Copy)]
pub struct Sequel {
    is_piped: bool,
    /// What loses the status of the command's pipeline, if `errexit` is off.
    ignored: Option<IgnoredBy>,
    /// Whether `errexit` ends the script if the pipeline fails. It does not in the middle of a list.
    obeys_errexit: bool,
    /// Whether the script may examine the command's status or its results.
    is_checked: bool,
}

impl Sequel {
    /// Why the command's failure is lost with these `options`, if it is.
    pub fn ignores_failure(self, options: ShellOptions) -> Option<IgnoredBy> {
        if self.is_checked {
            None
        } else if self.is_piped && !options.pipefail {
            Some(IgnoredBy::Pipe)
        } else {
            self.ignored.filter(|_| !(options.errexit && self.obeys_errexit))
        }
    }
}

/// The sequel of each of the `commands` of a `script`.
pub fn sequels(script: &str, commands: &[SimpleCommand<'_>]) -> Vec<Sequel> {
    let has_functions = script.contains("()") || script.contains("function ");
    // A trap or a function runs later than where it is written.
    let mut is_checked = commands.iter().any(|command| match word(command, 0) {
        "trap" => reads_status(command) || command.words.iter().any(|condition| condition.text() == "ERR"),
        _ => has_functions && command.context != Context::TopLevel && reads_status(command),
    });
    let (mut has_later_command, mut has_later_wait) = (false, false);
    let (mut ignored, mut obeys_errexit) = (None, false);
    // Whether an `if` follows. It returns 0 like a command, unless it calls a function or a loop keeps the pod running.
    let (mut has_later_branch, mut has_later_loop) = (false, false);
    let (mut next_succeeds, mut is_block_piped) = (false, false);
    let used = used_names(commands);
    let mut sequels = Vec::with_capacity(commands.len());
    for command in commands.iter().rev() {
        (ignored, obeys_errexit) = match command.separator {
            Separator::Pipe => (ignored, obeys_errexit),
            Separator::And => (ignored, false),
            Separator::Or => (next_succeeds.then_some(IgnoredBy::Handler), false),
            Separator::Background => (has_later_wait.then_some(IgnoredBy::Wait), false),
            Separator::End => {
                let ends_in_branch =
                    command.context == Context::TopLevel && has_later_branch && !has_later_loop && !has_functions;
                ((has_later_command || ends_in_branch).then_some(IgnoredBy::LaterCommand), true)
            }
        };
        let may_be_handled =
            command.context == Context::Condition || (command.context == Context::Body && has_functions);
        if command.context == Context::TopLevel {
            // A compound command ends with a lone reserved word, such as `}`.
            is_block_piped = command.words.is_empty() && command.separator == Separator::Pipe;
        }
        let is_piped = command.separator == Separator::Pipe || is_block_piped;
        sequels.push(Sequel { is_piped, ignored, obeys_errexit, is_checked: is_checked || may_be_handled });

        let program = word(command, 0);
        next_succeeds = ["true", ":", "echo"].contains(&program) || (program, word(command, 1)) == ("exit", "0");
        is_checked |= checks_result(command) && !only_prints_status(command, &used);
        has_later_branch |= command.context == Context::Condition;
        has_later_loop |= command.follows_while || program == "for";
        has_later_command |= command.context == Context::TopLevel && !command.words.is_empty();
        has_later_wait |= program == "wait";
    }
    sequels.reverse();
    sequels
}

/// Whether the `command` may fail the script because an earlier one has failed.
fn checks_result(command: &SimpleCommand<'_>) -> bool {
    match word(command, 0) {
        "exit" | "return" => word(command, 1) != "0",
        "wait" => command.words.len() > 1,
        "false" => true,
        // The script never exits, which keeps the pod for debugging.
        "sleep" => word(command, 1).starts_with("inf"),
        "tail" => word(command, 1).eq_ignore_ascii_case("-f"),
        test if TESTS.contains(&test)
            && command.context == Context::TopLevel
            && command.separator == Separator::End =>
        {
            true
        }
        _ => reads_status(command),
    }
}

/// Whether the `command` prints, or only assigns to a variable that is not among those `used` for anything else.
fn only_prints_status(command: &SimpleCommand<'_>, used: &HashSet<&str>) -> bool {
    let is_unused = |word: &Word<'_>| assignment(word.text()).is_some_and(|(name, _)| !used.contains(name));
    prints(command) || command.words.iter().all(is_unused)
}

/// Everything that may name a variable which the `commands` read other than to print it.
fn used_names<'a>(commands: &[SimpleCommand<'a>]) -> HashSet<&'a str> {
    let words = commands.iter().filter(|command| !prints(command)).flat_map(|command| &command.words);
    let texts = words.map(|word| assignment(word.text()).map_or(word.text(), |(_, value)| value));
    texts.flat_map(|text| text.split(|next: char| !next.is_ascii_alphanumeric() && next != '_')).collect()
}

fn prints(command: &SimpleCommand<'_>) -> bool {
    ["echo", "printf"].contains(&word(command, 0)) && command.separator != Separator::Pipe
}

fn reads_status(command: &SimpleCommand<'_>) -> bool {
    command.words.iter().any(|word| ["$?", "${?}", "PIPESTATUS"].iter().any(|status| word.text().contains(status)))
}

fn word<'a>(command: &SimpleCommand<'a>, position: usize) -> &'a str {
    command.words.get(position).map_or("", |word| word.text())
}

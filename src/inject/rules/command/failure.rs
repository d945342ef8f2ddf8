//! Works out which commands of a script end the script when they fail.

use crate::model::pod::shell::{Separator, SimpleCommand};

/// For each of a script's `commands`, whether the script ends with its failure even without `set -e`: as the last
/// command, in the last `&&` list, or before `|| exit`.
pub fn ends_script(commands: &[SimpleCommand<'_>]) -> Vec<bool> {
    let mut answers = Vec::with_capacity(commands.len());
    let mut next: Option<&SimpleCommand<'_>> = None;
    let mut list_ends_script = false;
    for command in commands.iter().rev() {
        list_ends_script = match command.separator {
            Separator::End => next.is_none(),
            Separator::Background => false,
            Separator::Or => next.is_some_and(exits_with_error),
            Separator::And | Separator::Pipe => list_ends_script,
        };
        answers.push(list_ends_script && command.separator != Separator::Pipe);
        next = Some(command);
    }
    answers.reverse();
    answers
}

fn exits_with_error(command: &SimpleCommand<'_>) -> bool {
    let word = |position: usize| command.words.get(position).map(|word| word.text());
    word(0) == Some("exit") && word(1) != Some("0")
}

/// Whether the `arguments` of a shell, or of its `set`, switch `errexit` on or off. `None` if they do neither.
pub fn errexit(arguments: &[String]) -> Option<bool> {
    let mut setting = None;
    let mut is_on = false;
    for argument in arguments {
        match argument.strip_prefix(['-', '+']) {
            Some(letters) => {
                is_on = argument.starts_with('-');
                setting = (!letters.starts_with('-') && letters.contains('e')).then_some(is_on).or(setting);
            }
            None if argument == "errexit" => setting = Some(is_on),
            None if ["pipefail", "nounset", "xtrace"].contains(&argument.as_str()) => {}
            None => break,
        }
    }
    setting
}

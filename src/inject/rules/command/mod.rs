//! Works out which programs a container runs, with which arguments and environment variables.
//!
//! The analysis follows the kubelet's `$(NAME)` references, wrappers such as `env` and `exec`, and `sh -c` scripts,
//! which [`shell`] reads. An argument that cannot be expanded keeps a `$` in it, which [`known`] detects.

mod expansion;
mod failure;
mod flags;
mod ignored;
mod variables;
mod wrappers;

pub use expansion::defaulted;
pub use flags::{Flags, Syntax};
pub use ignored::IgnoredBy;
pub use variables::{UNKNOWN, known, kubelet_references, shell_references};

use crate::model::pod::{
    ContainerRef,
    shell::{self, Context, Separator},
};
use expansion::expand;
use ignored::ShellOptions;
use variables::{Moment, Variables, assignment};
use wrappers::{before_program, file_name, python_target};

/// How many bytes of commands and variables are read per pod, which bounds the cost of validating an object.
pub const MAX_TEXT_BYTES: usize = 64 << 10;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ash", "zsh"];
/// The programs on whose result a script branches.
const TESTS: [&str; 6] = ["[", "[[", "test", "grep", "!", UNKNOWN];
/// Utilities that surround a script's real work. A literal `$` in their arguments may be intentional.
const UTILITIES: [&str; 21] = [
    "echo", "printf", "cat", "tee", "sed", "awk", "envsubst", "eval", "trap", "set", "cd", "ls", "cp", "mv", "rm",
    "mkdir", "touch", "date", "sleep", "wait", "exit",
];
/// Programs that move results or clean up after a script's real work.
const CLEANUP: [&str; 20] = [
    "aws",
    "s5cmd",
    "azcopy",
    "scp",
    "wandb sync",
    "hf upload",
    "huggingface-cli upload",
    "gsutil",
    "gcloud",
    "az",
    "rclone",
    "rsync",
    "tar",
    "sync",
    "kill",
    "pkill",
    "true",
    ":",
    "nvidia-smi",
    "ray stop",
];
/// The program name to use when a container has only flags in `args`.
const ENTRY_POINT: &str = "the image's entry point";
/// How many levels of nested shells are followed.
const MAX_SHELL_DEPTH: usize = 3;

/// What a container runs.
pub struct Command<'a> {
    pub container: ContainerRef<'a>,
    /// The programs, in the order in which they exit. Empty if the command cannot be analysed.
    pub programs: Vec<Program>,
    /// Whether a script has a here-document, which may hold code that is not read. Such a command is never rejected.
    pub has_here_document: bool,
    variables: Variables,
}

/// One invocation of a program.
pub struct Program {
    /// The executable's name without its directory, or the module of `python -m`.
    pub name: String,
    pub arguments: Vec<String>,
    pub is_python: bool,
    /// Whether the program runs on every path through the script.
    pub is_certain: bool,
    /// Whether the program is certain to run, and the container's command fails if the program does.
    pub failure_ends_script: bool,
    /// Why the container's command can succeed although the program has failed, if it can.
    pub ignored: Option<IgnoredBy>,
    /// Whether the program is the whole condition of a `while` loop.
    pub is_loop_condition: bool,
    /// Whether a shell starts the program with `exec`.
    pub replaces_shell: bool,
    started: Moment,
}

/// Where a command is in the container's scripts.
#[derive(Clone, Copy)]
struct Position {
    is_certain: bool,
    failure_ends_script: bool,
    ignored: Option<IgnoredBy>,
    is_loop_condition: bool,
    /// How many shells are around the command.
    depth: usize,
}

impl Program {
    /// The arguments, if this is the program `name`. The name may include a subcommand, as in `vllm serve`.
    pub fn called_as(&self, name: &str) -> Option<&[String]> {
        match (name.split_once(' '), self.arguments.split_first()) {
            (Some((name, subcommand)), Some((first, rest))) => {
                (self.name == name && first == subcommand).then_some(rest)
            }
            _ => (self.name == name).then_some(&self.arguments),
        }
    }

    /// Whether the program only tests, prints or manages files.
    pub fn is_utility(&self) -> bool {
        UTILITIES.iter().chain(&TESTS).any(|name| self.name == *name)
    }

    /// Whether the program only uploads results or cleans up.
    pub fn is_cleanup(&self) -> bool {
        CLEANUP.iter().any(|name| self.called_as(name).is_some())
    }

    /// Whether the program is a script file, whose content is not visible, or passes arguments to a shell.
    pub fn hides_a_shell(&self) -> bool {
        let is_shell = |word: &String| SHELLS.contains(&file_name(word)) || word.ends_with(".sh");
        is_shell(&self.name) || self.arguments.iter().any(is_shell)
    }

    /// Whether this is Python running a file or a module.
    pub fn is_python_program(&self) -> bool {
        self.is_python && self.name != "pip" && self.arguments.first().is_none_or(|first| first != "-c")
    }

    /// Whether an argument names one of these programs.
    pub fn names_any(&self, programs: &[&str]) -> bool {
        self.arguments.iter().any(|word| programs.contains(&file_name(word)))
    }
}

impl<'a> Command<'a> {
    /// Reads the `container`, which gets the variables that are `injected` before its own.
    ///
    /// Without a `command`, the image's entrypoint is assumed to run `args` as a command, as most entrypoints do.
    pub fn read<'v>(container: ContainerRef<'a>, injected: impl IntoIterator<Item = (&'v str, &'v str)>) -> Self {
        let mut command = Self {
            container,
            programs: Vec::new(),
            has_here_document: false,
            variables: Variables::of(container, injected, Self::length(container)),
        };
        let elements = container.command_line().into_iter().flat_map(|(_, elements)| elements);
        let mut words: Vec<String> = elements.flat_map(|element| command.variables.expand_element(element)).collect();
        if words.first().is_some_and(|first| first.starts_with('-')) {
            words.insert(0, ENTRY_POINT.to_owned());
        }
        let start =
            Position { is_certain: true, failure_ends_script: true, ignored: None, is_loop_condition: false, depth: 0 };
        if command.run(words, start).is_none() {
            command.programs.clear();
        }
        command
    }

    /// How many bytes there are to read in the `container`.
    pub fn length(container: ContainerRef<'_>) -> usize {
        let names = container.variables().iter().map(|variable| &*variable.name);
        container.texts().chain(names).map(|text| text.len() + 1).sum()
    }

    /// The variable's value when `program` starts or, without a program, when the container starts.
    pub fn variable(&self, name: &str, program: Option<&Program>) -> Option<&str> {
        self.variables.at(name, program.map_or(self.variables.start, |program| program.started))
    }

    /// The last program that is not a utility.
    pub fn last_main_program(&self) -> Option<&Program> {
        self.programs.iter().rfind(|program| !program.is_utility())
    }

    /// The names of the variables that the container starts with.
    pub fn variable_names(&self) -> impl Iterator<Item = &str> {
        self.variables.names().filter(|name| self.variable(name, None).is_some())
    }

    /// The variables that an `env` entry refers to, but that are only defined after that entry.
    pub fn forward_references(&self) -> impl Iterator<Item = &str> {
        self.variables.unexpanded.iter().map(String::as_str).filter(|name| self.variable(name, None).is_some())
    }

    /// Follows one simple command. Returns `None` if it runs a script that cannot be read.
    fn run(&mut self, words: Vec<String>, position: Position) -> Option<()> {
        let Position { is_certain, depth, .. } = position;
        let nested = Position { depth: depth + 1, ..position };
        let (before, words) = words.split_at(before_program(&words));
        let assignments = before.iter().filter_map(|word| assignment(word));
        let Some((name, arguments)) = words.split_first() else {
            assignments.for_each(|(name, value)| self.variables.set(name, if is_certain { value } else { UNKNOWN }));
            return Some(());
        };

        let earlier = self.variables.set_for_one_program(assignments);
        let name = file_name(name);
        match (name, script_of(name, arguments)) {
            (_, Some(script)) if depth < MAX_SHELL_DEPTH => self.run_script(script, arguments, nested)?,
            ("export" | "declare" | "readonly" | "local", _) => {
                let assignments = arguments.iter().filter(|word| assignment(word).is_some());
                self.run(assignments.cloned().collect(), position)?;
            }
            ("read" | "unset" | "for", _) => arguments.iter().for_each(|name| self.variables.set(name, UNKNOWN)),
            ("source" | ".", _) => self.variables.forget(),
            _ => {
                let program = self.program(name, arguments, position, before.iter().any(|word| word == "exec"));
                // Ray runs what follows `--`, once its cluster is up.
                if let Some(own) = program.called_as("ray symmetric-run").filter(|_| depth < MAX_SHELL_DEPTH) {
                    let rest = own.iter().skip_while(|word| *word != "--").skip(1);
                    self.run(rest.cloned().collect(), nested)?;
                }
                self.programs.push(program);
                if name == "eval" {
                    self.variables.forget();
                }
            }
        }
        self.variables.restore(earlier);
        Some(())
    }

    fn program(&self, name: &str, arguments: &[String], position: Position, replaces_shell: bool) -> Program {
        let is_python = name.trim_end_matches(|last: char| last == '.' || last.is_ascii_digit()) == "python";
        let (name, arguments) = python_target(arguments).filter(|_| is_python).unwrap_or((name, arguments));
        let started = self.variables.now();
        let Position { is_certain, failure_ends_script, ignored, is_loop_condition, .. } = position;
        Program {
            name: name.to_owned(),
            arguments: arguments.to_vec(),
            is_python,
            is_certain,
            failure_ends_script,
            ignored,
            is_loop_condition,
            replaces_shell,
            started,
        }
    }

    fn run_script(&mut self, text: &str, arguments: &[String], shell: Position) -> Option<()> {
        let mut errexit = failure::errexit(arguments) == Some(true);
        let has_inherited = ["SHELLOPTS", "BASH_ENV"].iter().any(|name| self.container.variable(name).is_some());
        let names_pipefail = |words: &[String]| words.iter().any(|word| word == "pipefail");
        let mut possible =
            ShellOptions { errexit: errexit || has_inherited, pipefail: names_pipefail(arguments) || has_inherited };
        let mut is_reached = shell.is_certain;
        // Whether the `&&` or `||` before the command makes it depend on a test.
        let mut is_guarded = false;
        let commands = shell::commands(text)?;
        self.has_here_document |= commands.iter().any(|command| command.has_here_document);
        let outcomes = failure::ends_script(&commands).into_iter().zip(ignored::sequels(text, &commands));
        for (command, (ends_script, sequel)) in commands.iter().zip(outcomes) {
            let words: Vec<String> = command.words.iter().flat_map(|word| expand(*word, &mut self.variables)).collect();
            let Some(first) = words.first().map(String::as_str) else { continue };

            let is_certain = is_reached && command.context == Context::TopLevel && !is_guarded;
            // After `if ...; then exec a; fi`, the rest is the other branch.
            is_reached &= is_certain || !(first == "exec" || words == ["exit", "0"]);
            is_guarded = match command.separator {
                Separator::And => is_guarded || TESTS.contains(&first) || ["true", "false"].contains(&first),
                Separator::Or => true,
                Separator::Pipe => is_guarded,
                Separator::End | Separator::Background => false,
            };
            if let ("set", Some(is_on)) = (first, words.get(1..).and_then(failure::errexit)) {
                errexit = is_on && (is_certain || errexit);
                possible.errexit = is_on || (possible.errexit && !is_certain);
            }
            possible.pipefail |= names_pipefail(&words);
            let is_replaced = first == "exec" && command.separator != Separator::Pipe;
            let ignored = sequel.ignores_failure(possible).filter(|_| !is_replaced).or(shell.ignored);
            let is_loop_condition = command.follows_while && command.separator == Separator::End;
            let ends_script = ends_script || (errexit && command.separator == Separator::End);
            let failure_ends_script = shell.failure_ends_script && is_certain && ends_script;
            self.run(words, Position { is_certain, failure_ends_script, ignored, is_loop_condition, ..shell })?;
        }
        Some(())
    }
}

/// The script of `sh -c`, and of `bash -euo pipefail -c` and its like.
fn script_of<'w>(name: &str, arguments: &'w [String]) -> Option<&'w str> {
    if !SHELLS.contains(&name) {
        return None;
    }
    let options = arguments.iter().take_while(|word| word.starts_with('-') || *word == "pipefail").count();
    let (options, rest) = arguments.split_at(options);
    let has_script = options.iter().any(|option| !option.starts_with("--") && option.contains('c'));
    rest.first().filter(|_| has_script).map(String::as_str)
}

#[cfg(test)]
mod tests;

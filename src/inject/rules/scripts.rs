//! Warns of a Job's visible script if it hides a crash, or has a step that only works without `restart`.

use super::{
    Job, OwnerKind, Template,
    command::{Command, IgnoredBy, Program, known},
    launch,
};
use crate::{
    base::findings::{Findings, truncate},
    model::{
        group::{Restart, keys::RESTART},
        pod::shell,
    },
};
use std::collections::HashSet;

/// How much of a step a warning quotes.
const MAX_STEP_LENGTH: usize = 40;
/// The programs with which a script can remove what an earlier attempt has left.
const CLEANERS: [&str; 7] = ["rm", "rmdir", "unlink", "mv", "find", "userdel", "deluser"];
/// The programs that succeed for as long as a pod exists, whether or not its program runs.
const POD_CHECKS: [&str; 5] = ["ping", "ping6", "nslookup", "getent", "host"];
const HOST_FILE_FLAGS: [&str; 2] = ["hostfile", "machinefile"];

pub(super) fn check(job: &Job<'_>, template: &Template<'_>, commands: &[Command<'_>], findings: &mut Findings) {
    // In a LeaderWorkerSet, every attempt has a new container, and no exit code means success.
    let main = template.pod.default_container().filter(|_| template.owner == OwnerKind::Job).map(|main| main.path);
    let Some(command) = commands.iter().find(|command| Some(command.container.path) == main) else { return };
    let path = command.container.path;
    if !template.member.as_ref().is_some_and(|member| member.options.trusts_exit_code) {
        check_exit_status(command, findings);
    }
    let Some(member) = template.member.as_ref().filter(|member| member.options.is_supervised()) else { return };

    if member.options.restart == Restart::Group
        && job.size > 1
        && let Some(step) = first_unrepeatable(&command.programs)
    {
        let step = truncate(format!("{} {}", step.name, step.arguments.join(" ")), MAX_STEP_LENGTH);
        findings.warn(format_args!(
            "{path}: `{step}` fails when a restart runs it again in the same container: make the step safe to repeat, \
             or use {RESTART}: containers"
        ));
    }
    if member.options.restart == Restart::Group
        && job.size > 1
        && let Some(file) = growing_host_file(command)
    {
        findings.warn(format_args!(
            "{path}: the script appends to {}, so after a restart in the same container it lists every host again: \
             empty the file first, or use {RESTART}: containers",
            truncate(file.to_owned(), MAX_STEP_LENGTH)
        ));
    }
    let waits_for_pod_to_end = |program: &&Program| program.is_loop_condition && POD_CHECKS.contains(&&*program.name);
    if let Some(check) = command.programs.iter().find(waits_for_pod_to_end).filter(|_| job.size > 1) {
        findings.warn(format_args!(
            "{path}: `while {}` never ends if it waits for a member's pod to end, because {RESTART} keeps every pod \
             until all have finished: poll a port of that pod's program instead",
            check.name
        ));
    }
    if kills_itself_on_exit(&command.programs) {
        findings.warn(format_args!(
            "{path}: the EXIT trap also kills its own shell, which is not PID 1 under {RESTART}, so every attempt \
             fails: use trap 'trap \"\" TERM; kill 0' EXIT"
        ));
    }
}

fn check_exit_status(command: &Command<'_>, findings: &mut Findings) {
    let Some((program, Some(ignored))) = launch::main_program(command).map(|found| (found, found.ignored)) else {
        return;
    };
    let advice = match ignored {
        IgnoredBy::Pipe => "its output goes into a pipe: start the script with `set -eo pipefail`, in bash",
        IgnoredBy::LaterCommand => "later commands still run: add `|| exit` after that command",
        IgnoredBy::Handler => "the command after `||` succeeds: remove it, or follow it with `exit 1`",
        IgnoredBy::Wait => "`wait` returns 0 without a process ID: use `wait $!`",
    };
    let script = program.arguments.iter().find(|word| word.ends_with(".sh")).filter(|_| !program.is_python);
    let name = if program.name == "torchrun" || program.names_any(&["torchrun"]) {
        "torchrun"
    } else {
        script.unwrap_or(&program.name)
    };
    findings.warn(format_args!(
        "{}: the script can exit with 0 after {} has failed, because {advice}",
        command.container.path,
        truncate(name.to_owned(), MAX_STEP_LENGTH)
    ));
}

/// The first step that ends the script if it has run before.
fn first_unrepeatable(programs: &[Program]) -> Option<&Program> {
    let is_unknown = |argument: &String| known(argument).is_none() || argument.contains(['*', '?']);
    let traps_cleanup = |program: &Program| Trap::of(program).is_some_and(|trap| trap.action.contains("rm "));
    let enters_unknown_directory =
        |program: &Program| ["cd", "pushd"].contains(&&*program.name) && program.arguments.iter().any(is_unknown);
    let cleaners = programs.iter().filter(|program| CLEANERS.contains(&&*program.name));
    let removed: Vec<&String> = cleaners.flat_map(|cleaner| &cleaner.arguments).collect();
    if programs.iter().any(traps_cleanup) || removed.iter().copied().any(is_unknown) {
        return None;
    }
    // Relative paths are not resolved, so removing any directory of the same name counts.
    let removed: HashSet<&str> = removed.into_iter().map(|path| last_component(path)).collect();
    let entered = programs.iter().filter(|program| program.name == "cd").flat_map(|program| &program.arguments);
    if entered.flat_map(|path| path.split('/')).any(|name| removed.contains(name)) || removed.contains(".") {
        return None;
    }
    let mut steps = programs.iter().take_while(|program| !enters_unknown_directory(program));
    steps.find(|step| {
        let remains = |path: &str| known(path).is_some() && !path.split('/').any(|name| removed.contains(name));
        step.failure_ends_script && created_by(step).is_some_and(remains)
    })
}

/// A launcher's host file, if the script appends to it and otherwise only reads it.
fn growing_host_file<'a>(command: &'a Command<'_>) -> Option<&'a str> {
    let mut pairs = command.programs.iter().flat_map(|program| program.arguments.array_windows());
    let [flag, file] = pairs.find(|[flag, _]| HOST_FILE_FLAGS.contains(&flag.trim_start_matches('-')))?;
    let file = known(file).filter(|file| file.contains('/') && flag.starts_with('-'))?;
    let before_mentions = command.container.texts().flat_map(|text| text.rsplit(file).skip(1));
    let (appends, others): (Vec<&str>, Vec<&str>) = before_mentions
        .map(|text| text.trim_end_matches([' ', '"', '\'']))
        .partition(|text| text.ends_with(">>") || text.ends_with("tee -a"));
    let reads = |text: &&str| ["cat", "<", flag].iter().any(|reader| text.ends_with(reader));
    let may_clean = command.has_here_document || command.programs.iter().any(|found| CLEANERS.contains(&&*found.name));
    (!appends.is_empty() && others.iter().all(reads) && !may_clean).then_some(file)
}

/// What the `program` creates, if the program fails when that exists already.
fn created_by(program: &Program) -> Option<&str> {
    let has_flag = |short: &[char], long: &[&str]| {
        program.arguments.iter().any(|argument| match argument.strip_prefix("--") {
            Some(name) => long.iter().any(|flag| name.starts_with(flag)),
            None => argument.starts_with('-') && argument.contains(short),
        })
    };
    let mut operands = program.arguments.iter().map(String::as_str).filter(|argument| !argument.starts_with('-'));
    // An unknown argument may hold flags.
    let is_known = program.arguments.iter().all(|argument| known(argument).is_some());
    match program.name.as_str() {
        "mkdir" if is_known && !has_flag(&['p'], &["parents"]) => operands.next_back(),
        "ln" if is_known && !has_flag(&['f', 'b'], &["force", "backup"]) => match operands.next_back()? {
            "." | "./" => operands.next_back().map(last_component),
            link => Some(link),
        },
        "mkfifo" | "useradd" if is_known => operands.next_back(),
        "git" if program.called_as("git clone").is_some() => {
            let mut rest = operands.skip(1).skip_while(|operand| !operand.contains(':'));
            let repository = last_component(rest.next()?).trim_end_matches(".git");
            Some(rest.last().unwrap_or(repository))
        }
        _ => None,
    }
}

fn last_component(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}

/// A call of the shell's `trap`.
struct Trap<'a> {
    action: &'a str,
    conditions: &'a [String],
}

impl<'a> Trap<'a> {
    fn of(program: &'a Program) -> Option<Self> {
        Self::parse(program.called_as("trap")?)
    }

    fn parse(arguments: &'a [String]) -> Option<Self> {
        let (action, conditions) = arguments.strip_prefix(&["--".to_owned()]).unwrap_or(arguments).split_first()?;
        Some(Self { action, conditions })
    }

    fn covers(&self, condition: &str) -> bool {
        self.conditions.iter().any(|found| signal_name(found) == condition)
    }
}

/// Whether the script's EXIT trap signals the shell's own process group, with a signal that kills the shell. The kernel
/// protects PID 1 from such a signal, so the same script succeeds without the agent.
fn kills_itself_on_exit(programs: &[Program]) -> bool {
    let mut traps = programs.iter().enumerate().filter_map(|(position, found)| Some((position, Trap::of(found)?)));
    let Some((position, trap)) = traps.rfind(|(_, trap)| trap.covers("EXIT")) else { return false };
    let Some((setting, later)) = programs.get(position..).and_then(<[Program]>::split_first) else { return false };
    if !setting.is_certain || later.iter().any(|program| program.replaces_shell) {
        return false;
    }
    let steps = shell::commands(trap.action).unwrap_or_default();
    let steps: Vec<Vec<String>> =
        steps.iter().map(|step| step.words.iter().map(|word| word.unquoted()).collect()).collect();
    let calls = |name: &'static str| {
        steps.iter().filter_map(|words| words.split_first()).filter(move |(first, _)| *first == name)
    };
    let Some(signal) = calls("kill").find_map(|(_, arguments)| signal_for_own_group(arguments)) else { return false };
    let others = programs.iter().filter_map(Trap::of).filter(|other| other.action != trap.action);
    let in_action = calls("trap").filter_map(|(_, arguments)| Trap::parse(arguments));
    let last_handler = others.chain(in_action).rfind(|other| other.covers(&signal));
    signal == "KILL" || last_handler.is_none_or(|handler| handler.action == "-")
}

/// The signal that `kill` sends with these `arguments`, if it sends a fatal one to the shell's own process group.
fn signal_for_own_group(arguments: &[String]) -> Option<String> {
    let (target, options) = arguments.split_last()?;
    let option = options.iter().rfind(|option| *option != "--");
    let signal = option.map_or("TERM".to_owned(), |option| signal_name(option.trim_start_matches('-')));
    (["0", "-$$"].contains(&target.as_str()) && ["TERM", "KILL", "INT", "HUP"].contains(&&*signal)).then_some(signal)
}

fn signal_name(written: &str) -> String {
    let name = match written {
        "0" => "EXIT",
        "1" => "HUP",
        "2" => "INT",
        "9" => "KILL",
        "15" => "TERM",
        name => name,
    };
    name.to_ascii_uppercase().trim_start_matches("SIG").to_owned()
}

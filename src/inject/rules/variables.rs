//! Warnings for variable references that are never expanded. Neither the kubelet nor a shell reports them.

use super::{
    command::{Command, kubelet_references, shell_references},
    job::Template,
};
use crate::{base::findings::Findings, contract::pod::ATTEMPT_VARIABLE, model::group::Options};
use std::collections::BTreeSet;

/// The prefixes of the variables that a user may expect Rollcall to define.
const PREFIXES: [&str; 3] = ["LWS_", "ROLLCALL_", "PET_"];
/// The variables that the Kubeflow training operator defines, each with its replacement in Rollcall.
const KUBEFLOW_VARIABLES: [(&str, &str); 5] = [
    ("WORLD_SIZE", "ROLLCALL_NUM_NODES or ROLLCALL_WORLD_SIZE"),
    ("RANK", "ROLLCALL_NODE_RANK"),
    ("NODE_RANK", "ROLLCALL_NODE_RANK"),
    ("MASTER_ADDR", "ROLLCALL_HEAD_ADDRESS"),
    ("MASTER_PORT", "a port number"),
];

pub(super) fn check(template: &Template<'_>, commands: &[Command<'_>], findings: &mut Findings) {
    let is_supervised = Options::of(template.pod.annotations()).is_supervised();
    for command in commands {
        check_kubelet_references(command, findings);
        check_shell_references(command, is_supervised, findings);
    }
}

/// The kubelet leaves an undefined `$(NAME)` unexpanded. Variables from `envFrom` are not visible at admission.
fn check_kubelet_references(command: &Command<'_>, findings: &mut Findings) {
    let container = command.container;
    let names = container.texts().flat_map(kubelet_references).filter(|_| !container.has_env_from());
    let undefined = names.filter(|name| is_group_variable(name) && command.variable(name, None).is_none());
    for name in first_few(undefined) {
        let advice = advice(name, command);
        findings.warn(format_args!("{}: $({name}) is not defined, so it is not expanded: {advice}", container.path));
    }
    for name in first_few(command.forward_references().filter(|_| !container.has_env_from())) {
        findings.warn(format_args!(
            "{}: $({name}) is not expanded in env, because a value can only refer to earlier variables: define \
             {name} earlier in env",
            container.path
        ));
    }
}

/// A `$NAME` remains in an argument if no shell expands it, or if the variable is not defined.
fn check_shell_references(command: &Command<'_>, is_supervised: bool, findings: &mut Findings) {
    let container = command.container;
    let programs =
        command.programs.iter().filter(|found| found.is_certain && !found.is_utility() && !found.hides_a_shell());
    let own_values = container.variables().iter().filter_map(|variable| variable.literal());
    // An argument that contains whitespace may be a script.
    let names = |word| shell_references(word).filter(move |_| !word.contains(char::is_whitespace));
    let in_arguments = programs.flat_map(|program| &program.arguments).map(String::as_str).flat_map(names);
    let is_defined = |name: &str| command.variable(name, None).is_some();
    let in_values = own_values.flat_map(names).filter(|name| is_group_variable(name) && is_defined(name));

    let knows_all_variables = container.has_command() && !container.has_env_from();
    // The agent sets this variable when it starts the program: too late for the kubelet, but in time for a shell.
    let is_missing =
        |name: &str| knows_all_variables && is_group_variable(name) && !(is_supervised && name == ATTEMPT_VARIABLE);
    for name in first_few(in_arguments.filter(|name| is_defined(name) || is_missing(name)).chain(in_values)) {
        let path = container.path;
        if is_defined(name) {
            findings.warn(format_args!(
                "{path}: ${{{name}}} is not expanded without a shell: use the Kubernetes syntax $({name})"
            ));
        } else {
            findings.warn(format_args!("{path}: ${{{name}}} is not defined: {}", advice(name, command)));
        }
    }
}

fn is_group_variable(name: &str) -> bool {
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || KUBEFLOW_VARIABLES.iter().any(|(theirs, _)| *theirs == name)
}

/// Limits the names to report, because each one costs a scan of all variables and a response holds few warnings.
fn first_few<'a>(names: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
    names.collect::<BTreeSet<_>>().into_iter().take(10)
}

fn advice(name: &str, command: &Command<'_>) -> String {
    if let Some((_, ours)) = KUBEFLOW_VARIABLES.iter().find(|(theirs, _)| *theirs == name) {
        return format!("use {ours}");
    }
    let prefix = PREFIXES.into_iter().find(|prefix| name.starts_with(prefix)).unwrap_or_default();
    let defined: Vec<&str> = command.variable_names().filter(|name| name.starts_with(prefix)).collect();
    match (prefix, defined.as_slice()) {
        ("LWS_", []) => "only the pods of a LeaderWorkerSet get the LWS_* variables".to_owned(),
        (_, []) => format!("only a pod that has rollcall.dev/frameworks and a rank gets the {prefix}* variables"),
        (_, [_, _, _, _, ..]) => {
            "check its spelling, and that its framework is listed in rollcall.dev/frameworks".to_owned()
        }
        _ => format!("the variables with this prefix are {}", defined.join(", ")),
    }
}

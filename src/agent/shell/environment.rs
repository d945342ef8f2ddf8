//! Passing the launcher's variables to MPICH's ranks, without replacing those of the ranks' own pods.
//!
//! MPICH can only pass all variables, over the worker's own, or none. So [`VARIABLES`] tells it to pass none, and the
//! shell sets them for the daemon, from which the ranks inherit them. What `-genv` names still wins over both.

use super::script::quote;
use crate::{
    inject::{launcher::VARIABLES, wiring::OF_ONE_POD},
    model::pod::env::Var,
};
use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::ffi::OsStrExt,
};

/// The variable that tells MPICH what to pass.
const POLICY_VARIABLE: &str = "HYDRA_ENV";
/// The options of `mpirun` by which a user keeps variables back.
const LIMITING_OPTIONS: [&[u8]; 4] = [b"-genvnone", b"-genvlist", b"-envnone", b"-envlist"];
/// Lists of folders that every image has, and that a launcher's script commonly extends before it calls `mpirun`.
const SEARCH_PATHS: [&str; 3] = ["PATH", "LD_LIBRARY_PATH", "PYTHONPATH"];

/// The script that goes right before the command of MPICH's daemon. It is empty if the user has chosen what is passed.
pub fn for_mpich() -> Vec<u8> {
    if has_user_policy() || has_limiting_option() {
        return Vec::new();
    }
    exports(env::vars_os().chain(dropped_variables()))
}

fn has_user_policy() -> bool {
    let injected = VARIABLES.iter().find(|variable| variable.name == POLICY_VARIABLE).and_then(Var::text);
    env::var(POLICY_VARIABLE).ok().as_deref() != injected
}

/// Reads a file of `mpirun` in `/proc`. `kubexec.sh` replaces itself with this process, so `mpirun` is the parent.
fn read_mpirun_proc_file(file: &str) -> Vec<u8> {
    fs::read(format!("/proc/{}/{file}", std::os::unix::process::parent_id())).unwrap_or_default()
}

/// The variables of `mpirun` that did not get through `kubexec.sh`: most shells drop a name such as `a.b`.
fn dropped_variables() -> Vec<(OsString, OsString)> {
    let environment = read_mpirun_proc_file("environ");
    let variables = environment.split(|&byte| byte == 0).filter_map(|entry| {
        let mut parts = entry.splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).to_owned());
        parts.next().zip(parts.next())
    });
    variables.filter(|(name, _)| !name.to_str().is_some_and(is_shell_name) && env::var_os(name).is_none()).collect()
}

fn has_limiting_option() -> bool {
    let command_line = read_mpirun_proc_file("cmdline");
    let mut args = command_line.split(|&byte| byte == 0);
    // An option may also have two dashes.
    args.any(|arg| LIMITING_OPTIONS.iter().any(|&option| arg == option || arg.strip_prefix(b"-") == Some(option)))
}

fn exports(variables: impl Iterator<Item = (OsString, OsString)>) -> Vec<u8> {
    let mut script = Vec::new();
    let mut env_arguments = Vec::new();
    for (name, value) in variables {
        match name.to_str() {
            // They say which pod this is, and would be wrong in a worker that has no framework.
            Some(name) if OF_ONE_POD.contains(&name) => {}
            Some(name) if is_shell_name(name) => script.extend(export(name, value.as_bytes())),
            _ if name.is_empty() => {}
            _ => {
                env_arguments.push(b' ');
                env_arguments.extend(quote(&[name.as_bytes(), value.as_bytes()].join(&b'=')));
            }
        }
    }
    // `sh` cannot set a name such as `a.b`. So the daemon is started through `env`, where the image has that.
    if !env_arguments.is_empty() {
        script.extend(b"set --; command -v env >/dev/null && set -- env --");
        script.extend(env_arguments);
        script.extend(b"\n\"$@\" ");
    }
    script
}

fn export(name: &str, value: &[u8]) -> Vec<u8> {
    // The line, with `%` where the quoted value goes.
    let line = if name == "PWD" {
        // Ranks start in the launcher's working directory.
        "export PWD=%\n".to_owned()
    } else if SEARCH_PATHS.contains(&name) && !value.is_empty() {
        // The launcher's folders, and then the worker's.
        format!("[ \"${name}\" = % ] || export {name}=%\"${{{name}:+:${name}}}\"\n")
    } else {
        // Only where the worker has none of its own.
        format!("[ \"${{{name}+set}}\" ] || export {name}=%\n")
    };
    line.split('%').map(str::as_bytes).collect::<Vec<_>>().join(quote(value).as_slice())
}

/// Whether `sh` can have a variable of this name.
fn is_shell_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::shell::script::{encode, tests::load};

    /// What a rank has in the variable `name`.
    fn rank_value(name: &str, launcher: &[(&str, &str)], worker: &[(&str, &str)]) -> String {
        let mut script = exports(launcher.iter().map(|(name, value)| (name.into(), value.into())));
        script.extend(format!("/usr/bin/printenv {name}").bytes());
        let output = load("/bin/sh", worker, &encode(&script));
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        String::from_utf8(output.stdout).unwrap().strip_suffix('\n').unwrap().to_owned()
    }

    #[test]
    fn worker_variables_take_precedence_even_if_empty_and_others_are_forwarded() {
        assert_eq!(rank_value("A", &[("A", "launcher")], &[("A", "worker")]), "worker");
        assert_eq!(rank_value("A", &[("A", "launcher")], &[("A", "")]), "");
        assert_eq!(rank_value("A", &[("A", "it's 100% \"$A\"\n")], &[]), "it's 100% \"$A\"\n");
    }

    #[test]
    fn a_search_path_lists_launcher_directories_before_worker_directories() {
        assert_eq!(rank_value("PATH", &[("PATH", "/new:/bin")], &[("PATH", "/my bin")]), "/new:/bin:/my bin");
        assert_eq!(rank_value("PATH", &[("PATH", "/bin")], &[("PATH", "/bin")]), "/bin");
        // An empty entry would stand for the working directory.
        assert_eq!(rank_value("PYTHONPATH", &[("PYTHONPATH", "/new")], &[]), "/new");
        assert_eq!(rank_value("PYTHONPATH", &[("PYTHONPATH", "")], &[("PYTHONPATH", "/own")]), "/own");
    }

    #[test]
    fn an_invalid_shell_name_is_forwarded_with_env_or_skipped_if_the_image_lacks_env() {
        let launcher = [("a.b", "it's"), ("1a", "1"), ("", "1"), ("-i", "1"), ("a;exit", "1"), ("A", "passed")];
        assert_eq!(rank_value("a.b", &launcher, &[]), "it's");
        assert_eq!(rank_value("A", &launcher, &[]), "passed");
        assert_eq!(rank_value("A", &launcher, &[("PATH", "/nonexistent")]), "passed");
    }
}

//! Forwards the launcher's environment variables to MPICH ranks without overriding those of the ranks' own pods.
//!
//! MPICH either forwards all variables, overriding the worker's, or forwards none. Admission therefore tells MPICH
//! to forward none, and the remote shell sets them for the daemon, from which the ranks inherit them. Variables set
//! with `-genv` still take precedence over both.

use super::script::quote;
use crate::contract::mpi::{HYDRA_POLICY, HYDRA_POLICY_VARIABLE, PER_POD_VARIABLES};
use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::ffi::OsStrExt,
};

/// The `mpirun` options with which a user restricts the forwarded variables.
const LIMITING_OPTIONS: [&[u8]; 4] = [b"-genvnone", b"-genvlist", b"-envnone", b"-envlist"];
/// Search paths that every image has, and that a launcher's script commonly extends before it calls `mpirun`.
const SEARCH_PATHS: [&str; 3] = ["PATH", "LD_LIBRARY_PATH", "PYTHONPATH"];

/// Returns the script to prepend to the command of MPICH's daemon. The script is empty if the user has configured which
/// variables are forwarded.
pub fn for_mpich() -> Vec<u8> {
    if has_user_policy() || has_limiting_option() {
        return Vec::new();
    }
    exports(env::vars_os().chain(dropped_variables()))
}

fn has_user_policy() -> bool {
    env::var(HYDRA_POLICY_VARIABLE).ok().as_deref() != Some(HYDRA_POLICY)
}

/// Reads a file in `mpirun`'s `/proc` directory. `kubexec.sh` execs this process, so `mpirun` is the parent.
fn read_mpirun_proc_file(file: &str) -> Vec<u8> {
    fs::read(format!("/proc/{}/{file}", std::os::unix::process::parent_id())).unwrap_or_default()
}

/// Returns the variables of `mpirun` that `kubexec.sh` dropped: most shells drop a name such as `a.b`.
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
            // These variables identify the launcher's pod, and would be wrong in a worker that has no framework
            // configured.
            Some(name) if PER_POD_VARIABLES.contains(&name) => {}
            Some(name) if is_shell_name(name) => script.extend(export(name, value.as_bytes())),
            _ if name.is_empty() => {}
            _ => {
                env_arguments.push(b' ');
                env_arguments.extend(quote(&[name.as_bytes(), value.as_bytes()].join(&b'=')));
            }
        }
    }
    // `sh` cannot set a name such as `a.b`, so the daemon is started through `env` if the image has it.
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
        // The launcher's directories come first, followed by the worker's.
        format!("[ \"${name}\" = % ] || export {name}=%\"${{{name}:+:${name}}}\"\n")
    } else {
        // Set the variable only if the worker has not set it.
        format!("[ \"${{{name}+set}}\" ] || export {name}=%\n")
    };
    line.split('%').map(str::as_bytes).collect::<Vec<_>>().join(quote(value).as_slice())
}

/// Whether `name` is a valid variable name in `sh`.
fn is_shell_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::shell::script::{encode, tests::load};

    /// Returns the value that a rank sees in the variable `name`.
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
        // An empty entry would mean the working directory.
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

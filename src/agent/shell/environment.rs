//! Forwards the launcher's environment variables to the ranks of MPICH and Intel MPI, without overriding those of the
//! ranks' own pods.
//!
//! MPICH either forwards all variables, overriding the worker's, or forwards none. Admission therefore tells MPICH
//! to forward none, and the remote shell sets them for the daemon, from which the ranks inherit them. Variables set
//! with `-genv` still take precedence over both.
//!
//! Intel MPI also overrides the worker's variables, and no variable turns that off. Its daemon can start each rank
//! through a tool, as it does for `mpirun -gtool`. The remote shell names a tool that restores the worker's values.

use super::script::{self, quote};
use crate::contract::mpi::{HYDRA_POLICY, HYDRA_POLICY_VARIABLE, PER_POD_VARIABLES};
use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::ffi::OsStrExt,
    slice,
};

/// The `mpirun` options with which a user restricts the forwarded variables.
const LIMITING_OPTIONS: [&[u8]; 4] = [b"-genvnone", b"-genvlist", b"-envnone", b"-envlist"];
/// Search paths that every image has, and that a launcher's script commonly extends before it calls `mpirun`.
const SEARCH_PATHS: [&str; 3] = ["PATH", "LD_LIBRARY_PATH", "PYTHONPATH"];

/// Defines the function with which a rank restores a variable, unless `-genv` has given it a value other than the
/// launcher's. With `command`, a read-only variable does not end the shell.
const RESTORE: &str = r#"restore() {
  command eval "[ \"\$$1\" != \"\$ROLLCALL_SENT_$1\" ] || $1=\$ROLLCALL_OWN_$1" 2>/dev/null
  unset "ROLLCALL_SENT_$1" "ROLLCALL_OWN_$1"
}
"#;
/// The arguments with which Intel's daemon starts every rank through the script in `$rollcall_rank`.
const GTOOL_ARGUMENTS: &str = r#"--gtool-node-wide-mode-exists 0 --gtool-count 1 \
  --gtool-tool 4 "$(command -v sh)" -c "$rollcall_rank"'exec "$@"' sh \
  --gtool-mode 0 --gtool-ranks all --gtool-arch none"#;

/// Returns the script to prepend to the command of MPICH's daemon. The script is empty if the user has configured which
/// variables are forwarded.
pub fn for_mpich() -> Vec<u8> {
    if has_user_policy() || has_option(&mpirun_arguments(), &LIMITING_OPTIONS) {
        return Vec::new();
    }
    exports(env::vars_os().chain(dropped_variables()))
}

/// Returns the script that runs the command of Intel's daemon. The command is unchanged if the user has chosen which
/// variables are forwarded, or has a tool of their own.
pub fn for_intel(words: &[&[u8]]) -> Vec<u8> {
    let arguments = mpirun_arguments();
    let has_policy = has_option(&arguments, &LIMITING_OPTIONS) || has_option(&arguments, &[b"-genvall", b"-envall"]);
    let proxy = words.iter().find(|word| word.ends_with(b"hydra_pmi_proxy"));
    let Some(proxy) = proxy.filter(|_| !has_policy && !words.iter().any(|word| word.starts_with(b"--gtool"))) else {
        return script::join(words);
    };
    // A rank can tell an option's value from a forwarded one only if the two differ.
    let variables =
        env::vars_os().filter(|(name, value)| !is_set_by_option(&arguments, name.as_bytes(), value.as_bytes()));
    // The arguments are not documented, so a version of the daemon that lacks them does not get them.
    let has_gtool = [b"grep -q gtool-node-wide-mode-exists ", *proxy, b" 2>/dev/null"].concat();
    let arguments = format!(" && set -- {GTOOL_ARGUMENTS}\n").into_bytes();
    [restorer(variables), b"set --; ".into(), has_gtool, arguments, script::join(words), br#" "$@""#.into()].concat()
}

/// Returns a script that saves the worker's values of the launcher's `variables`, and sets `rollcall_rank` to the
/// script that restores them. That script goes on a command line, so it holds only names.
fn restorer(variables: impl Iterator<Item = (OsString, OsString)>) -> Vec<u8> {
    let mut script = [b"rollcall_rank=", quote(RESTORE.as_bytes()).as_slice(), b"\n"].concat();
    for (name, value) in variables {
        // Ranks start in the launcher's working directory.
        let Some(name) = name.to_str().filter(|name| is_shell_name(name) && *name != "PWD") else { continue };
        let own = if SEARCH_PATHS.contains(&name) && !value.is_empty() { joined(name) } else { format!("\"${name}\"") };
        let mut line = format!(
            "[ \"${{{name}+set}}\" ] && [ \"${name}\" != % ] && export ROLLCALL_SENT_{name}=% ROLLCALL_OWN_{name}={own} \
             && rollcall_rank=\"${{rollcall_rank}}restore {name}; \"\n"
        );
        if PER_POD_VARIABLES.contains(&name) {
            line += &format!("[ \"${{{name}+set}}\" ] || rollcall_rank=\"${{rollcall_rank}}unset {name}; \"\n");
        }
        script.extend(with_value(&line, value.as_bytes()));
    }
    script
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

fn mpirun_arguments() -> Vec<Vec<u8>> {
    read_mpirun_proc_file("cmdline").split(|&byte| byte == 0).map(Vec::from).collect()
}

/// Whether one of the `arguments` is one of the `options`, which may also be written with two dashes.
fn has_option(arguments: &[Vec<u8>], options: &[&[u8]]) -> bool {
    arguments.iter().any(|arg| options.iter().any(|&option| arg == option || arg.strip_prefix(b"-") == Some(option)))
}

/// Whether the `arguments` set the variable `name` to `value`, as `-genv NAME VALUE` and `-genv NAME=VALUE` do.
fn is_set_by_option(arguments: &[Vec<u8>], name: &[u8], value: &[u8]) -> bool {
    let assignment = [name, b"=", value].concat();
    let mut operands = arguments.split(|arg| has_option(slice::from_ref(arg), &[b"-genv", b"-env"])).skip(1);
    operands.any(|rest| rest.first() == Some(&assignment) || rest.starts_with(&[name.into(), value.into()]))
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
        format!("[ \"${name}\" = % ] || export {name}={}\n", joined(name))
    } else {
        // Set the variable only if the worker has not set it.
        format!("[ \"${{{name}+set}}\" ] || export {name}=%\n")
    };
    with_value(&line, value)
}

/// A search path with the launcher's directories, for which `%` stands, followed by the worker's.
fn joined(name: &str) -> String {
    format!("%\"${{{name}:+:${name}}}\"")
}

/// Replaces each `%` in `line` with the quoted `value`.
fn with_value(line: &str, value: &[u8]) -> Vec<u8> {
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

    type Variables<'a> = &'a [(&'a str, &'a str)];

    fn owned(variables: Variables<'_>) -> impl Iterator<Item = (OsString, OsString)> {
        variables.iter().map(|(name, value)| (name.into(), value.into()))
    }

    fn printed(script: &[u8], worker: Variables<'_>) -> String {
        let output = load("/bin/sh", worker, &encode(script));
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        String::from_utf8(output.stdout).unwrap().strip_suffix('\n').unwrap_or("unset").to_owned()
    }

    /// Returns the value that a rank of MPICH sees in the variable `name`.
    fn rank_value(name: &str, launcher: Variables<'_>, worker: Variables<'_>) -> String {
        printed(&[exports(owned(launcher)), format!("/usr/bin/printenv {name}").into()].concat(), worker)
    }

    /// Returns the value that a rank of Intel MPI sees in the variable `name`, which its daemon sets to `sent`.
    fn restored_value(name: &str, launcher: &str, sent: &str, worker: Variables<'_>) -> String {
        let rank = format!(r#"{name}=% /bin/sh -c "$rollcall_rank"'exec "$@"' sh /usr/bin/printenv {name}"#);
        printed(&[restorer(owned(&[(name, launcher)])), with_value(&rank, sent.as_bytes())].concat(), worker)
    }

    /// With `-env A one first : second`, the ranks of the second program must still get their pod's value back.
    #[test]
    fn only_an_option_with_the_launchers_own_value_exempts_a_variable_from_being_restored() {
        let is_exempt = |line: &str| is_set_by_option(&Vec::from_iter(line.split(' ').map(Vec::from)), b"A", b"own");
        assert!(
            ["mpirun -genv A own x", "mpirun --genv A=own x", "mpirun -env B b -env A own x"].map(is_exempt)
                == [true; 3]
        );
        assert!(
            ["mpirun -env A one x : y", "mpirun -genv A=one x", "mpirun x A own", "mpirun -genv"].map(is_exempt)
                == [false; 4]
        );
    }

    #[test]
    fn a_rank_of_intel_mpi_gets_its_pods_value_back_unless_an_option_has_set_another() {
        let text = "it's 100% \"$A\"\n";
        assert_eq!(restored_value("A", text, text, &[("A", "worker")]), "worker");
        assert_eq!(restored_value("A", "launcher", "launcher", &[("A", text)]), text);
        assert_eq!(restored_value("A", "launcher", "launcher", &[("A", "")]), "");
        assert_eq!(restored_value("A", text, text, &[]), text);
        assert_eq!(restored_value("A", "launcher", "chosen", &[("A", "worker")]), "chosen");
        assert_eq!(restored_value("PATH", "/new", "/new", &[("PATH", "/my bin")]), "/new:/my bin");
        assert_eq!(restored_value("ROLLCALL_NODE_RANK", "0", "0", &[]), "unset");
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

//! `rollcall completions`.

use super::process::{CommandError, print};
use clap_complete::Shell;
use std::process::ExitCode;

/// Prints the shell completion script for `program`, without its internal `agent` subcommand.
pub fn run(shell: Shell, program: &clap::Command) -> Result<ExitCode, CommandError> {
    // The generators include hidden subcommands and clap cannot remove one, so build a new command without it.
    let for_users = program.get_subcommands().filter(|subcommand| subcommand.get_name() != "agent");
    let mut offered = clap::Command::new("rollcall").version(env!("CARGO_PKG_VERSION")).subcommands(for_users);
    // Generate into memory, because the generators panic if they cannot write, for example to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut offered, "rollcall", &mut script);
    print(&String::from_utf8_lossy(&script))?;
    Ok(ExitCode::SUCCESS)
}

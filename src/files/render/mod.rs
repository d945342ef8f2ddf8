//! Rendering tenants' templates in a child process.
//!
//! MiniJinja's fuel bounds the work and the memory of a template, and tells the line at which it ran out.
//! But tenants write the templates, and a stack overflow in MiniJinja would end admission too. So a child
//! process renders them, under the kernel's resource limits. This file is the parent's side.

mod child;
mod misread;

pub use child::serve_request;

use super::{Files, Roster};
use child::Progress;
use std::{
    io,
    process::{Command, Output, Stdio},
};

/// The files that templates give.
pub struct Rendered {
    pub files: Files,
    /// About names that the templates read, and that never exist.
    pub warnings: Vec<String>,
}

/// Renders `templates`, which come from the ConfigMap `name`, and blocks until that is done.
///
/// The outer error says that the child process could not be run. The inner error says what is wrong with a
/// template, in words for its author.
pub fn render(name: &str, templates: &Files, roster: &Roster) -> io::Result<Result<Rendered, String>> {
    let output = run_child(templates, roster)?;
    let reports = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Progress>();
    let Some(last_report) = reports.map_while(Result::ok).last() else {
        return Err(io::Error::other(format!("the renderer ended with {}", output.status)));
    };
    Ok(match last_report {
        Progress::Finished { files, warnings } => {
            Ok(Rendered { files, warnings: warnings.iter().map(|found| format!("template {name}, {found}")).collect() })
        }
        Progress::Failed(problem) => Err(format!("template {name}, {problem}")),
        Progress::Began(key) => {
            Err(format!("template {name}, key {key}: it ran out of time, memory or stack: simplify it"))
        }
    })
}

/// Runs `rollcall agent render`, with the templates and the roster on its standard input.
fn run_child(templates: &Files, roster: &Roster) -> io::Result<Output> {
    let mut child = Command::new(std::env::current_exe()?)
        .args(["agent", "render"])
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let sent = match child.stdin.take() {
        Some(stdin) => serde_json::to_writer(io::BufWriter::new(stdin), &(templates, roster)),
        None => Ok(()),
    };
    // Wait even if sending failed, so that the child does not stay behind as a zombie.
    let output = child.wait_with_output()?;
    sent?;
    Ok(output)
}

//! Renders tenants' templates in a child process.
//!
//! MiniJinja's fuel limits a template's time and memory, and reports the line where it ran out. But templates are
//! tenant input, and a stack overflow in MiniJinja would also abort the webhook. A child process therefore renders
//! them, under the kernel's resource limits. This file is the parent's side.

mod child;
mod unknown_fields;

pub use child::serve_request;

use super::{Files, Roster};
use child::Progress;
use std::{
    io,
    process::{Child, ChildStdin, ChildStdout, Command, Stdio},
};

/// The result of rendering templates.
pub struct Rendered {
    pub files: Files,
    /// Warnings about fields that the templates read but that do not exist.
    pub warnings: Vec<String>,
}

/// The process `rollcall agent render`. Dropping this value kills the process.
pub struct Renderer(Child);

/// The standard input and output of a [`Renderer`], which can be used for one request.
pub struct Pipes {
    input: ChildStdin,
    output: ChildStdout,
}

/// Starts a renderer, and blocks until it has [rendered](Pipes::render).
pub fn render(name: &str, templates: &Files, roster: &Roster) -> io::Result<Result<Rendered, String>> {
    let (_renderer, pipes) = Renderer::start()?;
    pipes.render(name, templates, roster)
}

impl Renderer {
    /// The pipes are returned separately, so that one thread can block on them while another can kill the process.
    pub fn start() -> io::Result<(Self, Pipes)> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["agent", "render"]).env_clear();
        let mut renderer = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?);
        let (input, output) = renderer.0.stdin.take().zip(renderer.0.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok((renderer, Pipes { input, output }))
    }
}

impl Drop for Renderer {
    fn drop(&mut self) {
        // Neither call fails for a child process, even one that has exited. Without the wait, the child would remain a
        // zombie.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Pipes {
    /// Renders `templates`, which come from the ConfigMap `name`, and blocks until that is done.
    ///
    /// The outer error means that the child process could not be run. The inner error is a message for the template's
    /// author.
    pub fn render(self, name: &str, templates: &Files, roster: &Roster) -> io::Result<Result<Rendered, String>> {
        serde_json::to_writer(io::BufWriter::new(self.input), &(templates, roster))?;
        let reports = serde_json::Deserializer::from_reader(io::BufReader::new(self.output)).into_iter::<Progress>();
        let Some(last_report) = reports.map_while(Result::ok).last() else {
            return Err(io::Error::other("the template renderer exited before reading its input"));
        };
        Ok(match last_report {
            Progress::Finished { files, warnings } => {
                let warnings = warnings.iter().map(|found| format!("template {name}, {found}")).collect();
                Ok(Rendered { files, warnings })
            }
            Progress::Failed(problem) => Err(format!("template {name}, {problem}")),
            Progress::Started(key) => Err(format!(
                "template {name}, key {key}: rendering ran out of time, memory or stack: simplify the template"
            )),
        })
    }
}

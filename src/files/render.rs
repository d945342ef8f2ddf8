//! Rendering, bounded twice.
//!
//! Fuel bounds the work and the memory of a template, and tells the line at which it ran out. But
//! tenants write templates, and a stack overflow in the engine would end admission too. So rendering
//! happens in a child process, under limits of the kernel's.

use super::{Files, Roster};
use minijinja::{Environment, ErrorKind, Value, syntax::SyntaxConfig, value::Serde};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};
use std::{
    io::{self, Write},
    process::{Command, Stdio},
};

/// For each file. A unit buys an instruction or 64 bytes of new strings.
const FUEL: u64 = 500_000;
/// For all files together, in equal shares: every tenant's rendering waits for the one before.
const ALL_FUEL: u64 = 4 * FUEL;
const CPU_SECONDS: u64 = 5;
const MEMORY: u64 = 64 << 20;
/// What a ConfigMap holds.
const OUTPUT: usize = 1 << 20;

/// The child prints one of these on each line.
#[derive(Serialize, Deserialize)]
enum Progress {
    Began(String),
    Failed(String),
    Finished(Files),
}

/// Blocks until the child ends. The outer error is this machine's, the inner the template's.
pub fn render(name: &str, templates: &Files, roster: &Roster) -> io::Result<Result<Files, String>> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["agent", "render"]).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn()?;
    let sent = child.stdin.take().map(|stdin| serde_json::to_writer(io::BufWriter::new(stdin), &(templates, roster)));
    let output = child.wait_with_output()?;
    sent.transpose()?;

    let progress = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Progress>();
    Ok(match progress.map_while(Result::ok).last() {
        Some(Progress::Finished(files)) => Ok(files),
        Some(Progress::Failed(problem)) => Err(format!("template {name}, {problem}")),
        Some(Progress::Began(key)) => {
            Err(format!("template {name}, key {key}: it ran out of time, memory or stack: simplify it"))
        }
        None => return Err(io::Error::other(format!("the renderer ended with {}", output.status))),
    })
}

/// The child's side.
pub fn serve_request() -> io::Result<()> {
    for (resource, limit) in [(Resource::Cpu, CPU_SECONDS), (Resource::Data, MEMORY), (Resource::Core, 0)] {
        // This fails where a lower limit is already in force.
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    let (templates, roster): (Files, Roster) = serde_json::from_reader(io::stdin().lock())?;
    let report = |progress: Progress| writeln!(io::stdout(), "{}", serde_json::to_string(&progress)?);

    let mut jinja = Environment::new();
    jinja.set_fuel(Some(FUEL.min(ALL_FUEL / templates.len().max(1) as u64)));
    jinja.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build().map_err(io::Error::other)?);
    // The roster's `namespace` hides Jinja's function of that name.
    jinja.add_function("new_namespace", minijinja::functions::namespace);
    let roster = Value::from(Serde(roster));

    let (mut files, mut room) = (Files::new(), OUTPUT);
    for (key, source) in &templates {
        report(Progress::Began(key.clone()))?;
        room = room.saturating_sub(key.len());
        match render_file(&jinja, source, &roster, room) {
            Ok(file) => {
                room -= file.len();
                files.insert(key.clone(), file);
            }
            Err((Some(line), problem)) => {
                return report(Progress::Failed(format!("key {key}, line {line}: {problem}")));
            }
            Err((None, problem)) => return report(Progress::Failed(format!("key {key}: {problem}"))),
        }
    }
    report(Progress::Finished(files))
}

/// A file of at most `room` bytes, or else a line and what is wrong there.
fn render_file(
    jinja: &Environment<'_>,
    source: &str,
    roster: &Value,
    room: usize,
) -> Result<String, (Option<usize>, String)> {
    let rendered = jinja.template_from_str(source).and_then(|template| template.render_with_spans(roster.clone()));
    let (file, spans) = rendered.map_err(|error| {
        let problem = match (error.kind(), error.detail()) {
            (ErrorKind::OutOfFuel, _) => "it takes too much time or memory: simplify it".to_owned(),
            (kind, Some(detail)) => format!("{kind}: {detail}"),
            (kind, None) => kind.to_string(),
        };
        (error.line(), problem)
    })?;
    if file.len() > room {
        let line = spans.iter().find(|span| span.output_range().end > room).map(|span| span.line());
        return Err((line, "the files pass the 1 MiB that a ConfigMap holds".to_owned()));
    }
    Ok(file)
}

//! The process that renders templates: `rollcall agent render`.

use super::unknown_fields::UnknownFields;
use crate::{
    base::{findings::truncate, objects::CONFIG_MAP_BYTES},
    inject::files::{Files, Roster},
};
use minijinja::{Environment, ErrorKind, Value, syntax::SyntaxConfig};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};
use std::io::{self, Write};

/// The fuel limit per file. One unit pays for an instruction, or for 64 bytes of new strings.
const FUEL_PER_FILE: u64 = 500_000;
/// The fuel that all files share equally. Templates are rendered one at a time, so a slow one delays every tenant.
const TOTAL_FUEL: u64 = 4 * FUEL_PER_FILE;
const CPU_SECONDS: u64 = 5;
const MEMORY_BYTES: u64 = 64 << 20;
/// How many warnings are reported. Each becomes an event.
const MAX_WARNINGS: usize = 5;
/// How much of an error is reported. An error can quote the template, and is stored for every job that uses the
/// template.
const DETAIL_LENGTH: usize = 512;

/// What the child reports to its parent, as one line of JSON each.
#[derive(Serialize, Deserialize)]
pub enum Progress {
    /// Rendering of this key has started. If no report follows, this template crashed the child process.
    Started(String),
    /// A template has an error. The text has its key, the line if known, and the problem.
    Failed(String),
    /// All templates were rendered. Each warning starts with its template's key.
    Finished { files: Files, warnings: Vec<String> },
}

/// Reads templates and a roster from standard input, renders them, and reports on standard output.
pub fn serve_request() -> io::Result<()> {
    limit_resources();
    let (templates, roster): (Files, Roster) = serde_json::from_reader(io::stdin().lock())?;
    let jinja = environment(templates.len())?;
    let unknown_fields = UnknownFields::default();
    let roster = unknown_fields.watch(&roster);

    let mut warnings = Vec::new();
    let mut files = Files::new();
    let mut bytes_left = CONFIG_MAP_BYTES;
    for (key, source) in &templates {
        report(Progress::Started(key.clone()))?;
        bytes_left = bytes_left.saturating_sub(key.len());
        let file = match render_file(&jinja, source, &roster, bytes_left) {
            Ok(file) => file,
            Err(error) => return report(Progress::Failed(error.describe(key))),
        };
        bytes_left = bytes_left.saturating_sub(file.len());
        files.insert(key.clone(), file);
        warnings
            .extend(unknown_fields.take_warnings(&jinja, source).iter().map(|warning| format!("key {key}: {warning}")));
    }
    warnings.truncate(MAX_WARNINGS);
    report(Progress::Finished { files, warnings })
}

fn limit_resources() {
    for (resource, limit) in [(Resource::Cpu, CPU_SECONDS), (Resource::Data, MEMORY_BYTES), (Resource::Core, 0)] {
        // Setting a limit fails where a lower one is already in force.
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
}

fn environment(file_count: usize) -> io::Result<Environment<'static>> {
    let mut jinja = Environment::new();
    let equal_share = TOTAL_FUEL / file_count.max(1) as u64;
    jinja.set_fuel(Some(equal_share.min(FUEL_PER_FILE)));
    jinja.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build().map_err(io::Error::other)?);
    // The roster's `namespace` hides Jinja's function of that name, so the function gets a second name.
    jinja.add_function("new_namespace", minijinja::functions::namespace);
    Ok(jinja)
}

fn report(progress: Progress) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(&progress)?)
}

fn render_file(
    jinja: &Environment<'_>,
    source: &str,
    roster: &Value,
    max_bytes: usize,
) -> Result<String, TemplateError> {
    let (file, spans) = jinja.template_from_str(source)?.render_with_spans(roster.clone())?;
    if file.len() > max_bytes {
        let first_over_limit = spans.iter().find(|span| span.output_range().end > max_bytes);
        return Err(TemplateError {
            line: first_over_limit.map(|span| span.line()),
            problem: "the rendered files exceed the 1 MiB size limit of a ConfigMap".to_owned(),
        });
    }
    Ok(file)
}

/// What is wrong with one template.
struct TemplateError {
    line: Option<usize>,
    problem: String,
}

impl TemplateError {
    fn describe(&self, key: &str) -> String {
        match self.line {
            Some(line) => format!("key {key}, line {line}: {}", self.problem),
            None => format!("key {key}: {}", self.problem),
        }
    }
}

impl From<minijinja::Error> for TemplateError {
    fn from(error: minijinja::Error) -> Self {
        let problem = match (error.kind(), error.detail()) {
            (ErrorKind::OutOfFuel, _) => "rendering takes too much time or memory: simplify the template".to_owned(),
            (kind, Some(detail)) => truncate(format!("{kind}: {detail}"), DETAIL_LENGTH),
            (kind, None) => kind.to_string(),
        };
        Self { line: error.line(), problem }
    }
}

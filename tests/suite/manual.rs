//! The manual and the examples: that their links resolve, their manifests are valid, and the reference is complete.

use crate::support::*;
use serde_json::{Value, json};
use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// Every file in a folder, and in those below it.
fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

/// The README, the changelog, the contributors' guide, the security policy and all of `docs`.
fn manual() -> impl Iterator<Item = (PathBuf, Page)> {
    let top = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md"].map(project);
    let paths = files(&project("docs")).into_iter().chain(top);
    paths.filter(|path| is_markdown(path)).map(|path| (path.clone(), Page::read(&path)))
}

/// A file of Markdown.
#[derive(Default)]
struct Page {
    /// All that is outside code blocks.
    prose: String,
    yaml_blocks: Vec<String>,
}

impl Page {
    fn read(path: &Path) -> Self {
        Self::parse(&fs::read_to_string(path).unwrap())
    }

    fn parse(markdown: &str) -> Self {
        let mut page = Self::default();
        let mut lines = markdown.split_inclusive('\n');
        while let Some(line) = lines.next() {
            let Some(language) = line.trim().strip_prefix("```") else {
                page.prose += line;
                continue;
            };
            // A block in a list is indented as a whole.
            let indent = &line[..line.len() - line.trim_start().len()];
            let code = lines.by_ref().take_while(|line| line.trim() != "```");
            let code: String = code.map(|line| line.strip_prefix(indent).unwrap_or(line)).collect();
            if language == "yaml" {
                page.yaml_blocks.push(code);
            }
        }
        page
    }

    /// The target of each link.
    fn links(&self) -> Vec<String> {
        let outside_code: String = self.prose.split('`').step_by(2).collect();
        let inline = outside_code.split("](").skip(1).filter_map(|rest| rest.split([')', ' ']).next());
        let defined = outside_code.lines().filter_map(|line| Some(line.strip_prefix('[')?.split_once("]: ")?.1));
        inline.chain(defined).map(str::to_owned).collect()
    }

    /// The anchor of each heading, as GitHub makes it.
    fn anchors(&self) -> Vec<String> {
        let headings = self.prose.lines().filter(|line| line.starts_with('#'));
        let mut anchors = Vec::new();
        for heading in headings.filter_map(|line| line.trim_start_matches('#').strip_prefix(' ')) {
            let mut plain = heading.to_lowercase().replace(' ', "-");
            plain.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
            let mut candidates = [plain.clone()].into_iter().chain((1..).map(|repeat| format!("{plain}-{repeat}")));
            anchors.extend(candidates.find(|anchor| !anchors.contains(anchor)));
        }
        anchors
    }
}

/// Whether `link`, on the page at `from`, resolves to an existing file and heading. External links are not checked.
fn resolves(from: &Path, link: &str) -> bool {
    if link.starts_with("https://") {
        return true;
    }
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { from.to_owned() } else { from.parent().unwrap().join(file) };
    let has_anchor = || is_markdown(&target) && Page::read(&target).anchors().iter().any(|found| found == anchor);
    target.exists() && (anchor.is_empty() || has_anchor())
}

#[test]
fn every_link_resolves() {
    let mut links = Vec::new();
    for (path, page) in manual() {
        // An unclosed backtick would hide the links after it.
        assert_eq!(page.prose.matches('`').count() % 2, 0, "{path:?} has a backtick that is not closed");
        links.extend(page.links().into_iter().map(|link| (path.clone(), link)));
    }
    assert_ne!(links.len(), 0);
    links.retain(|(path, link)| !resolves(path, link));
    assert!(links.is_empty(), "these links are broken: {links:#?}");
}

#[test]
fn a_missing_file_or_heading_is_noticed() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("page.md");
    let markdown = "# It's `wait-for`\n## Twice\n## Twice\n```sh\n# Comment [a](code.md)\n```\n`[a](code.md)`\n\
        [a](#its-wait-for) [`a`](page.md#twice-1) [a](#twice-2) [a\nb](#comment) [a](gone.md#twice)\n[a]: lost.md\n";
    fs::write(&path, markdown).unwrap();
    let mut links = Page::read(&path).links();
    links.retain(|link| !resolves(&path, link));
    assert_eq!(links, ["#twice-2", "#comment", "gone.md#twice", "lost.md"]);
}

#[test]
fn every_example_is_admitted_without_a_warning() {
    for file in files(&project("examples")).into_iter().filter(|file| !is_markdown(file)) {
        let shown = preview(&[file.to_str().unwrap()], "").success();
        assert!(shown.contains(": admitted") && !shown.contains("warning"), "{shown}");
    }
}

/// The object that a document in the manual stands for. An excerpt of a pod template is put in an Indexed Job.
fn complete_object(document: Value) -> Option<Value> {
    let excerpt = if document["kind"].is_string() {
        // `preview` cannot check Kubeflow's kinds, and warns about them.
        return (!text(&document["apiVersion"]).contains("kubeflow.org/")).then_some(document);
    } else if document["annotations"].is_object() {
        json!({"metadata": document})
    } else if document["metadata"].is_object() || document["spec"]["containers"].is_array() {
        document
    } else {
        // Such as an overlay, or the chart's values.
        assert!(!document.to_string().contains("rollcall.dev/"), "this excerpt cannot be previewed: {document}");
        return None;
    };
    let containers = json!([{"name": "main", "image": "example.com/program:1", "command": ["program"]}]);
    let template = merged(json!({"spec": {"restartPolicy": "Never", "containers": containers}}), excerpt);
    Some(json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "excerpt"},
        "spec": {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "template": template},
    }))
}

#[test]
fn every_manifest_in_the_manual_is_admitted_without_a_warning() {
    let mut admitted = 0;
    for (path, page) in manual() {
        for block in page.yaml_blocks {
            let objects: String =
                yaml(&block).into_iter().filter_map(complete_object).map(|it| format!("---\n{it}\n")).collect();
            if objects.is_empty() {
                continue;
            }
            let shown = preview(&["--strict", "-"], objects);
            assert_eq!(shown.code, Some(0), "in {path:?}:\n{block}\n{}{}", shown.stdout, shown.stderr);
            admitted += shown.stdout.matches(": admitted").count();
        }
    }
    assert_ne!(admitted, 0);
}

/// The code that names the variables which admission or the agent gives to a program.
const INJECTING_CODE: [&str; 9] = [
    "src/agent/supervise/program/slots.rs",
    "src/agent/supervise/program/tree.rs",
    "src/contract/mpi.rs",
    "src/contract/pod.rs",
    "src/contract/serving.rs",
    "src/contract/supervisor.rs",
    "src/inject/launcher",
    "src/inject/wiring",
    "src/kinds/lws/pod.rs",
];

/// The texts between double quotes in the Rust files at these `paths`, without their unit tests.
fn string_literals(paths: &[&str]) -> BTreeSet<String> {
    let all = paths.iter().map(|path| project(path));
    let all = all.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] });
    let mut literals = BTreeSet::new();
    for path in all.filter(|path| path.extension().is_some_and(|extension| extension == "rs")) {
        let code = fs::read_to_string(path).unwrap();
        let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
        // A label selector has a value after its key.
        literals.extend(code.split('"').filter_map(|literal| literal.split('=').next()).map(str::to_owned));
    }
    literals
}

/// The names that the reference's tables have in code spans, in the first so many `columns`.
fn in_reference(columns: usize) -> BTreeSet<String> {
    let page = Page::read(&project("docs/reference.md"));
    let rows = page.prose.lines().filter_map(|line| line.strip_prefix('|'));
    let spans = rows.flat_map(|row| row.split('|').take(columns)).flat_map(|cell| cell.split('`').skip(1).step_by(2));
    spans.filter_map(|span| span.split(':').next()).map(str::to_owned).collect()
}

#[test]
fn the_reference_lists_exactly_the_annotations_and_labels_in_the_code() {
    let is_key = |text: &String| {
        let name = text.strip_prefix("rollcall.dev/").unwrap_or_default();
        !name.is_empty() && name.chars().all(|letter| letter.is_ascii_lowercase() || letter == '-')
    };
    let in_code = BTreeSet::from_iter(string_literals(&["src"]).into_iter().filter(is_key));
    assert!(in_code.contains("rollcall.dev/frameworks"));
    let listed = BTreeSet::from_iter(in_reference(1).into_iter().filter(is_key));
    let differences = Vec::from_iter(in_code.symmetric_difference(&listed));
    assert!(differences.is_empty(), "only one of the code and docs/reference.md has {differences:?}");
}

/// The names in every `env` list within `value`.
fn variables_in(value: &Value) -> Vec<&str> {
    let own = list(&value["env"]).iter().map(|variable| text(&variable["name"]));
    let children = list(value).iter().chain(value.as_object().into_iter().flat_map(|fields| fields.values()));
    own.chain(children.flat_map(variables_in)).collect()
}

#[test]
fn the_reference_lists_every_injected_variable() {
    let is_variable = |text: &String| {
        let prefix = text.split('_').next().unwrap();
        let is_name = text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        is_name && !prefix.is_empty() && prefix.chars().all(|letter| letter.is_ascii_uppercase())
    };
    let mut in_code = BTreeSet::from_iter(string_literals(&INJECTING_CODE).into_iter().filter(is_variable));
    // Admission only searches a command for this text.
    in_code.remove("RDZV_ENDPOINT");
    let listed = in_reference(2);
    let missing = Vec::from_iter(in_code.difference(&listed));
    assert!(missing.is_empty(), "docs/reference.md lacks {missing:?}");

    // The examples show whether any variable comes from other code.
    let mut injected = BTreeSet::new();
    for file in files(&project("examples")).into_iter().filter(|file| file.extension().is_some_and(|it| it == "yaml")) {
        let written = Value::from(yaml(&fs::read_to_string(&file).unwrap()));
        let pods = Value::from(yaml(&preview(&["-o", "yaml", file.to_str().unwrap()], "").success()));
        let own = variables_in(&written);
        injected.extend(variables_in(&pods).into_iter().filter(|name| !own.contains(name)).map(str::to_owned));
    }
    assert!(injected.contains("PET_NNODES"));
    // Kubernetes' Job controller sets this one.
    injected.remove("JOB_COMPLETION_INDEX");
    let unknown = Vec::from_iter(injected.difference(&in_code));
    assert!(unknown.is_empty(), "INJECTING_CODE lacks the code that injects {unknown:?}");
}

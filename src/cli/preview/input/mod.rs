//! Reading manifests as people save them: YAML or JSON, several objects to a file, and objects within Lists.

mod lines;
mod syntax;

use crate::base::yaml;
use serde_json::{Map, Value};
use std::{
    borrow::Cow,
    collections::BTreeMap,
    fmt::Display,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    rc::Rc,
};

/// An error in the input, displayed as `file:line: problem`.
#[derive(Debug, thiserror::Error)]
#[error("{file}{}: {problem}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct Error {
    file: String,
    line: Option<u64>,
    problem: String,
}

impl Error {
    fn new(file: &str, line: Option<u64>, problem: impl Display) -> Self {
        Self { file: file.to_owned(), line, problem: problem.to_string() }
    }
}

/// Every object of every file, in order. A List is replaced by its items, and an AppWrapper by its components.
pub struct Input {
    pub documents: Vec<Document>,
    /// The position of the last document with each kind, namespace and name.
    positions: BTreeMap<[String; 3], usize>,
}

/// One Kubernetes object, and where it was written.
pub struct Document {
    pub object: Value,
    /// The object's own namespace, or else the default that [`Input::read`] was given.
    pub namespace: String,
    source: Rc<Source>,
    /// Which of the source's YAML documents holds the object.
    index: usize,
    /// The path to the object within that YAML document, such as `items[2].`. Empty outside a List.
    path_prefix: String,
}

/// Text that parses as one YAML stream: a whole file, or one of several JSON objects in a file.
struct Source {
    file: String,
    text: String,
    /// How many of the file's lines come before `text`.
    lines_before: u64,
}

/// A source, and the value of each of its YAML documents.
struct Parsed {
    source: Source,
    objects: Vec<Value>,
}

impl Input {
    /// Reads `files`, where `-` is standard input. `namespace` is the default for objects that name none.
    pub fn read(files: &[PathBuf], namespace: &str) -> Result<Self, Error> {
        let mut input = Self { documents: Vec::new(), positions: BTreeMap::new() };
        for path in files {
            input.add_file(path, namespace)?;
        }
        Ok(input)
    }

    /// Finds an object by kind, namespace and name. If there are several, returns the last, as applying the files would
    /// leave it.
    pub fn find(&self, kind: &str, namespace: &str, name: &str) -> Option<&Value> {
        let position = self.positions.get(&[kind, namespace, name].map(str::to_owned))?;
        Some(&self.documents.get(*position)?.object)
    }

    /// The objects of this kind in the namespace, each with its name.
    pub fn all<'s>(&'s self, kind: &'s str, namespace: &'s str) -> impl Iterator<Item = (&'s str, &'s Value)> {
        let from_first = self.positions.range([kind, namespace, ""].map(str::to_owned)..);
        let found = from_first
            .take_while(move |([its_kind, its_namespace, _], _)| its_kind == kind && its_namespace == namespace);
        found.filter_map(|([.., name], position)| Some((name.as_str(), &self.documents.get(*position)?.object)))
    }

    fn add_file(&mut self, path: &Path, namespace: &str) -> Result<(), Error> {
        let file = if is_stdin(path) { "standard input".to_owned() } else { path.display().to_string() };
        let bytes = read_bytes(path).map_err(|error| Error::new(&file, None, error))?;
        let text = decode(&file, &bytes)?;
        for Parsed { source, objects } in parse(&file, &text)? {
            let source = Rc::new(source);
            for (index, object) in objects.into_iter().enumerate() {
                self.add(Document {
                    object,
                    namespace: namespace.to_owned(),
                    source: source.clone(),
                    index,
                    path_prefix: String::new(),
                })?;
            }
        }
        Ok(())
    }

    fn add(&mut self, mut document: Document) -> Result<(), Error> {
        let Some(kind) = document.object["kind"].as_str() else {
            return Err(document.error("", "this is not a Kubernetes object: it has no kind"));
        };
        if kind.ends_with("List") && document.object["items"].is_array() {
            let item_kind = kind.trim_end_matches("List").to_owned();
            return self.add_items(document, &item_kind);
        }
        if let Some(namespace) = document.object["metadata"]["namespace"].as_str()
            && !namespace.is_empty()
        {
            document.namespace = namespace.to_owned();
        }
        if kind == "AppWrapper" {
            return self.add_components(&document);
        }
        let name = document.object["metadata"]["name"].as_str().unwrap_or_default();
        self.positions.insert([kind, &document.namespace, name].map(str::to_owned), self.documents.len());
        self.documents.push(document);
        Ok(())
    }

    /// Adds the objects that an AppWrapper creates unchanged.
    fn add_components(&mut self, wrapper: &Document) -> Result<(), Error> {
        for (position, component) in wrapper.object["spec"]["components"].as_array().into_iter().flatten().enumerate() {
            self.add(Document {
                object: component["template"].clone(),
                namespace: wrapper.namespace.clone(),
                source: wrapper.source.clone(),
                index: wrapper.index,
                path_prefix: format!("{}spec.components[{position}].template.", wrapper.path_prefix),
            })?;
        }
        Ok(())
    }

    /// Adds a List's items. `item_kind` is `Pod` for a PodList, and empty for a plain List.
    fn add_items(&mut self, mut list: Document, item_kind: &str) -> Result<(), Error> {
        let items = list.object["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
        for (position, mut object) in items.into_iter().enumerate() {
            // The API server leaves the kind and the version out of the items of a list such as a PodList.
            if !item_kind.is_empty()
                && let Some(fields) = object.as_object_mut()
            {
                fields.entry("kind").or_insert_with(|| item_kind.into());
                fields.entry("apiVersion").or_insert_with(|| list.object["apiVersion"].clone());
            }
            self.add(Document {
                object,
                namespace: list.namespace.clone(),
                source: list.source.clone(),
                index: list.index,
                path_prefix: format!("{}items[{position}].", list.path_prefix),
            })?;
        }
        Ok(())
    }
}

impl Document {
    /// An error at the line of `field`: a path such as `spec.containers[0].name`, or empty for the whole object.
    pub fn error(&self, field: &str, problem: impl Display) -> Error {
        let path = format!("{}{field}", self.path_prefix);
        let line_in_source = lines::find(&self.source.text, self.index, &path).unwrap_or(1);
        let problem = if field.is_empty() { problem.to_string() } else { format!("{field}: {problem}") };
        Error::new(&self.source.file, Some(self.source.lines_before + line_in_source), problem)
    }
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    if !is_stdin(path) {
        return fs::read(path);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Parses a file. YAML is a superset of JSON, except for concatenated objects as `jq` prints them, so those are tried
/// first.
fn parse(file: &str, text: &str) -> Result<Vec<Parsed>, Error> {
    let not_json = match parse_json_objects(file, text) {
        Ok(parsed) => return Ok(parsed),
        Err(not_json) => not_json,
    };
    match yaml::documents(text) {
        Ok(objects) => {
            let source = Source { file: file.to_owned(), text: text.to_owned(), lines_before: 0 };
            Ok(vec![Parsed { source, objects }])
        }
        // A file that starts with several JSON objects was meant as JSON, so JSON's error is the helpful one.
        Err(_) if not_json.objects_before > 1 => {
            Err(Error::new(file, Some(not_json.error.line() as u64), syntax::json_message(&not_json.error)))
        }
        Err(error) => {
            Err(Error::new(file, error.location().map(|location| location.line()), syntax::yaml_message(&error, text)))
        }
    }
}

/// Why a file is not a series of JSON objects.
struct NotJson {
    error: serde_json::Error,
    /// How many objects were read before the error.
    objects_before: usize,
}

/// Parses concatenated JSON objects. Each becomes a separate source, so that it can be parsed again as YAML.
fn parse_json_objects(file: &str, text: &str) -> Result<Vec<Parsed>, NotJson> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Map<String, Value>>();
    let mut parsed = Vec::new();
    let mut start = 0;
    let mut lines_before = 0;
    while let Some(object) = stream.next() {
        let object = object.map_err(|error| NotJson { error, objects_before: parsed.len() })?;
        let end = stream.byte_offset();
        let source = Source { file: file.to_owned(), text: text[start..end].to_owned(), lines_before };
        start = end;
        lines_before += count_newlines(&source.text);
        parsed.push(Parsed { source, objects: vec![object.into()] });
    }
    Ok(parsed)
}

/// Decodes UTF-8, or UTF-16 with a byte order mark, which is what a redirection in Windows PowerShell writes.
fn decode<'a>(file: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>, Error> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if !is_malformed {
        return Ok(text);
    }
    let line = count_newlines(text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default()) + 1;
    Err(Error::new(file, Some(line), format_args!("this is not {}: save the file as UTF-8", encoding.name())))
}

fn count_newlines(text: &str) -> u64 {
    text.matches('\n').count() as u64
}

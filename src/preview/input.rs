//! Manifests as people save them, and the way back from a field to its line.

use crate::yaml;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;
use std::{
    fmt, fs,
    io::{self, Read},
    path::{Path, PathBuf},
    rc::Rc,
};

#[derive(Debug, thiserror::Error)]
#[error("{file}{}: {problem}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct Error {
    file: String,
    line: Option<u64>,
    problem: String,
}

/// Every object of every file, with Lists opened.
pub struct Input {
    pub documents: Vec<Document>,
}

pub struct Document {
    pub object: Value,
    pub namespace: String,
    source: Rc<Source>,
    /// Which of the source's documents this is, and the path to it within any Lists.
    position: usize,
    path: String,
}

/// A stretch of a file that is one YAML stream.
struct Source {
    file: String,
    text: String,
    lines_before: u64,
}

impl Input {
    pub fn read(files: &[PathBuf], namespace: &str) -> Result<Self, Error> {
        let mut input = Self { documents: Vec::new() };
        for path in files {
            let file = if path == Path::new("-") { "standard input".to_owned() } else { path.display().to_string() };
            let text = read_text(path).map_err(|(line, problem)| Error { file: file.clone(), line, problem })?;
            for (source, objects) in parse(&file, &text)? {
                let source = Rc::new(source);
                for (position, object) in objects.into_iter().enumerate() {
                    let namespace = namespace.to_owned();
                    input.add(Document { object, namespace, source: source.clone(), position, path: String::new() })?;
                }
            }
        }
        Ok(input)
    }

    fn add(&mut self, mut document: Document) -> Result<(), Error> {
        let Some(kind) = document.object["kind"].as_str() else {
            return Err(document.error("", "this is not a Kubernetes object: it has no kind"));
        };
        if !(kind.ends_with("List") && document.object["items"].is_array()) {
            if let Some(own) = document.object["metadata"]["namespace"].as_str().filter(|own| !own.is_empty()) {
                document.namespace = own.to_owned();
            }
            self.documents.push(document);
            return Ok(());
        }
        // The API server leaves the kind out of the items of a PodList.
        let inherited =
            [("kind", kind.trim_end_matches("List").into()), ("apiVersion", document.object["apiVersion"].clone())];
        let items = document.object["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
        for (at, mut object) in items.into_iter().enumerate() {
            for (key, value) in inherited.iter().filter(|_| inherited[0].1 != "") {
                object.as_object_mut().map(|fields| fields.entry(*key).or_insert_with(|| value.clone()));
            }
            let (namespace, source, path) =
                (document.namespace.clone(), document.source.clone(), format!("{}items[{at}].", document.path));
            self.add(Document { object, namespace, source, path, position: document.position })?;
        }
        Ok(())
    }
}

impl Document {
    /// An error at the line of `field`, a path such as `spec.containers[0].name`.
    pub fn error(&self, field: &str, problem: impl fmt::Display) -> Error {
        let trees = yaml::documents::<Spanned<Lines>>(&self.source.text).unwrap_or_default();
        let line = trees.get(self.position).map(|tree| line_of(tree, &format!("{}{field}", self.path)));
        Error {
            file: self.source.file.clone(),
            line: Some(self.source.lines_before + line.unwrap_or(1)),
            problem: if field.is_empty() { problem.to_string() } else { format!("{field}: {problem}") },
        }
    }
}

/// UTF-8, or the UTF-16 that a redirection in Windows PowerShell writes.
fn read_text(path: &Path) -> Result<String, (Option<u64>, String)> {
    let mut bytes = Vec::new();
    let read = if path == Path::new("-") {
        io::stdin().read_to_end(&mut bytes)
    } else {
        fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes))
    };
    read.map_err(|error| (None, error.to_string()))?;

    let utf16 = |units: &[u8], decode: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = units.as_chunks().0.iter().copied().map(decode).collect();
        String::from_utf16(&units).map_err(|error| (None, error.to_string()))
    };
    match bytes.as_slice() {
        [0xff, 0xfe, units @ ..] => utf16(units, u16::from_le_bytes),
        [0xfe, 0xff, units @ ..] => utf16(units, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, text @ ..] | text => str::from_utf8(text).map(str::to_owned).map_err(|error| {
            (Some(newlines(&text[..error.valid_up_to()]) + 1), "this is not UTF-8: save the file as UTF-8".to_owned())
        }),
    }
}

fn newlines(text: &[u8]) -> u64 {
    text.iter().filter(|byte| **byte == b'\n').count() as u64
}

/// JSON is YAML, except for several objects in a row, as `jq` prints them.
fn parse(file: &str, text: &str) -> Result<Vec<(Source, Vec<Value>)>, Error> {
    let source = |text: &str, lines_before: u64| Source { file: file.to_owned(), text: text.to_owned(), lines_before };
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<serde_json::Map<String, Value>>();
    let (mut parsed, mut start, mut lines_before) = (Vec::new(), 0, 0);
    let json_error = loop {
        match stream.next() {
            None => return Ok(parsed),
            Some(Err(error)) => break error,
            Some(Ok(object)) => {
                let part = &text[start..stream.byte_offset()];
                parsed.push((source(part, lines_before), vec![object.into()]));
                (start, lines_before) = (stream.byte_offset(), lines_before + newlines(part.as_bytes()));
            }
        }
    };
    match yaml::documents(text) {
        Ok(objects) => Ok(vec![(source(text, 0), objects)]),
        Err(_) if parsed.len() > 1 => {
            Err(Error { file: file.to_owned(), line: Some(json_error.line() as u64), problem: json_error.to_string() })
        }
        Err(error) => {
            Err(Error { file: file.to_owned(), line: error.location().map(|at| at.line()), problem: error.to_string() })
        }
    }
}

/// A document's shape with the line of each part: a map's entries by key, a list's by `[position]`.
struct Lines(Vec<(String, Spanned<Lines>)>);

/// Keys can hold dots, so the path is matched against the keys rather than split.
fn line_of(tree: &Spanned<Lines>, path: &str) -> u64 {
    let path = path.trim_start_matches('.');
    let children = tree.value.0.iter().filter_map(|(key, child)| Some((child, path.strip_prefix(key)?)));
    let closest =
        children.filter(|(_, rest)| rest.is_empty() || rest.starts_with(['.', '['])).min_by_key(|(_, rest)| rest.len());
    closest.map_or(tree.referenced.line(), |(child, rest)| line_of(child, rest))
}

impl<'de> Deserialize<'de> for Lines {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Lines(Vec::new()))
    }
}

macro_rules! leaves {
    ($($visit:ident($($value:ty)?)),*) => { $(fn $visit<E>(self $(, _: $value)?) -> Result<Self, E> { Ok(self) })* };
}

impl<'de> Visitor<'de> for Lines {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    leaves!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<S: SeqAccess<'de>>(mut self, mut items: S) -> Result<Self, S::Error> {
        while let Some(item) = items.next_element()? {
            self.0.push((format!("[{}]", self.0.len()), item));
        }
        Ok(self)
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut entries: M) -> Result<Self, M::Error> {
        while let Some(entry) = entries.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

//! Splits an API server response into objects as it streams in, and limits the memory that each object uses.
//!
//! A JSON decoder needs a whole page of a list, and builds every field before any can be dropped. The splitter makes a
//! single pass over the bytes. It holds one object at a time, as compact JSON, without the fields that Rollcall never
//! reads.

/// A field of up to this size is kept regardless of the limit, so that a truncated object keeps its name and owner.
const SMALL_FIELD_BYTES: usize = 64 << 10;

/// How the objects are laid out in a response.
#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    /// `OBJECT`
    Single,
    /// `{"type": "ADDED", "object": OBJECT}`, again and again
    Watch,
    /// `{"metadata": {...}, "items": [OBJECT, OBJECT]}`
    List,
}

/// A part of a reply.
pub enum Piece {
    Object(RawObject),
    /// The enclosing list or watch event, with `0` in place of each object. The envelope is returned after its objects.
    Envelope(Vec<u8>),
}

/// One object, without its `apiVersion`, `kind`, `managedFields` and kubectl's last-applied annotation.
#[derive(Default)]
pub struct RawObject {
    pub json: Vec<u8>,
    /// An estimate of the object's fields and items: the number of maps plus the number of commas.
    pub values: usize,
    /// Whether large fields were dropped to keep the object within the size limit.
    pub is_truncated: bool,
}

/// The parser state that is carried from one chunk of a response to the next.
pub struct JsonSplitter {
    framing: Framing,
    max_bytes: usize,
    lexer: Lexer,
    envelope: Vec<u8>,
    /// The opening brackets of the envelope that have yet to be closed.
    open: Vec<u8>,
    object: Option<Partial>,
}

impl JsonSplitter {
    /// Creates a splitter that truncates objects larger than `max_bytes`.
    pub fn new(framing: Framing, max_bytes: usize) -> Self {
        Self { framing, max_bytes, lexer: Lexer::default(), envelope: Vec::new(), open: Vec::new(), object: None }
    }

    /// Consumes `input` up to the end of the next piece, or else all of it.
    pub fn next(&mut self, input: &mut &[u8]) -> Option<Piece> {
        while let Some(token) = self.lexer.next(input) {
            if self.object.is_none() && matches!(token, Token::Open(b'{')) && self.expects_object() {
                self.object = Some(Partial::default());
            }
            let piece = match &mut self.object {
                Some(object) => object.push(token, self.max_bytes).then(|| self.end_object()).flatten(),
                None => self.push_to_envelope(token),
            };
            if piece.is_some() {
                return piece;
            }
        }
        None
    }

    fn expects_object(&self) -> bool {
        match self.framing {
            Framing::Single => self.open.is_empty(),
            Framing::Watch => self.open == b"{",
            Framing::List => self.open == b"{[",
        }
    }

    fn end_object(&mut self) -> Option<Piece> {
        self.envelope.push(b'0');
        self.object.take().map(|object| Piece::Object(object.raw))
    }

    fn push_to_envelope(&mut self, token: Token<'_>) -> Option<Piece> {
        token.write(&mut self.envelope);
        match token {
            Token::Open(bracket) => self.open.push(bracket),
            Token::Close(_) if self.open.pop().is_some() && self.open.is_empty() => {
                return Some(Piece::Envelope(std::mem::take(&mut self.envelope)));
            }
            _ => {}
        }
        None
    }
}

/// An object that has only partly arrived.
#[derive(Default)]
struct Partial {
    raw: RawObject,
    /// How many brackets are open.
    depth: usize,
    /// Where the current field began, in each open map whose fields can be left out: the object, its metadata, and
    /// its annotations.
    fields: Vec<usize>,
    /// Whether the next map is one of the maps tracked in `fields`.
    descends: bool,
    /// Whether the current field of the innermost tracked map is being dropped.
    is_skipping: bool,
}

impl Partial {
    /// Returns whether the object has ended.
    fn push(&mut self, token: Token<'_>, max_bytes: usize) -> bool {
        let descends = std::mem::take(&mut self.descends) || self.depth == 0;
        let is_between_fields = self.depth == self.fields.len();
        match token {
            Token::Open(_) => self.depth += 1,
            Token::Close(_) => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        match token {
            Token::Open(b'{') if descends => {
                self.keep(token);
                self.fields.push(self.raw.json.len());
            }
            Token::Close(_) if is_between_fields => {
                self.is_skipping = false;
                self.fields.pop();
                self.keep(token);
            }
            Token::Comma if is_between_fields => self.begin_field(),
            _ if self.is_skipping => {}
            Token::Colon if is_between_fields => self.end_key(),
            _ => {
                self.keep(token);
                if self.raw.json.len() > max_bytes {
                    self.truncate();
                }
            }
        }
        self.depth == 0
    }

    fn keep(&mut self, token: Token<'_>) {
        self.raw.values += usize::from(matches!(token, Token::Open(b'{') | Token::Comma));
        token.write(&mut self.raw.json);
    }

    fn begin_field(&mut self) {
        self.is_skipping = false;
        self.fields.pop();
        self.fields.push(self.raw.json.len());
        if !self.raw.json.ends_with(b"{") {
            self.keep(Token::Comma);
        }
    }

    fn end_key(&mut self) {
        let field = &self.raw.json[self.fields.last().copied().unwrap_or_default()..];
        match (self.depth, field.strip_prefix(b",").unwrap_or(field)) {
            (1, br#""apiVersion""# | br#""kind""#)
            | (2, br#""managedFields""#)
            | (3, br#""kubectl.kubernetes.io/last-applied-configuration""#) => return self.skip_field(),
            (1, br#""metadata""#) | (2, br#""annotations""#) => self.descends = true,
            _ => {}
        }
        self.keep(Token::Colon);
    }

    /// Leaves out the current field of the metadata, or else of the object, unless it is small.
    fn truncate(&mut self) {
        let level = self.fields.len().min(2);
        if self.fields[..level].last().is_some_and(|start| self.raw.json.len() - start > SMALL_FIELD_BYTES) {
            self.fields.truncate(level);
            self.raw.is_truncated = true;
            self.skip_field();
        }
    }

    fn skip_field(&mut self) {
        self.raw.json.truncate(self.fields.last().copied().unwrap_or_default());
        self.is_skipping = true;
    }
}

#[derive(Clone, Copy)]
enum Token<'a> {
    Open(u8),
    Close(u8),
    Comma,
    Colon,
    /// Part or all of a string, a number or a literal such as `true`.
    Text(&'a [u8]),
}

impl Token<'_> {
    fn write(self, json: &mut Vec<u8>) {
        match self {
            Self::Open(bracket) | Self::Close(bracket) => json.push(bracket),
            Self::Comma => json.push(b','),
            Self::Colon => json.push(b':'),
            Self::Text(text) => json.extend_from_slice(text),
        }
    }
}

/// Separates JSON punctuation from text, and drops whitespace. Validating the JSON is left to the decoder.
#[derive(Default)]
struct Lexer {
    is_in_string: bool,
    is_escaped: bool,
}

impl Lexer {
    fn next<'a>(&mut self, input: &mut &'a [u8]) -> Option<Token<'a>> {
        if self.is_in_string {
            return (!input.is_empty()).then(|| self.rest_of_string(input, 0));
        }
        *input = input.trim_ascii_start();
        let (&first, rest) = input.split_first()?;
        let token = match first {
            b'"' => return Some(self.rest_of_string(input, 1)),
            b'{' | b'[' => Token::Open(first),
            b'}' | b']' => Token::Close(first),
            b',' => Token::Comma,
            b':' => Token::Colon,
            _ => Token::Text(&input[..1]),
        };
        *input = rest;
        Some(token)
    }

    /// Takes `input` up to the first closing quote from position `end` on, or else all of it.
    fn rest_of_string<'a>(&mut self, input: &mut &'a [u8], mut end: usize) -> Token<'a> {
        self.is_in_string = true;
        while self.is_in_string && end < input.len() {
            match input[end] {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = true,
                b'"' => self.is_in_string = false,
                _ => {}
            }
            end += 1;
        }
        let (text, rest) = input.split_at(end);
        *input = rest;
        Token::Text(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    /// Splits `text`, fed in chunks of this length. A truncated object is marked with the field `cut`.
    fn pieces(framing: Framing, text: &str, chunk: usize) -> Vec<Value> {
        let mut splitter = JsonSplitter::new(framing, 200_000);
        let mut pieces = Vec::new();
        for mut input in text.as_bytes().chunks(chunk) {
            while let Some(piece) = splitter.next(&mut input) {
                let (json, is_truncated) = match piece {
                    Piece::Object(object) => (object.json, object.is_truncated),
                    Piece::Envelope(json) => (json, false),
                };
                assert!(json.capacity() < 600_000);
                let mut piece: Value = serde_json::from_slice(&json).unwrap();
                json_patch::merge(&mut piece, &json!({"cut": is_truncated.then_some(true)}));
                pieces.push(piece);
            }
        }
        pieces
    }

    #[test]
    fn only_unused_fields_are_dropped_for_any_chunk_size() {
        let last_applied = "kubectl.kubernetes.io/last-applied-configuration";
        let spec = json!({"kind": "é\\\"}],:{\\", "metadata": {"managedFields": [[], {}, -1.5e3, true, null]}});
        let stored = |annotations: Value| {
            let metadata = json!({"annotations": annotations, "managedFields": [{"f:a": {".": {}}}], "name": "n"});
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        };
        let kept = |annotations: Value| json!({"metadata": {"annotations": annotations, "name": "n"}, "spec": spec});
        let items = [stored(json!({last_applied: "{\"a\":"})), stored(json!({"a": "", last_applied: "", "z": "{"}))];
        let [first, second] = [kept(json!({})), kept(json!({"a": "", "z": "{"}))];
        let list = json!({"items": items, "metadata": {"continue": "c", "more": {}}});
        let event = json!({"type": "ADDED", "object": items[0]});

        for chunk in 1..40 {
            let page = json!({"items": [0, 0], "metadata": list["metadata"]});
            assert_eq!(pieces(Framing::List, &format!("{list:#}"), chunk), [first.clone(), second.clone(), page]);
            let one = [first.clone(), json!({"type": "ADDED", "object": 0})];
            assert_eq!(pieces(Framing::Watch, &format!("{event}\n{event}\n"), chunk), [one.clone(), one].concat());
            assert_eq!(pieces(Framing::Single, &items[1].to_string(), chunk), std::slice::from_ref(&second));
        }
    }

    #[test]
    fn an_object_over_the_limit_loses_the_large_field_and_keeps_its_name() {
        let small = json!({"metadata": {"name": "n", "ownerReferences": [{"uid": "u"}]}, "status": {"a": 1}});
        let long = "x".repeat(1_000_000);
        for large in [
            json!({"data": {"a": long}}),
            json!({"spec": {"tolerations": vec![json!({}); 400_000]}}),
            json!({"metadata": {"annotations": {"a": "b", "c": long}}}),
            json!({"metadata": {"labels": {&long: ""}}}),
            json!({"metadata": {"zzz": vec![json!([]); 400_000]}}),
        ] {
            let [mut stored, mut expected] = [small.clone(), small.clone()];
            json_patch::merge(&mut stored, &large);
            expected["cut"] = true.into();
            let found = pieces(Framing::List, &json!({"items": [stored, small]}).to_string(), 16_000);
            assert_eq!(found[..2], [expected, small.clone()]);
        }
    }
}

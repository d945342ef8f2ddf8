//! Splits a shell script into words and operators, and a word into its parts.

/// The characters that end a word unless they are quoted.
const DELIMITERS: [char; 9] = [' ', '\t', '\n', ';', '&', '|', '<', '>', ')'];

pub enum Token<'a> {
    Word(Word<'a>),
    /// A word with an unclosed quote or bracket, which extends to the end of the script.
    Unclosed(Word<'a>),
    /// An operator such as `>` or `2>&`. The next word is its target.
    Redirection,
    /// `<<` or, if it `strips_tabs`, `<<-`. The next word is its delimiter.
    HereDocument {
        strips_tabs: bool,
    },
    Separator(Separator),
    /// Ends a command like [`Separator::End`]. The bodies of the line's here-documents follow.
    Newline,
}

/// The operator that ends a simple command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Separator {
    And,
    Or,
    Pipe,
    Background,
    /// Any other operator, or the end of a line.
    End,
}

/// A word as it is written, before quote removal and expansion.
#[derive(Clone, Copy)]
pub struct Word<'a>(&'a str);

pub enum Part<'a> {
    /// Text that stands for itself, without its quotes and escapes.
    Literal(&'a str),
    /// `$NAME` or `${NAME}`. In `${NAME:-text}`, the `operator` is `:-text`.
    Variable { name: &'a str, operator: &'a str, is_quoted: bool },
    /// A command substitution, arithmetic, a subshell, an array or a special parameter such as `$@`.
    Opaque,
}

impl<'a> Word<'a> {
    pub fn text(self) -> &'a str {
        self.0
    }

    /// The word without its quotes. Every expansion becomes a `$`.
    pub fn unquoted(self) -> String {
        self.parts().map(|part| if let Part::Literal(text) = part { text } else { "$" }).collect()
    }

    pub fn parts(self) -> impl Iterator<Item = Part<'a>> {
        let mut lexer = Lexer::new(self.0);
        std::iter::from_fn(move || lexer.next_part())
    }
}

pub struct Lexer<'a> {
    rest: &'a str,
    in_double_quotes: bool,
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        while self.take(" ") || self.take("\t") || self.take("\\\n") {}
        if self.take("#") {
            self.rest = self.rest.trim_start_matches(|next| next != '\n');
        }
        (!self.rest.is_empty()).then(|| self.next_operator().unwrap_or_else(|| self.next_word()))
    }
}

impl<'a> Lexer<'a> {
    pub fn new(script: &'a str) -> Self {
        Self { rest: script, in_double_quotes: false }
    }

    /// Skips lines up to and including the `delimiter`. Returns `None` if no line is the delimiter.
    pub fn skip_here_document(&mut self, delimiter: &str, strips_tabs: bool) -> Option<()> {
        while !self.rest.is_empty() {
            let line = self.take_until('\n').unwrap_or_else(|| std::mem::take(&mut self.rest));
            if delimiter == if strips_tabs { line.trim_start_matches('\t') } else { line } {
                return Some(());
            }
        }
        None
    }

    fn next_operator(&mut self) -> Option<Token<'a>> {
        if self.take("\n") {
            return Some(Token::Newline);
        }
        // A redirection may start with the number of a file descriptor, or with `&` for both outputs.
        let after_descriptor = self.rest.trim_start_matches(|next: char| next.is_ascii_digit());
        if let Some(rest) = after_descriptor.strip_prefix("<<") {
            self.rest = rest;
            let is_here_string = self.take("<");
            return Some(if is_here_string {
                Token::Redirection
            } else {
                Token::HereDocument { strips_tabs: self.take("-") }
            });
        }
        if let Some(rest) = after_descriptor.strip_prefix(['<', '>']).or_else(|| self.rest.strip_prefix("&>")) {
            self.rest = rest.trim_start_matches(['>', '&', '|']);
            return Some(Token::Redirection);
        }
        // `()` ends a function's name, and the body is then a block like any other.
        let ends = [";", ")", "()"].map(|operator| (operator, Separator::End));
        let mut operators =
            [("&&", Separator::And), ("||", Separator::Or), ("|", Separator::Pipe), ("&", Separator::Background)]
                .into_iter()
                .chain(ends);
        operators.find(|(operator, _)| self.take(operator)).map(|(_, separator)| Token::Separator(separator))
    }

    fn next_word(&mut self) -> Token<'a> {
        let start = self.rest;
        while self.in_double_quotes || !self.is_at_end_of_word() {
            if self.next_part().is_none() {
                self.rest = "";
                return Token::Unclosed(Word(start));
            }
        }
        Token::Word(Word(start.strip_suffix(self.rest).unwrap_or(start)))
    }

    fn is_at_end_of_word(&self) -> bool {
        self.rest.is_empty() || self.rest.starts_with(DELIMITERS) || self.rest.starts_with("()")
    }

    /// Returns `None` at the end of the text, and for a part that is not closed.
    fn next_part(&mut self) -> Option<Part<'a>> {
        Some(match self.take_char()? {
            "\\" if self.take("\n") => Part::Literal(""),
            "\\" if self.in_double_quotes && !self.rest.starts_with(['$', '`', '"', '\\']) => Part::Literal("\\"),
            "\\" => Part::Literal(self.take_char()?),
            "\"" => {
                self.in_double_quotes = !self.in_double_quotes;
                Part::Literal("")
            }
            "`" => self.take_until('`').and(Some(Part::Opaque))?,
            "$" => self.take_expansion()?,
            "'" if !self.in_double_quotes => Part::Literal(self.take_until('\'')?),
            "(" if !self.in_double_quotes => self.take_nested('(', ')').and(Some(Part::Opaque))?,
            other => Part::Literal(other),
        })
    }

    /// Reads what follows a `$`.
    fn take_expansion(&mut self) -> Option<Part<'a>> {
        if self.take("(") {
            return self.take_nested('(', ')').and(Some(Part::Opaque));
        }
        let (name, operator) = if self.take("{") {
            split_name(self.take_nested('{', '}')?)
        } else {
            let name;
            (name, self.rest) = split_name(self.rest);
            (name, "")
        };
        let is_quoted = self.in_double_quotes;
        Some(if name.is_empty() { Part::Opaque } else { Part::Variable { name, operator, is_quoted } })
    }

    fn take_char(&mut self) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(self.rest.chars().next()?.len_utf8())?;
        Some(taken)
    }

    fn take(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn take_until(&mut self, end: char) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_once(end)?;
        Some(taken)
    }

    /// Takes the text up to the `close` that matches the `open` that was just taken.
    fn take_nested(&mut self, open: char, close: char) -> Option<&'a str> {
        let mut depth = 1_usize;
        let taken;
        (taken, self.rest) = self.rest.split_once(|next: char| {
            depth = depth + usize::from(next == open) - usize::from(next == close);
            depth == 0
        })?;
        Some(taken)
    }
}

/// Splits `text` into the variable name that it starts with, and the rest.
pub fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|next: char| !next.is_ascii_alphanumeric() && next != '_').unwrap_or(text.len()))
}

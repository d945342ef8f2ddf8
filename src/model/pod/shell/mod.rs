//! Reads the shell scripts in a pod's commands. This module knows only their syntax, and expands no variable.
//!
//! Scripts are tenant input, so reading takes linear time, and its recursion does not follow a script's nesting.
//! General shell parsers give neither guarantee, and a stack overflow would abort the webhook.

mod lexer;

pub use lexer::{Part, Separator, Word, split_name};

use lexer::{Lexer, Token};

/// How many levels of quoted or nested scripts [`words`] reads as scripts. Deeper text is only split at whitespace.
const MAX_NESTING: usize = 8;

/// A program or a builtin, such as `set` or `trap`, with its arguments.
pub struct SimpleCommand<'a> {
    /// Without leading reserved words and without redirections. Empty for a lone reserved word such as `fi`.
    /// The header of a `for`, `case` or `function` counts as a command, and so does a pattern of a `case`.
    pub words: Vec<Word<'a>>,
    pub context: Context,
    /// Whether the command directly follows `while`.
    pub follows_while: bool,
    pub has_here_document: bool,
    /// The operator that follows the command.
    pub separator: Separator,
}

/// Where a command is, relative to the compound commands of its script.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Context {
    TopLevel,
    /// In the condition of an `if`, `elif`, `while` or `until`, at any depth. The script handles a failure here.
    Condition,
    /// In a branch, a loop body, a function or a `{ }` group.
    Body,
}

/// The simple commands of a script, in order. Subshells and command substitutions stay unread, each as part of a word.
///
/// The bodies of here-documents are skipped. Returns `None` if a quote, a bracket or a here-document is not closed.
pub fn commands(script: &str) -> Option<Vec<SimpleCommand<'_>>> {
    let mut commands = Vec::new();
    let mut blocks = Blocks::default();
    let mut words = Vec::new();
    let mut lexer = Lexer::new(script);
    // The delimiters of this line's here-documents.
    let mut here_documents = Vec::new();
    let (mut follows_redirection, mut has_here_document) = (false, false);
    loop {
        let token = lexer.next();
        let is_target = std::mem::replace(&mut follows_redirection, matches!(token, Some(Token::Redirection)));
        let separator = match token {
            Some(Token::Unclosed(_)) => return None,
            Some(Token::Redirection) => continue,
            Some(Token::Word(word)) => {
                words.extend((!is_target).then_some(word));
                continue;
            }
            Some(Token::HereDocument { strips_tabs }) => {
                let Token::Word(delimiter) = lexer.next()? else { return None };
                here_documents.push((delimiter.unquoted(), strips_tabs));
                has_here_document = true;
                continue;
            }
            Some(Token::Separator(separator)) => separator,
            Some(Token::Newline) | None => {
                for (delimiter, strips_tabs) in here_documents.drain(..) {
                    lexer.skip_here_document(&delimiter, strips_tabs)?;
                }
                Separator::End
            }
        };
        if !words.is_empty() {
            let follows_while = words.first().is_some_and(|first: &Word<'_>| first.text() == "while");
            let words = blocks.skip_reserved_words(std::mem::take(&mut words));
            let has_here_document = std::mem::take(&mut has_here_document);
            commands.push(SimpleCommand {
                words,
                context: blocks.context(),
                follows_while,
                has_here_document,
                separator,
            });
        }
        if token.is_none() {
            return Some(commands);
        }
    }
}

/// Every word of `text` as it is written, quotes included, without comments and operators.
///
/// Unlike [`commands`], this accepts any text. It also looks into quotes, subshells and here-documents, because any
/// of them may hold a script or a list of flags.
pub fn words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    collect_words(text, MAX_NESTING, &mut words);
    words
}

fn collect_words<'a>(text: &'a str, levels_left: usize, words: &mut Vec<&'a str>) {
    let Some(levels_left) = levels_left.checked_sub(1) else { return words.extend(text.split_whitespace()) };
    for token in Lexer::new(text) {
        let (Token::Word(word) | Token::Unclosed(word)) = token else { continue };
        // Whitespace in a word is inside quotes or brackets, so what follows it is read as a script of its own.
        let (first, nested) = word.text().split_once(char::is_whitespace).unwrap_or((word.text(), ""));
        words.push(first);
        collect_words(nested, levels_left, words);
    }
}

/// The compound commands that are open, outermost first, each with the context of the commands in it.
#[derive(Default)]
struct Blocks(Vec<Context>);

impl Blocks {
    fn context(&self) -> Context {
        self.0.last().copied().unwrap_or(Context::TopLevel)
    }

    /// Opens and closes blocks for the reserved words that a command starts with, and returns the remaining words.
    fn skip_reserved_words<'a>(&mut self, words: Vec<Word<'a>>) -> Vec<Word<'a>> {
        let words: Vec<_> = words.into_iter().skip_while(|word| self.apply(word.text())).collect();
        if words.first().is_some_and(|first| ["for", "case", "function"].contains(&first.text())) {
            self.open(Context::Body);
        }
        words
    }

    /// Returns whether `word` is a reserved word that can precede a command.
    fn apply(&mut self, word: &str) -> bool {
        match word {
            "if" | "while" | "until" => self.open(Context::Condition),
            "{" => self.open(Context::Body),
            "elif" => self.switch_to(Context::Condition),
            "then" | "else" | "do" => self.switch_to(Context::Body),
            "fi" | "done" | "esac" | "}" => drop(self.0.pop()),
            _ => return false,
        }
        true
    }

    fn open(&mut self, context: Context) {
        self.0.push(if self.context() == Context::Condition { Context::Condition } else { context });
    }

    fn switch_to(&mut self, context: Context) {
        if self.0.pop().is_some() {
            self.open(context);
        }
    }
}

#[cfg(test)]
mod tests;

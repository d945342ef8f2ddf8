//! Parses a program's flags the way the program itself would.

/// How to find the end of a launcher's own flags, where the command that it launches begins.
#[derive(Clone, Copy)]
pub enum Syntax {
    /// All arguments belong to the program itself.
    Own,
    /// The flags end at the first positional argument. Every flag takes a value, except the listed switches.
    Switches(&'static [&'static str]),
    /// The flags end at the first positional argument. Flags in the first list take one value, flags in the second take
    /// two, and all others take none.
    Values(&'static [&'static str], &'static [&'static str]),
}

/// The flags that a program is given.
pub struct Flags<'a> {
    /// Each flag as it is written, with its value. The value of a switch is empty.
    given: Vec<(&'a str, &'a str)>,
    /// Whether an argument that could not be expanded may contain more flags.
    pub may_have_more: bool,
}

impl<'a> Flags<'a> {
    /// The flags of a program that is not visible in the command.
    pub const HIDDEN: Self = Self { given: Vec::new(), may_have_more: true };

    pub fn parse(arguments: &'a [String], syntax: Syntax) -> Self {
        let mut flags = Self { given: Vec::new(), may_have_more: false };
        let mut words = arguments.iter().map(String::as_str).peekable();
        while let Some(word) = words.next_if(|word| *word != "--") {
            let is_among = |names: &[&str]| names.iter().any(|name| matches_flag(word, name));
            if !word.starts_with('-') {
                flags.may_have_more |= word.starts_with('$');
                if matches!(syntax, Syntax::Own) {
                    continue;
                }
                break;
            }
            if let Some(flag) = word.split_once('=') {
                flags.given.push(flag);
                continue;
            }
            let value = match syntax {
                Syntax::Own => words.next_if(|next| !next.starts_with(['-', '$'])),
                Syntax::Switches(switches) if !is_among(switches) => words.next(),
                Syntax::Values(one, _) if is_among(one) => words.next(),
                Syntax::Values(_, two) if is_among(two) => words.nth(1),
                Syntax::Switches(_) | Syntax::Values(..) => None,
            };
            flags.given.push((word, value.unwrap_or_default()));
        }
        flags
    }

    /// The last flag with one of these `names`, as it is written, and its value.
    pub fn get(&self, names: &[&str]) -> Option<(&'a str, &'a str)> {
        self.given.iter().rev().find(|(given, _)| names.iter().any(|name| matches_flag(given, name))).copied()
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.get(names).is_some()
    }

    /// A flag that contains a space, and so was probably meant to be several arguments.
    pub fn flag_with_space(&self) -> Option<&'a str> {
        self.given.iter().map(|(flag, _)| *flag).find(|flag| flag.trim_end().contains(' '))
    }
}

/// Whether `given` is the flag `name`. Python's argparse accepts a prefix of a long flag, and these programs accept `_`
/// for `-`.
fn matches_flag(given: &str, name: &str) -> bool {
    let Some(stem) = name.trim_start_matches('-').get(..given.trim_start_matches('-').len()) else { return false };
    let is_full_name = stem.len() == name.trim_start_matches('-').len();
    let is_same = |(given, wanted): (u8, u8)| given == wanted || (given, wanted) == (b'_', b'-');
    (is_full_name || (given.starts_with("--") && stem.len() > 1))
        && given.trim_start_matches('-').bytes().zip(stem.bytes()).all(is_same)
}

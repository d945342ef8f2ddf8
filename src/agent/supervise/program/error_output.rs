//! Choosing what to keep of a failed program's output.
//!
//! The end alone would often miss the line that matters: torchrun prints up to 4 KB after a rank's exception, and the
//! pod's other ranks add their own tracebacks.

const TRACEBACK: &str = "Traceback (most recent call last):";
const GAP: &str = "...\n";
/// A pod has up to 8 ranks as a rule, and an exception may have a cause.
const MOST_EXCEPTIONS: usize = 16;
const LONGEST_LINE: usize = 240;

/// At most `room` bytes: the end of `output`, after the line of each Python exception that comes shortly before it.
pub fn of(output: &str, room: usize) -> String {
    if output.len() <= room {
        return output.to_owned();
    }
    let mut words = String::new();
    let end_begins = output.len() - room / 2;
    let exceptions = exceptions(output);
    let latest = exceptions.iter().skip(exceptions.len().saturating_sub(MOST_EXCEPTIONS));
    for (_, line) in latest.filter(|(position, _)| *position < end_begins) {
        let (line, _) = line.split_at(line.floor_char_boundary(LONGEST_LINE));
        if words.len() + line.len() + "\n".len() + GAP.len() <= room / 2 {
            words.extend([line, "\n"]);
        }
    }
    if !words.is_empty() {
        words.push_str(GAP);
    }
    // With the byte before it, which may end a line.
    let (_, end) = output.split_at(output.ceil_char_boundary(output.len() - (room - words.len()) - 1));
    let whole_lines = end.split_once('\n').map(|(_, rest)| rest).filter(|rest| rest.len() >= room / 2);
    let (_, cut) = end.split_at(end.ceil_char_boundary(1));
    words + whole_lines.unwrap_or(cut)
}

/// The line that ends each traceback, and where it begins. Those of several ranks can be mixed, each with its prefix.
fn exceptions(output: &str) -> Vec<(usize, &str)> {
    let mut open_prefixes: Vec<&str> = Vec::new();
    let mut found = Vec::new();
    let mut position = 0;
    for whole in output.split_inclusive('\n') {
        let line = whole.trim_end();
        let ends = |prefix: &&str| line.strip_prefix(*prefix).is_some_and(is_exception);
        if let Some(prefix) = line.strip_suffix(TRACEBACK) {
            open_prefixes.push(prefix);
        } else if let Some(ended) = open_prefixes.iter().position(ends) {
            open_prefixes.swap_remove(ended);
            found.push((position, line));
        }
        position += whole.len();
    }
    found
}

/// Such as `KeyboardInterrupt`, or `torch.OutOfMemoryError: CUDA out of memory`.
fn is_exception(line: &str) -> bool {
    let path = line.split_once(':').map_or(line, |(path, _)| path);
    let is_name = |character: char| character.is_alphanumeric() || "._<>".contains(character);
    path.chars().all(is_name) && path.rsplit('.').next().is_some_and(|class| class.contains(char::is_uppercase))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn traceback(prefix: &str, exception: &str) -> Vec<String> {
        let lines = [TRACEBACK, "  File \"train.py\", line 9, in <module>", "    step()", exception];
        lines.iter().map(|line| format!("{prefix}{line}\n")).collect()
    }

    #[test]
    fn each_ranks_exception_is_kept_however_much_follows_it() {
        let [first, second] = [("[rank2]: ", "ValueError: loss is NaN"), ("[rank3]: ", "RuntimeError: closed by peer")]
            .map(|(prefix, exception)| traceback(prefix, exception));
        let mixed: String = first.iter().zip(&second).flat_map(|(one, other)| [one, "loss: 0.3\n", other]).collect();
        let launcher = traceback("", "torch.errors.ChildFailedError: ").concat();
        let words = of(&format!("{mixed}{}{launcher}", "a warning\n".repeat(900)), 4096);
        let expected = "[rank2]: ValueError: loss is NaN\n[rank3]: RuntimeError: closed by peer\n...\na warning\n";
        assert!(words.starts_with(expected) && words.ends_with(&launcher), "{words}");
    }

    #[test]
    fn a_short_output_is_kept_whole() {
        let output = traceback("", "KeyboardInterrupt").concat();
        assert_eq!(of(&output, 4096), output);
    }

    #[test]
    fn the_room_is_never_exceeded_and_no_character_is_split() {
        let long_exception = traceback("", &format!("Fehler: {}", "ä".repeat(500))).concat();
        for output in ["語".repeat(9000), long_exception.repeat(40), format!("a\n{}", "é".repeat(3000))] {
            for room in [0, 1, 100, 4095, 4096] {
                let words = of(&output, room);
                assert!(words.len() <= room && words.len() + 3 >= room / 2, "{} in {room}", words.len());
            }
        }
    }
}

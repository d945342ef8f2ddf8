//! Formats tables and paragraphs to fit the width of a terminal.

use std::fmt::{self, Display};

/// The maximum width of a line, in characters.
pub const WIDTH: usize = 120;
/// The indentation of a line, and the space between two cells.
const GAP: &str = "  ";
const ELLIPSIS: &str = "...";

/// The alignment of a column's cells.
#[derive(Clone, Copy, PartialEq)]
pub enum Align {
    Left,
    Right,
}

/// Rows of cells under a heading, with notes between them. An empty cell prints as `-`.
pub struct Table {
    aligns: Vec<Align>,
    lines: Vec<Line>,
}

enum Line {
    Cells(Vec<String>),
    Note(String),
}

impl Table {
    /// A table with these headings.
    pub fn new(columns: &[(&str, Align)]) -> Self {
        let headings = columns.iter().map(|(heading, _)| (*heading).to_owned()).collect();
        Self { aligns: columns.iter().map(|(_, align)| *align).collect(), lines: vec![Line::Cells(headings)] }
    }

    /// Adds a row with a cell for each column.
    pub fn add(&mut self, cells: Vec<String>) {
        let filled = cells.into_iter().map(|cell| if cell.is_empty() { "-".to_owned() } else { printable(&cell) });
        self.lines.push(Line::Cells(filled.collect()));
    }

    /// Adds a line that has no columns.
    pub fn note(&mut self, text: String) {
        self.lines.push(Line::Note(text));
    }

    /// Computes each column's width from its cells, then narrows the widest columns until the table fits.
    fn widths(&self) -> Vec<usize> {
        let mut widths = vec![0; self.aligns.len()];
        for line in &self.lines {
            let Line::Cells(cells) = line else { continue };
            for (width, cell) in widths.iter_mut().zip(cells) {
                *width = cell.chars().count().min(WIDTH).max(*width);
            }
        }
        let room = WIDTH.saturating_sub(GAP.len() * widths.len());
        for _ in room..widths.iter().sum() {
            if let Some(widest) = widths.iter_mut().max() {
                *widest -= 1;
            }
        }
        widths
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths = self.widths();
        for line in &self.lines {
            let text = match line {
                Line::Note(note) => format!("{GAP}{note}"),
                Line::Cells(cells) => {
                    let columns = cells.iter().zip(&widths).zip(&self.aligns);
                    columns.map(|((cell, width), align)| pad(&elide_middle(cell, *width), *width, *align)).collect()
                }
            };
            writeln!(f, "{}", text.trim_end())?;
        }
        Ok(())
    }
}

fn pad(cell: &str, width: usize, align: Align) -> String {
    match align {
        Align::Left => format!("{GAP}{cell:width$}"),
        Align::Right => format!("{GAP}{cell:>width$}"),
    }
}

/// Shortens a cell by removing its middle, because names with a common prefix differ only at the end.
fn elide_middle(cell: &str, width: usize) -> String {
    let length = cell.chars().count();
    if length <= width {
        return cell.to_owned();
    }
    let kept = width.saturating_sub(ELLIPSIS.len());
    cell.chars().take(kept / 2).chain(ELLIPSIS.chars()).chain(cell.chars().skip(length - kept.div_ceil(2))).collect()
}

/// Formats `text` as an indented, word-wrapped paragraph.
pub fn wrap(text: &str) -> String {
    let mut lines = vec![GAP.to_owned()];
    for word in printable(text).split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.trim().is_empty() => line.push_str(word),
            Some(line) if line.chars().count() + word.chars().count() < WIDTH => line.extend([" ", word]),
            _ => lines.push([GAP, GAP, word].concat()),
        }
    }
    lines.join("\n") + "\n"
}

/// Replaces control characters, so that text from a pod cannot inject terminal escape sequences.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_cells_are_elided_and_no_line_is_too_wide() {
        let mut table = Table::new(&[("A", Align::Left), ("N", Align::Right), ("B", Align::Left)]);
        table.add(vec![format!("{}-0", "é".repeat(70)), String::new(), format!("{}-[0-7]", "b".repeat(500))]);
        let text = table.to_string();
        assert_eq!(text.lines().map(|line| line.chars().count()).max(), Some(WIDTH));
        assert!(text.contains("é-0  -  b") && text.ends_with("b-[0-7]\n"), "{text}");
        assert!(wrap(&"word\u{1b} ".repeat(99)).lines().all(|line| line.len() <= WIDTH && !line.contains('\u{1b}')));
    }
}

//! Writing the output of several ranks to one stream, without mixing their lines.

use std::{
    io::{self, Write},
    sync::{Arc, Mutex, PoisonError},
};

/// A longer line is passed on in parts, which bounds the agent's memory.
const MAX_LINE_BYTES: usize = 1 << 20;

/// A stream that several ranks write to.
pub struct Stream<W> {
    destination: W,
    /// The slot of the rank whose line is unfinished.
    open_line: Option<usize>,
}

impl<W> Stream<W> {
    pub fn shared(destination: W) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { destination, open_line: None }))
    }
}

/// One rank's end of a [`Stream`], which holds a line back until it is complete or is flushed.
pub struct Lines<W> {
    stream: Arc<Mutex<Stream<W>>>,
    slot: usize,
    pending: Vec<u8>,
}

impl<W: Write> Lines<W> {
    pub fn new(stream: Arc<Mutex<Stream<W>>>, slot: usize) -> Self {
        Self { stream, slot, pending: Vec::new() }
    }

    /// Writes the first `length` pending bytes, after ending a line that another rank has left unfinished.
    fn release(&mut self, length: usize) -> io::Result<()> {
        let released = self.pending.drain(..length);
        let Some(last) = released.as_slice().last() else { return Ok(()) };
        let mut stream = self.stream.lock().unwrap_or_else(PoisonError::into_inner);
        if stream.open_line.is_some_and(|slot| slot != self.slot) {
            stream.destination.write_all(b"\n")?;
        }
        stream.open_line = (*last != b'\n').then_some(self.slot);
        stream.destination.write_all(released.as_slice())
    }
}

impl<W: Write> Write for Lines<W> {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        let held = self.pending.len();
        self.pending.extend(chunk);
        // A progress bar returns to the start of its line, and may not end that line for hours.
        let end = chunk.iter().rposition(|byte| matches!(byte, b'\n' | b'\r'));
        self.release(end.map_or(0, |end| held + end + 1))?;
        if self.pending.len() > MAX_LINE_BYTES {
            self.flush()?;
        }
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.release(self.pending.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the stream holds after each of two ranks has written its chunks.
    fn written(chunks: &[(usize, &str)]) -> String {
        let stream = Stream::shared(Vec::new());
        let mut ranks = [0, 1].map(|slot| Lines::new(stream.clone(), slot));
        for (slot, chunk) in chunks {
            ranks[*slot].write_all(chunk.as_bytes()).unwrap();
        }
        String::from_utf8(stream.lock().unwrap().destination.clone()).unwrap()
    }

    #[test]
    fn a_line_is_held_until_it_is_complete() {
        assert_eq!(written(&[(0, "a"), (1, "b\nc"), (0, "a\n"), (1, "c\nd")]), "b\naa\ncc\n");
    }

    #[test]
    fn a_progress_bar_or_an_endless_line_is_passed_on_and_no_other_rank_continues_it() {
        assert_eq!(written(&[(0, "1%\r"), (0, "2%\r"), (1, "b\n"), (0, "3%\n")]), "1%\r2%\r\nb\n3%\n");
        let long = "a".repeat(MAX_LINE_BYTES + 1);
        assert!(written(&[(0, &long), (1, "b\n")]) == long + "\nb\n");
    }
}

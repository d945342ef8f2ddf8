//! Merges the existing contents of the logs by timestamp.
//!
//! The earliest line may be in any log, and opening all logs at once would take too many connections. The logs are
//! therefore copied, a few at a time, into one temporary file and merged from there. Only one block of each log is in
//! memory at a time.

use super::{
    lines::{Line, Prefix},
    sources::Source,
};
use crate::live::cluster::Cluster;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use kube::api::LogParams;
use std::{
    cell::Cell,
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
};

/// How many logs are read at a time.
pub const MAX_CONNECTIONS: usize = 16;
/// A block ends with the line that takes it past this many bytes.
const BLOCK_BYTES: usize = 4 << 10;

/// Prints the `sources`, or the `tail` of each, and returns how many could be read.
pub async fn print(cluster: &Cluster, sources: &mut [Source], tail: Option<u32>, prefix: Prefix) -> io::Result<usize> {
    let spool = &Spool { file: tempfile::tempfile()?, length: Cell::new(0) };
    let copy = async |source: &mut Source| {
        let mut copy = SpooledLog::default();
        let mut result = Ok(());
        // Even with `--tail=0`, the timestamp of the last line is needed to know where to resume.
        let params = LogParams { tail_lines: tail.map(|lines| lines.max(1).into()), ..LogParams::default() };
        let keep = async |line| {
            if result.is_ok() && tail != Some(0) {
                result = copy.push(line, spool);
            }
        };
        source.read(cluster, params, keep).await;
        result.and_then(|()| copy.flush(spool)).map(|()| copy)
    };
    let mut copies: Vec<SpooledLog> =
        stream::iter(sources.iter_mut()).map(copy).buffered(MAX_CONNECTIONS).try_collect().await?;

    let mut out = io::BufWriter::new(io::stdout().lock());
    merge(&mut copies, spool, |position, line| line.print(&sources[position].member, prefix, &mut out))?;
    out.flush()?;
    Ok(sources.iter().filter(|source| !source.has_failed).count())
}

/// Passes the lines of all `copies` to `take` in timestamp order, each with the index of its log.
fn merge(
    copies: &mut [SpooledLog],
    spool: &Spool,
    mut take: impl FnMut(usize, Line) -> io::Result<()>,
) -> io::Result<()> {
    let mut next = BinaryHeap::new();
    for (position, copy) in copies.iter_mut().enumerate() {
        next.extend(copy.pop(spool)?.map(|line| Reverse((line.time, position, line.text))));
    }
    while let Some(Reverse((time, position, text))) = next.pop() {
        take(position, Line { time, text })?;
        next.extend(copies[position].pop(spool)?.map(|line| Reverse((line.time, position, line.text))));
    }
    Ok(())
}

/// The file that holds the blocks of all logs.
struct Spool {
    file: File,
    length: Cell<u64>,
}

/// One log in the [`Spool`].
#[derive(Default)]
struct SpooledLog {
    /// The offset and the length of each block.
    blocks: VecDeque<(u64, usize)>,
    /// The block being written or read. Each line has a timestamp in nanoseconds, a space and the text.
    text: String,
}

impl SpooledLog {
    fn push(&mut self, line: Line, spool: &Spool) -> io::Result<()> {
        self.text.extend([line.time.as_nanosecond().to_string().as_str(), " ", &line.text, "\n"]);
        if self.text.len() < BLOCK_BYTES { Ok(()) } else { self.flush(spool) }
    }

    fn flush(&mut self, spool: &Spool) -> io::Result<()> {
        let block = std::mem::take(&mut self.text);
        let offset = spool.length.replace(spool.length.get() + block.len() as u64);
        self.blocks.push_back((offset, block.len()));
        spool.file.write_all_at(block.as_bytes(), offset)
    }

    fn pop(&mut self, spool: &Spool) -> io::Result<Option<Line>> {
        if let Some((offset, length)) = self.blocks.pop_front_if(|_| self.text.is_empty()) {
            let mut block = vec![0; length];
            spool.file.read_exact_at(&mut block, offset)?;
            self.text = String::from_utf8(block).map_err(io::Error::other)?;
        }
        let Some((line, _)) = self.text.split_once('\n') else { return Ok(None) };
        let (time, text) = line.split_once(' ').unwrap_or_default();
        let time = time.parse().ok().and_then(|time| Timestamp::from_nanosecond(time).ok()).unwrap_or_default();
        let (text, length) = (text.to_owned(), line.len());
        self.text.drain(..=length);
        Ok(Some(Line { time, text }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_logs_are_merged_by_time_without_being_held_in_memory() {
        let spool = &Spool { file: tempfile::tempfile().unwrap(), length: Cell::new(0) };
        let line = |second: i64| Line { time: Timestamp::from_second(second).unwrap(), text: format!(" at {second}") };
        let mut copies = [(); 4].map(|()| SpooledLog::default());
        for second in 0..9000 {
            copies[second as usize % 3].push(line(second), spool).unwrap();
            assert!(copies.iter().all(|copy| copy.text.len() < BLOCK_BYTES));
        }
        copies.iter_mut().for_each(|copy| copy.flush(spool).unwrap());

        let mut merged = Vec::new();
        let take = |position, line| {
            merged.push((position, line));
            Ok(())
        };
        merge(&mut copies, spool, take).unwrap();
        assert_eq!(merged, Vec::from_iter((0..9000).map(|second| (second as usize % 3, line(second)))));
    }
}

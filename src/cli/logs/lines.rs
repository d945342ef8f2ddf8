//! Reading one log line by line, and printing a line.

use super::sources::Source;
use crate::{
    base::text::strip_control_sequences,
    live::cluster::{Cluster, Error},
};
use k8s_openapi::jiff::Timestamp;
use kube::api::LogParams;
use std::io::{self, Write};

/// Longer lines are split, so that memory use does not depend on a log's contents.
const MAX_LINE_BYTES: usize = 16 << 10;

/// One line of a log.
#[derive(Debug, PartialEq)]
pub struct Line {
    pub time: Timestamp,
    pub text: String,
}

/// What precedes each printed line.
#[derive(Clone, Copy)]
pub struct Prefix {
    /// The width to which the member's name is padded.
    pub width: usize,
    /// Whether the line's timestamp follows the name.
    pub has_time: bool,
}

impl Line {
    /// Prints the line after the name of its `member`.
    pub fn print(&self, member: &str, Prefix { width, has_time }: Prefix, out: &mut impl Write) -> io::Result<()> {
        let time = if has_time { format!("{:.9} ", self.time) } else { String::new() };
        // A progress bar redraws itself with carriage returns, each of which begins a line here.
        strip_control_sequences(&self.text)
            .split('\n')
            .try_for_each(|text| writeln!(out, "{member:width$} | {time}{text}"))
    }
}

impl Source {
    /// Passes each unread line to `take`. An error is printed once, and not again until a read has succeeded.
    pub async fn read(&mut self, cluster: &Cluster, params: LogParams, take: impl AsyncFnMut(Line)) {
        let result = self.try_read(cluster, params, take).await;
        if let (Err(error), false) = (&result, self.has_failed) {
            let error = error.to_string().replace(char::is_control, " ");
            let _ = writeln!(io::stderr(), "rollcall: cannot read {}: {error}", self.pod.key.name);
        }
        self.has_failed = result.is_err();
    }

    async fn try_read(
        &mut self,
        cluster: &Cluster,
        params: LogParams,
        mut take: impl AsyncFnMut(Line),
    ) -> Result<(), Error> {
        let known = self.read_until;
        let params = LogParams {
            container: self.pod.pod().map(|pod| pod.main_container.clone()),
            previous: self.is_previous,
            // The API takes whole seconds.
            since_time: known.and_then(|time| Timestamp::from_second(time.as_second()).ok()),
            timestamps: true,
            ..params
        };
        let mut log = cluster.log(&self.pod.key, &params).await?;
        let mut splitter = Splitter::default();
        loop {
            let bytes = log.next().await?;
            let lines = bytes.as_ref().map_or_else(|| Vec::from_iter(splitter.rest()), |_| Vec::new());
            let lines = lines.into_iter().chain(splitter.split(bytes.as_deref().unwrap_or_default()));
            for line in lines.filter(|line| Some(line.time) > known) {
                self.read_until = self.read_until.max(Some(line.time));
                take(line).await;
            }
            if bytes.is_none() {
                return Ok(());
            }
        }
    }
}

/// Splits the bytes of a log into lines. The kubelet prefixes each line with a timestamp.
#[derive(Default)]
struct Splitter {
    partial: Vec<u8>,
    /// The timestamp of the last line, which also applies to the continuation of a split line.
    time: Timestamp,
    is_continuation: bool,
}

impl Splitter {
    /// The lines that these `bytes` complete.
    fn split<'a>(&'a mut self, bytes: &'a [u8]) -> impl Iterator<Item = Line> {
        let pieces = bytes.split_inclusive(|byte| *byte == b'\n').flat_map(|line| line.chunks(MAX_LINE_BYTES));
        pieces.filter_map(|piece| {
            self.partial.extend_from_slice(piece);
            (piece.ends_with(b"\n") || self.partial.len() >= MAX_LINE_BYTES).then(|| self.rest())?
        })
    }

    /// Returns the bytes buffered since the last line as a line.
    fn rest(&mut self) -> Option<Line> {
        let mut bytes = Some(std::mem::take(&mut self.partial)).filter(|bytes| !bytes.is_empty())?;
        let is_whole = bytes.pop_if(|last| *last == b'\n').is_some();
        // An incomplete UTF-8 character is carried over to the next piece.
        if let (false, Err(error)) = (is_whole, std::str::from_utf8(&bytes))
            && error.error_len().is_none()
        {
            self.partial = bytes.split_off(error.valid_up_to());
        }
        let line = String::from_utf8_lossy(&bytes);
        let stamped = line.split_once(' ').filter(|_| !self.is_continuation);
        let (time, text) =
            stamped.and_then(|(time, text)| Some((time.parse().ok()?, text))).unwrap_or((self.time, &line));
        (self.time, self.is_continuation) = (time, !is_whole);
        Some(Line { time, text: text.trim_end_matches('\r').to_owned() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_keep_their_timestamp_and_text_for_any_chunk_size() {
        let long = "é".repeat(MAX_LINE_BYTES * 2);
        let log = format!("1970-01-01T00:00:01Z a b\r\n1970-01-01T00:00:02.5Z {long}\n1970-01-01T00:00:03Z no end");
        for chunk in [1, 7, 4096, usize::MAX] {
            let mut splitter = Splitter::default();
            let mut lines = Vec::new();
            log.as_bytes().chunks(chunk).for_each(|bytes| lines.extend(splitter.split(bytes)));
            lines.extend(splitter.rest());

            assert!(lines.iter().all(|line| line.text.len() <= 2 * MAX_LINE_BYTES));
            let at = |millis| {
                String::from_iter(
                    lines.iter().filter(|line| line.time.as_millisecond() == millis).map(|line| &*line.text),
                )
            };
            assert_eq!([at(1000), at(2500), at(3000)], ["a b", &long, "no end"]);
        }
    }

    #[test]
    fn every_printed_line_has_its_members_name_and_no_escape() {
        let mut out = Vec::new();
        let line = Line { time: Timestamp::UNIX_EPOCH, text: "10%\r\u{1b}[31m20%\u{1b}]0;title\u{7}".to_owned() };
        line.print("j-1", Prefix { width: 4, has_time: false }, &mut out).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), "j-1  | 10%\nj-1  | 20%\n");
    }

    #[test]
    fn a_timestamp_has_the_same_format_as_in_kubectl_logs() {
        let mut out = Vec::new();
        let line = Line { time: Timestamp::from_millisecond(1500).unwrap(), text: "step 1".to_owned() };
        line.print("j-1", Prefix { width: 3, has_time: true }, &mut out).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), "j-1 | 1970-01-01T00:00:01.500000000Z step 1\n");
    }
}

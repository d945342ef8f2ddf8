//! What each end of a connection remembers, so that no message is lost when the connection is reset and resumed.

use std::collections::VecDeque;

/// Fewer messages than this are sent while a connection is down.
const REPLAY_LIMIT: usize = 32;

/// One end of the exchange between a member and the head, which can outlast several connections.
pub struct Session<Message> {
    /// How many lines this end has received, including those that it has skipped.
    pub received: u64,
    sent: u64,
    recent: VecDeque<Message>,
}

impl<Message> Session<Message> {
    pub fn new() -> Self {
        Self { received: 0, sent: 0, recent: VecDeque::new() }
    }

    /// Remembers a `message` that is being sent, whether or not there is a connection to send it on.
    pub fn record(&mut self, message: Message) {
        if self.recent.len() == REPLAY_LIMIT {
            self.recent.pop_front();
        }
        self.recent.push_back(message);
        self.sent += 1;
    }

    /// The messages to send again to a peer that has `received` this many. `None` if they are no longer all known.
    pub fn missed(&self, received: u64) -> Option<impl Iterator<Item = &Message>> {
        let count = usize::try_from(self.sent.checked_sub(received)?).ok()?;
        Some(self.recent.iter().skip(self.recent.len().checked_sub(count)?))
    }
}

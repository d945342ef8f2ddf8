//! Reads a request body, with limits on its size, on the time it takes to arrive and on the server's memory.

use super::budget::{Budget, Reservation};
use axum::{
    body::{Body, Bytes, HttpBody},
    http::StatusCode,
};
use http_body_util::BodyExt;
use std::time::{Duration, Instant};
use tokio::time::timeout;

/// An UPDATE review contains the object twice, and the API server accepts objects of up to 3 MiB.
const SIZE_LIMIT: usize = 7 << 20;
/// An oversized body is read and discarded up to this size, so that the client can receive the error response.
const DISCARD_LIMIT: usize = 4 * SIZE_LIMIT;
/// The total time that the server waits for a body's chunks. The API server has the whole body ready to send, and its
/// own webhook timeout is the same.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a body could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the request body: {0}")]
    ReadFailed(String),
    #[error("the request body took more than {} s to arrive", READ_TIMEOUT.as_secs())]
    TimedOut,
    #[error("the request body exceeds the limit of {} MiB", SIZE_LIMIT >> 20)]
    TooLarge,
}

impl Error {
    /// The HTTP status with which to reply.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::ReadFailed(_) => StatusCode::BAD_REQUEST,
            Self::TimedOut => StatusCode::REQUEST_TIMEOUT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        }
    }
}

/// Reads a whole body, and grows `reservation` to cover the memory that it takes.
pub async fn read(body: Body, budget: &Budget, reservation: &mut Reservation) -> Result<Bytes, Error> {
    let content_length = body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
    let mut chunks = Chunks { body, received: 0, time_left: READ_TIMEOUT };
    if content_length.is_some_and(|length| length > SIZE_LIMIT) {
        chunks.discard_rest().await;
        return Err(Error::TooLarge);
    }

    let mut buffer = Vec::new();
    while let Some(chunk) = chunks.next().await? {
        let received = chunks.received;
        if received > SIZE_LIMIT {
            chunks.discard_rest().await;
            return Err(Error::TooLarge);
        }
        // A body that arrives in one chunk needs no copy.
        if buffer.is_empty() && content_length == Some(received) {
            budget.reserve(reservation, received).await;
            return Ok(chunk);
        }
        // The buffer is grown here, and not by `Vec`, so that its memory is reserved before it is allocated.
        if received > buffer.capacity() {
            let capacity = received.next_power_of_two().min(content_length.unwrap_or(SIZE_LIMIT)).max(received);
            budget.reserve(reservation, capacity).await;
            buffer.reserve_exact(capacity.saturating_sub(buffer.len()));
        }
        buffer.extend_from_slice(&chunk);
    }
    Ok(buffer.into())
}

/// A body that is being read.
struct Chunks {
    body: Body,
    /// The bytes in all chunks so far.
    received: usize,
    /// The remainder of [`READ_TIMEOUT`]. Time spent waiting for the client counts, and time spent waiting for the
    /// memory budget does not.
    time_left: Duration,
}

impl Chunks {
    /// The next chunk, or `None` at the body's end.
    async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        if self.body.is_end_stream() {
            return Ok(None);
        }
        let waiting_since = Instant::now();
        let chunk = match timeout(self.time_left, self.body.frame()).await {
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            Ok(Some(Err(error))) => return Err(Error::ReadFailed(error.to_string())),
            Ok(None) => return Ok(None),
            Err(_) => return Err(Error::TimedOut),
        };
        self.time_left = self.time_left.saturating_sub(waiting_since.elapsed());
        self.received = self.received.saturating_add(chunk.len());
        Ok(Some(chunk))
    }

    /// Discards chunks until the body ends, fails or exceeds [`DISCARD_LIMIT`].
    async fn discard_rest(&mut self) {
        while self.received <= DISCARD_LIMIT {
            let Ok(Some(_)) = self.next().await else { break };
        }
    }
}

//! A bound on the memory of all bodies and replies together.
//!
//! A request pays for bytes as they arrive, so one that is slow holds little. When the pool is dry,
//! requests that hold a part of it could wait for each other for ever. One at a time therefore gets
//! the pass, with which it finishes whatever the pool holds.

use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const POOL: usize = 16 << 20;

pub struct Budget {
    pool: Arc<Semaphore>,
    pass: Arc<Semaphore>,
}

/// What one request has paid for. Dropping it gives that back.
pub struct Share {
    covered: usize,
    permits: Vec<OwnedSemaphorePermit>,
}

impl Share {
    /// A share that covers its first bytes without drawing on the pool.
    pub fn with_allowance(bytes: usize) -> Self {
        Self { covered: bytes, permits: Vec::new() }
    }
}

impl Budget {
    pub fn new() -> Self {
        Self { pool: Arc::new(Semaphore::new(POOL)), pass: Arc::new(Semaphore::new(1)) }
    }

    /// Makes `share` cover `bytes`, if that is possible at once.
    pub fn try_cover(&self, share: &mut Share, bytes: usize) -> bool {
        if bytes > share.covered {
            let Ok(permit) = self.pool.clone().try_acquire_many_owned(missing(share, bytes)) else { return false };
            share.permits.push(permit);
            share.covered = bytes;
        }
        true
    }

    /// Waits until `share` covers `bytes`.
    pub async fn cover(&self, share: &mut Share, bytes: usize) {
        if !self.try_cover(share, bytes) {
            let (permit, covered) = tokio::select! {
                permit = self.pool.clone().acquire_many_owned(missing(share, bytes)) => (permit, bytes),
                permit = self.pass.clone().acquire_owned() => (permit, usize::MAX),
            };
            // Acquiring fails only on a closed semaphore, and these are never closed.
            share.permits.extend(permit);
            share.covered = covered;
        }
    }
}

fn missing(share: &Share, bytes: usize) -> u32 {
    bytes.saturating_sub(share.covered).try_into().unwrap_or(u32::MAX)
}

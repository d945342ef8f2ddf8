//! Limits the total memory of the request bodies and replies in one review queue.
//!
//! A request reserves bytes from a shared pool as they arrive, so a slow request holds little. When the pool is empty,
//! requests that each hold a part of it could deadlock. To prevent that, one request at a time may overdraw the pool
//! and run to completion, however little is left.

use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const POOL_BYTES: usize = 16 << 20;

/// The memory that the requests of one queue share.
pub struct Budget {
    /// One permit for each byte.
    pool: Arc<Semaphore>,
    /// A single permit, which lets its holder allocate without reserving from the pool.
    overdraft: Arc<Semaphore>,
}

/// The part of the [`Budget`] that one request holds. It is released on drop.
pub struct Reservation {
    bytes: usize,
    permits: Vec<OwnedSemaphorePermit>,
}

impl Reservation {
    /// A reservation whose first `bytes` do not come from the pool.
    pub fn with_allowance(bytes: usize) -> Self {
        Self { bytes, permits: Vec::new() }
    }

    /// How many more bytes it takes to reach `total`.
    fn shortfall(&self, total: usize) -> u32 {
        total.saturating_sub(self.bytes).try_into().unwrap_or(u32::MAX)
    }
}

impl Budget {
    /// Creates a budget with nothing reserved.
    pub fn new() -> Self {
        Self { pool: Arc::new(Semaphore::new(POOL_BYTES)), overdraft: Arc::new(Semaphore::new(1)) }
    }

    /// Grows `reservation` to `total` bytes if that needs no waiting, and returns whether it now has them.
    pub fn try_reserve(&self, reservation: &mut Reservation, total: usize) -> bool {
        if total <= reservation.bytes {
            return true;
        }
        let Ok(permit) = self.pool.clone().try_acquire_many_owned(reservation.shortfall(total)) else {
            return false;
        };
        reservation.permits.push(permit);
        reservation.bytes = total;
        true
    }

    /// Grows `reservation` to `total` bytes, from the pool or the overdraft, whichever is free first.
    pub async fn reserve(&self, reservation: &mut Reservation, total: usize) {
        if self.try_reserve(reservation, total) {
            return;
        }
        let permit = tokio::select! {
            permit = self.pool.clone().acquire_many_owned(reservation.shortfall(total)) => {
                reservation.bytes = total;
                permit
            }
            permit = self.overdraft.clone().acquire_owned() => {
                reservation.bytes = usize::MAX;
                permit
            }
        };
        // Acquiring fails only on a closed semaphore, and these are never closed.
        if let Ok(permit) = permit {
            reservation.permits.push(permit);
        }
    }
}

//! The limit on the bytes of records that have no result yet.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::producer::Refused;

/// It needs no lock, so that a scheduler can give room back without waiting.
pub struct Room {
    limit: usize,
    used: AtomicUsize,
}

impl Room {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn reserve(&self, bytes: usize) -> Result<(), Refused> {
        let most = self.limit.checked_sub(bytes).ok_or(Refused::LargerThanBuffer)?;
        let add = |used| (used <= most).then(|| used + bytes);
        self.used.fetch_update(Relaxed, Relaxed, add).map(drop).map_err(|_| Refused::Full)
    }

    /// For what a record turns out to need once it is accepted. This may pass the limit.
    pub fn occupy(&self, bytes: usize) {
        self.used.fetch_add(bytes, Relaxed);
    }

    pub fn release(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }
}

//! Buffers that are counted while they live and reused afterwards.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;

/// The allocator serves smaller buffers without going to the kernel, so they are not kept.
const SMALLEST_KEPT: usize = 32 * 1024;

/// The source of one client's large buffers.
///
/// A buffer counts in full until its last slice is dropped, since any slice keeps it all alive.
/// Reuse spares the kernel from zeroing fresh pages for each response, and spares a scheduler that
/// drops the last slice from unmapping them.
#[derive(Clone, Debug, Default)]
pub struct Pool(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    used: AtomicUsize,
    spare_limit: usize,
    budget: usize,
    spare: Mutex<Spare>,
}

#[derive(Debug, Default)]
struct Spare {
    /// The oldest first.
    buffers: VecDeque<Vec<u8>>,
    bytes: usize,
    /// How many have lain here since the last sweep.
    unused: usize,
}

impl Pool {
    /// A pool that keeps about this many bytes for reuse. The default pool keeps none.
    pub fn keeping(spare_limit: usize) -> Self {
        Self(Arc::new(Shared { spare_limit, ..Shared::default() }))
    }

    /// A pool whose live and spare buffers together take at most an eighth more than `budget`,
    /// as long as the live ones fit it.
    pub fn for_budget(budget: usize) -> Self {
        Self(Arc::new(Shared { spare_limit: budget / 8, budget, ..Shared::default() }))
    }

    /// The bytes in live buffers and charges.
    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// An empty buffer with at least this capacity.
    pub fn buffer(&self, capacity: usize) -> Buffer {
        let buffer = self.buffer_untrimmed(capacity);
        if self.keeps(capacity) {
            self.trim();
        }
        buffer
    }

    /// As [`Pool::buffer`], for a scheduler: it frees nothing, so another thread must trim.
    pub fn buffer_untrimmed(&self, capacity: usize) -> Buffer {
        if !self.keeps(capacity) {
            return self.charged(Vec::with_capacity(capacity));
        }
        // Headroom lets the buffer serve the next response, which is rarely the same size.
        self.spare(capacity)
            .unwrap_or_else(|| self.charged(Vec::with_capacity(capacity + capacity / 16)))
    }

    /// A buffer that has been used before, if one fits.
    pub fn spare(&self, capacity: usize) -> Option<Buffer> {
        // A scheduler must not wait for a holder that the kernel has set aside.
        let mut spare = self.0.spare.try_lock()?;
        // The newest is the likeliest to be in the CPU's cache.
        let fits = |bytes: &Vec<u8>| (capacity..=capacity * 2).contains(&bytes.capacity());
        let index = spare.buffers.iter().rposition(fits)?;
        spare.remove(index).map(|bytes| self.charged(bytes))
    }

    /// The slices one after another, in a copy that does not keep their buffers alive.
    pub fn copy(&self, slices: &[&[u8]]) -> Bytes {
        self.charged(slices.concat()).freeze()
    }

    /// Counts memory that is held elsewhere, for as long as the charge lives.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.0.used.fetch_add(bytes, Relaxed);
        Charge { pool: self.clone(), bytes }
    }

    /// Frees the spare buffers. For a client that has gone idle.
    pub fn release_spare(&self) {
        self.free_oldest(|spare| !spare.buffers.is_empty());
    }

    /// Frees the spare buffers past the limit.
    pub fn trim(&self) {
        let limit = self.0.spare_limit + self.0.budget.saturating_sub(self.used());
        self.free_oldest(|spare| spare.bytes > limit);
    }

    /// Frees the spare buffers that nobody has needed since the last sweep.
    pub fn sweep(&self) {
        self.free_oldest(|spare| spare.unused > 0);
        let mut spare = self.0.spare.lock();
        spare.unused = spare.buffers.len();
    }

    fn free_oldest(&self, more: impl Fn(&Spare) -> bool) {
        let mut spare = self.0.spare.lock();
        let mut surplus = Vec::new();
        while more(&spare) {
            surplus.push(spare.remove(0));
        }
        // Unmapping is slow, and a scheduler may be waiting for the lock.
        drop(spare);
    }

    fn keeps(&self, capacity: usize) -> bool {
        capacity >= SMALLEST_KEPT && self.0.spare_limit > 0
    }

    fn charged(&self, bytes: Vec<u8>) -> Buffer {
        Buffer { charge: self.charge(bytes.capacity()), bytes }
    }
}

impl Spare {
    fn remove(&mut self, index: usize) -> Option<Vec<u8>> {
        self.unused -= usize::from(index < self.unused);
        self.buffers.remove(index).inspect(|bytes| self.bytes -= bytes.capacity())
    }
}

/// Bytes counted against a [`Pool`] until this is dropped.
#[derive(Debug)]
pub struct Charge {
    pool: Pool,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.pool.0.used.fetch_sub(self.bytes, Relaxed);
    }
}

/// A growable buffer from a [`Pool`].
#[derive(Debug)]
pub struct Buffer {
    bytes: Vec<u8>,
    charge: Charge,
}

impl Buffer {
    /// Shares the contents without copying them.
    pub fn freeze(mut self) -> Bytes {
        if self.charge.bytes != self.bytes.capacity() {
            self.charge = self.charge.pool.charge(self.bytes.capacity());
        }
        Bytes::from_owner(self)
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.bytes
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let pool = &self.charge.pool;
        if pool.keeps(self.bytes.capacity()) {
            self.bytes.clear();
            let mut spare = pool.0.spare.lock();
            spare.bytes += self.bytes.capacity();
            spare.buffers.push_back(std::mem::take(&mut self.bytes));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_counts_in_full_until_its_last_slice_is_gone() {
        let pool = Pool::default();
        let mut buffer = pool.buffer(1000);
        buffer.resize(1000, 7);
        let slice = buffer.freeze().slice(..10);
        assert_eq!(pool.used(), 1000);

        let copy = pool.copy(&[&slice]);
        drop(slice);
        assert_eq!((pool.used(), &copy[..]), (10, &[7; 10][..]));
    }

    #[test]
    fn an_untrimmed_buffer_leaves_the_surplus_to_another_thread() {
        let pool = Pool::keeping(100_000);
        drop(pool.buffer(1 << 20));
        let _first = pool.buffer_untrimmed(50_000);
        assert!(pool.0.spare.lock().bytes > 1 << 20);
        let _second = pool.buffer(50_000);
        assert_eq!(pool.0.spare.lock().bytes, 0);
    }

    #[test]
    fn spare_buffers_give_way_to_live_ones_within_a_budget() {
        const MIB: usize = 1 << 20;
        let pool = Pool::for_budget(16 * MIB);
        drop([(); 12].map(|()| pool.buffer(MIB)));
        pool.trim();
        assert_eq!(pool.0.spare.lock().buffers.len(), 12);

        let _live = pool.buffer(10 * MIB);
        assert!((17 * MIB..=18 * MIB).contains(&(pool.used() + pool.0.spare.lock().bytes)));
    }

    #[test]
    fn a_sweep_frees_only_what_has_not_been_used_since_the_last() {
        let pool = Pool::keeping(1 << 20);
        drop([(); 3].map(|()| pool.buffer(100_000)));
        pool.sweep();
        drop(pool.buffer(100_000));
        for left in [1, 0] {
            pool.sweep();
            assert_eq!(pool.0.spare.lock().buffers.len(), left);
        }
    }

    #[test]
    fn an_untrimmed_buffer_does_not_wait_for_the_lock() {
        let pool = Pool::keeping(1 << 20);
        let spare = pool.0.spare.lock();
        let buffer = pool.buffer_untrimmed(50_000);
        drop(spare);
        assert!(buffer.capacity() >= 50_000);
    }

    #[test]
    fn a_dropped_buffer_is_reused_empty() {
        let pool = Pool::keeping(1 << 20);
        let mut first = pool.buffer(100_000);
        first.push(1);
        let capacity = first.capacity();
        drop(first);
        let second = pool.buffer(90_000);
        assert_eq!((second.capacity(), second.len()), (capacity, 0));
    }
}

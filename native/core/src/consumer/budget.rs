//! Shares a consumer's memory among its partitions.
//!
//! Reading ahead may fill only part of the budget; the rest is for partitions whose reader is
//! waiting. If those still find no room, the others give theirs up.

use std::time::{Duration, Instant};

use super::partition::Partition;
use crate::Pool;

/// How long a waiting reader goes without room before others are evicted. While readers keep up,
/// they make room much sooner than this, and nothing is fetched twice.
const PATIENCE: Duration = Duration::from_millis(50);

/// With less per partition, a typical batch would fit only in first place in a response.
const SMALLEST_SHARE: usize = 128 * 1024;

/// Enough to keep a reader busy while the next cut is made, and little enough to stay in cache.
const MOST_AHEAD: usize = 1 << 20;

/// The heaviest chunk has about 320 small records. Their terms take well under a millisecond to make,
/// and fit a core's own cache at both ends of a message.
const CHUNK_WEIGHT: (usize, usize) = (128 * 1024, 512 * 1024);

#[derive(Debug)]
pub struct Budget {
    limit: usize,
    pool: Pool,
    starving_since: Option<Instant>,
    /// Room had to be reclaimed, so reading far ahead would only be evicted again.
    crowded: bool,
    share: usize,
}

/// What one round of planning may spend.
#[derive(Debug)]
pub struct Allowance {
    limit: usize,
    /// The limit for partitions that nobody waits for.
    ahead_limit: usize,
    used: usize,
    /// What in-flight fetches may bring.
    reserved: usize,
    /// What running cuts may allocate, and what each new one may.
    cutting: usize,
    cut_cost: usize,
    /// One step may go over the limit, because no other would ever make room.
    overdraft: bool,
    /// Whether a waiting reader was refused, and whether one was served.
    starving: bool,
    served: bool,
}

impl Budget {
    pub fn new(limit: usize, pool: Pool) -> Self {
        Self { limit, pool, starving_since: None, crowded: false, share: SMALLEST_SHARE }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// The bytes that one partition can afford to get from one fetch.
    pub fn share(&self) -> usize {
        self.share
    }

    /// How many bytes of chunks each partition keeps ready.
    pub fn ahead(&self) -> usize {
        (self.share / 2).min(MOST_AHEAD)
    }

    /// Less in a small budget, since a cut may go over it by a chunk.
    pub fn chunk_weight(&self) -> usize {
        (self.limit / 32).clamp(CHUNK_WEIGHT.0, CHUNK_WEIGHT.1)
    }

    /// Whether something may soon have to wait for memory to be freed.
    pub fn is_tight(&self) -> bool {
        self.pool.used() > self.limit / 4
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.starving_since.map(|since| since + PATIENCE)
    }

    /// About how many bytes of chunks one cut makes.
    pub fn cut_quota(&self) -> usize {
        2 * self.ahead()
    }

    /// Opens a round. `expecting` says whether a fetch is about to bring records.
    pub fn open(
        &mut self,
        partitions: &mut [&mut Partition],
        reserved: usize,
        expecting: bool,
        now: Instant,
    ) -> Allowance {
        let overdue = self.deadline().is_some_and(|deadline| deadline <= now);
        if overdue {
            self.starving_since = None;
            self.reclaim(partitions);
        }
        self.crowded = overdue || (self.crowded && self.is_tight());
        let moving = |it: &&mut Partition| it.status.bytes > 0 || it.cutting.is_some();
        let active =
            partitions.iter().filter(|it| it.backlog() != Some(0) || it.buffered() > 0).count();
        // A partition holds up to three fetches: one queued, one being cut and one on its way.
        let share = (self.limit / 4 / active.max(1)).max(SMALLEST_SHARE);
        // Rounded, so that it rarely changes and a session rarely has to be told.
        let step = 1 << (share.ilog2() - 1);
        self.share = share / step * step;
        // A cut stops at the first chunk past its quota, in buffers with room to spare.
        let cut_cost = self.cut_quota() + 2 * self.chunk_weight();
        let cuts = partitions.iter().filter(|it| it.cutting.is_some()).count();
        Allowance {
            cut_cost,
            cutting: cuts * cut_cost,
            limit: self.limit,
            ahead_limit: if self.crowded { self.limit / 3 } else { self.limit / 8 * 5 },
            used: self.pool.used().saturating_sub(self.exempt(partitions)),
            reserved,
            overdraft: overdue || !(expecting || partitions.iter().any(moving)),
            starving: false,
            served: false,
        }
    }

    pub fn close(&mut self, allowance: &Allowance, now: Instant) {
        // Any room that was found shows that readers are making it.
        let since = self.starving_since.filter(|_| !allowance.served).unwrap_or(now);
        self.starving_since = allowance.starving.then_some(since);
    }

    /// Copies these partitions' bytes out of their responses. Those of one response go together,
    /// so that it is freed before much else is copied.
    pub fn detach(&self, partitions: &mut [&mut Partition]) {
        partitions.sort_by_key(|it| it.served);
        partitions.iter_mut().for_each(|it| it.detach(&self.pool));
    }

    /// The size of one batch that is too large for the budget to hold, and so does not count.
    fn exempt(&self, partitions: &[&mut Partition]) -> usize {
        let largest = partitions.iter().map(|it| it.buffered()).max().unwrap_or(0);
        if largest > self.limit / 2 { largest } else { 0 }
    }

    /// Frees half the budget: first by copying, which loses nothing, then by evicting.
    fn reclaim(&self, partitions: &mut [&mut Partition]) {
        self.detach(partitions);
        partitions.sort_by_cached_key(|it| std::cmp::Reverse(it.buffered()));
        let exempt = self.exempt(partitions);
        for partition in partitions.iter_mut().skip(usize::from(exempt > 0)) {
            if self.pool.used().saturating_sub(exempt) <= self.limit / 2 {
                break;
            }
            if partition.buffered() > 0 && !partition.is_hungry() {
                partition.evict();
            }
        }
    }
}

impl Allowance {
    /// Whether a partition may decompress more. This frees the way for a fetch, so it goes first.
    pub fn allows_cut(&mut self, hungry: bool) -> bool {
        let ceiling = if hungry { self.limit } else { self.limit / 4 * 3 };
        let granted = self.grant(self.used + self.cutting < ceiling, hungry);
        self.cutting += if granted { self.cut_cost } else { 0 };
        granted
    }

    /// Whether a partition that nobody waits for may fetch.
    pub fn allows_reading_ahead(&mut self) -> bool {
        self.grant(self.used + self.reserved < self.ahead_limit, false)
    }

    /// Reserves room for a response of up to `bytes`, and returns how much there is.
    pub fn reserve(&mut self, bytes: usize, hungry: bool) -> Option<usize> {
        let ceiling = if hungry { self.limit / 4 * 3 } else { self.ahead_limit };
        let room = ceiling.saturating_sub(self.used + self.reserved);
        let enough = room > 0 && room >= bytes.min(self.limit / 16);
        let bytes = bytes.min(room).max(1);
        self.grant(enough, hungry).then(|| {
            self.reserved += bytes;
            bytes
        })
    }

    fn grant(&mut self, fits: bool, hungry: bool) -> bool {
        let granted = fits || (hungry && std::mem::take(&mut self.overdraft));
        self.overdraft &= !(granted && hungry);
        self.served |= granted && hungry;
        self.starving |= !granted && hungry;
        granted
    }
}

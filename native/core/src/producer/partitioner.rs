//! Chooses a record's partition as the Java client does.

use crate::cluster::TopicInfo;
use crate::config::ProducerConfig;

/// Records without keys move on after this many bytes at most, which is Java's `batch.size`.
/// Following a larger batch size would leave a quiet topic on one partition for minutes.
const STICKY_BYTES: usize = 16 * 1024;

/// One topic's partitioner.
#[derive(Debug, Default)]
pub struct Partitioner {
    count: u32,
    /// The partitions that have a leader, or all if none has.
    available: Vec<i32>,
    sticky: i32,
    sticky_bytes_left: usize,
}

impl Partitioner {
    pub fn update(&mut self, topic: &TopicInfo) {
        self.count = topic.partitions.len() as u32;
        let led = (0..).zip(&topic.partitions).filter(|(_, info)| info.leader.is_some());
        self.available = led.map(|(partition, _)| partition).collect();
        if self.available.is_empty() {
            self.available.extend(0..self.count as i32);
        }
        if !self.available.contains(&self.sticky) {
            self.sticky_bytes_left = 0;
        }
    }

    /// Call it only after [`Partitioner::update`]. `backlog` counts a partition's waiting batches.
    #[inline]
    pub fn choose(
        &mut self,
        key: Option<&[u8]>,
        size: usize,
        config: &ProducerConfig,
        backlog: impl Fn(i32) -> usize,
    ) -> i32 {
        if let Some(key) = key.filter(|_| !config.ignore_keys) {
            return ((murmur2(key) & 0x7fff_ffff) % self.count) as i32;
        }
        if self.sticky_bytes_left == 0 {
            let pick = || self.available[fastrand::usize(..self.available.len())];
            let (one, other) = (pick(), pick());
            let shorter = config.adaptive_partitioning && backlog(other) < backlog(one);
            self.sticky = if shorter { other } else { one };
            self.sticky_bytes_left = config.batch_size.min(STICKY_BYTES);
        }
        self.sticky_bytes_left = self.sticky_bytes_left.saturating_sub(size);
        self.sticky
    }
}

/// MurmurHash2, with Kafka's seed.
fn murmur2(bytes: &[u8]) -> u32 {
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let (words, tail) = bytes.as_chunks();
    let mut hash = 0x9747_b28c ^ bytes.len() as u32;
    for &word in words {
        let word = u32::from_le_bytes(word).wrapping_mul(MULTIPLIER);
        hash = hash.wrapping_mul(MULTIPLIER) ^ (word ^ word >> 24).wrapping_mul(MULTIPLIER);
    }
    if !tail.is_empty() {
        let word = tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MULTIPLIER);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_java() {
        let hashes = ["21", "foobar", "abc"].map(|key| murmur2(key.as_bytes()) as i32);
        assert_eq!(hashes, [-973_932_308, -790_332_482, 479_470_107]);
    }
}

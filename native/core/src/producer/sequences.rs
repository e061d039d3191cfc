//! The identities under which partitions number their records.

use kafka_protocol::messages::InitProducerIdRequest;

use crate::records::Sequence;

pub fn producer_id_request() -> InitProducerIdRequest {
    // Brokers refuse the default, which is an empty id.
    InitProducerIdRequest::default()
        .with_transactional_id(None)
        .with_transaction_timeout_ms(i32::MAX)
}

/// Hands out producer ids and epochs. A broker tracks each partition by itself, so one partition
/// can start over under a new epoch while the others keep theirs.
#[derive(Debug, Default)]
pub struct Identities {
    current: Option<Sequence>,
}

impl Identities {
    pub fn grant(&mut self, producer_id: i64, epoch: i16) {
        self.current = Some(Sequence { producer_id, epoch, first: 0 });
    }

    /// Where a partition starts, or `None` while a producer id is needed.
    pub fn start(&self) -> Option<Sequence> {
        self.current
    }

    /// Makes sure that the partition which numbered its records like this never starts there again.
    pub fn retire(&mut self, used: Option<Sequence>) {
        if let Some(used) = used.filter(|&it| self.current == Some(Sequence { first: 0, ..it })) {
            let epoch = used.epoch.checked_add(1).filter(|&epoch| epoch < i16::MAX);
            self.current = epoch.map(|epoch| Sequence { epoch, first: 0, ..used });
        }
    }
}

/// The sequence that follows `count` records. Numbers wrap to 0.
pub fn after(sequence: Sequence, count: usize) -> Sequence {
    Sequence { first: sequence.first.wrapping_add(count as i32) & i32::MAX, ..sequence }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_wrap_to_zero() {
        let last = Sequence { producer_id: 1, epoch: 0, first: i32::MAX };
        assert_eq!([1, 3].map(|count| after(last, count).first), [0, 2]);
    }

    #[test]
    fn the_last_epoch_is_followed_by_a_new_producer_id() {
        let mut identities = Identities::default();
        identities.grant(7, i16::MAX - 2);
        let first = identities.start();
        identities.retire(first);
        identities.retire(first);
        assert_eq!(identities.start().map(|it| it.epoch), Some(i16::MAX - 1));
        identities.retire(identities.start());
        assert_eq!(identities.start(), None);
    }
}

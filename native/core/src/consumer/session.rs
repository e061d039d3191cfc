//! An incremental fetch session (KIP-227), in which only what changed is listed.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use crate::{Error, LeaderEpoch, Offset, Reason, TopicId, TopicPartition};

/// What is asked of one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub topic_id: Option<TopicId>,
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    pub max_bytes: i32,
}

pub type Listing = Vec<(TopicPartition, Wanted)>;

#[derive(Debug, Default)]
pub struct Session {
    /// 0 while the broker has granted none.
    pub id: i32,
    /// 0 makes the next request a full one, which also closes the session with that id.
    pub epoch: i32,
    /// What the broker goes on fetching until told otherwise.
    known: BTreeMap<TopicPartition, Wanted>,
    by_id: bool,
}

impl Session {
    /// Returns the partitions to list and those to forget, to make the broker fetch `wanted`.
    pub fn changes(&mut self, wanted: &Listing, by_id: bool) -> (Listing, Listing) {
        // One session cannot switch between names and ids.
        if std::mem::replace(&mut self.by_id, by_id) != by_id {
            self.epoch = 0;
        }
        let mut former = std::mem::replace(&mut self.known, wanted.iter().cloned().collect());
        if self.epoch == 0 {
            former.clear();
        }
        let changed = wanted.iter().filter(|(partition, it)| former.get(partition) != Some(it));
        let listed = changed.cloned().collect();
        // A re-created topic is forgotten under its old id and listed under its new one.
        former.retain(|partition, old| {
            self.known.get(partition).is_none_or(|new| by_id && new.topic_id != old.topic_id)
        });
        (listed, former.into_iter().collect())
    }

    /// Takes the session id of a response, or the request's failure.
    pub fn handle(&mut self, outcome: Result<i32, &Error>) {
        let not_found = Reason::Broker(ResponseError::FetchSessionIdNotFound);
        (self.id, self.epoch) = match outcome {
            Ok(0) => (0, 0),
            Ok(id) => (id, self.epoch.checked_add(1).unwrap_or(1)),
            Err(error) if error.reason == not_found => (0, 0),
            Err(_) => (self.id, 0),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_broker_always_ends_up_fetching_exactly_what_is_wanted() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut session, mut broker) = (Session::default(), BTreeMap::new());
            for _ in 0..50 {
                let topic_id = Some(TopicId::from_u128(rng.choice([1, 1, 1, 2]).unwrap()));
                let mut wanted = Listing::new();
                for partition in 0..4 {
                    let it = Wanted {
                        topic_id,
                        offset: rng.i64(0..2),
                        leader_epoch: None,
                        max_bytes: 1,
                    };
                    wanted.extend(rng.bool().then(|| (TopicPartition::new("t", partition), it)));
                }
                let (listed, forgotten) = session.changes(&wanted, true);
                if session.epoch == 0 {
                    broker.clear();
                }
                let key =
                    |(partition, it): &(TopicPartition, Wanted)| (it.topic_id, partition.partition);
                assert!(listed.iter().all(|entry| broker.get(&key(entry)) != Some(&entry.1)));
                broker.extend(listed.iter().map(|entry| (key(entry), entry.1)));
                forgotten.iter().for_each(|entry| _ = broker.remove(&key(entry)).unwrap());
                let expected = wanted.iter().map(|entry| (key(entry), entry.1)).collect();
                assert_eq!(broker, expected, "seed {seed}");
                match rng.u8(..10) {
                    0 => session.handle(Err(&ResponseError::FetchSessionIdNotFound.into())),
                    1 => session.handle(Err(&ResponseError::NetworkException.into())),
                    2 => session.handle(Ok(0)),
                    _ => session.handle(Ok(7)),
                }
            }
        }
    }
}

//! What a consumer with no group makes of the answers that brokers give about one topic.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::world::name;
use crate::cluster::testing::{TOPIC, response};
use crate::cluster::{Interest, Metadata, OffsetQuery};
use crate::consumer::{Anonymous, Change, Start, Subscription, Subscriptions};

const MISSING: Result<u128, ResponseError> = Err(ResponseError::UnknownTopicOrPartition);
const EARLIEST: Start = Start::Query(OffsetQuery::Earliest);

struct Run {
    anonymous: Anonymous,
    subscriptions: Subscriptions,
    metadata: Metadata,
    interest: Interest,
    started: Instant,
}

impl Run {
    fn new(subscription: Subscription) -> Self {
        Self {
            anonymous: Anonymous::new(true),
            subscriptions: Subscriptions::new(vec![subscription]).unwrap(),
            metadata: Metadata::default(),
            interest: Interest { topics: [TOPIC.into()].into(), all: true },
            started: Instant::now(),
        }
    }

    fn reading_by_pattern(topic_id: u128) -> Self {
        let mut run = Self::new(Subscription::Pattern(TOPIC.into()));
        assert_eq!(run.answer(0, Ok(topic_id)).added, [(name(0), Start::Policy)]);
        run
    }

    /// A broker answers at this second, with the topic's id or an error.
    fn answer(&mut self, second: u64, topic: Result<u128, ResponseError>) -> Change {
        let mut response = response(topic.unwrap_or(0), &[(1, 0)]);
        response.topics[0].error_code = topic.err().map_or(0, |error| error.code());
        self.metadata.update(&self.interest, &response, 13).unwrap();
        let now = self.started + Duration::from_secs(second);
        self.anonymous.update(&self.subscriptions, &self.metadata, now)
    }
}

#[test]
fn a_matching_topic_is_given_up_only_once_it_stays_missing() {
    let mut run = Run::reading_by_pattern(1);
    for (second, topic) in [(1, MISSING), (5, MISSING), (6, Ok(1)), (7, MISSING), (11, MISSING)] {
        let change = run.answer(second, topic);
        assert!(change.removed.is_empty() && change.added.is_empty(), "at {second}");
    }
    assert_eq!(run.answer(12, MISSING).removed, [name(0)]);
    run.anonymous.drained(&[name(0)]);
    assert_eq!(run.answer(13, Ok(2)).added, [(name(0), EARLIEST)]);
}

#[test]
fn an_outage_does_not_count_as_time_that_a_topic_was_missing() {
    let mut run = Run::reading_by_pattern(1);
    run.answer(1, MISSING);
    run.anonymous.refresh_failed();
    assert_eq!(run.answer(60, MISSING).removed, []);
}

#[test]
fn a_matching_topic_with_no_id_is_given_up_at_once() {
    assert_eq!(Run::reading_by_pattern(0).answer(1, MISSING).removed, [name(0)]);
}

#[test]
fn a_start_position_holds_for_a_topic_that_was_hidden_but_not_for_a_new_one() {
    let start = Start::Offset(42);
    for (before, expected) in
        [(Err(ResponseError::TopicAuthorizationFailed), start), (MISSING, EARLIEST)]
    {
        let mut run = Run::new(Subscription::Topic { topic: TOPIC.into(), partition: None, start });
        run.answer(0, before);
        assert!(run.answer(2, before).first);
        assert_eq!(run.answer(3, Ok(1)).added, [(name(0), expected)]);
    }
}

#[test]
fn the_first_assignment_waits_for_an_answer_that_covers_its_pattern() {
    let mut run = Run::new(Subscription::Pattern(TOPIC.into()));
    run.interest.all = false;
    assert!(!run.answer(0, Ok(1)).first);
    run.interest.all = true;
    assert!(run.answer(0, Ok(1)).first);
}

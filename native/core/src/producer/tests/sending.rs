use std::time::Duration;

use kafka_protocol::ResponseError::NotLeaderOrFollower;

use super::*;
use crate::{Error, Reason};

const LINGER: Duration = Duration::from_millis(5);

/// A sender that knows the topic, and whose first partition's leader has taken a batch.
fn warm(params: &[(&str, &str)], now: Instant) -> (Arc<Accumulator<Numbers>>, Sender<Numbers>) {
    let (accumulator, mut sender) = start(params, now);
    sender.handle_metadata(metadata(&[1, 1]));
    append(&accumulator, Some(0), 0, 0, now).unwrap();
    sender.handle_flush(now);
    let [flight] = &flights(&mut sender, now)[..] else { panic!() };
    sender.handle_answers(flight, flight.answer_all(Ok(Written::default())), now);
    sender.poll(now, |_| true).outcomes.iter().for_each(|it| accumulator.release(it.charge));
    (accumulator, sender)
}

fn flights(sender: &mut Sender<Numbers>, now: Instant) -> Vec<Flight> {
    let mut step = sender.poll(now, |_| true);
    if step.deadline.is_some_and(|deadline| deadline <= now) {
        step.flights.extend(flights(sender, now));
    }
    step.flights
}

#[test]
fn lingering_records_cost_one_wake_up_and_one_request() {
    let start = Instant::now();
    let (accumulator, mut sender) = warm(&[], start);
    let now = start + Duration::from_secs(1);
    let wakes = (0..100).map(|n| append(&accumulator, Some(n % 2), n as u32, 10, now).unwrap());
    assert_eq!(wakes.filter(|accepted| accepted.wake).count(), 1);

    let step = sender.poll(now, |_| true);
    assert_eq!((step.flights.len(), step.deadline), (0, Some(now + LINGER)));
    let [flight] = &flights(&mut sender, now + LINGER)[..] else { panic!() };
    assert_eq!(Vec::from_iter(flight.parts.iter().map(|part| part.records.len())), [50, 50]);
}

#[test]
fn batches_are_pipelined_only_to_a_leader_that_has_taken_one() {
    let now = Instant::now();
    for (partition, in_flight) in [(0, 5), (1, 1)] {
        let (accumulator, mut sender) = warm(&[("batch.size", "0")], now);
        (1..9).for_each(|n| assert!(append(&accumulator, Some(partition), n, 0, now).is_ok()));
        assert_eq!(flights(&mut sender, now).len(), in_flight);
    }
}

#[test]
fn a_second_socket_takes_the_overflow_if_it_is_open_and_answers_come() {
    let now = Instant::now();
    for (acks, bytes, open, expected) in [
        ("all", 900, true, true),
        ("all", 10, true, false),
        ("all", 900, false, false),
        ("0", 900, true, false),
    ] {
        let params = [("acks", acks), ("linger.ms", "0"), ("max.request.size", "1500")];
        let (accumulator, mut sender) = warm(&params, now);
        let sockets = [0, 1].map(|partition| {
            append(&accumulator, Some(partition), 1, bytes, now).unwrap();
            sender.poll(now, |socket| open || !socket.second).flights[0].socket.second
        });
        assert_eq!(sockets, [false, expected], "acks={acks}, {bytes} bytes, open: {open}");
    }
}

#[test]
fn a_new_leader_ends_the_back_off() {
    let now = Instant::now();
    let (accumulator, mut sender) = warm(&[("linger.ms", "0")], now);
    append(&accumulator, Some(0), 1, 0, now).unwrap();
    let first = flights(&mut sender, now).remove(0);
    sender.handle_answers(&first, first.answer_all(Err(NotLeaderOrFollower.into())), now);
    let step = sender.poll(now, |_| true);
    assert!(step.refresh_metadata && step.flights.is_empty());

    sender.handle_metadata(metadata(&[2, 1]));
    let second = flights(&mut sender, now).remove(0);
    assert_eq!((second.socket.node, second.parts[0].sequence), (2, first.parts[0].sequence));
}

#[test]
fn a_request_that_never_left_uses_up_no_retry() {
    let now = Instant::now();
    let (accumulator, mut sender) = warm(&[("retries", "0"), ("linger.ms", "0")], now);
    append(&accumulator, Some(0), 1, 0, now).unwrap();
    for reason in [Reason::Unreachable, Reason::Disconnected] {
        let flight = flights(&mut sender, now).remove(0);
        sender.handle_answers(&flight, flight.answer_all(Err(Error::new(reason, "gone"))), now);
    }
    let outcome = sender.poll(now, |_| true).outcomes.remove(0);
    assert_eq!(outcome.result.unwrap_err().message, "gone; the record may have been written");
}

#[test]
fn the_buffer_refuses_what_does_not_fit_until_room_is_released() {
    let now = Instant::now();
    let (accumulator, mut sender) = warm(&[("internal.buffer_size", "100000")], now);
    let send = |size| append(&accumulator, Some(0), 1, size, now).map(drop);
    assert_eq!([60_000, 60_000].map(send), [Ok(()), Err(Refused::Full)]);
    assert_eq!(send(100_001), Err(Refused::LargerThanBuffer));

    let flight = flights(&mut sender, now).remove(0);
    sender.handle_answers(&flight, flight.answer_all(Ok(Written::default())), now);
    let outcome = sender.poll(now, |_| true).outcomes.remove(0);
    assert_eq!(send(60_000), Err(Refused::Full));
    accumulator.release(outcome.charge);
    assert_eq!(send(60_000), Ok(()));
}

#[test]
fn an_idle_topic_is_forgotten_and_comes_back_under_a_new_epoch() {
    let start = Instant::now();
    let (accumulator, mut sender) = warm(&[("linger.ms", "0")], start);
    let now = start + Duration::from_secs(300);
    assert_eq!(sender.poll(now, |_| true).interest, Some(Default::default()));

    append(&accumulator, Some(0), 1, 0, now).unwrap();
    let sequence = flights(&mut sender, now)[0].parts[0].sequence.unwrap();
    assert_eq!((sequence.epoch, sequence.first), (1, 0));
}

#[test]
fn an_outage_does_not_use_up_the_wait_for_a_missing_topic() {
    let mut missing = Metadata::default();
    let no_topics = testing::response(1, &[]).with_topics(Vec::new());
    missing.update(&testing::interest(), &no_topics, 12).unwrap();

    for (outage, end) in [(0, 10), (30, 40), (115, 120)] {
        let begun = Instant::now();
        let (accumulator, mut sender) = start(&[("max.block.ms", "10000")], begun);
        append(&accumulator, None, 0, 0, begun).unwrap();
        sender.poll(begun, |_| true);
        sender.handle_metadata(Arc::new(missing.clone()));

        let mut outcomes = |at| sender.poll(begun + Duration::from_secs(at), |_| true).outcomes;
        assert!(outcomes(outage).is_empty() && outcomes(end - 1).is_empty(), "{outage}");
        let message = outcomes(end).remove(0).result.unwrap_err().message;
        assert_eq!(message, format!("timed out after {end}000 ms: the topic does not exist"));
    }
}

#[test]
fn abandoning_gives_an_outcome_to_records_sent_and_unsent() {
    let now = Instant::now();
    let (accumulator, mut sender) = warm(&[("batch.size", "0")], now);
    (1..9).for_each(|n| assert!(append(&accumulator, Some(0), n, 0, now).is_ok()));
    flights(&mut sender, now);
    let outcomes = sender.abandon(&Error::new(Reason::ClusterChanged, "another cluster"));
    assert!(outcomes.into_iter().flat_map(|it| it.receipts).eq(1..9));
    assert_eq!(append(&accumulator, None, 9, 0, now), Err(Refused::Closed));
}

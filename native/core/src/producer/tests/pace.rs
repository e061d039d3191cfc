//! What a scheduler is spared.

use super::*;

fn quick(accumulator: &Accumulator<Numbers>, size: usize) -> Result<(), Refused> {
    append_at(Pace::Quick, accumulator, Some(0), 0, size, Instant::now).map(drop)
}

#[test]
fn a_scheduler_copies_no_large_record_into_fresh_memory() {
    let (accumulator, _sender) = start(&[], Instant::now());
    assert_eq!([140_000, 2_000_000].map(|size| quick(&accumulator, size)), [Err(Refused::Slow); 2]);
    assert_eq!((accumulator.used(), quick(&accumulator, 120_000)), (0, Ok(())));

    drop([1_000_000, 1_000_000].map(|size| accumulator.pool().buffer(size)));
    let thrice = [1_000_000; 3].map(|size| quick(&accumulator, size));
    assert_eq!(thrice, [Ok(()), Ok(()), Err(Refused::Slow)]);
}

#[test]
fn a_scheduler_does_not_wait_for_a_lock_that_stays_taken() {
    let (accumulator, _sender) = start(&[], Instant::now());
    // The clock is read under the lock.
    let meanwhile = || {
        assert_eq!(quick(&accumulator, 10), Err(Refused::Slow));
        accumulator.release(0);
        accumulator.close();
        Instant::now()
    };
    assert!(append_at(Pace::Patient, &accumulator, None, 0, 10, meanwhile).is_ok());
    assert_eq!(quick(&accumulator, 10), Err(Refused::Closed));
}

#[test]
fn a_scheduler_moves_no_large_batch() {
    let now = Instant::now();
    let (accumulator, mut sender) =
        start(&[("batch.size", "9000000"), ("max.request.size", "9000000")], now);
    sender.handle_metadata(metadata(&[1]));
    quick(&accumulator, 1000).unwrap();
    sender.poll(now, |_| false);

    let mut slow = Vec::new();
    for count in 1..8000 {
        let used = accumulator.used();
        if quick(&accumulator, 1000) == Err(Refused::Slow) {
            assert_eq!(accumulator.used(), used);
            append(&accumulator, Some(0), 0, 1000, now).unwrap();
            slow.push(count);
        }
    }
    assert!((4..16).contains(&slow.len()) && slow[0] > 250, "{slow:?}");
}

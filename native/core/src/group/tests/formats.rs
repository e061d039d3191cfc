use std::collections::BTreeSet;

use bytes::Bytes;

use crate::TopicPartition;
use crate::config::Assignor;
use crate::group::formats::*;

const TOPICS: &[u8] = b"\0\0\0\x01\0\x01t";
const PARTITIONS: &[u8] = b"\0\0\0\x01\0\x01t\0\0\0\x02\0\0\0\x01\0\0\0\x05";
const NULL: &[u8] = b"\xff\xff\xff\xff";
const SEVEN: &[u8] = b"\0\0\0\x07";

fn claim() -> Claim {
    Claim { partitions: [5, 1].map(|it| TopicPartition::new("t", it)).into(), generation: 7 }
}

fn bytes(parts: &[&[u8]]) -> Bytes {
    parts.concat().into()
}

fn written(assignor: Assignor, owned: &Claim, previous: &Claim) -> Bytes {
    write_subscription(assignor, &["t".into()].into(), owned, previous, "r")
}

#[test]
fn subscriptions_have_the_layout_that_java_and_brod_read() {
    let (none, rack) = (Claim::default(), b"\0\x01r");
    assert_eq!(
        written(Assignor::CooperativeSticky, &claim(), &none),
        bytes(&[b"\0\x03", TOPICS, b"\0\0\0\x04", SEVEN, PARTITIONS, SEVEN, rack])
    );
    assert_eq!(
        written(Assignor::Sticky, &none, &claim()),
        bytes(&[b"\0\x03", TOPICS, b"\0\0\0\x17", PARTITIONS, SEVEN, b"\0\0\0\0", NULL, rack])
    );
    assert_eq!(
        written(Assignor::RoundRobinV2, &none, &claim()),
        bytes(&[b"\0\0", TOPICS, b"\0\0\0\0"])
    );
}

#[test]
fn a_claim_is_read_from_old_and_future_versions() {
    let read = |assignor, parts: &[&[u8]]| read_subscription(assignor, bytes(parts)).unwrap().claim;
    let (cooperative, undated) = (Assignor::CooperativeSticky, Claim { generation: -1, ..claim() });
    assert_eq!(read(cooperative, &[b"\0\x01", TOPICS, b"\0\0\0\x04", SEVEN, PARTITIONS]), claim());
    assert_eq!(
        read(cooperative, &[b"\0\x01", TOPICS, b"\0\0\0\x13", PARTITIONS, PARTITIONS]),
        undated
    );
    assert_eq!(
        read(cooperative, &[b"\0\x09", TOPICS, NULL, PARTITIONS, SEVEN, b"\0\0more"]),
        claim()
    );
    assert_eq!(read(Assignor::Sticky, &[b"\0\0", TOPICS, b"\0\0\0\x13", PARTITIONS]), undated);
    assert_eq!(read(Assignor::Sticky, &[b"\0\0", TOPICS, b"\0\0\0\x04junk"]), Claim::default());
}

#[test]
fn an_assignment_is_never_written_as_no_bytes_but_may_be_read_so() {
    assert_eq!(write_assignment(&claim().partitions, 3), bytes(&[b"\0\x03", PARTITIONS, NULL]));
    assert_eq!(write_assignment(&BTreeSet::new(), 0), bytes(&[b"\0\0\0\0\0\0", NULL]));
    assert_eq!(read_assignment(Bytes::new()), Ok(BTreeSet::new()));
}

#[test]
fn cut_or_damaged_bytes_never_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    for assignor in [Assignor::Sticky, Assignor::CooperativeSticky] {
        let whole = written(assignor, &claim(), &claim());
        for length in 0..whole.len() {
            assert!(read_subscription(assignor, whole.slice(..length)).is_err());
        }
        for _ in 0..5000 {
            let mut damaged = whole.to_vec();
            damaged[rng.usize(..whole.len())] = rng.u8(..);
            let _ = read_subscription(assignor, damaged.clone().into());
            let _ = read_assignment(damaged.into());
        }
    }
}

use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::protocol::Message;

use super::*;
use crate::records::{BatchWriter, Sequence};
use crate::wire::Request;
use crate::{TopicId, TopicPartition};

fn part(topic: &str, id: Option<u128>, partition: i32, size: usize) -> Part {
    let mut writer = BatchWriter::new(0);
    writer.append(&NewRecord {
        timestamp: 1,
        key: None,
        value: Some(&vec![7; size]),
        headers: &[],
    });
    Part {
        partition: TopicPartition::new(topic, partition),
        topic_id: id.map(TopicId::from_u128),
        sequence: Some(Sequence { producer_id: 9, epoch: 1, first: partition }),
        records: Arc::new(writer.close()),
        id: 0,
    }
}

fn flight(parts: Vec<Part>) -> Flight {
    Flight {
        socket: crate::producer::Socket { node: 1, second: false },
        parts,
        sent: Instant::now(),
    }
}

#[test]
fn a_request_equals_kafka_protocols_encoding_at_every_version() {
    let config = config(&[]);
    let long_name = "t".repeat(249);
    let mut parts = vec![part("a", Some(1), 3, 20_000)];
    parts
        .extend((0..130).map(|partition| part(&long_name, Some(2), partition, partition as usize)));
    let flight = flight(parts);

    for version in ProduceRequest::VERSIONS.min..=ProduceRequest::VERSIONS.max {
        let partition = |part: &Part| {
            let batch = part.records.seal(config.compression).unwrap().stamp(part.sequence);
            let data = PartitionProduceData::default().with_index(part.partition.partition);
            data.with_records(Some(Bytes::from(batch.concat())))
        };
        let topic = |parts: &[Part]| {
            TopicProduceData::default()
                .with_name(parts[0].partition.topic.clone().into())
                .with_topic_id(parts[0].topic_id.unwrap())
                .with_partition_data(parts.iter().map(partition).collect())
        };
        let theirs = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(30_000)
            .with_topic_data(vec![topic(&flight.parts[..1]), topic(&flight.parts[1..])]);
        let ours = flight.request(version, &config).unwrap();
        let theirs = Request::new(version, &theirs).unwrap();
        assert!(ours.body.concat() == theirs.body.concat(), "v{version}");
        assert_eq!((ours.key, ours.version), (theirs.key, version));
    }
}

#[test]
fn a_topic_without_an_id_is_sent_by_name() {
    let request = flight(vec![part("a", None, 0, 1)]).request(13, &config(&[])).unwrap();
    assert_eq!(request.version, 12);
}

#[test]
fn every_try_sends_the_same_bytes_without_copying_them() {
    for codec in ["none", "zstd"] {
        let (config, flight) =
            (config(&[("compression.type", codec)]), flight(vec![part("a", None, 0, 500)]));
        let [first, second] = [(); 2].map(|()| flight.request(9, &config).unwrap());
        assert_eq!(first.body[1].as_ptr(), second.body[1].as_ptr());
    }
}

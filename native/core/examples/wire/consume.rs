//! Fetches, checks each batch's CRC and copies its bytes once. It parses no record.
//!
//! It prints `partition offset count` for each run of records, and ends with its standard input.

use std::io::{Read, stdin};

use bytes::Buf;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{ApiKey, FetchRequest, FetchResponse, TopicName};

use crate::Outcome;
use crate::socket::Socket;

/// The last version without tagged fields.
const VERSION: i16 = 11;
const SOCKETS: usize = 4;
const PARTITION_BYTES: i32 = 2 << 20;

pub fn run(server: &str, topic: &TopicName, partitions: &[i32]) -> Outcome<()> {
    for share in partitions.chunks(partitions.len().div_ceil(SOCKETS)) {
        let (socket, topic) = (Socket::open(server)?, topic.clone());
        let positions = share.iter().map(|&partition| (partition, 0)).collect();
        std::thread::spawn(move || consume(socket, topic, positions).expect("to consume"));
    }
    stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}

fn consume(mut socket: Socket, topic: TopicName, mut positions: Vec<(i32, i64)>) -> Outcome<()> {
    let mut copy = Vec::new();
    loop {
        // A response is filled in order, so each partition gets its turn at the front.
        let turn = positions.len().min(2);
        positions.rotate_left(turn);
        let response: FetchResponse =
            socket.call(ApiKey::Fetch, VERSION, &request(&topic, &positions))?;

        for data in response.responses.into_iter().flat_map(|topic| topic.partitions) {
            let position = positions.iter_mut().find(|it| it.0 == data.partition_index);
            let (partition, offset) = position.ok_or("an unknown partition")?;
            if let Some(end) = check_and_copy(&data.records.unwrap_or_default(), &mut copy) {
                println!("{partition} {offset} {}", end - *offset);
                *offset = end;
            }
        }
    }
}

fn request(topic: &TopicName, positions: &[(i32, i64)]) -> FetchRequest {
    let partitions = positions.iter().map(|&(partition, offset)| {
        FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(PARTITION_BYTES)
    });
    let topic = FetchTopic::default().with_topic(topic.clone());
    FetchRequest::default()
        .with_max_wait_ms(500)
        .with_min_bytes(1)
        .with_max_bytes(2 * PARTITION_BYTES)
        .with_topics(vec![topic.with_partitions(partitions.collect())])
}

/// Returns the offset after the last whole batch.
fn check_and_copy(mut records: &[u8], copy: &mut Vec<u8>) -> Option<i64> {
    let mut end = None;
    while records.len() >= 12 {
        let (base, length) = (records.get_i64(), records.get_u32() as usize);
        let Some(mut batch) = records.split_off(..length) else { break };
        // The leader epoch and the format version.
        batch.advance(5);
        assert_eq!(batch.get_u32(), crc_fast::crc32_iscsi(batch));
        batch.clone_into(std::hint::black_box(copy));
        // The attributes.
        batch.advance(2);
        end = Some(base + i64::from(batch.get_i32()) + 1);
    }
    end
}

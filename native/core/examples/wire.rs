//! The least that a consumer can do, as a ceiling for the benchmark: fetch, check each batch's CRC
//! and copy its bytes once. It parses no record, and uses none of this crate.
//!
//! Arguments: `HOST:PORT TOPIC PARTITION...`. It prints `partition offset count` for each run of
//! records, and ends with its standard input.

use std::error::Error;
use std::io::{Read, Write, stdin};
use std::net::TcpStream;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{ApiKey, FetchRequest, FetchResponse, RequestHeader, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};

type Outcome<T> = Result<T, Box<dyn Error>>;

/// The last version without tagged fields.
const VERSION: i16 = 11;
const SOCKETS: usize = 4;
const PARTITION_BYTES: i32 = 1 << 20;

fn main() -> Outcome<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [server, topic, partitions @ ..] = &arguments[..] else { Err("too few arguments")? };
    let partitions: Vec<i32> = partitions.iter().map(|it| it.parse()).collect::<Result<_, _>>()?;
    for share in partitions.chunks(partitions.len().div_ceil(SOCKETS)) {
        let (socket, topic) = (TcpStream::connect(server)?, StrBytes::from(topic.clone()));
        let positions = share.iter().map(|&partition| (partition, 0)).collect();
        std::thread::spawn(move || consume(socket, topic.into(), positions).expect("to consume"));
    }
    stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}

fn consume(mut socket: TcpStream, topic: TopicName, mut positions: Vec<(i32, i64)>) -> Outcome<()> {
    socket.set_nodelay(true)?;
    let (mut buffer, mut copy) = (Vec::new(), Vec::new());
    loop {
        // A response is filled in order, so each partition gets its turn at the front.
        let turn = positions.len().min(2);
        positions.rotate_left(turn);
        socket.write_all(&request(&topic, &positions)?)?;

        let mut length = [0; 4];
        socket.read_exact(&mut length)?;
        buffer.resize(u32::from_be_bytes(length) as usize, 0);
        socket.read_exact(&mut buffer)?;
        let frame = Bytes::from(buffer);
        let response = FetchResponse::decode(&mut frame.slice(4..), VERSION)?;

        for data in response.responses.into_iter().flat_map(|topic| topic.partitions) {
            let position = positions.iter_mut().find(|it| it.0 == data.partition_index);
            let (partition, offset) = position.ok_or("an unknown partition")?;
            if let Some(end) = check_and_copy(&data.records.unwrap_or_default(), &mut copy) {
                println!("{partition} {offset} {}", end - *offset);
                *offset = end;
            }
        }
        buffer = frame.into();
    }
}

fn request(topic: &TopicName, positions: &[(i32, i64)]) -> Outcome<Vec<u8>> {
    let partitions = positions.iter().map(|&(partition, offset)| {
        FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(PARTITION_BYTES)
    });
    let topic = FetchTopic::default().with_topic(topic.clone());
    let mut frame = vec![0; 4];
    RequestHeader::default()
        .with_request_api_key(ApiKey::Fetch as i16)
        .with_request_api_version(VERSION)
        .encode(&mut frame, 1)?;
    FetchRequest::default()
        .with_max_wait_ms(500)
        .with_min_bytes(1)
        .with_max_bytes(2 * PARTITION_BYTES)
        .with_topics(vec![topic.with_partitions(partitions.collect())])
        .encode(&mut frame, VERSION)?;
    let length = (frame.len() as u32 - 4).to_be_bytes();
    frame[..4].copy_from_slice(&length);
    Ok(frame)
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

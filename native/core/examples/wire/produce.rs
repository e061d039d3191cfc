//! Puts values in batches, adds each batch's CRC and sends them, idempotently and with `acks=all`.
//! Nothing hands it the values or gets a result for each, and it never retries.
//!
//! It prints `partition count` for the records that were acknowledged. At a line on its standard
//! input it stops sending, waits for the answers, and prints how many records it sent.

use std::io::stdin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, SystemTime};

use bytes::BufMut;
use crc_fast::{CrcAlgorithm, Digest};
use kafka_protocol::messages::{ApiKey, InitProducerIdRequest, InitProducerIdResponse};
use kafka_protocol::messages::{ProduceResponse, TopicName};

use crate::Outcome;
use crate::socket::Socket;

/// The last version without tagged fields.
const VERSION: i16 = 8;
const KEY: &[u8] = b"0123456789abcdef";
/// The values are taken in turn from this many bytes, as the other contenders' are.
const VALUES_BYTES: usize = 2_000_000;
/// From this size a value goes to the socket from where it lies.
const UNCOPIED_BYTES: usize = 16 * 1024;
/// Each report wakes the VM, which takes CPU from the broker.
const REPORT_INTERVAL: Duration = Duration::from_millis(5);

static STOPPED: AtomicBool = AtomicBool::new(false);

struct Plan<'a> {
    topic: &'a TopicName,
    values: Vec<&'a [u8]>,
    batch_records: usize,
    request_batches: usize,
    in_flight: usize,
    acknowledged: Vec<AtomicUsize>,
}

pub fn run(server: &str, topic: &TopicName, numbers: &[i32]) -> Outcome<()> {
    let numbers = Vec::from_iter(numbers.iter().map(|&number| number as usize));
    let [partitions, size, sockets, batch_bytes, request_batches, in_flight] = numbers[..] else {
        Err("expected PARTITIONS VALUE_BYTES SOCKETS BATCH_BYTES REQUEST_BATCHES IN_FLIGHT")?
    };
    let mut values = vec![0; VALUES_BYTES.max(size)];
    fastrand::fill(&mut values);
    let plan = &Plan {
        topic,
        values: values.chunks_exact(size).collect(),
        batch_records: (batch_bytes / size).max(1),
        request_batches,
        in_flight,
        acknowledged: (0..partitions).map(|_| AtomicUsize::new(0)).collect(),
    };
    thread::spawn(|| {
        stdin().lines().next();
        STOPPED.store(true, Relaxed);
    });
    let sent = thread::scope(|scope| {
        let senders = Vec::from_iter((0..sockets.min(partitions)).map(|first| {
            let share = Vec::from_iter((first..partitions).step_by(sockets));
            scope.spawn(move || produce(server, plan, &share).expect("to produce"))
        }));
        while !senders.iter().any(|sender| sender.is_finished()) {
            thread::sleep(REPORT_INTERVAL);
            report(plan);
        }
        STOPPED.store(true, Relaxed);
        senders.into_iter().map(|sender| sender.join().ok()).sum::<Option<usize>>()
    });
    report(plan);
    println!("{}", sent.ok_or("a sender failed")?);
    Ok(())
}

fn report(plan: &Plan) {
    let counts = plan.acknowledged.iter().map(|count| count.swap(0, Relaxed)).enumerate();
    let lines = counts.map(|(partition, count)| format!("{partition} {count}\n"));
    print!("{}", String::from_iter(lines));
}

/// Returns how many records it sent.
fn produce(server: &str, plan: &Plan, partitions: &[usize]) -> Outcome<usize> {
    let mut socket = Socket::open(server)?;
    let identity = InitProducerIdRequest::default().with_transactional_id(None);
    let granted: InitProducerIdResponse = socket.call(ApiKey::InitProducerId, 1, &identity)?;
    let producer_id = granted.producer_id.0;
    assert!(producer_id >= 0, "no producer id");
    let mut batches = Vec::new();
    batches.resize_with(plan.request_batches.min(partitions.len()), Batch::default);
    let head = request_head(plan.topic, batches.len());
    let mut values = plan.values.iter().copied().cycle();
    let (mut sent, mut unanswered) = (0, 0);
    while !STOPPED.load(Relaxed) {
        let mut body = vec![&head[..]];
        for batch in &mut batches {
            let (round, turn) = (sent / partitions.len(), sent % partitions.len());
            batch.fill(values.by_ref().take(plan.batch_records));
            batch.stamp(partitions[turn], producer_id, round * plan.batch_records)?;
            body.extend([&batch.header[..]].into_iter().chain(batch.pieces()));
            sent += 1;
        }
        socket.send(ApiKey::Produce, VERSION, &body)?;
        unanswered += 1;
        if unanswered == plan.in_flight {
            receive(&mut socket, plan)?;
            unanswered -= 1;
        }
    }
    (0..unanswered).try_for_each(|_| receive(&mut socket, plan))?;
    Ok(sent * plan.batch_records)
}

fn request_head(topic: &TopicName, batches: usize) -> Vec<u8> {
    let (no_transaction, acks, timeout_ms, topics) = (-1, -1, 30_000, 1);
    let mut head = Vec::new();
    head.put_i16(no_transaction);
    head.put_i16(acks);
    head.put_i32(timeout_ms);
    head.put_i32(topics);
    head.put_i16(topic.len() as i16);
    head.put_slice(topic.as_bytes());
    head.put_i32(batches as i32);
    head
}

fn receive(socket: &mut Socket, plan: &Plan) -> Outcome<()> {
    let topics = socket.receive::<ProduceResponse>(VERSION)?.responses;
    for answer in topics.iter().flat_map(|topic| &topic.partition_responses) {
        assert_eq!(answer.error_code, 0, "partition {}", answer.index);
        plan.acknowledged[answer.index as usize].fetch_add(plan.batch_records, Relaxed);
    }
    Ok(())
}

#[derive(Default)]
struct Batch<'a> {
    /// The partition's fields in the request, and the batch's header.
    header: Vec<u8>,
    records: Vec<u8>,
    /// The values that were not copied, each with its place in `records`.
    uncopied: Vec<(usize, &'a [u8])>,
    count: i32,
}

impl<'a> Batch<'a> {
    fn fill(&mut self, values: impl Iterator<Item = &'a [u8]>) {
        self.records.clear();
        self.uncopied.clear();
        self.count = 0;
        let mut fields = Vec::new();
        for value in values {
            // The attributes and the time since the first record.
            fields.splice(.., [0, 0]);
            put_varint(&mut fields, self.count as usize);
            put_varint(&mut fields, KEY.len());
            fields.put_slice(KEY);
            put_varint(&mut fields, value.len());
            put_varint(&mut self.records, fields.len() + value.len() + 1);
            self.records.extend_from_slice(&fields);
            match value.len() {
                UNCOPIED_BYTES.. => self.uncopied.push((self.records.len(), value)),
                _ => self.records.extend_from_slice(value),
            }
            // The count of headers.
            self.records.push(0);
            self.count += 1;
        }
    }

    fn stamp(&mut self, partition: usize, producer_id: i64, sequence: usize) -> Outcome<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64;
        let (base_offset, leader_epoch, magic, attributes, epoch) = (0, -1, 2, 0, 0);
        let mut checked = Vec::new();
        checked.put_i16(attributes);
        checked.put_i32(self.count - 1);
        checked.put_i64(now);
        checked.put_i64(now);
        checked.put_i64(producer_id);
        checked.put_i16(epoch);
        checked.put_i32(sequence as i32);
        checked.put_i32(self.count);
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        [&checked[..]].into_iter().chain(self.pieces()).for_each(|piece| digest.update(piece));

        let length = digest.get_amount() as i32 + 9;
        self.header.clear();
        self.header.put_i32(partition as i32);
        self.header.put_i32(length + 12);
        self.header.put_i64(base_offset);
        self.header.put_i32(length);
        self.header.put_i32(leader_epoch);
        self.header.put_u8(magic);
        self.header.put_u32(digest.finalize() as u32);
        self.header.put_slice(&checked);
        Ok(())
    }

    fn pieces(&self) -> Vec<&[u8]> {
        let (mut pieces, mut from) = (Vec::new(), 0);
        for &(place, value) in &self.uncopied {
            pieces.extend([&self.records[from..place], value]);
            from = place;
        }
        pieces.push(&self.records[from..]);
        pieces
    }
}

fn put_varint(out: &mut Vec<u8>, number: usize) {
    let mut rest = number << 1;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

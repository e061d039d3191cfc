//! The producer's NIFs.

mod callbacks;

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use kafka_core::Topic;
use kafka_core::producer::{Metric, Pace, Refused, Submission};
use kafka_core::records::NewRecord;
use rustler::schedule::consume_timeslice;
use rustler::{Atom, Binary, Encoder, Env, Error, ListIterator, NifResult, ResourceArc, Term};

use self::callbacks::{BOOKKEEPING_BYTES, Callbacks};
use crate::client::Client;
use crate::config::Config;
use crate::mailbox::Mailbox;
use crate::terms::Ex;

type Producer = kafka_runtime::producer::Producer<Callbacks>;

mod atoms {
    rustler::atoms! { ok, full, larger_than_buffer, closed, slow, bad_topic }
}

/// The most headers that a normal scheduler reads.
const MANY_HEADERS: usize = 1000;

/// A time slice then copies 200 KiB, which is well under a millisecond even into fresh pages.
const BYTES_PER_PERCENT: usize = 2 * 1024;

/// Returns the client, `max.block.ms` and `delivery.timeout.ms`. The first client starts threads.
#[rustler::nif(schedule = "DirtyCpu")]
fn producer_start(env: Env, config: &Config) -> NifResult<(ResourceArc<Client>, u32, u32)> {
    let Config::Producer(config) = config else { return Err(Error::BadArg) };
    let owner = Mailbox::of_caller(env);
    let deliver = move |outcome| callbacks::deliver(owner, outcome);
    let (producer, task) = Producer::new(config.clone(), owner.reporter(), deliver);
    let millis = |time: Duration| kafka_core::wire::millis(time) as u32;
    let client = Client::start(env, producer, task);
    Ok((client, millis(config.max_block), millis(config.delivery_timeout)))
}

/// Returns `:slow`, having done nothing, for a record that could keep this scheduler too long.
#[rustler::nif]
fn producer_send(client: &Client, record: Term, callback: Term, size: usize) -> NifResult<Atom> {
    send(client, record, callback, size, Pace::Quick)
}

#[rustler::nif(schedule = "DirtyCpu")]
fn producer_send_dirty(
    client: &Client,
    record: Term,
    callback: Term,
    size: usize,
) -> NifResult<Atom> {
    send(client, record, callback, size, Pace::Patient)
}

/// `record` is `{topic, partition, timestamp, key, value, headers}`, with -1 for a number that is
/// not given.
#[inline]
fn send(
    client: &Client,
    record: Term,
    callback: Term,
    callback_size: usize,
    pace: Pace,
) -> NifResult<Atom> {
    let (topic, partition, timestamp, key, value, headers): (Binary, i32, i64, Term, Term, Term) =
        record.decode()?;
    let Ok(topic) = str::from_utf8(&topic) else { return Ok(atoms::bad_topic()) };
    let mut pairs = Vec::new();
    if !headers.is_empty_list() {
        for header in headers.decode::<ListIterator>()? {
            if pairs.len() == MANY_HEADERS && pace == Pace::Quick {
                return Ok(atoms::slow());
            }
            let (name, value): (Binary, Term) = header.decode()?;
            pairs.push((name.as_slice(), nullable(value)));
        }
    }
    let timestamp = if timestamp < 0 { now() } else { timestamp };
    let record =
        NewRecord { timestamp, key: nullable(key), value: nullable(value), headers: &pairs };
    let partition = (partition >= 0).then_some(partition);
    let receipt_size = callback_size.saturating_add(BOOKKEEPING_BYTES);
    let submission = Submission::new(topic, partition, record, receipt_size);
    let percent = submission.charge() / BYTES_PER_PERCENT;
    if pace == Pace::Quick && percent > 0 {
        consume_timeslice(callback.get_env(), percent.min(100) as i32);
    }
    let receipt = |callbacks: &mut Callbacks| callbacks.push(callback, timestamp);
    Ok(match client.handle::<Producer>()?.send(&submission, pace, receipt) {
        Ok(()) => atoms::ok(),
        Err(Refused::Slow) => atoms::slow(),
        Err(Refused::Full) => atoms::full(),
        Err(Refused::LargerThanBuffer) => atoms::larger_than_buffer(),
        Err(Refused::Closed) => atoms::closed(),
    })
}

/// Elixir has checked that the term is a binary or `nil`.
#[inline]
fn nullable(term: Term<'_>) -> Option<&[u8]> {
    Binary::from_term(term).ok().map(|binary| binary.as_slice())
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64)
}

#[rustler::nif]
fn producer_release(client: &Client, charge: usize) -> NifResult<Atom> {
    client.handle::<Producer>()?.release(charge);
    Ok(atoms::ok())
}

#[rustler::nif]
fn producer_flush(client: &Client) -> NifResult<Atom> {
    client.handle::<Producer>()?.flush();
    Ok(atoms::ok())
}

#[rustler::nif]
fn producer_stop(client: &Client) -> NifResult<Atom> {
    client.handle::<Producer>()?.stop();
    Ok(atoms::ok())
}

#[rustler::nif]
fn producer_metrics(env: Env, client: &Client, from: Term) -> NifResult<Atom> {
    let reply = Mailbox::of_caller(env).reply(from, |env, metrics: Vec<Metric>| {
        (atoms::ok(), HashMap::<_, _>::from_iter(metrics)).encode(env)
    });
    client.handle::<Producer>()?.metrics(reply);
    Ok(atoms::ok())
}

#[rustler::nif]
fn producer_partitions(env: Env, client: &Client, from: Term, topic: Ex<Topic>) -> NifResult<Atom> {
    let reply = Mailbox::of_caller(env)
        .reply(from, |env, count| (atoms::ok(), Vec::from_iter(0..count)).encode(env));
    client.handle::<Producer>()?.partition_count(topic.0, reply);
    Ok(atoms::ok())
}

//! The open ports, and the NIFs that take and ack through them.
//!
//! A record names its port by an integer, not by a resource: copying a resource to another process
//! costs an atomic count and work for the collector, and would be paid for every record.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_core::consumer::{Next, Taken};
use kafka_runtime::consumer::{Port, PortId};
use parking_lot::RwLock;
use rustler::{Atom, Encoder, Env, Term};

use super::records::{self, Binaries};
use crate::mailbox::Mailbox;
use crate::terms::Ex;

mod atoms {
    rustler::atoms! { ok, ready, resumed, more, heavy, overloaded, wait }
}

/// A heavier chunk could take over a millisecond to copy, and is left to a dirty scheduler.
const HEAVIEST: usize = 768 * 1024;

/// About how much weight a scheduler turns into terms in 1% of its time slice.
const WEIGHT_PER_PERCENT: usize = 16 * 1024;

/// Schedulers that work on different partitions should not meet at one lock.
const SHARDS: usize = 64;

#[repr(align(128))]
struct Shard(RwLock<BTreeMap<PortId, (Arc<Port>, Mailbox)>>);

static OPEN: [Shard; SHARDS] = [const { Shard(RwLock::new(BTreeMap::new())) }; SHARDS];

fn shard(id: PortId) -> &'static RwLock<BTreeMap<PortId, (Arc<Port>, Mailbox)>> {
    &OPEN[id as usize % SHARDS].0
}

/// One consumer's ports. They close when it ends.
pub struct Ports {
    owner: Mailbox,
    ids: HashSet<PortId>,
}

impl Ports {
    pub fn of(owner: Mailbox) -> Self {
        Self { owner, ids: HashSet::new() }
    }

    pub fn open(&mut self, port: Arc<Port>) {
        self.ids.insert(port.id);
        shard(port.id).write().insert(port.id, (port, self.owner));
    }

    pub fn close(&mut self, id: PortId) {
        self.ids.remove(&id);
        // Bound to a name, so that its memory is freed after the lock is.
        let _closed = shard(id).write().remove(&id);
    }
}

impl Drop for Ports {
    fn drop(&mut self) {
        std::mem::take(&mut self.ids).into_iter().for_each(|id| self.close(id));
    }
}

/// The ring, as `{:ready, port, topic, partition}`.
impl Encoder for Ex<&Port> {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        let Port { id, partition, .. } = self.0;
        (atoms::ready(), id, partition.topic.as_str(), partition.partition).encode(env)
    }
}

/// Returns `{next, count, nanoseconds since the fetch, records}`, with the records put in front of
/// `tail`, last first.
#[rustler::nif]
fn take<'a>(env: Env<'a>, id: PortId, most: usize, binaries: Binaries, tail: Term<'a>) -> Term<'a> {
    take_up_to(HEAVIEST, env, id, most, binaries, tail)
}

#[rustler::nif(schedule = "DirtyCpu")]
fn take_heavy<'a>(
    env: Env<'a>,
    id: PortId,
    most: usize,
    binaries: Binaries,
    tail: Term<'a>,
) -> Term<'a> {
    take_up_to(usize::MAX, env, id, most, binaries, tail)
}

fn take_up_to<'a>(
    heaviest: usize,
    env: Env<'a>,
    id: PortId,
    most: usize,
    binaries: Binaries,
    tail: Term<'a>,
) -> Term<'a> {
    let port = shard(id).read().get(&id).map(|(port, _)| port.clone());
    let Some(port) = port else { return (atoms::wait(), 0, 0, tail).encode(env) };
    port.take(most, heaviest, |Taken { chunk, next }| {
        let next = match next {
            Next::More => atoms::more(),
            Next::Heavy => atoms::heavy(),
            Next::Overloaded => atoms::overloaded(),
            Next::Wait => atoms::wait(),
        };
        let Some((chunk, fetched_at)) = chunk else { return (next, 0, 0, tail).encode(env) };
        let age = fetched_at.elapsed().as_nanos() as u64;
        let percent = (chunk.weight() / WEIGHT_PER_PERCENT).clamp(1, 100);
        rustler::schedule::consume_timeslice(env, percent as i32);
        (next, chunk.len(), age, records::prepend(env, &chunk, binaries, tail)).encode(env)
    })
}

#[rustler::nif]
fn listen(env: Env, id: PortId) {
    if let Some((port, owner)) = shard(id).read().get(&id)
        && port.listen()
    {
        owner.send_from(env, Ex(&**port));
    }
}

/// Returns `:resumed` if this ack ended a pause.
#[rustler::nif]
fn ack(env: Env, id: PortId, first: i64, last: i64) -> Atom {
    let shard = shard(id).read();
    let Some((port, owner)) = shard.get(&id) else { return atoms::ok() };
    let acked = port.ack(first..=last);
    if acked.ring {
        owner.send_from(env, Ex(&**port));
    }
    if acked.resumed { atoms::resumed() } else { atoms::ok() }
}

#[rustler::nif]
fn redeliver(id: PortId, age: Ex<Duration>) -> usize {
    shard(id).read().get(&id).map_or(0, |(port, _)| port.redeliver(age.0))
}

#[rustler::nif]
fn retry(id: PortId, offset: i64) {
    if let Some((port, _)) = shard(id).read().get(&id) {
        port.retry(offset);
    }
}

#[rustler::nif]
fn outstanding(id: PortId) -> (usize, Option<i64>) {
    shard(id).read().get(&id).map_or((0, None), |(port, _)| port.outstanding())
}

/// In milliseconds.
#[rustler::nif]
fn unacked_age(id: PortId) -> u64 {
    shard(id).read().get(&id).map_or(0, |(port, _)| port.age().as_millis() as u64)
}

#[rustler::nif(name = "open?")]
fn is_open(id: PortId) -> bool {
    shard(id).read().contains_key(&id)
}

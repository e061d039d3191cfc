//! The open ports, and the NIFs that ack through them.
//!
//! A record names its port by an integer, not by a resource: copying a resource to another process
//! costs an atomic count and work for the collector, and would be paid for every record.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_runtime::consumer::{Port, PortId};
use parking_lot::RwLock;
use rustler::{Atom, Encoder, Env, Term};

use crate::mailbox::Mailbox;
use crate::terms::Ex;

mod atoms {
    rustler::atoms! { ok, ready, acked, resumed }
}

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

pub fn find(id: PortId) -> Option<Arc<Port>> {
    shard(id).read().get(&id).map(|(port, _)| port.clone())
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
    let (acked, ring) = port.ack(first..=last);
    if ring {
        owner.send_from(env, Ex(&**port));
    }
    if acked.awaited {
        owner.send_from(env, (atoms::acked(), id));
    }
    if acked.resumed { atoms::resumed() } else { atoms::ok() }
}

/// The owner gets `{:acked, port}` when this record is acked, unless it has named another by then.
#[rustler::nif]
fn report_ack(id: PortId, offset: i64) {
    if let Some((port, _)) = shard(id).read().get(&id) {
        port.await_ack(offset);
    }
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

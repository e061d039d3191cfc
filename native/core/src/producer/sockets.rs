//! The sockets to each broker, and what is in flight on them.
//!
//! A broker reads a socket's next request only after it has answered the last. So under a heavy load
//! a second socket lets it read one request while it writes the other.

use std::collections::HashMap;

use super::flight::Flight;
use crate::cluster::NodeId;
use crate::config::{Acks, ProducerConfig};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Socket {
    pub node: NodeId,
    pub second: bool,
}

#[derive(Clone, Copy, Default)]
struct Load {
    requests: usize,
    bytes: usize,
}

#[derive(Default)]
pub struct Sockets(HashMap<Socket, Load>);

impl Sockets {
    /// The socket for a partition that has nothing in flight. `connected` opens the second.
    pub fn choose(
        &self,
        node: NodeId,
        config: &ProducerConfig,
        connected: impl FnOnce(Socket) -> bool,
    ) -> Socket {
        let [first, second] = [false, true].map(|second| Socket { node, second });
        let busy = self.load(first).bytes;
        // With no answers, nothing says when a partition could change sockets and keep its order.
        let overflows = config.acks != Acks::None
            && busy >= config.max_request_size / 2
            && busy > self.load(second).bytes;
        if overflows && connected(second) { second } else { first }
    }

    pub fn has_room(&self, socket: Socket, config: &ProducerConfig) -> bool {
        self.load(socket).requests < config.max_in_flight
    }

    pub fn sent(&mut self, flight: &Flight) {
        let load = self.0.entry(flight.socket).or_default();
        (load.requests, load.bytes) = (load.requests + 1, load.bytes + size(flight));
    }

    pub fn answered(&mut self, flight: &Flight) {
        let load = self.0.entry(flight.socket).or_default();
        (load.requests, load.bytes) = (load.requests - 1, load.bytes - size(flight));
    }

    fn load(&self, socket: Socket) -> Load {
        self.0.get(&socket).copied().unwrap_or_default()
    }
}

fn size(flight: &Flight) -> usize {
    flight.parts.iter().map(|part| part.records.size()).sum()
}

//! The batches that travel in one Produce request.

use std::sync::Arc;
use std::time::Instant;

use super::sockets::Socket;
use crate::records::{ClosedBatch, Sequence};
use crate::{TopicId, TopicPartition};

/// Batches for one broker: at most one for each partition, sorted by partition.
#[derive(Debug)]
pub struct Flight {
    pub socket: Socket,
    pub parts: Vec<Part>,
    pub(super) sent: Instant,
}

#[derive(Debug)]
pub struct Part {
    pub partition: TopicPartition,
    pub topic_id: Option<TopicId>,
    pub sequence: Option<Sequence>,
    pub records: Arc<ClosedBatch>,
    pub(super) id: u64,
}

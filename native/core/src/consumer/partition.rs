//! The fetcher's state for one partition.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::jobs::JobId;
use super::queue::{Limits, Queue, SharedQueue, Status, Wake};
use crate::cluster::{Leader, NodeId, OffsetQuery};
use crate::records::Reader;
use crate::{Backoff, Offset, Pool, Position, Reason, Retry, TopicId};

/// A guess, until a partition has brought records.
const TYPICAL_RECORD_BYTES: usize = 1024;

/// The part of a smaller batch that is cut off is little, beside the rest of a response.
const LARGE_BATCH: usize = 128 * 1024;

/// Where the next fetch starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cursor {
    /// The leader has to say. `lost` is the offset that we wanted, if the log does not have it.
    Lookup {
        query: OffsetQuery,
        lost: Option<Offset>,
    },
    /// The leader has to confirm that its log still reaches here.
    Unchecked(Position),
    At(Position),
}

/// What the partition has to ack before the consumer has caught up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// The end of the log, as the next response gives it.
    End,
    Offset(Offset),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The owner has not heard of the partition yet, so nothing is delivered.
    Unannounced,
    Flowing,
    /// It is being given up. Only acks still count.
    Draining {
        released: bool,
    },
}

#[derive(Debug)]
pub struct Partition {
    pub phase: Phase,
    pub paused: bool,
    pub queue: SharedQueue,
    /// The queue as last seen.
    pub status: Status,
    /// The queue may have changed in a way that `status` does not show.
    pub stale: bool,
    /// Undecoded responses, oldest first, with the time of their fetch.
    pub fetched: VecDeque<(Reader, Instant)>,
    /// The running cut, and the bytes that it took from `fetched`.
    pub cutting: Option<(JobId, usize)>,
    /// The buffered bytes may share their buffers with other partitions.
    pub attached: bool,

    pub cursor: Cursor,
    pub request: Option<JobId>,
    pub retry: Retry,
    /// When the partition last got records. The longest unserved goes first.
    pub served: Option<Instant>,
    /// The bytes for each offset in its last fetch, to judge how much the next will bring.
    pub record_bytes: usize,
    pub largest_batch: usize,

    pub topic_id: Option<TopicId>,
    pub leader: Option<Leader>,
    /// The follower that the leader sent us to (KIP-392), and until when.
    pub replica: Option<(NodeId, Instant)>,
    /// The end of what we may read, as last reported.
    pub end: Option<Offset>,
    /// When a broker was last asked about this partition.
    pub asked: Option<Instant>,
    pub goal: Option<Goal>,
    pub committed: Option<Offset>,

    /// The trouble that was last logged, so that it is logged once.
    pub trouble: Option<Reason>,
    /// Where a batch cannot be read.
    pub unreadable: Option<Offset>,
    /// The unacked offset that was last reported as stuck.
    pub stuck: Option<Offset>,
}

impl Partition {
    pub fn new(cursor: Cursor, limits: Limits) -> Self {
        let mut partition = Self {
            phase: Phase::Unannounced,
            paused: false,
            queue: Arc::new(Mutex::new(Queue::new(limits, false))),
            status: Status::default(),
            stale: true,
            fetched: VecDeque::new(),
            cutting: None,
            attached: false,
            cursor,
            request: None,
            retry: Retry::default(),
            served: None,
            record_bytes: TYPICAL_RECORD_BYTES,
            largest_batch: 0,
            topic_id: None,
            leader: None,
            replica: None,
            end: None,
            asked: None,
            goal: None,
            committed: None,
            trouble: None,
            unreadable: None,
            stuck: None,
        };
        partition.move_to(cursor);
        partition
    }

    /// Starts over with a new queue, so that nothing from before is delivered or acked.
    pub fn restart(&mut self, cursor: Cursor, limits: Limits) {
        self.queue.lock().stop();
        let mut queue = Queue::new(limits, self.paused);
        if self.phase == Phase::Flowing {
            queue.listen();
        } else if self.is_draining() {
            queue.stop();
        }
        self.queue = Arc::new(Mutex::new(queue));
        (self.status, self.unreadable, self.stuck) = (Status::default(), None, None);
        self.retry.reset();
        self.move_to(cursor);
    }

    /// Goes on from `cursor`. The queue must hold no chunks.
    pub fn move_to(&mut self, cursor: Cursor) {
        self.reread_from(cursor);
        if let Some(position) = self.position() {
            self.queue.lock().pass(position);
        }
    }

    /// Drops what is undecoded or on its way, and fetches from `cursor`.
    pub fn reread_from(&mut self, cursor: Cursor) {
        self.fetched.clear();
        (self.cursor, self.request, self.cutting, self.stale) = (cursor, None, None, true);
    }

    pub fn position(&self) -> Option<Position> {
        match self.cursor {
            Cursor::Lookup { .. } => None,
            Cursor::Unchecked(position) | Cursor::At(position) => Some(position),
        }
    }

    pub fn follow(&mut self, leader: Option<Leader>) {
        if std::mem::replace(&mut self.leader, leader) != leader {
            (self.request, self.replica) = (None, None);
            self.retry.reset();
            if let Cursor::At(position) = self.cursor {
                self.cursor = Cursor::Unchecked(position);
            }
        }
    }

    /// For when the log has become shorter.
    pub fn forget_end(&mut self) {
        (self.end, self.goal) = (None, self.goal.map(|_| Goal::End));
    }

    pub fn learn_end(&mut self, end: Offset) {
        self.end = Some(end);
        if self.goal == Some(Goal::End) {
            self.goal = Some(Goal::Offset(end));
        }
    }

    /// The broker to fetch from.
    pub fn source(&self, now: Instant) -> Option<NodeId> {
        let replica = self.replica.filter(|&(_, until)| until > now).map(|(node, _)| node);
        self.leader.map(|leader| replica.unwrap_or(leader.node))
    }

    pub fn is_draining(&self) -> bool {
        matches!(self.phase, Phase::Draining { .. })
    }

    /// How many offsets we have yet to fetch, if that is known.
    pub fn backlog(&self) -> Option<usize> {
        Some(self.end?.saturating_sub(self.position()?.offset).max(0) as usize)
    }

    /// How much of its `share` to ask for. A broker also sends the start of the batch that does not
    /// fit, which is of no use, so this is a whole number of the last batches and a little more.
    pub fn fetch_size(&self, share: usize) -> usize {
        match self.largest_batch {
            batch @ LARGE_BATCH.. if batch <= share => {
                share.min(share / batch * batch + batch / 32)
            }
            _ => share,
        }
    }

    /// Whether a request may name this partition now.
    pub fn may_ask(&self, now: Instant) -> bool {
        self.request.is_none() && !self.is_draining() && self.retry.waits_until(now).is_none()
    }

    pub fn ask(&mut self, request: JobId, now: Instant) {
        (self.request, self.asked) = (Some(request), Some(now));
    }

    pub fn failed(&mut self, backoff: &Backoff, now: Instant) {
        self.replica = None;
        self.retry.failed(backoff, now);
    }

    /// After a good fetch. While a batch is unreadable, fetching it again is no success.
    pub fn recovered(&mut self) {
        if self.unreadable.is_none() {
            self.retry.reset();
            self.trouble = None;
        }
    }

    /// Whether somebody waits for this partition's next record.
    pub fn is_hungry(&self) -> bool {
        self.status.hungry || (self.phase == Phase::Unannounced && self.status.bytes == 0)
    }

    pub fn buffered(&self) -> usize {
        let fetched: usize = self.fetched.iter().map(|(reader, _)| reader.bytes()).sum();
        self.status.bytes + fetched + self.cutting.map_or(0, |(_, bytes)| bytes)
    }

    /// Brings `status` up to date, and asks for a signal when fewer than `below` bytes are queued.
    /// Returns whether to ring the reader.
    pub fn look(&mut self, below: usize) -> bool {
        let mut queue = self.queue.lock();
        let acked_to = match (self.phase, self.goal) {
            (Phase::Draining { .. }, _) => queue.ledger().frontier().map(|it| it.offset),
            (_, Some(Goal::Offset(offset))) => Some(offset),
            _ => None,
        };
        let ring = queue.poll_ring();
        self.status = queue.status(Wake { below, acked_to });
        drop(queue);
        if let Some(position) = self.status.rewind {
            self.reread_from(Cursor::Unchecked(position));
        }
        let acked = self.status.committable.map(|position| position.offset);
        self.goal.take_if(|goal| matches!(*goal, Goal::Offset(offset) if acked >= Some(offset)));
        self.stale = false;
        ring
    }

    /// Gives up all that was fetched ahead. It is fetched again when it is needed.
    pub fn evict(&mut self) {
        self.queue.lock().rewind();
        self.look(1);
    }

    /// Copies the buffered bytes, so that they stop keeping whole responses alive.
    pub fn detach(&mut self, pool: &Pool) {
        if self.cutting.is_none() && std::mem::take(&mut self.attached) {
            self.fetched.iter_mut().for_each(|(reader, _)| reader.detach(pool));
            // The lock is given up between chunks, for a scheduler's sake.
            (0..).take_while(|&index| self.queue.lock().detach(index, pool)).for_each(drop);
            // The copies are new memory, and the responses have become spare.
            pool.trim();
        }
    }
}

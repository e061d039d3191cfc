//! What goes into a member, and what comes out.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest,
    HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::{Commit, Identity, OffsetLookup};
use crate::cluster::{Interest, Metadata, NodeId};
use crate::consumer::{Progress, Start, Subscriptions};
use crate::{Position, Report, Result, TopicPartition};

/// Ties an outcome to the call or the drain that it belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(u64);

impl Ticket {
    /// Moves on to a ticket that was never used, and returns it.
    pub fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// The coordinator's verdict on each partition of a request.
pub type Outcomes<T> = Vec<(TopicPartition, Result<T, ResponseError>)>;

#[derive(Debug)]
pub enum Event {
    /// The member's deadline has passed.
    Tick,
    /// New subscriptions, with metadata that was fetched for them.
    Subscribed(Subscriptions, Arc<Metadata>),
    Metadata(Arc<Metadata>),
    /// The user waits for a commit. [`Action::Reply`] follows.
    Commit(Ticket),
    /// A partition has a new start position, which a restart must not look up again.
    Positioned,
    Stop,

    // The outcomes of actions.
    Coordinator(Result<NodeId>),
    Answer(Result<Answer>),
    Offsets(Result<Outcomes<Option<Position>>>),
    Committed(Result<Outcomes<()>>),
    Left(Result<()>),
    Progress(Vec<Progress>),
    Drained(Ticket),
}

#[derive(Debug)]
pub enum Action {
    /// Ends in [`Event::Coordinator`].
    FindCoordinator,
    /// Ends in [`Event::Answer`]. It needs a socket of its own, as it may be parked.
    Call(NodeId, Call),
    /// Ends in [`Event::Offsets`].
    LookUp(NodeId, OffsetLookup),
    /// Ends in [`Event::Committed`].
    Commit(NodeId, Commit),
    /// Leaves a classic group. Ends in [`Event::Left`].
    Leave(NodeId, Identity),
    /// Replaces the topics whose metadata the member hears of.
    Watch(Interest),
    RefreshMetadata,

    Assign(Vec<(TopicPartition, Start)>),
    /// Ends in [`Event::Drained`] within the limit.
    Drain(Ticket, Vec<TopicPartition>, Duration),
    /// Ends in [`Event::Progress`].
    ReadProgress,
    MarkCommitted(Vec<Progress>),
    Unassign(Vec<TopicPartition>),

    Reply(Ticket, Result<()>),
    Report(Report),
    /// The member's last action.
    Exit(Result<()>),
}

/// A request about membership. One is in flight at a time.
#[derive(Debug)]
pub enum Call {
    /// With the time after which it is sent again, as it may be lost and not merely held.
    Join(JoinGroupRequest, Duration),
    Sync(SyncGroupRequest, Duration),
    /// With the time after which a silent coordinator should be looked for elsewhere.
    Heartbeat(HeartbeatRequest, Duration),
    GroupHeartbeat(ConsumerGroupHeartbeatRequest, Duration),
}

#[derive(Debug)]
pub enum Answer {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
    Heartbeat(HeartbeatResponse),
    GroupHeartbeat(ConsumerGroupHeartbeatResponse),
}

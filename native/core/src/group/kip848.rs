//! The protocol of KIP-848: the broker assigns, and heartbeats carry the whole exchange.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;

use super::context::Context;
use super::holdings::Holdings;
use super::protocol::{Farewell, Protocol};
use super::{Action, Answer, Call, Identity};
use crate::wire::{check, millis, text};
use crate::{Error, Result, Topic, TopicId, TopicPartition};

/// The broker's defaults. It tells us its interval, but never its session timeout.
pub const INTERVAL: Duration = Duration::from_secs(5);
pub const SESSION: Duration = Duration::from_secs(45);

/// How long a crashed static member can keep its place: the longest session that a broker allows
/// by default, and a little more.
const PREDECESSOR_LIMIT: Duration = Duration::from_secs(65);

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
const LEAVING_TO_RETURN: i32 = -2;

type Partitions = BTreeMap<TopicId, BTreeSet<i32>>;

pub struct Kip848 {
    remote_assignor: Option<String>,
    member_id: String,
    epoch: i32,
    /// What the broker last said that we should have.
    target: Option<Partitions>,
    /// Whether the target or the metadata has changed since the holdings were steered.
    stale: bool,
    /// What the holdings have or are moving to. The names outlive a topic's deletion.
    accepted: Option<BTreeMap<TopicPartition, TopicId>>,
    /// What we tell the broker that we have. Leaving a partition out hands it on.
    owned: Partitions,
    /// What the last heartbeat said. `None` before the first.
    told: Option<Statement>,
    /// Since when our instance id has been refused as another member's.
    blocked: Option<Instant>,
}

#[derive(PartialEq)]
struct Statement {
    topics: Vec<Topic>,
    pattern: String,
    owned: Partitions,
}

impl Kip848 {
    pub fn new(remote_assignor: Option<String>) -> Self {
        Self {
            remote_assignor,
            member_id: uuid::Uuid::new_v4().to_string(),
            epoch: JOINING,
            target: None,
            stale: false,
            accepted: None,
            owned: Partitions::new(),
            told: None,
            blocked: None,
        }
    }

    /// The part of the target that we can name. Metadata is asked for the rest.
    fn resolve(&self, cx: &mut Context, target: &Partitions) -> BTreeMap<TopicPartition, TopicId> {
        let held = self.accepted.iter().flatten().map(|(it, &id)| (id, &it.topic));
        let listed = cx.metadata.topics().filter_map(|(topic, info)| Some((info.id?, topic)));
        let names: HashMap<_, _> = held.chain(listed).collect();
        let mut resolved = BTreeMap::new();
        for (id, partitions) in target {
            // The broker's match of a pattern knows nothing of `exclude.internal.topics`.
            let excluded = |topic: &&Topic| {
                cx.metadata.topic(topic).is_some() && !cx.topics.current.contains(topic)
            };
            if let Some(topic) = names.get(id).copied().filter(|topic| !excluded(topic)) {
                resolved.extend(partitions.iter().map(|&it| (topic.partition(it), *id)));
            }
        }
        if !target.keys().all(|id| names.contains_key(id)) {
            cx.act(Action::RefreshMetadata);
        }
        resolved
    }

    fn statement(&self, cx: &Context) -> Option<Statement> {
        let subscriptions = cx.topics.subscriptions.as_ref()?;
        // One such topic would fail the whole heartbeat, and so stop all the others.
        let denied = Some(ResponseError::TopicAuthorizationFailed);
        let topics = subscriptions.named().filter(|it| cx.metadata.topic_error(it) != denied);
        let pattern = subscriptions.pattern().unwrap_or_default().to_owned();
        Some(Statement { topics: topics.cloned().collect(), pattern, owned: self.owned.clone() })
    }

    fn bare_heartbeat(&self, cx: &Context, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        let me = Identity::new(&cx.group, &self.member_id, epoch);
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(me.group)
            .with_member_id(me.member)
            .with_instance_id(me.instance)
            .with_member_epoch(epoch)
    }

    fn handle_error(
        &mut self,
        cx: &mut Context,
        holdings: &mut Holdings,
        code: ResponseError,
        error: Error,
    ) -> Result<()> {
        use ResponseError::*;
        let pause = cx.config.client.retry_backoff.max.min(cx.pulse.interval);
        match code {
            FencedMemberEpoch | UnknownMemberId | GroupIdNotFound if self.epoch != JOINING => {
                self.expired();
                self.epoch = JOINING;
                cx.pulse.next = cx.now;
                holdings.lose(cx, error);
            }
            UnreleasedInstanceId => {
                if self.blocked.is_none() {
                    cx.warn(error.clone(), "waiting for that member's session to end");
                }
                if cx.now - *self.blocked.get_or_insert(cx.now) > PREDECESSOR_LIMIT {
                    return Err(error);
                }
                cx.pulse.next = cx.now + pause;
            }
            // Metadata names the topic, which is then reported and left out.
            TopicAuthorizationFailed => {
                cx.act(Action::RefreshMetadata);
                cx.pulse.next = cx.now + pause;
            }
            _ => return Err(error),
        }
        Ok(())
    }
}

impl Protocol for Kip848 {
    fn steer(&mut self, cx: &mut Context, holdings: &mut Holdings) {
        if holdings.is_revoking() || cx.stopping {
            return;
        }
        if let Some(target) = self.target.as_ref().filter(|_| self.stale) {
            let resolved = self.resolve(cx, target);
            if self.accepted.as_ref() != Some(&resolved) {
                holdings.accept(cx, &resolved.keys().cloned().collect(), self.epoch);
                self.accepted = Some(resolved);
            }
            self.stale = false;
        }
        if !holdings.is_revoking() {
            self.owned.clear();
            for (partition, &id) in self.accepted.iter().flatten() {
                self.owned.entry(id).or_default().insert(partition.partition);
            }
        }
    }

    // Every heartbeat says everything, so a lost request or answer needs no repair.
    fn next_call(&mut self, cx: &mut Context, _: &mut Holdings) -> Option<Call> {
        let statement = self.statement(cx)?;
        let due = self.told.as_ref() != Some(&statement) || cx.reached(cx.pulse.next);
        if !due || (cx.stopping && self.epoch == JOINING) {
            return None;
        }
        let owned = statement.owned.iter().map(|(&id, partitions)| {
            let partitions = partitions.iter().copied().collect();
            TopicPartitions::default().with_topic_id(id).with_partitions(partitions)
        });
        let topics = statement.topics.iter().cloned().map(Into::into);
        let request = (self.bare_heartbeat(cx, self.epoch))
            .with_rack_id(Some(text(&cx.config.rack)).filter(|rack| !rack.is_empty()))
            .with_rebalance_timeout_ms(millis(cx.group.max_poll_interval))
            .with_server_assignor(self.remote_assignor.as_deref().map(text))
            .with_subscribed_topic_names(Some(topics.collect()))
            .with_subscribed_topic_regex(Some(text(&statement.pattern)))
            .with_topic_partitions(Some(owned.collect()));
        let resubscribed =
            |told: &Statement| told.topics != statement.topics || told.pattern != statement.pattern;
        if self.epoch == JOINING || self.told.as_ref().is_some_and(resubscribed) {
            cx.pulse.hurry(cx.now);
        }
        // Stays due until an answer says otherwise.
        cx.pulse.next = cx.now;
        self.told = Some(statement);
        Some(Call::GroupHeartbeat(request, cx.pulse.patience()))
    }

    fn handle(&mut self, cx: &mut Context, holdings: &mut Holdings, answer: Answer) -> Result<()> {
        let Answer::GroupHeartbeat(response) = answer else { return Ok(()) };
        if let Err(code) = check(response.error_code) {
            let mut error = Error::from(code);
            if let Some(message) = response.error_message.filter(|it| !it.is_empty()) {
                error.message = message.to_string();
            }
            return self.handle_error(cx, holdings, code, error);
        }
        (self.epoch, self.blocked) = (response.member_epoch, None);
        if let Ok(interval @ 1..) = u64::try_from(response.heartbeat_interval_ms) {
            cx.pulse.interval = Duration::from_millis(interval);
            cx.pulse.session = SESSION.max(cx.pulse.interval * 3);
        }
        cx.pulse.confirm(cx.now);
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.into_iter();
            let target =
                Some(topics.map(|it| (it.topic_id, BTreeSet::from_iter(it.partitions))).collect());
            self.stale |= target != self.target;
            self.target = target;
        }
        Ok(())
    }

    fn expired(&mut self) {
        (self.target, self.accepted) = (None, None);
        self.owned.clear();
    }

    fn metadata_changed(&mut self) {
        self.stale = true;
    }

    fn identity(&self, cx: &Context) -> Option<Identity> {
        (self.epoch > JOINING).then(|| Identity::new(&cx.group, &self.member_id, self.epoch))
    }

    fn farewell(&self, cx: &Context, calling: bool) -> Farewell {
        if self.told.is_none() || self.blocked.is_some() {
            return Farewell::Needless;
        }
        if calling {
            // It could reach the coordinator after the farewell, and join us again.
            return Farewell::Later;
        }
        let epoch = if cx.group.instance_id.is_some() { LEAVING_TO_RETURN } else { LEAVING };
        Farewell::Call(Call::GroupHeartbeat(self.bare_heartbeat(cx, epoch), cx.pulse.patience()))
    }
}

//! The classic protocol: all members join, one of them assigns, and all sync.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::assignors::{self, Candidate};
use super::context::Context;
use super::formats::{self, Claim, MemberSubscription};
use super::holdings::Holdings;
use super::protocol::{Farewell, Protocol};
use super::{Action, Answer, Call, Identity};
use crate::config::Assignor;
use crate::wire::{check, millis, text};
use crate::{Reason, Result, Topic};

const PROTOCOL_TYPE: &str = "consumer";
const NO_GENERATION: i32 = -1;

pub struct Classic {
    assignors: Vec<Assignor>,
    /// Empty until the coordinator gives us one.
    member_id: String,
    generation: i32,
    phase: Phase,
    /// The topics that we last joined with.
    joined: BTreeSet<Topic>,
    /// Our last assignment, which the `sticky` assignor tries to give us again.
    previous: Claim,
    /// As leader, the partition count that each of the group's topics was assigned by. The broker
    /// does not notice when one changes.
    led: BTreeMap<Topic, usize>,
}

enum Phase {
    /// Gives up what it may not take into the join, with heartbeats meanwhile.
    Preparing,
    Joining,
    /// A leader waits here for the metadata of the other members' topics.
    Joined(Round),
    Syncing,
    Stable,
}

struct Round {
    assignor: Assignor,
    /// Empty unless we lead.
    members: Vec<Candidate>,
    /// A static leader that returns to a stable group leaves its assignment as it is.
    skip_assignment: bool,
}

impl Classic {
    pub fn new(assignors: Vec<Assignor>) -> Self {
        Self {
            assignors,
            member_id: String::new(),
            generation: NO_GENERATION,
            phase: Phase::Preparing,
            joined: BTreeSet::new(),
            previous: Claim::default(),
            led: BTreeMap::new(),
        }
    }

    /// Any of our assignors may be picked, so all must allow keeping partitions through a join.
    fn is_cooperative(&self) -> bool {
        self.assignors.iter().all(|&it| it == Assignor::CooperativeSticky)
    }

    fn me(&self, cx: &Context) -> Identity {
        Identity::new(&cx.group, &self.member_id, self.generation)
    }

    fn join(&mut self, cx: &mut Context, holdings: &mut Holdings) -> Call {
        // We may be made leader, and should then know of the latest partitions.
        if self.generation != NO_GENERATION {
            cx.act(Action::RefreshMetadata);
        }
        (self.phase, self.joined) = (Phase::Joining, cx.topics.current.clone());
        holdings.expect_rebalance(cx);
        let partitions = holdings.owned().cloned().collect();
        let owned = Claim { partitions, generation: self.generation };
        let protocols = self.assignors.iter().map(|&assignor| {
            let (topics, rack) = (&self.joined, &cx.config.rack);
            let bytes = formats::write_subscription(assignor, topics, &owned, &self.previous, rack);
            let name = text(assignors::name(assignor));
            JoinGroupRequestProtocol::default().with_name(name).with_metadata(bytes)
        });
        let me = self.me(cx);
        Call::Join(
            JoinGroupRequest::default()
                .with_group_id(me.group)
                .with_member_id(me.member)
                .with_group_instance_id(me.instance)
                .with_session_timeout_ms(millis(cx.pulse.session))
                .with_rebalance_timeout_ms(millis(cx.group.max_poll_interval))
                .with_protocol_type(text(PROTOCOL_TYPE))
                .with_protocols(protocols.collect()),
            cx.pulse.patience(),
        )
    }

    fn handle_join(&mut self, cx: &mut Context, response: JoinGroupResponse) -> Result<()> {
        self.phase = Phase::Preparing;
        if check(response.error_code) == Err(ResponseError::MemberIdRequired) {
            self.member_id = response.member_id.to_string();
            return Ok(());
        }
        check(response.error_code)?;
        let picked = response.protocol_name.as_deref();
        let assignor = self.assignors.iter().find(|&&it| Some(assignors::name(it)) == picked);
        let assignor = *assignor.ok_or(ResponseError::InconsistentGroupProtocol)?;
        (self.member_id, self.generation) =
            (response.member_id.to_string(), response.generation_id);
        cx.pulse.confirm(cx.now);

        let mut members = Vec::new();
        for member in response.members {
            let subscription = formats::read_subscription(assignor, member.metadata);
            let subscription = subscription.unwrap_or_else(|error| {
                let subject = format!("the subscription of member {}", member.member_id);
                cx.warn(error.about(subject), "it gets no partitions");
                MemberSubscription::default()
            });
            let instance_id = member.group_instance_id.map(|id| id.to_string());
            members.push(Candidate { id: member.member_id.to_string(), instance_id, subscription });
        }
        let topics = members.iter().flat_map(|it| &it.subscription.topics);
        self.led = topics.map(|topic| (topic.clone(), 0)).collect();
        let skip_assignment = response.skip_assignment;
        self.phase = Phase::Joined(Round { assignor, members, skip_assignment });
        Ok(())
    }

    fn sync(&mut self, cx: &Context) -> Option<Call> {
        let Phase::Joined(round) = &self.phase else { return None };
        let metadata = &cx.metadata;
        if !self.led.keys().all(|topic| metadata.covers(topic)) {
            return None;
        }
        for (topic, count) in &mut self.led {
            *count = metadata.partition_count(topic).unwrap_or(0);
        }
        let members = if round.skip_assignment { &[] } else { &round.members[..] };
        let shares = assignors::assign(round.assignor, members, &self.led);
        let assignments = members.iter().zip(shares).map(|(member, share)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(text(&member.id))
                .with_assignment(formats::write_assignment(&share, member.subscription.version))
        });
        let me = self.me(cx);
        let request = SyncGroupRequest::default()
            .with_group_id(me.group)
            .with_member_id(me.member)
            .with_group_instance_id(me.instance)
            .with_generation_id(me.generation)
            .with_protocol_type(Some(text(PROTOCOL_TYPE)))
            .with_protocol_name(Some(text(assignors::name(round.assignor))))
            .with_assignments(assignments.collect());
        self.phase = Phase::Syncing;
        Some(Call::Sync(request, cx.pulse.patience()))
    }

    fn handle_sync(
        &mut self,
        cx: &mut Context,
        holdings: &mut Holdings,
        response: SyncGroupResponse,
    ) -> Result<()> {
        self.phase = Phase::Preparing;
        check(response.error_code)?;
        let given = formats::read_assignment(response.assignment)?;
        let mut target = given.clone();
        target.retain(|it| cx.topics.current.contains(&it.topic));
        // What we release or turn down finds its owner only in another round.
        if target.len() == given.len() && holdings.owned().all(|it| target.contains(it)) {
            self.phase = Phase::Stable;
        }
        if self.is_cooperative() {
            cx.pulse.hurry(cx.now);
        }
        cx.pulse.confirm(cx.now);
        holdings.accept(cx, &target, self.generation);
        self.previous = Claim { partitions: target, generation: self.generation };
        Ok(())
    }

    fn heartbeat(&self, cx: &mut Context) -> Option<Call> {
        if self.generation == NO_GENERATION || !cx.reached(cx.pulse.next) {
            return None;
        }
        let me = self.me(cx);
        let request = HeartbeatRequest::default()
            .with_group_id(me.group)
            .with_member_id(me.member)
            .with_group_instance_id(me.instance)
            .with_generation_id(me.generation);
        Some(Call::Heartbeat(request, cx.pulse.patience()))
    }
}

impl Protocol for Classic {
    fn steer(&mut self, cx: &mut Context, holdings: &mut Holdings) {
        let resized = |(topic, &count)| cx.metadata.partition_count(topic).unwrap_or(0) != count;
        if matches!(self.phase, Phase::Stable)
            && (self.joined != cx.topics.current || self.led.iter().any(resized))
        {
            self.phase = Phase::Preparing;
        }
        if matches!(self.phase, Phase::Preparing) && !holdings.is_revoking() && !cx.stopping {
            let kept = if self.is_cooperative() { cx.topics.current.clone() } else { [].into() };
            holdings.retain(cx, |it| kept.contains(&it.topic));
        }
    }

    fn next_call(&mut self, cx: &mut Context, holdings: &mut Holdings) -> Option<Call> {
        match self.phase {
            Phase::Preparing if !holdings.is_revoking() && !cx.stopping => {
                Some(self.join(cx, holdings))
            }
            Phase::Preparing | Phase::Stable => self.heartbeat(cx),
            Phase::Joined(_) => self.sync(cx),
            Phase::Joining | Phase::Syncing => None,
        }
    }

    fn handle(&mut self, cx: &mut Context, holdings: &mut Holdings, answer: Answer) -> Result<()> {
        use ResponseError::*;
        let outcome = match answer {
            Answer::Join(response) => self.handle_join(cx, response),
            Answer::Sync(response) => self.handle_sync(cx, holdings, response),
            Answer::Heartbeat(response) => {
                check(response.error_code).map(|()| cx.pulse.confirm(cx.now)).map_err(Into::into)
            }
            Answer::GroupHeartbeat(_) => Ok(()),
        };
        let Err(error) = outcome else { return Ok(()) };
        match error.reason {
            Reason::Broker(RebalanceInProgress) => {
                self.phase = Phase::Preparing;
                cx.pulse.confirm(cx.now);
            }
            Reason::Broker(code @ (IllegalGeneration | UnknownMemberId)) => {
                if code == UnknownMemberId {
                    self.member_id.clear();
                }
                self.expired();
                holdings.lose(cx, error);
            }
            _ => return Err(error),
        }
        Ok(())
    }

    fn interrupted(&mut self) {
        if matches!(self.phase, Phase::Joining | Phase::Syncing) {
            self.phase = Phase::Preparing;
        }
    }

    fn expired(&mut self) {
        (self.phase, self.generation) = (Phase::Preparing, NO_GENERATION);
    }

    fn identity(&self, cx: &Context) -> Option<Identity> {
        let between = matches!(self.phase, Phase::Joined(_) | Phase::Syncing);
        (self.generation != NO_GENERATION && !between).then(|| self.me(cx))
    }

    fn watched(&self) -> BTreeSet<Topic> {
        self.led.keys().cloned().collect()
    }

    fn farewell(&self, cx: &Context, calling: bool) -> Farewell {
        match (&cx.group.instance_id, self.member_id.is_empty()) {
            (None, false) => Farewell::Leave(self.me(cx)),
            // An id that was handed out and never used holds up the group for a whole session.
            (None, true) if calling => Farewell::Later,
            _ => Farewell::Needless,
        }
    }
}

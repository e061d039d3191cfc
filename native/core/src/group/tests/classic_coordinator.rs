//! The broker's side of a classic group.

use std::collections::BTreeMap;
use std::mem;
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{
    HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::coordinator::{Coordinator, SESSION, Slip, code};
use crate::group::{Answer, Call, Identity};
use crate::wire::text;

#[derive(Default)]
pub struct ClassicCoordinator {
    state: State,
    generation: i32,
    leader: String,
    members: BTreeMap<String, Seat>,
    answers: Vec<(Slip, Answer)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Stable,
    Gathering,
    Completing,
}

struct Seat {
    heard: Instant,
    /// `None` while the member has only been given its id.
    protocol: Option<JoinGroupRequestProtocol>,
    join: Option<Slip>,
    sync: Option<Slip>,
    assignment: Bytes,
}

impl ClassicCoordinator {
    fn check(&self, member: &str, generation: i32) -> Result<(), ResponseError> {
        self.members.get(member).ok_or(UnknownMemberId)?;
        if generation == self.generation { Ok(()) } else { Err(IllegalGeneration) }
    }

    fn check_outside(
        &self,
        state: State,
        member: &str,
        generation: i32,
    ) -> Result<(), ResponseError> {
        self.check(member, generation)?;
        if self.state == state { Err(RebalanceInProgress) } else { Ok(()) }
    }

    fn join(&mut self, now: Instant, slip: Slip, mut request: JoinGroupRequest) {
        let refusal = |error| JoinGroupResponse::default().with_error_code(code(Err(error)));
        if request.member_id.is_empty() {
            let id = format!("member-{slip}");
            let response = refusal(MemberIdRequired).with_member_id(text(&id));
            let (join, sync, assignment) = (None, None, Bytes::new());
            self.members.insert(id, Seat { heard: now, protocol: None, join, sync, assignment });
            return self.answers.push((slip, Answer::Join(response)));
        }
        let id = request.member_id.as_str();
        let Some(seat) = self.members.get_mut(id) else {
            return self.answers.push((slip, Answer::Join(refusal(UnknownMemberId))));
        };
        let protocol = Some(request.protocols.remove(0));
        let unchanged = mem::replace(&mut seat.protocol, protocol.clone()) == protocol;
        seat.join = Some(slip);
        match self.state {
            State::Completing if unchanged => self.answer_joins(now),
            State::Stable if unchanged && id != self.leader => self.answer_joins(now),
            _ => self.rebalance(),
        }
    }

    fn answer_joins(&mut self, now: Instant) {
        let listed = self.members.iter().filter_map(|(id, seat)| {
            let member = JoinGroupResponseMember::default().with_member_id(text(id));
            Some(member.with_metadata(seat.protocol.as_ref()?.metadata.clone()))
        });
        let listed: Vec<_> = listed.collect();
        for (id, seat) in &mut self.members {
            let Some(slip) = seat.join.take() else { continue };
            seat.heard = now;
            let response = JoinGroupResponse::default()
                .with_member_id(text(id))
                .with_generation_id(self.generation)
                .with_protocol_name(seat.protocol.as_ref().map(|it| it.name.clone()))
                .with_members(if *id == self.leader { listed.clone() } else { Vec::new() });
            self.answers.push((slip, Answer::Join(response)));
        }
    }

    fn sync(&mut self, slip: Slip, request: SyncGroupRequest) {
        let id = request.member_id.as_str();
        if let refusal @ Err(_) = self.check_outside(State::Gathering, id, request.generation_id) {
            let response = SyncGroupResponse::default().with_error_code(code(refusal));
            return self.answers.push((slip, Answer::Sync(response)));
        }
        self.members.get_mut(id).unwrap().sync = Some(slip);
        if self.state == State::Completing && id == self.leader {
            self.state = State::Stable;
            for share in request.assignments {
                self.members.get_mut(share.member_id.as_str()).unwrap().assignment =
                    share.assignment;
            }
        }
        if self.state == State::Stable {
            self.answer_syncs(Ok(()));
        }
    }

    fn answer_syncs(&mut self, outcome: Result<(), ResponseError>) {
        for seat in self.members.values_mut() {
            let response = SyncGroupResponse::default()
                .with_error_code(code(outcome))
                .with_assignment(seat.assignment.clone());
            self.answers.extend(seat.sync.take().map(|slip| (slip, Answer::Sync(response))));
        }
    }

    fn rebalance(&mut self) {
        self.state = State::Gathering;
        self.answer_syncs(Err(RebalanceInProgress));
    }
}

impl Coordinator for ClassicCoordinator {
    fn call(&mut self, now: Instant, slip: Slip, call: Call) {
        match call {
            Call::Join(request, _) => self.join(now, slip, request),
            Call::Sync(request, _) => self.sync(slip, request),
            Call::Heartbeat(request, _) => {
                let (id, generation) = (request.member_id.as_str(), request.generation_id);
                if self.check(id, generation).is_ok() {
                    self.members.get_mut(id).unwrap().heard = now;
                }
                let code = code(self.check_outside(State::Gathering, id, generation));
                let response = HeartbeatResponse::default().with_error_code(code);
                self.answers.push((slip, Answer::Heartbeat(response)));
            }
            Call::GroupHeartbeat(..) => panic!("a classic member sent {call:?}"),
        }
    }

    fn leave(&mut self, member: &str) {
        if self.members.remove(member).is_some_and(|seat| seat.protocol.is_some()) {
            self.rebalance();
        }
    }

    fn check_commit(&self, identity: &Identity) -> Result<(), ResponseError> {
        self.check_outside(State::Completing, &identity.member, identity.generation)
    }

    fn tick(&mut self, now: Instant, _: i32) -> Vec<(Slip, Answer)> {
        let parked = self.members.values_mut().filter(|it| it.join.or(it.sync).is_some());
        parked.for_each(|seat| seat.heard = now);
        let expired = self.members.iter().find(|(_, seat)| now > seat.heard + SESSION);
        if let Some(id) = expired.map(|(id, _)| id.clone()) {
            self.leave(&id);
        }
        if self.state == State::Gathering && self.members.values().all(|it| it.join.is_some()) {
            (self.state, self.generation) = (State::Completing, self.generation + 1);
            if !self.members.contains_key(&self.leader) {
                self.leader = self.members.keys().next().cloned().unwrap_or_default();
            }
            self.answer_joins(now);
        }
        mem::take(&mut self.answers)
    }

    fn size(&self) -> usize {
        self.members.len()
    }
}

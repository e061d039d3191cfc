//! The broker's side of a KIP-848 group of one topic.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Instant;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::coordinator::{Coordinator, SESSION, Slip};
use super::world::TOPIC_ID;
use crate::group::{Answer, Call, Identity};

#[derive(Default)]
pub struct Kip848Coordinator {
    epoch: i32,
    partitions: i32,
    /// In order of arrival, since member ids are not seeded.
    order: Vec<String>,
    members: BTreeMap<String, Seat>,
    answers: Vec<(Slip, Answer)>,
}

#[derive(Clone, Default)]
struct Seat {
    heard: Option<Instant>,
    epoch: i32,
    previous_epoch: i32,
    assigned: BTreeSet<i32>,
    revoking: BTreeSet<i32>,
}

impl Kip848Coordinator {
    fn beat(
        &mut self,
        now: Instant,
        request: ConsumerGroupHeartbeatRequest,
    ) -> Result<Seat, ResponseError> {
        let (id, epoch) = (request.member_id.as_str(), request.member_epoch);
        if epoch < 0 {
            self.leave(id);
            return Ok(Seat::default());
        }
        let topics = request.topic_partitions.ok_or(InvalidRequest)?;
        let owned: BTreeSet<_> = topics.into_iter().flat_map(|it| it.partitions).collect();
        if epoch == 0 && !owned.is_empty() {
            return Err(InvalidRequest);
        }
        if epoch == 0 && !self.members.contains_key(id) {
            self.members.insert(id.to_owned(), Seat::default());
            self.order.push(id.to_owned());
            self.epoch += 1;
        }
        let mut seat = self.members.get(id).ok_or(UnknownMemberId)?.clone();
        let missed_an_answer = epoch == seat.previous_epoch && owned.is_subset(&seat.assigned);
        if epoch != 0 && epoch != seat.epoch && !missed_an_answer {
            return Err(FencedMemberEpoch);
        }

        if seat.revoking.is_disjoint(&owned) {
            let place = self.order.iter().position(|it| it == id).unwrap() as i32;
            let target: BTreeSet<_> = (place..self.partitions).step_by(self.order.len()).collect();
            seat.revoking = &(&seat.assigned - &target) & &owned;
            if seat.revoking.is_empty() {
                let others = self.members.iter().filter(|(other, _)| *other != id);
                let taken = others.flat_map(|(_, it)| it.assigned.union(&it.revoking)).copied();
                seat.assigned = &target - &taken.collect();
                if seat.epoch != self.epoch {
                    (seat.previous_epoch, seat.epoch) = (seat.epoch, self.epoch);
                }
            } else {
                seat.assigned = &seat.assigned & &target;
            }
        }
        seat.heard = Some(now);
        self.members.insert(id.to_owned(), seat.clone());
        Ok(seat)
    }
}

impl Coordinator for Kip848Coordinator {
    fn call(&mut self, now: Instant, slip: Slip, call: Call) {
        let Call::GroupHeartbeat(request, _) = call else { panic!("a member sent {call:?}") };
        let response = ConsumerGroupHeartbeatResponse::default().with_heartbeat_interval_ms(1000);
        let response = match self.beat(now, request) {
            Err(error) => response.with_error_code(error.code()),
            Ok(seat) => {
                let topic = TopicPartitions::default()
                    .with_topic_id(TOPIC_ID)
                    .with_partitions(seat.assigned.into_iter().collect());
                let assignment = Assignment::default().with_topic_partitions(vec![topic]);
                response.with_member_epoch(seat.epoch).with_assignment(Some(assignment))
            }
        };
        self.answers.push((slip, Answer::GroupHeartbeat(response)));
    }

    fn leave(&mut self, member: &str) {
        self.members.remove(member);
        self.order.retain(|it| it != member);
        self.epoch += 1;
    }

    fn check_commit(&self, identity: &Identity) -> Result<(), ResponseError> {
        let seat = self.members.get(identity.member.as_str()).ok_or(UnknownMemberId)?;
        if seat.epoch == identity.generation { Ok(()) } else { Err(StaleMemberEpoch) }
    }

    fn tick(&mut self, now: Instant, partitions: i32) -> Vec<(Slip, Answer)> {
        self.epoch += i32::from(mem::replace(&mut self.partitions, partitions) != partitions);
        let expired =
            self.order.iter().find(|id| self.members[*id].heard < now.checked_sub(SESSION));
        if let Some(id) = expired.cloned() {
            self.leave(&id);
        }
        mem::take(&mut self.answers)
    }

    fn size(&self) -> usize {
        self.members.len()
    }
}

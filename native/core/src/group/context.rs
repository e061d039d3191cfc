//! What all the parts of a member share.

use std::sync::Arc;
use std::time::Instant;

use super::Action;
use super::pulse::Pulse;
use super::topics::Topics;
use crate::cluster::{Metadata, NodeId};
use crate::config::{ConsumerConfig, GroupConfig};
use crate::{Error, Level, Report};

pub struct Context {
    pub config: Arc<ConsumerConfig>,
    pub group: GroupConfig,
    pub now: Instant,
    pub metadata: Arc<Metadata>,
    pub topics: Topics,
    pub coordinator: Option<NodeId>,
    pub pulse: Pulse,
    /// A member that is stopping takes on nothing new.
    pub stopping: bool,
    pub actions: Vec<Action>,
    /// The earliest time that some part is waiting for.
    pub deadline: Option<Instant>,
}

impl Context {
    pub fn act(&mut self, action: Action) {
        self.actions.push(action);
    }

    /// Whether `time` has come. If it has not, the member is woken when it does.
    pub fn reached(&mut self, time: Instant) -> bool {
        if time > self.now {
            self.deadline = Some(self.deadline.map_or(time, |other| other.min(time)));
        }
        time <= self.now
    }

    pub fn report(&mut self, report: Report) {
        self.act(Action::Report(report.with("group_id", self.group.id.clone())));
    }

    pub fn warn(&mut self, error: Error, outlook: &str) {
        self.report(Report::trouble(Level::Warning, self.blame(error), outlook));
    }

    /// Names the group in an error's message.
    pub fn blame(&self, error: Error) -> Error {
        error.about(format_args!("group {}", self.group.id))
    }
}

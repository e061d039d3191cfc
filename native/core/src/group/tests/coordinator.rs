//! What the simulated world needs of a model of the broker's side of a group.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use crate::group::{Answer, Call, Identity};

pub const SESSION: Duration = Duration::from_secs(45);

/// Names a request, so that its answer can come later.
pub type Slip = usize;

pub trait Coordinator {
    fn call(&mut self, now: Instant, slip: Slip, call: Call);
    fn leave(&mut self, member: &str);
    fn check_commit(&self, identity: &Identity) -> Result<(), ResponseError>;
    /// Expires sessions, and returns the answers that are ready.
    fn tick(&mut self, now: Instant, partitions: i32) -> Vec<(Slip, Answer)>;
    fn size(&self) -> usize;
}

pub fn code(outcome: Result<(), ResponseError>) -> i16 {
    outcome.err().map_or(0, |error| error.code())
}

//! Consumer groups: membership under both protocols, assignors and commits.
//!
//! [`Member`] is the whole machine. Its protocol says which partitions it should have, its
//! holdings get there by draining, committing and starting, and its commits run beside both.

mod assignors;
mod classic;
mod commits;
mod context;
mod events;
mod failures;
mod formats;
mod holdings;
mod kip848;
mod member;
mod protocol;
mod pulse;
mod requests;
#[cfg(test)]
mod tests;
mod topics;

pub use events::{Action, Answer, Call, Event, Outcomes, Ticket};
pub use formats::read_assignment;
pub use member::Member;
pub use requests::{Commit, Identity, OffsetLookup};

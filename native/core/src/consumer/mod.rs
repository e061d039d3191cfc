//! Reading partitions: positions, fetch planning, queues and the ledger of acks.
//!
//! A record passes from a response to its partition's undecoded backlog, is cut into a chunk, waits
//! in the partition's [`Queue`], and stays in that queue's ledger from delivery until its ack.

mod anonymous;
mod assignment;
mod budget;
mod fetch;
mod fetcher;
mod jobs;
mod ledger;
mod output;
mod parcels;
mod partition;
mod planner;
mod queue;
mod replies;
mod session;
mod subscriptions;
#[cfg(test)]
mod tests;
mod upkeep;

pub use anonymous::{Anonymous, Change};
pub use assignment::{Progress, Start};
pub use fetch::{Fetch, Lane};
pub use fetcher::{Fetcher, Options};
pub use jobs::{Cut, EpochCheck, JobId, Lookup};
pub use output::{Notification, Output, Stats};
pub use parcels::Parcels;
pub use queue::{Acked, Limits, Next, Queue, SharedQueue, Taken};
pub use subscriptions::{Subscription, Subscriptions};

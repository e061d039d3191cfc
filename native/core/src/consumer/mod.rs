//! Reading partitions: positions, fetch planning, queues and the ledger of acks.

mod assignment;
mod subscriptions;

pub use assignment::{Progress, Start};
pub use subscriptions::{Subscription, Subscriptions};

//! The part of the engine that decides.
//!
//! Nothing here opens a socket or reads a clock. Each state machine takes events and `now` and
//! returns what to do, so a seeded test can drive it with no broker.

#![forbid(unsafe_code)]

pub mod cluster;
pub mod config;
pub mod consumer;
pub mod group;
pub mod producer;
pub mod records;
pub mod security;
pub mod wire;

mod backoff;
mod error;
mod partition;
mod pool;
mod report;
mod varint;

pub use backoff::{Backoff, Retry};
pub use error::{Error, Reason, Result};
pub use partition::{LeaderEpoch, Offset, Position, Topic, TopicId, TopicPartition, by_topic};
pub use pool::{Buffer, Charge, Pool};
pub use report::{Level, Report, Value};

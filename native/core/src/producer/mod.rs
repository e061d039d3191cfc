//! Turns records into Produce requests, and answers into exactly one outcome for each record.
//!
//! Callers append to the [`Accumulator`] from any thread. One task owns the [`Sender`], which takes
//! batches from it at the last moment, so that they grow while the brokers are busy.

mod accumulator;
mod batch;
mod flight;
mod lane;
mod metrics;
mod partitioner;
mod queues;
mod request;
mod response;
mod sender;
mod sequences;
mod sockets;
mod submission;
#[cfg(test)]
mod tests;

pub use accumulator::Accumulator;
pub use batch::{Outcome, Receipts, Written};
pub use flight::{Flight, Part};
pub use metrics::Metric;
pub use response::{Answer, Rejection};
pub use sender::{Sender, Step};
pub use sequences::producer_id_request;
pub use sockets::Socket;
pub use submission::{Accepted, Pace, Refused, Submission};

//! The part of the engine that performs: tasks, sockets, TLS and timers.
//!
//! One task owns each state machine of `kafka_core`. Dropping a task drops all that it started.

#![forbid(unsafe_code)]

pub mod admin;
pub mod consumer;
pub mod producer;
pub mod security;

mod cluster;
mod connection;
mod group;
mod inbox;
mod reporter;
mod tasks;

pub use inbox::{Inbox, Post, inbox};
pub use reporter::Reporter;
pub use tasks::{Running, Tasks, run_client};
use tasks::{off_thread, sleep_until};

/// Takes the result of a call from Elixir. It must be called on one of our threads.
pub type Reply<T> = Box<dyn FnOnce(kafka_core::Result<T>) + Send>;

//! The handle through which others tell the fetcher's task what to do.

use std::time::{Duration, Instant};

use kafka_core::TopicPartition;
use kafka_core::consumer::{Progress, Start, Stats};
use tokio::sync::oneshot;

use super::task::Task;
use crate::{Inbox, Post, Reply, inbox};

pub(super) type Command = Box<dyn FnOnce(&mut Task, Instant) + Send>;

/// Calls take effect in order, and are safe on any thread.
#[derive(Clone)]
pub struct Fetcher(Post<Command>);

impl Fetcher {
    pub(super) fn new() -> (Self, Inbox<Command>) {
        let (post, commands) = inbox();
        (Self(post), commands)
    }

    /// The owner hears of it even when there are no partitions.
    pub fn assign(&self, starts: Vec<(TopicPartition, Start)>) {
        self.tell(|task, now| task.machine.assign(starts, now));
    }

    /// Makes the first assignment, and tells the owner when all that it holds now is acked.
    pub fn assign_and_catch_up(&self, starts: Vec<(TopicPartition, Start)>) {
        self.tell(|task, now| {
            if !starts.is_empty() {
                task.machine.assign(starts, now);
            }
            task.machine.catch_up();
        });
    }

    /// Stops delivery at once. Resolves when the partitions may be committed and given up, which
    /// takes the user's `:drain` at most, or `limit` if that is less.
    pub fn drain(
        &self,
        names: Vec<TopicPartition>,
        limit: Duration,
    ) -> impl Future<Output = ()> + use<> {
        self.ask(move |task, now, done| {
            task.drains.insert(task.machine.drain(names, limit, now), done);
        })
    }

    pub fn release(&self, names: Vec<TopicPartition>) {
        self.tell(move |task, _| task.machine.release(&names));
    }

    /// For partitions that are revoked or lost.
    pub fn unassign(&self, names: Vec<TopicPartition>) {
        self.tell(|task, now| task.machine.unassign(names, now));
    }

    /// Covers each partition whose position is known.
    pub fn progress(&self) -> impl Future<Output = Vec<Progress>> + use<> {
        self.ask(|task, _, answer| _ = answer.send(task.machine.progress()))
    }

    pub fn committed(&self, commits: Vec<Progress>) {
        self.tell(move |task, _| task.machine.committed(&commits));
    }

    pub fn set_paused(&self, names: Vec<TopicPartition>, paused: bool, reply: Reply<()>) {
        self.tell(move |task, _| reply(task.machine.set_paused(&names, paused)));
    }

    pub fn seek(&self, name: TopicPartition, start: Start, reply: Reply<()>) {
        self.tell(move |task, now| {
            let outcome = task.machine.seek(&name, start, now);
            // The old port must be closed before the caller goes on.
            task.perform();
            reply(outcome);
        });
    }

    pub fn stats(&self, reply: Reply<Vec<Stats>>) {
        self.tell(|task, _| {
            // The owner must hear of a change of partitions before it sees one here.
            task.perform();
            reply(Ok(task.machine.stats()));
        });
    }

    pub(super) fn signal(&self, name: TopicPartition) {
        self.tell(move |task, _| task.machine.handle_signal(&name));
    }

    pub(super) fn tell(&self, command: impl FnOnce(&mut Task, Instant) + Send + 'static) {
        self.0.send(Box::new(command));
    }

    fn ask<T: Send + 'static, F>(&self, command: F) -> impl Future<Output = T> + use<T, F>
    where
        F: FnOnce(&mut Task, Instant, oneshot::Sender<T>) + Send + 'static,
    {
        let (answer, answered) = oneshot::channel();
        self.tell(|task, now| command(task, now, answer));
        async {
            match answered.await {
                Ok(answer) => answer,
                // The fetcher has failed, and the whole consumer is about to end with its error.
                Err(_) => std::future::pending().await,
            }
        }
    }
}

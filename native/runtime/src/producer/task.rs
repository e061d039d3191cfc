//! Drives the sender.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_core::producer::{Accumulator, Outcome, Receipts, Sender};
use kafka_core::{Error, Reason, Result};
use tokio::select;

use super::Command;
use super::brokers::{Brokers, Landing};
use super::inquiries::{partition_count, producer_id};
use crate::cluster::Cluster;
use crate::{Inbox, Reporter, Tasks, sleep_until};

pub struct Task<R: Receipts> {
    cluster: Cluster,
    sender: Sender<R>,
    brokers: Brokers,
    deliver: Box<dyn Fn(Outcome<R>) + Send>,
    missing_topic_wait: Duration,
    /// The error for the records that are left when the task ends.
    cause_of_end: Error,
}

impl<R: Receipts> Task<R> {
    pub fn new(
        accumulator: Arc<Accumulator<R>>,
        reporter: Reporter,
        deliver: Box<dyn Fn(Outcome<R>) + Send>,
    ) -> Self {
        let config = accumulator.config().clone();
        let cluster = Cluster::new(config.client.clone(), reporter);
        Self {
            sender: Sender::new(accumulator, Instant::now()),
            missing_topic_wait: config.missing_topic_wait(),
            brokers: Brokers::new(cluster.clone(), config),
            cluster,
            deliver,
            cause_of_end: Error::new(Reason::Panic, "the producer crashed"),
        }
    }

    pub async fn run(mut self, inbox: Inbox<Command>) -> Result<()> {
        let cluster = self.cluster.clone();
        let outcome = select! {
            error = cluster.maintain() => Err(error),
            outcome = self.serve(inbox) => outcome,
        };
        outcome.inspect_err(|error| self.cause_of_end = error.clone())
    }

    async fn serve(&mut self, mut inbox: Inbox<Command>) -> Result<()> {
        let mut watch = self.cluster.watch();
        let (mut calls, mut id_requests) = (Tasks::default(), Tasks::default());
        let mut id_requested = false;
        loop {
            let now = Instant::now();
            let step = self.sender.poll(now, |socket| self.brokers.connected(socket, now));
            step.flights.into_iter().for_each(|flight| self.brokers.send(flight));
            step.reports.into_iter().for_each(|report| self.cluster.reporter().report(report));
            step.outcomes.into_iter().for_each(&self.deliver);
            if step.finished {
                return Ok(());
            }
            if let Some(interest) = step.interest {
                watch.set(interest);
            }
            if step.refresh_metadata {
                self.cluster.refresh();
            }
            if self.sender.wants_producer_id() && !id_requested {
                id_requested = true;
                id_requests.spawn(producer_id(self.cluster.clone()));
            }

            if step.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                tokio::task::yield_now().await;
            }
            select! {
                command = inbox.recv() => {
                    self.handle(command, &mut calls);
                    while let Some(command) = inbox.try_recv() {
                        self.handle(command, &mut calls);
                    }
                }
                landing = self.brokers.next() => {
                    let Some(Landing { flight, answers, hints }) = landing else { continue };
                    self.cluster.learn(hints);
                    self.sender.handle_answers(&flight, answers, Instant::now());
                }
                view = watch.changed() => {
                    if let Some(refusal) = view.refusal() {
                        return Err(refusal.clone());
                    }
                    self.brokers.keep(&view.metadata);
                    self.sender.handle_metadata(view.metadata);
                }
                granted = id_requests.next() => {
                    let (id, epoch) = granted?;
                    id_requested = false;
                    self.sender.handle_producer_id(id, epoch);
                }
                () = calls.next() => {}
                () = wait_until(step.deadline) => {}
            }
        }
    }

    fn handle(&mut self, command: Command, calls: &mut Tasks<()>) {
        match command {
            Command::Poll => {}
            Command::Flush(time) => self.sender.handle_flush(time),
            Command::Metrics(reply) => reply(Ok(self.sender.metrics())),
            Command::PartitionCount(topic, reply) => {
                let count = partition_count(self.cluster.clone(), topic, self.missing_topic_wait);
                calls.spawn(async { reply(count.await) });
            }
        }
    }
}

impl<R: Receipts> Drop for Task<R> {
    fn drop(&mut self) {
        self.sender.abandon(&self.cause_of_end).into_iter().for_each(&self.deliver);
    }
}

/// Timers round up to the next millisecond, even for a time that has passed.
async fn wait_until(deadline: Option<Instant>) {
    if deadline.is_none_or(|deadline| deadline > Instant::now()) {
        sleep_until(deadline).await;
    }
}

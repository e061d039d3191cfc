//! The task that writes a producer's batches, and the handle through which records reach it.

mod brokers;
mod inquiries;
mod task;

use std::sync::Arc;
use std::time::Instant;

use kafka_core::config::ProducerConfig;
use kafka_core::producer::{Accumulator, Metric, Outcome, Pace, Receipts, Refused, Submission};
use kafka_core::{Result, Topic};

use self::task::Task;
use crate::{Post, Reply, Reporter, inbox};

/// Usable from any thread. No method waits, except a send at [`Pace::Patient`].
pub struct Producer<R> {
    accumulator: Arc<Accumulator<R>>,
    commands: Post<Command>,
}

enum Command {
    Poll,
    Flush(Instant),
    Metrics(Reply<Vec<Metric>>),
    PartitionCount(Topic, Reply<usize>),
}

impl<R: Receipts> Producer<R> {
    /// The handle and its task. However the task ends, `deliver` gets every accepted record once.
    pub fn new(
        config: ProducerConfig,
        reporter: Reporter,
        deliver: impl Fn(Outcome<R>) + Send + 'static,
    ) -> (Self, impl Future<Output = Result<()>> + Send + 'static) {
        let accumulator = Arc::new(Accumulator::new(config));
        let (commands, inbox) = inbox();
        let task = Task::new(accumulator.clone(), reporter, Box::new(deliver));
        (Self { accumulator, commands }, task.run(inbox))
    }

    #[inline]
    pub fn send(
        &self,
        record: &Submission,
        pace: Pace,
        receipt: impl FnOnce(&mut R),
    ) -> Result<(), Refused> {
        if self.accumulator.append(record, pace, Instant::now, receipt)?.wake {
            self.commands.send(Command::Poll);
        }
        Ok(())
    }

    /// Gives back the buffer space of an outcome.
    pub fn release(&self, charge: usize) {
        self.accumulator.release(charge);
    }

    /// Sends what is waiting without lingering.
    pub fn flush(&self) {
        self.commands.send(Command::Flush(Instant::now()));
    }

    /// Refuses new records. The task ends once the others have their outcomes.
    pub fn stop(&self) {
        self.accumulator.close();
        self.commands.send(Command::Poll);
    }

    pub fn metrics(&self, reply: Reply<Vec<Metric>>) {
        self.commands.send(Command::Metrics(reply));
    }

    pub fn partition_count(&self, topic: Topic, reply: Reply<usize>) {
        self.commands.send(Command::PartitionCount(topic, reply));
    }
}

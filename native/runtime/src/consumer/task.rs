//! The task that owns the fetcher's state machine, and performs its jobs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use kafka_core::cluster::NodeId;
use kafka_core::config::ConsumerConfig;
use kafka_core::consumer::{self as machine, Fetch, JobId, Lane, Options, Output};
use kafka_core::{Error, Result, TopicPartition};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::select;
use tokio::sync::oneshot;

use super::fetcher::Command;
use super::{Consumer, Event, Port, Request};
use crate::cluster::{Cluster, Link, Watch};
use crate::{Inbox, Tasks, sleep_until};

/// Commands that are waiting share one plan, but may not put it off for ever.
const COMMANDS_PER_PLAN: usize = 256;

pub struct Task {
    pub machine: machine::Fetcher,
    pub drains: HashMap<JobId, oneshot::Sender<()>>,
    cluster: Cluster,
    watch: Watch,
    consumer: Consumer,
    owner: Box<dyn FnMut(Event) + Send>,
    ports: HashMap<TopicPartition, Arc<Port>>,
    lanes: HashMap<(NodeId, Lane), Link>,
    /// Each job ends with the command that hands its result to the machine.
    jobs: Tasks<Command>,
    failure: Option<Error>,
}

impl Task {
    pub fn new(
        config: Arc<ConsumerConfig>,
        options: Options,
        cluster: Cluster,
        consumer: Consumer,
        owner: Box<dyn FnMut(Event) + Send>,
    ) -> Self {
        let unix_millis = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        Self {
            machine: machine::Fetcher::new(config, options, Instant::now(), unix_millis),
            drains: HashMap::new(),
            watch: cluster.watch(),
            cluster,
            consumer,
            owner,
            ports: HashMap::new(),
            lanes: HashMap::new(),
            jobs: Tasks::default(),
            failure: None,
        }
    }

    pub async fn run(mut self, mut commands: Inbox<Command>) -> Result<()> {
        loop {
            let deadline = self.machine.plan(Instant::now());
            self.perform();
            if let Some(error) = self.failure.take() {
                self.consumer.assigner.send(Request::Fail(error));
                // The assigner ends the consumer, and may first ask what there is to commit.
                loop {
                    commands.recv().await(&mut self, Instant::now());
                }
            }
            select! {
                command = commands.recv() => command(&mut self, Instant::now()),
                command = self.jobs.next() => command(&mut self, Instant::now()),
                view = self.watch.changed() => {
                    self.lanes.retain(|(node, _), _| view.metadata.brokers.contains_key(node));
                    self.machine.handle_metadata(view.metadata, Instant::now());
                }
                () = sleep_until(Some(deadline)) => {}
            }
            for _ in 0..COMMANDS_PER_PLAN {
                let Some(command) = self.jobs.try_next().or_else(|| commands.try_recv()) else {
                    break;
                };
                command(&mut self, Instant::now());
            }
        }
    }

    pub fn perform(&mut self) {
        while let Some(output) = self.machine.poll_output() {
            match output {
                Output::Fetch(mut fetch) => {
                    let new = || self.cluster.own_link(fetch.node, self.machine.pool().clone());
                    let link =
                        self.lanes.entry((fetch.node, fetch.lane)).or_insert_with(new).clone();
                    self.spawn(
                        async move { (send(&link, &mut fetch).await, fetch) },
                        |machine, (response, fetch), now| {
                            machine.handle_fetch(fetch, response, now);
                        },
                    );
                }
                Output::Lookup(lookup) => {
                    let (link, request) = (self.cluster.link(lookup.node), lookup.request());
                    self.spawn(
                        async move { link.call(|_| request).await },
                        |machine, answer, now| {
                            machine.handle_lookup(
                                lookup,
                                answer.map(|(response, _)| response),
                                now,
                            );
                        },
                    );
                }
                Output::EpochCheck(check) => {
                    let (link, request) = (self.cluster.link(check.node), check.request());
                    self.spawn(
                        async move { link.call(|_| request).await },
                        |machine, answer, now| {
                            machine.handle_epoch_check(
                                check,
                                answer.map(|(response, _)| response),
                                now,
                            );
                        },
                    );
                }
                Output::Cut(cut) if cut.is_light() => {
                    let cut = cut.run();
                    // As a command, so that a plan follows.
                    self.consumer.fetcher.tell(|task, now| task.machine.handle_cut(cut, now));
                }
                Output::Cut(cut) => self.spawn(async { cut.run() }, machine::Fetcher::handle_cut),

                Output::Interest(interest) => self.watch.set(interest),
                Output::RefreshMetadata => self.cluster.refresh(),
                Output::Hints(hints) => self.cluster.learn(hints),

                Output::Opened(name, queue) => {
                    self.close(&name);
                    let port =
                        Arc::new(Port::new(name.clone(), queue, self.consumer.fetcher.clone()));
                    self.ports.insert(name, port.clone());
                    (self.owner)(Event::Opened(port));
                }
                Output::Closed(name) => self.close(&name),
                Output::Ring(name) => {
                    self.ports.get(&name).cloned().map(Event::Ready).map(&mut self.owner);
                }
                Output::Notify(notification) => (self.owner)(Event::Notify(notification)),
                Output::Report(report) => self.cluster.reporter().report(report),

                Output::Positioned => self.consumer.assigner.send(Request::Positioned),
                Output::Drained(id) => _ = self.drains.remove(&id).map(|done| done.send(())),
                Output::Failed(error) => _ = self.failure.get_or_insert(error),
            }
        }
    }

    fn spawn<T: Send + 'static>(
        &mut self,
        job: impl Future<Output = T> + Send + 'static,
        handle: impl FnOnce(&mut machine::Fetcher, T, Instant) + Send + 'static,
    ) {
        self.jobs.spawn(async {
            let result = job.await;
            Box::new(|task: &mut Self, now| handle(&mut task.machine, result, now)) as Command
        });
    }

    fn close(&mut self, name: &TopicPartition) {
        if let Some(port) = self.ports.remove(name) {
            (self.owner)(Event::Closed(port.id));
        }
    }
}

async fn send(link: &Link, fetch: &mut Fetch) -> Result<FetchResponse> {
    let connection = link.connect().await?;
    let (version, request) = fetch.request(connection.version::<FetchRequest>()?);
    connection.send(version, &request, fetch.max_wait).await
}

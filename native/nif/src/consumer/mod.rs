//! Starts and controls a consumer.

mod ports;
mod records;
mod subscriptions;
mod take;

use std::time::Duration;

use kafka_core::TopicPartition;
use kafka_core::consumer::{Limits, Notification, Options, Start, Stats};
use kafka_runtime::consumer::{Consumer, Event, Request};
use rustler::{Encoder, Env, NifMap, NifResult, ResourceArc, Term};

use self::ports::Ports;
use self::subscriptions::Subscribed;
use crate::client::Client;
use crate::config::Config;
use crate::mailbox::Mailbox;
use crate::terms::Ex;

mod atoms {
    rustler::atoms! { notify, assigned, revoking, unassigned, caught_up }
}

type Partitions = Ex<Vec<TopicPartition>>;

#[derive(NifMap)]
#[rustler(decode)]
struct Settings {
    max_unacked_records: usize,
    max_unacked_bytes: usize,
    max_buffered_bytes: usize,
    poll_duration: Ex<Duration>,
    commit_interval: Ex<Duration>,
    drain: Ex<Duration>,
    stuck_after: Ex<Duration>,
}

// Dirty, because the first client starts the runtime's threads.
#[rustler::nif(schedule = "DirtyCpu")]
fn consumer_start(
    env: Env,
    config: ResourceArc<Config>,
    subscribed: ResourceArc<Subscribed>,
    settings: Settings,
) -> NifResult<ResourceArc<Client>> {
    let Config::Consumer(config) = &*config else { return Err(rustler::Error::BadArg) };
    let options = Options {
        limits: Limits { records: settings.max_unacked_records, bytes: settings.max_unacked_bytes },
        max_buffered_bytes: settings.max_buffered_bytes,
        poll_duration: settings.poll_duration.0,
        drain: settings.drain.0,
        stuck_after: settings.stuck_after.0,
    };
    let owner = Mailbox::of_caller(env);
    let mut ports = Ports::of(owner);
    let on_event = move |event| match event {
        Event::Opened(port) => ports.open(port),
        Event::Closed(id) => ports.close(id),
        Event::Ready(port) => owner.send(Ex(&*port)),
        Event::Notify(notification) => owner.send((atoms::notify(), Ex(&notification))),
    };
    let (interval, subscriptions) = (settings.commit_interval.0, subscribed.0.clone());
    let (consumer, work) =
        Consumer::new(config.clone(), options, interval, subscriptions, owner.reporter(), on_event);
    Ok(Client::start(env, consumer, work))
}

#[rustler::nif]
fn consumer_stop(client: ResourceArc<Client>) -> NifResult<()> {
    client.handle::<Consumer>().map(|it| it.assigner.send(Request::Stop))
}

#[rustler::nif]
fn consumer_commit(env: Env, client: ResourceArc<Client>, from: Term) -> NifResult<()> {
    let reply = Mailbox::of_caller(env).reply_ok(from);
    client.handle::<Consumer>().map(|it| it.assigner.send(Request::Commit(reply)))
}

// The NIFs that take lists are dirty, because a list may name thousands of partitions.
#[rustler::nif(schedule = "DirtyCpu")]
fn consumer_subscribe(
    env: Env,
    client: ResourceArc<Client>,
    from: Term,
    subscribed: ResourceArc<Subscribed>,
) -> NifResult<()> {
    let request = Request::Subscribe(subscribed.0.clone(), Mailbox::of_caller(env).reply_ok(from));
    client.handle::<Consumer>().map(|it| it.assigner.send(request))
}

#[rustler::nif(schedule = "DirtyCpu")]
fn consumer_set_paused(
    env: Env,
    client: ResourceArc<Client>,
    from: Term,
    partitions: Partitions,
    paused: bool,
) -> NifResult<()> {
    let reply = Mailbox::of_caller(env).reply_ok(from);
    client.handle::<Consumer>().map(|it| it.fetcher.set_paused(partitions.0, paused, reply))
}

#[rustler::nif(schedule = "DirtyCpu")]
fn consumer_release(client: ResourceArc<Client>, partitions: Partitions) -> NifResult<()> {
    client.handle::<Consumer>().map(|it| it.fetcher.release(partitions.0))
}

#[rustler::nif]
fn consumer_seek(
    env: Env,
    client: ResourceArc<Client>,
    from: Term,
    partition: Ex<TopicPartition>,
    start: Ex<Start>,
) -> NifResult<()> {
    let reply = Mailbox::of_caller(env).reply_ok(from);
    client.handle::<Consumer>().map(|it| it.fetcher.seek(partition.0, start.0, reply))
}

/// Replies with a list of `{partition, position, committed, end_offset, lag, unacked, paused?}`.
#[rustler::nif]
fn consumer_stats(env: Env, client: ResourceArc<Client>, from: Term) -> NifResult<()> {
    let reply = Mailbox::of_caller(env).reply(from, |env, stats: Vec<Stats>| {
        let rows = stats.iter().map(|it| {
            (
                Ex(&it.partition),
                it.position,
                it.committed,
                it.end_offset,
                it.lag(),
                it.unacked,
                it.paused,
            )
        });
        rows.collect::<Vec<_>>().encode(env)
    });
    client.handle::<Consumer>().map(|it| it.fetcher.stats(reply))
}

impl Encoder for Ex<&Notification> {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        let (tag, partitions) = match self.0 {
            Notification::Assigned(partitions) => (atoms::assigned(), partitions),
            Notification::Revoking(partitions) => (atoms::revoking(), partitions),
            Notification::Unassigned(partitions) => (atoms::unassigned(), partitions),
            Notification::CaughtUp => return atoms::caught_up().encode(env),
        };
        (tag, Ex(&partitions[..])).encode(env)
    }
}

//! The admin's NIFs. Results are lists of pairs, which Elixir turns into maps.

use kafka_core::cluster::OffsetQuery;
use kafka_core::{Result, Topic, TopicPartition};
use kafka_runtime::admin::{Admin, Call, NewTopic, Target};
use rustler::{Atom, Encoder, Env, Error, NifResult, NifTaggedEnum, ResourceArc, Term};

use crate::client::Client;
use crate::config::Config;
use crate::mailbox::Mailbox;
use crate::terms::{Ex, atom, atoms};

type Topics = Ex<Vec<Topic>>;
type Partitions = Ex<Vec<TopicPartition>>;
type TopicSpec = (Ex<Topic>, Option<i32>, Option<i16>, Vec<(String, String)>);

#[derive(NifTaggedEnum)]
#[rustler(decode)]
enum Request {
    ListTopics,
    DescribeTopics(Topics),
    TopicConfigs(Topics),
    CreateTopics(Vec<TopicSpec>),
    CreatePartitions(Vec<(Ex<Topic>, i32)>),
    DeleteTopics(Topics),
    ListOffsets(Partitions, Ex<OffsetQuery>),
    ListGroups,
    DescribeGroups(Vec<String>),
    DeleteGroups(Vec<String>),
    GroupOffsets(Vec<(String, Partitions)>),
    SetOffsets(String, Vec<(Ex<TopicPartition>, Ex<Target>)>),
    Lag(String),
}

/// A result that is turned into a term on one of our threads.
type Answer = Box<dyn for<'a> FnOnce(Env<'a>) -> Term<'a> + Send>;

/// Dirty, because the first client of a VM starts the runtime's threads.
#[rustler::nif(schedule = "DirtyCpu")]
fn admin_start(env: Env, config: &Config) -> NifResult<ResourceArc<Client>> {
    let Config::Admin(config) = config else { return Err(Error::BadArg) };
    let (admin, task) = Admin::new(config.clone(), Mailbox::of_caller(env).reporter());
    Ok(Client::start(env, admin, task))
}

/// Dirty, because a request may name any number of partitions.
#[rustler::nif(schedule = "DirtyCpu")]
fn admin_call(env: Env, client: &Client, from: Term, request: Request) -> NifResult<Atom> {
    let reply = Mailbox::of_caller(env)
        .reply(from, |env, answer: Answer| (atoms::ok(), answer(env)).encode(env));
    client.handle::<Admin>()?.run(|call| serve(call, request), reply);
    Ok(atoms::ok())
}

async fn serve(call: Call, request: Request) -> Result<Answer> {
    let alone = |groups: Vec<String>| groups.into_iter().map(|group| (group, ())).collect();
    Ok(match request {
        Request::ListTopics => list(call.list_topics().await?, |env, it| it.as_str().encode(env)),
        Request::DescribeTopics(Ex(topics)) => {
            let counts = call.partition_counts(topics).await?;
            list(counts, |env, (it, count)| (it.as_str(), Vec::from_iter(0..count)).encode(env))
        }
        Request::TopicConfigs(Ex(topics)) => {
            list(call.topic_configs(topics).await?, |env, (topic, settings)| {
                let settings = settings.into_iter().map(|it| (it.name, it.value, it.is_default));
                (topic.as_str(), Vec::from_iter(settings)).encode(env)
            })
        }
        Request::CreateTopics(specs) => {
            let spec = |(Ex(topic), partitions, replication_factor, configs)| {
                (topic, NewTopic { partitions, replication_factor, configs })
            };
            done(call.create_topics(specs.into_iter().map(spec).collect()).await)?
        }
        Request::CreatePartitions(counts) => {
            let counts = counts.into_iter().map(|(Ex(topic), count)| (topic, count));
            done(call.create_partitions(counts.collect()).await)?
        }
        Request::DeleteTopics(Ex(topics)) => done(call.delete_topics(topics).await)?,
        Request::ListOffsets(Ex(partitions), Ex(query)) => {
            let queries = partitions.into_iter().map(|it| (it, query)).collect();
            list(call.list_offsets(queries).await?, |env, (it, at)| (Ex(&it), at).encode(env))
        }
        Request::ListGroups => {
            list(call.list_groups().await?, |env, (it, state)| (it, atom(env, state)).encode(env))
        }
        Request::DescribeGroups(groups) => {
            let describe =
                |call: Call, id: String, ()| async move { call.describe_group(&id).await };
            list(call.each_group(alone(groups), describe).await?, |env, (id, group)| {
                let members = group.members.iter().map(|(member, owned)| (member, Ex(&owned[..])));
                (id, (atom(env, group.state), Vec::from_iter(members))).encode(env)
            })
        }
        Request::DeleteGroups(groups) => {
            let delete =
                |call: Call, id: String, ()| async move { Ok(call.delete_group(&id).await) };
            list(call.each_group(alone(groups), delete).await?, |env, (id, result)| match result {
                Ok(()) => (id, atoms::ok()).encode(env),
                Err(error) => (id, env.error_tuple(error.message)).encode(env),
            })
        }
        Request::GroupOffsets(groups) => {
            let fetch = |call: Call, id: String, Ex(partitions): Partitions| async move {
                call.committed_offsets(&id, Some(partitions)).await
            };
            list(call.each_group(groups, fetch).await?, |env, (id, offsets)| {
                (id, Vec::from_iter(offsets.iter().map(|(it, at)| (Ex(it), at)))).encode(env)
            })
        }
        Request::SetOffsets(group, targets) => {
            let targets = targets.into_iter().map(|(Ex(it), Ex(target))| (it, target));
            done(call.set_offsets(&group, targets.collect()).await)?
        }
        Request::Lag(group) => list(call.lag(&group).await?, |env, (it, lag)| {
            (Ex(&it), (lag.committed, lag.end)).encode(env)
        }),
    })
}

fn list<T: 'static>(
    items: impl IntoIterator<Item = T> + Send + 'static,
    encode: for<'a> fn(Env<'a>, T) -> Term<'a>,
) -> Answer {
    Box::new(move |env| Vec::from_iter(items.into_iter().map(|it| encode(env, it))).encode(env))
}

/// The answer to a change, which is an empty list.
fn done(result: Result<()>) -> Result<Answer> {
    result.map(|()| list([(); 0], |env, ()| atoms::ok().encode(env)))
}

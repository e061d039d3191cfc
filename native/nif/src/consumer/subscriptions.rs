//! Subscriptions and start positions, as Elixir has normalised them.

use kafka_core::Topic;
use kafka_core::cluster::OffsetQuery;
use kafka_core::consumer::{Start, Subscription, Subscriptions};
use rustler::{Decoder, Encoder, Env, NifResult, NifTaggedEnum, Resource, ResourceArc, Term};

use crate::terms::{Ex, atoms};

/// Made in the caller, so that a bad pattern raises there.
pub struct Subscribed(pub Subscriptions);

#[rustler::resource_impl]
impl Resource for Subscribed {}

#[derive(NifTaggedEnum)]
#[rustler(decode)]
enum Position {
    Default,
    Earliest,
    Latest,
    Offset(i64),
    Timestamp(i64),
}

impl<'a> Decoder<'a> for Ex<Start> {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        Ok(Self(match term.decode()? {
            Position::Default => Start::Policy,
            Position::Earliest => Start::Query(OffsetQuery::Earliest),
            Position::Latest => Start::Query(OffsetQuery::Latest),
            Position::Offset(offset) => Start::Offset(offset),
            Position::Timestamp(time) => Start::Query(OffsetQuery::Timestamp(time)),
        }))
    }
}

#[rustler::nif(schedule = "DirtyCpu")]
fn subscriptions(
    env: Env,
    topics: Vec<(Ex<Topic>, Option<i32>, Ex<Start>)>,
    patterns: Vec<String>,
) -> Term {
    let topic = |(Ex(topic), partition, Ex(start))| Subscription::Topic { topic, partition, start };
    let all = topics.into_iter().map(topic).chain(patterns.into_iter().map(Subscription::Pattern));
    match Subscriptions::new(all.collect()) {
        Ok(subscriptions) => (atoms::ok(), ResourceArc::new(Subscribed(subscriptions))).encode(env),
        Err(error) => env.error_tuple(Ex(&error)),
    }
}

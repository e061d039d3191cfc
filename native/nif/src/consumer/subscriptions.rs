//! Subscriptions, as Elixir has normalised them.

use kafka_core::Topic;
use kafka_core::consumer::{Start, Subscription, Subscriptions};
use rustler::{Encoder, Env, Resource, ResourceArc, Term};

use crate::terms::{Ex, atoms};

/// Made in the caller, so that a bad pattern raises there.
pub struct Subscribed(pub Subscriptions);

#[rustler::resource_impl]
impl Resource for Subscribed {}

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

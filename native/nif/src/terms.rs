//! The terms for the core types that all clients use.

use std::time::Duration;

use kafka_core::{Error, Level, Report, Topic, TopicPartition, Value};
use rustler::{Atom, Decoder, Encoder, Env, NifResult, NifStruct, Term};

pub mod atoms {
    rustler::atoms! { ok, engine, reply, report, stopped, failed, duration }
}

/// Gives a core type, which knows nothing of rustler, its Elixir form.
pub struct Ex<T>(pub T);

/// An atom for one of the engine's own names. Never pass text from outside.
pub fn atom(env: Env, name: &str) -> Atom {
    Atom::from_str(env, name).expect("the engine's names are short and ASCII")
}

impl Encoder for Ex<&TopicPartition> {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        (self.0.topic.as_str(), self.0.partition).encode(env)
    }
}

impl Encoder for Ex<&[TopicPartition]> {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        self.0.iter().map(Ex).collect::<Vec<_>>().encode(env)
    }
}

impl<'a> Decoder<'a> for Ex<Topic> {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        term.decode::<&str>().map(|name| Self(name.into()))
    }
}

impl<'a> Decoder<'a> for Ex<TopicPartition> {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        let (topic, partition): (&str, i32) = term.decode()?;
        Ok(Self(TopicPartition::new(topic, partition)))
    }
}

impl<'a, T> Decoder<'a> for Ex<Vec<T>>
where
    Ex<T>: Decoder<'a>,
    T: 'a,
{
    fn decode(term: Term<'a>) -> NifResult<Self> {
        Ok(Self(term.decode::<Vec<Ex<T>>>()?.into_iter().map(|Ex(item)| item).collect()))
    }
}

/// From milliseconds.
impl<'a> Decoder<'a> for Ex<Duration> {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        term.decode::<u32>().map(|millis| Self(Duration::from_millis(millis.into())))
    }
}

#[derive(NifStruct)]
#[rustler(encode)]
#[module = "KafkaClient.Error"]
struct Exception<'e> {
    __exception__: bool,
    reason: Atom,
    message: &'e str,
    topic: Option<&'e str>,
    partition: Option<i32>,
    offset: Option<i64>,
}

impl Encoder for Ex<&Error> {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        let Error { reason, message, partition, offset } = self.0;
        let exception = Exception {
            __exception__: true,
            reason: atom(env, &reason.name()),
            message,
            topic: partition.as_ref().map(|it| it.topic.as_str()),
            partition: partition.as_ref().map(|it| it.partition),
            offset: *offset,
        };
        exception.encode(env)
    }
}

/// As `{:report, event, measurements, metadata, nil | {level, line}}`, with keyword lists.
impl Encoder for Ex<&Report> {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        let Report { event, measurements, metadata, log } = self.0;
        let keyword = |pairs: &[(&str, Value)]| {
            let pairs = pairs.iter().map(|(name, value)| (atom(env, name), Ex(value)));
            pairs.collect::<Vec<_>>().encode(env)
        };
        let log = log.as_ref().map(|(level, line)| {
            let level = match level {
                Level::Info => "info",
                Level::Warning => "warning",
                Level::Error => "error",
            };
            (atom(env, level), line)
        });
        (atoms::report(), atom(env, event), keyword(measurements), keyword(metadata), log)
            .encode(env)
    }
}

impl Encoder for Ex<&Value> {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        match self.0 {
            Value::Integer(number) => number.encode(env),
            Value::Text(text) => text.encode(env),
            Value::Atom(name) => atom(env, name).encode(env),
            Value::Duration(time) => (atoms::duration(), time.as_nanos() as u64).encode(env),
            Value::Partitions(partitions) => Ex(&partitions[..]).encode(env),
            Value::Error(error) => Ex(error).encode(env),
        }
    }
}

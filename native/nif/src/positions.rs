//! Places in a log, as Elixir has normalised them.

use kafka_core::cluster::OffsetQuery;
use kafka_core::consumer::Start;
use kafka_runtime::admin::Target;
use rustler::{Decoder, Error, NifResult, NifTaggedEnum, Term};

use crate::terms::Ex;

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

impl<'a> Decoder<'a> for Ex<OffsetQuery> {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        match term.decode::<Ex<Start>>()?.0 {
            Start::Query(query) => Ok(Self(query)),
            _ => Err(Error::BadArg),
        }
    }
}

impl<'a> Decoder<'a> for Ex<Target> {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        match term.decode::<Ex<Start>>()?.0 {
            Start::Offset(offset) => Ok(Self(Target::Offset(offset))),
            Start::Query(query) => Ok(Self(Target::Query(query))),
            _ => Err(Error::BadArg),
        }
    }
}

//! The NIFs that hand records to the calling process.

use kafka_core::consumer::{Next, Taken};
use kafka_runtime::consumer::PortId;
use rustler::{Encoder, Env, NifUnitEnum, NifUntaggedEnum, ResourceArc, Term};

use super::parcel::Parcel;
use super::{ports, records};

mod atoms {
    rustler::atoms! { more, heavy, overloaded, wait }
}

/// A heavier chunk could take over a millisecond to copy, and is left to a dirty scheduler. The
/// trip there costs more than copying the largest record that a broker takes by default.
const HEAVIEST: usize = 1088 * 1024;

/// What 1% of a time slice pays for. Bytes cost more than their weight, as they may need fresh pages.
const WEIGHT_PER_PERCENT: usize = 128 * 1024;
const BYTES_PER_PERCENT: usize = 10 * 1024;

#[derive(NifUntaggedEnum)]
#[rustler(decode)]
enum Source {
    Port(PortId),
    Parcel(ResourceArc<Parcel>),
}

#[derive(Clone, Copy, NifUnitEnum)]
#[rustler(decode)]
enum Form {
    Copied,
    Shared,
    Parcel,
}

/// Returns `{next, count, nanoseconds since the fetch, records}`. The last is a list of the
/// records' fields, or else a parcel with its labels.
#[rustler::nif]
fn take<'a>(env: Env<'a>, source: Source, most: usize, form: Form) -> Term<'a> {
    source.take(most, HEAVIEST, |taken| encode(env, taken, form))
}

#[rustler::nif(schedule = "DirtyCpu")]
fn take_heavy<'a>(env: Env<'a>, source: Source, most: usize, form: Form) -> Term<'a> {
    source.take(most, usize::MAX, |taken| encode(env, taken, form))
}

impl Source {
    fn take<T>(&self, most: usize, heaviest: usize, consume: impl FnOnce(Taken) -> T) -> T {
        match self {
            Self::Parcel(parcel) => consume(parcel.take(most, heaviest)),
            Self::Port(id) => match ports::find(*id) {
                Some(port) => port.take(most, heaviest, consume),
                None => consume(Taken { chunk: None, next: Next::Wait }),
            },
        }
    }
}

fn encode<'a>(env: Env<'a>, Taken { chunk, next }: Taken, form: Form) -> Term<'a> {
    let next = match next {
        Next::More => atoms::more(),
        Next::Heavy => atoms::heavy(),
        Next::Overloaded => atoms::overloaded(),
        Next::Wait => atoms::wait(),
    };
    let Some((chunk, fetched_at)) = chunk else {
        return (next, 0, 0, [(); 0].as_slice()).encode(env);
    };
    let age = fetched_at.elapsed().as_nanos() as u64;
    let percent = chunk.weight() / WEIGHT_PER_PERCENT + chunk.bytes() / BYTES_PER_PERCENT;
    rustler::schedule::consume_timeslice(env, percent.clamp(1, 100) as i32);
    let records = match form {
        Form::Copied => records::copied(env, &chunk),
        Form::Shared => records::shared(env, &chunk),
        Form::Parcel => Parcel::pack(env, &chunk, fetched_at),
    };
    (next, chunk.len(), age, records).encode(env)
}

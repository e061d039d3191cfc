//! The NIFs that hand records to the calling process.

use kafka_core::consumer::{Next, Taken};
use kafka_runtime::consumer::{Port, PortId};
use rustler::{Atom, Encoder, Env, NifUnitEnum, Term};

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

#[derive(Clone, Copy, NifUnitEnum)]
#[rustler(decode)]
enum Source {
    Queue,
    Parcel,
}

#[derive(Clone, Copy, NifUnitEnum)]
#[rustler(decode)]
enum Form {
    Copied,
    Shared,
    Parcel,
}

/// Returns `{next, count, nanoseconds since the fetch, records}`. The last is a list of the
/// records' fields, or else the labels of a new parcel.
#[rustler::nif]
fn take<'a>(env: Env<'a>, id: PortId, source: Source, most: usize, form: Form) -> Term<'a> {
    take_up_to(HEAVIEST, env, id, source, most, form)
}

#[rustler::nif(schedule = "DirtyCpu")]
fn take_heavy<'a>(env: Env<'a>, id: PortId, source: Source, most: usize, form: Form) -> Term<'a> {
    take_up_to(usize::MAX, env, id, source, most, form)
}

fn take_up_to(
    heaviest: usize,
    env: Env,
    id: PortId,
    source: Source,
    most: usize,
    form: Form,
) -> Term {
    let Some(port) = ports::find(id) else { return nothing(env, atoms::wait()) };
    let encode = |taken| encode(env, &port, taken, form);
    match source {
        Source::Queue => port.take(most, heaviest, encode),
        Source::Parcel => encode(port.parcels.take(most, heaviest)),
    }
}

fn nothing(env: Env, next: Atom) -> Term {
    (next, 0, 0, Term::list_new_empty(env)).encode(env)
}

fn encode<'a>(env: Env<'a>, port: &Port, Taken { chunk, next }: Taken, form: Form) -> Term<'a> {
    let next = match next {
        Next::More => atoms::more(),
        Next::Heavy => atoms::heavy(),
        Next::Overloaded => atoms::overloaded(),
        Next::Wait => atoms::wait(),
    };
    let Some((chunk, fetched_at)) = chunk else {
        return nothing(env, next);
    };
    let age = fetched_at.elapsed().as_nanos() as u64;
    let percent = chunk.weight() / WEIGHT_PER_PERCENT + chunk.bytes() / BYTES_PER_PERCENT;
    rustler::schedule::consume_timeslice(env, percent.clamp(1, 100) as i32);
    let records = match form {
        Form::Copied => records::copied(env, &chunk),
        Form::Shared => records::shared(env, &chunk),
        Form::Parcel => {
            port.parcels.pack(&chunk, fetched_at);
            records::labels(env, &chunk)
        }
    };
    (next, chunk.len(), age, records).encode(env)
}

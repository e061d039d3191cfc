//! Turns a chunk into terms, on the heap of the process that asked for it.
//!
//! Each record becomes `{offset, timestamp, key, value, headers}`. Elixir makes the maps, which is
//! about twice as fast as making them here, since its maps share one tuple of keys.

use kafka_core::records::{Chunk, Record};
use rustler::sys::enif_make_tuple_from_array;
use rustler::types::atom::nil;
use rustler::{Binary, Encoder, Env, NewBinary, Term};

/// Up to this size a binary lives on the process heap, and sharing it would only cost more.
const LARGEST_ON_HEAP: usize = 64;

/// Puts the chunk's records in front of `list`, last first. Each key and value owns its bytes.
pub fn copied<'a>(env: Env<'a>, chunk: &Chunk, list: Term<'a>) -> Term<'a> {
    let terms = Terms::new(env);
    terms.prepend(chunk.records(), list, |bytes| terms.copy(bytes))
}

/// As [`copied`], but keys and values are parts of one binary per batch, and keep it alive.
pub fn shared<'a>(env: Env<'a>, chunk: &Chunk, list: Term<'a>) -> Term<'a> {
    let terms = Terms::new(env);
    chunk.segments().fold(list, |list, (segment, records)| {
        let parent = Binary::from(NewBinary::from_slice(env, segment));
        terms.prepend(records, list, |bytes| {
            let start = bytes.as_ptr().addr().wrapping_sub(segment.as_ptr().addr());
            let part =
                (bytes.len() > LARGEST_ON_HEAP).then(|| parent.make_subbinary(start, bytes.len()));
            part.and_then(Result::ok).map_or_else(|| terms.copy(bytes), Term::from)
        })
    })
}

/// Each record's `{offset, timestamp}`, last first.
pub fn labels<'a>(env: Env<'a>, chunk: &Chunk) -> Term<'a> {
    let terms = Terms::new(env);
    chunk.records().fold(terms.empty, |list, record| {
        list.list_prepend(terms.tuple([record.offset.encode(env), record.timestamp.encode(env)]))
    })
}

/// What one record's headers leave for the next, which mostly has the same keys.
#[derive(Default)]
struct Headers<'a, 'r> {
    keys: Vec<(&'r [u8], Term<'a>)>,
    pairs: Vec<Term<'a>>,
}

struct Terms<'a> {
    env: Env<'a>,
    nil: Term<'a>,
    empty: Term<'a>,
}

impl<'a> Terms<'a> {
    fn new(env: Env<'a>) -> Self {
        Self { env, nil: nil().to_term(env), empty: Term::list_new_empty(env) }
    }

    #[inline]
    fn prepend<'r>(
        &self,
        records: impl Iterator<Item = Record<'r>>,
        list: Term<'a>,
        binary: impl Fn(&[u8]) -> Term<'a>,
    ) -> Term<'a> {
        let mut headers = Headers::default();
        records.fold(list, |list, record| {
            list.list_prepend(self.tuple([
                record.offset.encode(self.env),
                record.timestamp.encode(self.env),
                record.key.map_or(self.nil, &binary),
                record.value.map_or(self.nil, &binary),
                self.headers(record, &mut headers),
            ]))
        })
    }

    #[inline]
    fn headers<'r>(&self, record: Record<'r>, last: &mut Headers<'a, 'r>) -> Term<'a> {
        if record.headers.is_empty() {
            return self.empty;
        }
        for (index, (key, value)) in record.headers.enumerate() {
            if last.keys.get(index).is_none_or(|&(known, _)| known != key) {
                last.keys.truncate(index);
                last.keys.push((key, self.copy(key)));
            }
            let value = value.map_or(self.nil, |it| self.copy(it));
            last.pairs.push(self.tuple([last.keys[index].1, value]));
        }
        last.pairs.drain(..).rfold(self.empty, Term::list_prepend)
    }

    #[inline]
    fn copy(&self, bytes: &[u8]) -> Term<'a> {
        NewBinary::from_slice(self.env, bytes).into()
    }

    /// rustler's own tuple constructor allocates a `Vec` on each call.
    #[inline]
    fn tuple<const N: usize>(&self, elements: [Term<'a>; N]) -> Term<'a> {
        let elements = elements.map(|element| element.as_c_arg());
        // SAFETY: the array holds N terms of this environment, in which the tuple is made too.
        unsafe {
            let tuple =
                enif_make_tuple_from_array(self.env.as_c_arg(), elements.as_ptr(), N as u32);
            Term::new(self.env, tuple)
        }
    }
}

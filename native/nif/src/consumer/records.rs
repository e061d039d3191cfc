//! Turns a chunk into terms, on the heap of the process that asked for it.
//!
//! It becomes one list of each record's offset, timestamp, key, value and headers, in reverse.
//! Elixir makes the maps, which is about twice as fast as making them here, since its maps share
//! one tuple of keys.

use std::mem::MaybeUninit;
use std::ops::RangeInclusive;

use kafka_core::records::{Chunk, Record};
use rustler::sys::{
    ErlNifTerm, enif_make_list_from_array, enif_make_new_binary, enif_make_tuple_from_array,
};
use rustler::types::atom::nil;
use rustler::{Binary, Encoder, Env, NewBinary, Term};

const FIELDS: usize = 5;
const LABEL_BYTES: usize = 16;

/// Up to this size a binary lives on the process heap, and sharing it would only cost more.
const LARGEST_ON_HEAP: usize = 64;

/// Keys and headers are often of a size that two words cover, for less than a call to libc costs.
const TWO_WORDS: RangeInclusive<usize> = 8..=16;

/// Each key and value owns its bytes.
pub fn copied<'a>(env: Env<'a>, chunk: &Chunk) -> Term<'a> {
    let mut fields = Fields::new(env, chunk.len());
    fields.add(chunk.records(), |bytes| copy(env, bytes));
    fields.finish()
}

/// Keys and values are parts of one binary per batch, and keep it alive.
pub fn shared<'a>(env: Env<'a>, chunk: &Chunk) -> Term<'a> {
    let mut fields = Fields::new(env, chunk.len());
    for (segment, records) in chunk.segments() {
        let parent = Binary::from(NewBinary::from_slice(env, segment));
        fields.add(records, |bytes| {
            let start = bytes.as_ptr().addr().wrapping_sub(segment.as_ptr().addr());
            let part =
                (bytes.len() > LARGEST_ON_HEAP).then(|| parent.make_subbinary(start, bytes.len()));
            part.and_then(Result::ok).map_or_else(|| copy(env, bytes), Term::from)
        });
    }
    fields.finish()
}

/// Each record's offset and timestamp, as 64 bits in one binary.
pub fn labels<'a>(env: Env<'a>, chunk: &Chunk) -> Term<'a> {
    let mut labels = NewBinary::new(env, chunk.len() * LABEL_BYTES);
    for (label, record) in labels.chunks_exact_mut(LABEL_BYTES).zip(chunk.records()) {
        label[..8].copy_from_slice(&record.offset.to_be_bytes());
        label[8..].copy_from_slice(&record.timestamp.to_be_bytes());
    }
    labels.into()
}

struct Fields<'a, 'r> {
    env: Env<'a>,
    nil: Term<'a>,
    empty: Term<'a>,
    /// Each raw term in this struct is one of `env`.
    made: Vec<ErlNifTerm>,
    /// A record mostly repeats the timestamp of the one before, and much of its headers.
    timestamp: (i64, Term<'a>),
    headers: Vec<Header<'r>>,
    pairs: Vec<ErlNifTerm>,
}

struct Header<'r> {
    bytes: (&'r [u8], Option<&'r [u8]>),
    key: ErlNifTerm,
}

impl<'a, 'r> Fields<'a, 'r> {
    fn new(env: Env<'a>, records: usize) -> Self {
        Self {
            env,
            nil: nil().to_term(env),
            empty: Term::list_new_empty(env),
            made: Vec::with_capacity(records * FIELDS),
            timestamp: (0, 0.encode(env)),
            headers: Vec::new(),
            pairs: Vec::new(),
        }
    }

    #[inline]
    fn add(
        &mut self,
        records: impl Iterator<Item = Record<'r>>,
        binary: impl Fn(&[u8]) -> Term<'a>,
    ) {
        for record in records {
            if record.timestamp != self.timestamp.0 {
                self.timestamp = (record.timestamp, record.timestamp.encode(self.env));
            }
            let fields: [Term<'a>; FIELDS] = [
                record.offset.encode(self.env),
                self.timestamp.1,
                record.key.map_or(self.nil, &binary),
                record.value.map_or(self.nil, &binary),
                if record.headers.is_empty() { self.empty } else { self.headers(record) },
            ];
            self.made.extend(fields.map(|field| field.as_c_arg()));
        }
    }

    fn headers(&mut self, record: Record<'r>) -> Term<'a> {
        let count = record.headers.len();
        for (index, bytes) in record.headers.enumerate() {
            let key = match self.headers.get(index).filter(|last| same(last.bytes.0, bytes.0)) {
                Some(last) if last.bytes.1.zip(bytes.1).is_some_and(|(a, b)| same(a, b)) => {
                    continue;
                }
                Some(last) => last.key,
                None => copy(self.env, bytes.0).as_c_arg(),
            };
            let value = bytes.1.map_or(self.nil, |value| copy(self.env, value));
            let pair = self.pair([key, value.as_c_arg()]);
            if index < self.headers.len() {
                (self.headers[index], self.pairs[index]) = (Header { bytes, key }, pair);
            } else {
                self.headers.push(Header { bytes, key });
                self.pairs.push(pair);
            }
        }
        self.list(&self.pairs[..count])
    }

    fn finish(mut self) -> Term<'a> {
        self.made.reverse();
        self.list(&self.made)
    }

    #[inline]
    fn list(&self, items: &[ErlNifTerm]) -> Term<'a> {
        let (env, count) = (self.env.as_c_arg(), items.len() as u32);
        // SAFETY: `items` holds `count` terms of this environment, in which the list is made too.
        unsafe { Term::new(self.env, enif_make_list_from_array(env, items.as_ptr(), count)) }
    }

    /// rustler's own tuple constructor allocates a `Vec` on each call.
    #[inline]
    fn pair(&self, both: [ErlNifTerm; 2]) -> ErlNifTerm {
        // SAFETY: the array holds two terms of this environment, in which the tuple is made too.
        unsafe { enif_make_tuple_from_array(self.env.as_c_arg(), both.as_ptr(), 2) }
    }
}

#[inline]
fn same(a: &[u8], b: &[u8]) -> bool {
    let ends = |bytes: &[u8]| (bytes.first_chunk::<8>().copied(), bytes.last_chunk::<8>().copied());
    a.len() == b.len() && ends(a) == ends(b) && (TWO_WORDS.contains(&a.len()) || a == b)
}

/// rustler's `NewBinary` would cost one more call for each.
#[inline]
fn copy<'a>(env: Env<'a>, bytes: &[u8]) -> Term<'a> {
    let (mut term, from, len) = (MaybeUninit::uninit(), bytes.as_ptr(), bytes.len());
    // SAFETY: the VM sets the term and returns `len` new bytes for it, and each copy is within them.
    unsafe {
        let to = enif_make_new_binary(env.as_c_arg(), len, term.as_mut_ptr());
        assert!(!to.is_null(), "no memory for a binary");
        if TWO_WORDS.contains(&len) {
            to.copy_from_nonoverlapping(from, 8);
            to.add(len - 8).copy_from_nonoverlapping(from.add(len - 8), 8);
        } else {
            to.copy_from_nonoverlapping(from, len);
        }
        Term::new(env, term.assume_init())
    }
}

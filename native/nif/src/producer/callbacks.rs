//! Keeps a batch's callbacks until its outcome carries them to the producer's process.

use kafka_core::producer::{Outcome, Receipts, Written};
use rustler::sys::{ErlNifTerm, enif_make_list_from_array};
use rustler::{Encoder, NewBinary, OwnedEnv, Term};

use crate::mailbox::Mailbox;
use crate::terms::Ex;

mod atoms {
    rustler::atoms! { results, ok }
}

/// What is kept for each record besides the callback itself, here and then in the message.
pub const BOOKKEEPING_BYTES: usize = 32;

/// One environment serves the whole batch, and sending it hands its memory over without a copy.
#[derive(Default)]
pub struct Callbacks {
    env: OwnedEnv,
    /// Raw terms of `env`. `SavedTerm` would cost four atomic operations for each.
    terms: Vec<ErlNifTerm>,
    timestamps: Vec<[u8; 8]>,
}

impl Callbacks {
    #[inline]
    pub fn push(&mut self, callback: Term, timestamp: i64) {
        let kept = self.env.run(|env| {
            // SAFETY: the term was made in this environment, which is never cleared.
            let last = self.terms.last().map(|&term| unsafe { Term::new(env, term) });
            // Records in a row often have the same callback, and comparing is cheaper than copying.
            last.filter(|&last| last == callback).unwrap_or_else(|| callback.in_env(env)).as_c_arg()
        });
        self.terms.push(kept);
        self.timestamps.push(timestamp.to_ne_bytes());
    }
}

impl Receipts for Callbacks {
    fn count(&self) -> usize {
        self.terms.len()
    }

    fn copy_from(&mut self, other: &Self, index: usize) {
        other.env.run(|env| {
            // SAFETY: the term was made in this environment, which is never cleared.
            let callback = unsafe { Term::new(env, other.terms[index]) };
            self.push(callback, i64::from_ne_bytes(other.timestamps[index]));
        });
    }
}

/// Sends `{:results, {topic, partition}, charge, callbacks, result}`, where the result is
/// `{:ok, first_offset, timestamps}` or `{:error, error}`.
pub fn deliver(owner: Mailbox, outcome: Outcome<Callbacks>) {
    let Outcome { partition, receipts, charge, result } = outcome;
    let Callbacks { env, terms, mut timestamps } = receipts;
    owner.send_with(env, |env| {
        // SAFETY: the terms were made in this environment, and the length is theirs.
        let callbacks = unsafe {
            let list = enif_make_list_from_array(env.as_c_arg(), terms.as_ptr(), terms.len() as _);
            Term::new(env, list)
        };
        let result = match result {
            Ok(Written { offset, append_time }) => {
                if let Some(time) = append_time {
                    timestamps.fill(time.to_ne_bytes());
                }
                let mut binary = NewBinary::new(env, size_of_val(&timestamps[..]));
                binary.copy_from_slice(timestamps.as_flattened());
                (atoms::ok(), offset.unwrap_or(-1), Term::from(binary)).encode(env)
            }
            Err(error) => env.error_tuple(Ex(&error)),
        };
        (atoms::results(), Ex(&partition), charge, callbacks, result).encode(env)
    });
}

//! Sends the engine's messages to a client's owner, each as `{:engine, message}`.

use kafka_runtime::{Reply, Reporter};
use rustler::{Encoder, Env, LocalPid, OwnedEnv, Term};

use crate::terms::{Ex, atoms};

#[derive(Clone, Copy)]
pub struct Mailbox(LocalPid);

impl Mailbox {
    pub fn of_caller(env: Env) -> Self {
        Self(env.pid())
    }

    /// Sends from one of our own threads. It panics on a scheduler.
    pub fn send(&self, message: impl Encoder) {
        self.send_with(OwnedEnv::new(), |env| message.encode(env));
    }

    /// Sends from inside a NIF.
    pub fn send_from(&self, env: Env, message: impl Encoder) {
        // A dead owner's client is about to end.
        let _ = env.send(&self.0, (atoms::engine(), message));
    }

    pub fn reporter(self) -> Reporter {
        Reporter::new(move |report| self.send(Ex(&report)))
    }

    /// Answers a GenServer call by way of the owner, as `{:reply, from, result}`. So the caller
    /// goes on only when the owner has handled all that the engine sent before.
    pub fn reply<T>(
        self,
        from: Term,
        success: impl for<'a> FnOnce(Env<'a>, T) -> Term<'a> + Send + 'static,
    ) -> Reply<T> {
        let owned = OwnedEnv::new();
        let from = owned.save(from);
        Box::new(move |result| {
            self.send_with(owned, |env| {
                let result = match result {
                    Ok(value) => success(env, value),
                    Err(error) => env.error_tuple(Ex(&error)),
                };
                (atoms::reply(), from.load(env), result).encode(env)
            });
        })
    }

    /// As [`Mailbox::reply`], for a call whose success is `:ok`.
    pub fn reply_ok(self, from: Term) -> Reply<()> {
        self.reply(from, |env, ()| atoms::ok().encode(env))
    }

    /// As [`Mailbox::send`], for a message with terms that are in `owned` already.
    pub fn send_with(&self, mut owned: OwnedEnv, build: impl for<'a> FnOnce(Env<'a>) -> Term<'a>) {
        let _ = owned.send_and_clear(&self.0, |env| (atoms::engine(), build(env)).encode(env));
    }
}

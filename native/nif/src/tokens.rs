//! Carries the engine's calls for an OAUTHBEARER token to `KafkaClient.Tokens`, and its answers.

use std::sync::Arc;
use std::time::Duration;

use kafka_core::security::Secret;
use kafka_core::security::sasl::{TokenProvider, TokenReply};
use parking_lot::Mutex;
use rustler::env::SavedTerm;
use rustler::{Atom, Env, OwnedEnv, Resource, ResourceArc, Term};

use crate::mailbox::Mailbox;
use crate::terms::atoms;

static DISPATCHER: Mutex<Option<Mailbox>> = Mutex::new(None);

/// One call to a provider. The function stays in here, since it may hold secrets.
struct Call {
    function: Arc<Mutex<(OwnedEnv, SavedTerm)>>,
    reply: Mutex<Option<TokenReply>>,
}

#[rustler::resource_impl]
impl Resource for Call {}

// Its locks guard single moves, which a panic cannot leave half done.
impl std::panic::RefUnwindSafe for Call {}

/// Sends `{:engine, {call, milliseconds}}` to the dispatcher whenever a token is due.
pub fn provider(function: Term) -> TokenProvider {
    let owned = OwnedEnv::new();
    let saved = owned.save(function);
    let function = Arc::new(Mutex::new((owned, saved)));
    TokenProvider(Arc::new(move |limit, reply| {
        let call = Call { function: function.clone(), reply: Mutex::new(Some(reply)) };
        let dispatcher = *DISPATCHER.lock();
        if let Some(dispatcher) = dispatcher {
            dispatcher.send((ResourceArc::new(call), limit.as_millis() as u64));
        }
    }))
}

/// Makes the caller the dispatcher.
#[rustler::nif]
fn token_listen(env: Env) -> Atom {
    *DISPATCHER.lock() = Some(Mailbox::of_caller(env));
    atoms::ok()
}

#[rustler::nif]
fn token_function(env: Env, call: ResourceArc<Call>) -> Term {
    let (owned, saved) = &*call.function.lock();
    owned.run(|home| saved.load(home).in_env(env))
}

/// Takes a token and its life in milliseconds, or what went wrong. Only the first answer counts.
#[rustler::nif]
fn token_reply(call: ResourceArc<Call>, answer: Result<(String, u64), String>) -> Atom {
    if let Some(reply) = call.reply.lock().take() {
        reply(answer.map(|(token, life)| (Secret::new(token), Duration::from_millis(life))));
    }
    atoms::ok()
}

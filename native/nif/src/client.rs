//! The resource that ties a running client to the process that owns it.

use std::any::Any;

use kafka_core::Result;
use kafka_runtime::{Running, run_client};
use rustler::{Env, LocalPid, Monitor, NifResult, Resource, ResourceArc};

use crate::mailbox::Mailbox;
use crate::terms::{Ex, atoms};

/// A consumer, producer or admin. It ends when its owner does, however that happens.
pub struct Client {
    handle: Box<dyn Any + Send + Sync>,
    running: Running,
}

#[rustler::resource_impl]
impl Resource for Client {
    fn down<'a>(&'a self, _: Env<'a>, _: LocalPid, _: Monitor) {
        self.running.abort();
    }
}

// A panic in a NIF leaves nothing half done: handles only lock briefly and post messages.
impl std::panic::RefUnwindSafe for Client {}

impl Client {
    /// Runs `work` for the calling process, which gets `:stopped` or `{:failed, error}` at its end.
    pub fn start(
        env: Env,
        handle: impl Any + Send + Sync,
        work: impl Future<Output = Result<()>> + Send + 'static,
    ) -> ResourceArc<Self> {
        pin_library();
        let owner = Mailbox::of_caller(env);
        let running = run_client(work, move |outcome| match outcome {
            Ok(()) => owner.send(atoms::stopped()),
            Err(error) => owner.send((atoms::failed(), Ex(&error))),
        });
        let client = ResourceArc::new(Self { handle: Box::new(handle), running });
        if client.monitor(Some(env), &env.pid()).is_none() {
            client.running.abort();
        }
        client
    }

    /// The handle that the client was started with.
    pub fn handle<H: Any>(&self) -> NifResult<&H> {
        self.handle.downcast_ref().ok_or(rustler::Error::BadArg)
    }
}

struct Pin;

#[rustler::resource_impl]
impl Resource for Pin {
    fn destructor(self, _: Env<'_>) {}
}

/// Once the module is purged, the VM unloads this library under our running threads, unless a
/// resource with a destructor remains. So one does, for ever.
fn pin_library() {
    static PINNED: std::sync::Once = std::sync::Once::new();
    PINNED.call_once(|| std::mem::forget(ResourceArc::new(Pin)));
}

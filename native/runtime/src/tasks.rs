//! The VM's one tokio runtime, and the tasks on it.

use std::any::Any;
use std::future::pending;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::thread::available_parallelism;
use std::time::Instant;

use futures_util::FutureExt;
use kafka_core::{Error, Reason, Result};
use once_cell::sync::Lazy;
use tokio::runtime::{Builder, Runtime};
use tokio::task::{AbortHandle, JoinError, JoinSet};

/// With two, one large decompression cannot hold up heartbeats. Past eight, the workers would only
/// take cores from the schedulers, which do the larger part of the work on each record.
const WORKERS: (usize, usize) = (2, 8);

/// For name lookups and key derivation.
const BLOCKING_THREADS: usize = 16;

static RUNTIME: Lazy<Runtime> = Lazy::new(|| {
    Builder::new_multi_thread()
        .worker_threads(available_parallelism().map_or(0, usize::from).clamp(WORKERS.0, WORKERS.1))
        .max_blocking_threads(BLOCKING_THREADS)
        .thread_name("kafka_client")
        .enable_all()
        .build()
        .expect("the operating system refused to start the Kafka client's threads")
});

/// A running client. Dropping this ends it.
#[derive(Debug)]
pub struct Running(AbortHandle);

impl Running {
    /// Ends the client with no goodbye to any broker. It does not wait, so any thread may call it.
    pub fn abort(&self) {
        self.0.abort();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.abort();
    }
}

/// Runs a client and tells `on_exit` how it ended. A panic ends this client and nothing else.
pub fn run_client(
    client: impl Future<Output = Result<()>> + Send + 'static,
    on_exit: impl FnOnce(Result<()>) + Send + 'static,
) -> Running {
    let outcome = AssertUnwindSafe(client).catch_unwind();
    let task =
        RUNTIME.spawn(async { on_exit(outcome.await.unwrap_or_else(|it| Err(panicked(it)))) });
    Running(task.abort_handle())
}

fn panicked(payload: Box<dyn Any + Send>) -> Error {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let cause = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::new(Reason::Panic, format!("a bug in kafka_client stopped this client: {cause}"))
}

/// Tasks that end with their owner, and whose panics become the owner's.
pub struct Tasks<T>(JoinSet<T>);

impl<T> Default for Tasks<T> {
    fn default() -> Self {
        Self(JoinSet::new())
    }
}

impl<T: Send + 'static> Tasks<T> {
    pub fn spawn(&mut self, task: impl Future<Output = T> + Send + 'static) {
        self.0.spawn(task);
    }

    /// The next result. With no tasks it waits for ever, which suits `select!`.
    pub async fn next(&mut self) -> T {
        while let Some(joined) = self.0.join_next().await {
            if let Some(result) = unless_aborted(joined) {
                return result;
            }
        }
        pending().await
    }

    /// A result that is there already.
    pub fn try_next(&mut self) -> Option<T> {
        self.0.try_join_next().and_then(unless_aborted)
    }
}

fn unless_aborted<T>(joined: Result<T, JoinError>) -> Option<T> {
    joined.map_err(|error| error.try_into_panic().map(resume_unwind)).ok()
}

/// Runs what waits on a disk or derives a key away from the threads that serve sockets.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}

/// Waits for a state machine's deadline, or for ever if it has none.
pub async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_in_a_subtask_becomes_the_clients_exit_reason() {
        let (exit, exited) = std::sync::mpsc::channel();
        let client = async {
            let mut tasks = Tasks::default();
            tasks.spawn(async { panic!("out of {}", "luck") });
            tasks.next().await
        };
        let _running = run_client(client, move |outcome| exit.send(outcome).unwrap());
        let error = exited.recv().unwrap().unwrap_err();
        assert_eq!(error.reason, Reason::Panic);
        assert!(error.message.ends_with("out of luck"));
    }
}

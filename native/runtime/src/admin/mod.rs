//! Administration. Each call is a plain flow of requests, which runs beside the others.

mod call;
mod groups;
mod offsets;
mod topics;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kafka_core::Result;
use kafka_core::config::ClientConfig;
use tokio::select;

pub use self::call::Call;
pub use self::groups::{Group, GroupState};
pub use self::offsets::{Lag, Target};
pub use self::topics::{NewTopic, Setting};
use crate::cluster::Cluster;
use crate::{Post, Reply, Reporter, Tasks, inbox};

type Job = Box<dyn FnOnce(Cluster) -> BoxFuture<'static, ()> + Send>;

/// Usable from any thread.
pub struct Admin(Post<Job>);

impl Admin {
    /// The handle and its task.
    pub fn new(
        config: ClientConfig,
        reporter: Reporter,
    ) -> (Self, impl Future<Output = Result<()>> + Send + 'static) {
        let (post, mut jobs) = inbox::<Job>();
        let task = async move {
            let (cluster, mut running) = (Cluster::new(config, reporter), Tasks::default());
            let serve = async {
                loop {
                    select! {
                        job = jobs.recv() => running.spawn(job(cluster.clone())),
                        () = running.next() => {}
                    }
                }
            };
            select! {
                error = cluster.maintain() => Err(error),
                never = serve => never,
            }
        };
        (Self(post), task)
    }

    /// Runs `work` within `default.api.timeout.ms`.
    pub fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Call) -> F + Send + 'static,
        reply: Reply<T>,
    ) {
        self.0.send(Box::new(|cluster| Call::run(cluster, work).map(reply).boxed()));
    }
}

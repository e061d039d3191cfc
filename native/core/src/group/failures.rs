//! What follows a failed request to the coordinator.

use kafka_protocol::ResponseError;

use super::Action;
use super::context::Context;
use crate::config::GroupProtocol;
use crate::wire::Recovery;
use crate::{Error, Reason, Result, Retry};

/// About five seconds of default back-off, which a coordinator's move or a new cluster's first
/// lookup stays within.
const FAILURES_WORTH_A_WARNING: u32 = 8;

/// The tries at one kind of request.
#[derive(Default)]
pub struct Attempts(Retry);

impl Attempts {
    pub fn ready(&self, cx: &mut Context) -> bool {
        self.0.waits_until(cx.now).is_none_or(|end| cx.reached(end))
    }

    /// Backs off, and warns once if the trouble lasts.
    pub fn failed(&mut self, cx: &mut Context, task: &str, error: Error) {
        self.0.failed(&cx.config.client.retry_backoff, cx.now);
        if self.failures() == FAILURES_WORTH_A_WARNING {
            let error = explain(cx, error).about(format_args!("cannot {task}"));
            cx.warn(error, "still trying");
        }
    }

    pub fn failures(&self) -> u32 {
        self.0.failures()
    }

    pub fn succeeded(&mut self) {
        self.0.reset();
    }
}

/// Prepares for another try, or returns the error if none can help.
pub fn recover(cx: &mut Context, error: &Error) -> Result<()> {
    use Reason::*;
    match (Recovery::from(error), error.reason) {
        (Recovery::Retry, _) | (_, Broker(ResponseError::UnknownServerError)) => {}
        (Recovery::RefreshMetadata, _) => cx.act(Action::RefreshMetadata),
        // A refusal by one broker of a cluster that has let us in may be that broker's trouble.
        (Recovery::FindCoordinator | Recovery::Reconnect, _) | (_, Tls | Authentication) => {
            cx.coordinator = None;
        }
        (Recovery::GiveUp, _) => return Err(error.clone()),
    }
    Ok(())
}

/// Adds what a person can do about an error.
pub fn explain(cx: &Context, error: Error) -> Error {
    use ResponseError::*;
    let classic = matches!(cx.group.protocol, GroupProtocol::Classic { .. });
    let advice = match error.reason {
        Reason::Broker(FencedInstanceId | UnreleasedInstanceId) => {
            "another running consumer has the same group.instance.id; give each its own"
        }
        Reason::Broker(InconsistentGroupProtocol) => {
            "partition.assignment.strategy must name an assignor that every other member has"
        }
        Reason::Broker(InvalidSessionTimeout) => {
            "session.timeout.ms must lie between the broker's group.min.session.timeout.ms and \
             group.max.session.timeout.ms"
        }
        Reason::Broker(GroupAuthorizationFailed) => "the user needs the Read ACL on the group",
        Reason::Broker(GroupMaxSizeReached) => {
            "run fewer members, or raise the broker's limit on the size of a group"
        }
        Reason::Broker(UnsupportedAssignor) => {
            "group.remote.assignor must be one of the broker's group.consumer.assignors"
        }
        Reason::Broker(CoordinatorNotAvailable) => {
            "check that the cluster has as many brokers as offsets.topic.replication.factor"
        }
        Reason::Unsupported | Reason::Broker(UnsupportedVersion) if !classic => {
            "group.protocol consumer needs Kafka 4.0 or later with that protocol enabled; \
             use classic"
        }
        Reason::Unsupported if cx.group.instance_id.is_some() => {
            "group.instance.id needs Kafka 2.3 or later"
        }
        _ => return error,
    };
    Error { message: format!("{} ({advice})", error.message.trim_end_matches('.')), ..error }
}

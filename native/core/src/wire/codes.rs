//! What a broker's error code means for the request that got it.

use kafka_protocol::ResponseError;

use crate::{Error, Reason};

/// Turns a response's error code into a result.
pub fn check(code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

/// What to do before trying a request again. A machine matches its own special codes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    /// Back off and ask the same broker.
    Retry,
    /// Refresh metadata, since another broker may lead the partition or the cluster.
    RefreshMetadata,
    /// Look the group's coordinator up again.
    FindCoordinator,
    /// The connection failed: look up whichever broker the request was meant for.
    Reconnect,
    /// Trying again will not help.
    GiveUp,
}

impl From<ResponseError> for Recovery {
    fn from(code: ResponseError) -> Self {
        use ResponseError::*;
        match code {
            NotLeaderOrFollower
            | LeaderNotAvailable
            | FencedLeaderEpoch
            | ReplicaNotAvailable
            | BrokerNotAvailable
            | ListenerNotFound
            | KafkaStorageError
            | OffsetNotAvailable
            | UnknownTopicOrPartition
            | UnknownTopicId
            | InconsistentTopicId
            | NotController
            | NetworkException => Self::RefreshMetadata,
            NotCoordinator | CoordinatorNotAvailable => Self::FindCoordinator,
            RequestTimedOut
            | UnknownLeaderEpoch
            | CoordinatorLoadInProgress
            | UnstableOffsetCommit
            | NotEnoughReplicas
            | NotEnoughReplicasAfterAppend
            | CorruptMessage
            | ThrottlingQuotaExceeded => Self::Retry,
            _ => Self::GiveUp,
        }
    }
}

impl From<&Error> for Recovery {
    fn from(error: &Error) -> Self {
        match error.reason {
            Reason::Broker(code) => code.into(),
            Reason::Unreachable | Reason::Disconnected | Reason::Timeout | Reason::Protocol => {
                Self::Reconnect
            }
            _ => Self::GiveUp,
        }
    }
}

//! The one error type, which reaches Elixir as `%KafkaClient.Error{}`.

use std::borrow::Cow;
use std::fmt::Display;

use kafka_protocol::ResponseError;

use crate::{Offset, Topic, TopicPartition, wire};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong: a reason for programs to match on, and a message for people.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub reason: Reason,
    pub message: String,
    pub partition: Option<TopicPartition>,
    pub offset: Option<Offset>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// A setting or an argument is not allowed.
    InvalidOption,
    /// No connection could be made, so the request was never sent.
    Unreachable,
    /// The connection closed. A request on it may or may not have taken effect.
    Disconnected,
    /// No answer came in time. The request may or may not have taken effect.
    Timeout,
    /// The peer's bytes are not the Kafka protocol.
    Protocol,
    /// The broker is too old for what was asked of it.
    Unsupported,
    /// The TLS handshake failed, or only one side speaks TLS.
    Tls,
    /// The login was refused.
    Authentication,
    /// The broker answered with this code.
    Broker(ResponseError),
    /// A record batch failed its checksum or cannot be parsed.
    CorruptBatch,
    /// A record batch is larger than we read.
    OversizedBatch,
    /// There is no usable offset and `auto.offset.reset` is `none`.
    NoOffset,
    /// The log no longer holds records that were already read.
    LogTruncated,
    /// A topic was deleted and created again under the same name.
    TopicRecreated,
    /// The servers now belong to another cluster.
    ClusterChanged,
    /// The call names a partition that this consumer does not have.
    NotAssigned,
    /// The engine has a bug.
    Panic,
}

impl Error {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), partition: None, offset: None }
    }

    /// A broker's code in Kafka's standard wording, followed by the broker's own words if they add
    /// to it.
    pub fn explained(code: ResponseError, detail: Option<&str>) -> Self {
        let mut error = Self::from(code);
        if let Some(detail) = detail.filter(|detail| !error.message.contains(detail)) {
            error.message = format!("{} {detail}", error.message);
        }
        error
    }

    /// Says what the error concerns, in front of its message.
    pub fn about(self, subject: impl Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    /// Names the partition, and the offset if there is one, in the message and as data.
    pub fn at(self, partition: &TopicPartition, offset: Option<Offset>) -> Self {
        let error = Self { partition: Some(partition.clone()), offset, ..self };
        match offset {
            Some(offset) => error.about(format_args!("{partition} offset {offset}")),
            None => error.about(partition),
        }
    }

    /// Names the topic if the error is a missing ACL on it, for whoever has to write that ACL.
    pub fn naming_topic(self, topic: &Topic) -> Self {
        let denied = self.reason == Reason::Broker(ResponseError::TopicAuthorizationFailed);
        if denied { self.about(format_args!("topic {topic}")) } else { self }
    }

    /// As [`Error::naming_topic`], for a group.
    pub fn naming_group(self, group: &str) -> Self {
        let denied = self.reason == Reason::Broker(ResponseError::GroupAuthorizationFailed);
        if denied { self.about(format_args!("group {group}")) } else { self }
    }

    /// Whether a connection failed in a way that needs a person, not another try.
    pub fn is_refusal(&self) -> bool {
        use Reason::*;
        matches!(self.reason, InvalidOption | Unsupported | Tls | Authentication)
    }
}

impl From<ResponseError> for Error {
    fn from(code: ResponseError) -> Self {
        Self::new(Reason::Broker(code), wire::wording(code))
    }
}

impl Reason {
    /// The reason's atom. It never comes from outside, so the set is bounded.
    pub fn name(self) -> Cow<'static, str> {
        Cow::Borrowed(match self {
            Self::InvalidOption => "invalid_option",
            Self::Unreachable => "unreachable",
            Self::Disconnected => "disconnected",
            Self::Timeout => "timeout",
            Self::Protocol => "protocol",
            Self::Unsupported => "unsupported",
            Self::Tls => "tls",
            Self::Authentication => "authentication",
            Self::Broker(ResponseError::Unknown(_)) => "unknown_server_error",
            Self::Broker(code) => return Cow::Owned(snake_case(&code.to_string())),
            Self::CorruptBatch => "corrupt_batch",
            Self::OversizedBatch => "oversized_batch",
            Self::NoOffset => "no_offset",
            Self::LogTruncated => "log_truncated",
            Self::TopicRecreated => "topic_recreated",
            Self::ClusterChanged => "cluster_changed",
            Self::NotAssigned => "not_assigned",
            Self::Panic => "panic",
        })
    }
}

fn snake_case(camel: &str) -> String {
    let mut snake = String::new();
    for letter in camel.chars() {
        if letter.is_ascii_uppercase() && !snake.is_empty() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}

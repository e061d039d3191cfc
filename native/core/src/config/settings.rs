//! The typed settings that the rest of the engine reads.

use std::time::Duration;

use crate::Backoff;
use crate::cluster::Address;
use crate::security::Security;

/// What consumer, producer and admin have in common.
#[derive(Clone, Debug)]
pub struct ClientConfig {
    pub servers: Vec<Address>,
    pub client_id: String,
    pub request_timeout: Duration,
    /// The limit on a whole call, retries included.
    pub api_timeout: Duration,
    pub retry_backoff: Backoff,
    pub reconnect_backoff: Backoff,
    /// The limit on making a connection ready, growing with each failure.
    pub connect_timeout: Backoff,
    pub max_idle: Option<Duration>,
    /// Socket buffer sizes. `None` leaves them to the kernel, which grows them as needed.
    pub send_buffer: Option<u32>,
    pub receive_buffer: Option<u32>,
    pub metadata_max_age: Duration,
    /// Whether to return to `servers` when no known broker answers.
    pub rebootstrap: bool,
    /// Whether a broker should refuse a connection that was meant for another.
    pub check_cluster: bool,
    pub auto_create_topics: bool,
    pub security: Security,
}

#[derive(Clone, Debug)]
pub struct ConsumerConfig {
    pub client: ClientConfig,
    pub rack: String,
    pub offset_reset: OffsetReset,
    pub read_committed: bool,
    pub check_crcs: bool,
    pub exclude_internal_topics: bool,
    pub fetch_min_bytes: i32,
    pub fetch_max_bytes: i32,
    pub fetch_max_wait: Duration,
    /// The same, while no records are coming.
    pub idle_fetch_wait: Duration,
    pub max_partition_fetch_bytes: i32,
    pub max_poll_records: usize,
    /// `None` for an anonymous consumer.
    pub group: Option<GroupConfig>,
}

/// Where to start when there is no usable offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetReset {
    Earliest,
    Latest,
    /// At the first record that is at most this old.
    ByDuration(Duration),
    None,
}

#[derive(Clone, Debug)]
pub struct GroupConfig {
    pub id: String,
    pub instance_id: Option<String>,
    pub max_poll_interval: Duration,
    pub protocol: GroupProtocol,
}

#[derive(Clone, Debug)]
pub enum GroupProtocol {
    Classic {
        session_timeout: Duration,
        heartbeat_interval: Duration,
        assignors: Vec<Assignor>,
    },
    /// KIP-848, in which the broker assigns.
    Consumer {
        remote_assignor: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    Range,
    RoundRobin,
    Sticky,
    CooperativeSticky,
    /// brod's name for round robin.
    RoundRobinV2,
}

#[derive(Clone, Debug)]
pub struct ProducerConfig {
    pub client: ClientConfig,
    pub acks: Acks,
    pub idempotent: bool,
    pub retries: u32,
    pub max_in_flight: usize,
    pub linger: Duration,
    pub batch_size: usize,
    pub max_request_size: usize,
    pub buffer_size: usize,
    pub max_block: Duration,
    pub delivery_timeout: Duration,
    pub compression: Compression,
    pub ignore_keys: bool,
    pub adaptive_partitioning: bool,
    /// How long a topic's metadata is kept fresh after the last send to it.
    pub metadata_max_idle: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    None = 0,
    Leader = 1,
    All = -1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip { level: u32 },
    Snappy,
    Lz4,
    Zstd { level: i32 },
}

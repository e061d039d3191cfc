//! Fills the typed settings, and checks the keys that depend on each other.

use std::time::Duration;

use regex::Regex;

use super::key::{Role, items, kafka_name};
use super::params::{Params, invalid};
use super::security::security;
use super::settings::*;
use crate::{Backoff, Result};

/// Brokers remember this many batches of each idempotent producer.
const MAX_IDEMPOTENT_IN_FLIGHT: usize = 5;

/// Further back than any record, and near enough for arithmetic on timestamps.
const MAX_RESET_AGE: Duration = Duration::from_secs(100 * 365 * 86_400);

impl ClientConfig {
    /// An admin's settings, and warnings about them.
    pub fn parse(pairs: &[(String, String)]) -> Result<(Self, Vec<String>)> {
        let mut params = Params::check(Role::Admin, pairs)?;
        Ok((client(&mut params, "admin", false)?, params.warnings))
    }
}

impl ConsumerConfig {
    /// The settings, and warnings about them.
    pub fn parse(pairs: &[(String, String)]) -> Result<(Self, Vec<String>)> {
        let mut params = Params::check(Role::Consumer, pairs)?;
        let auto_create_topics = params.flag("allow.auto.create.topics");
        let config = Self {
            client: client(&mut params, "consumer", auto_create_topics)?,
            rack: params.text("client.rack").to_owned(),
            offset_reset: offset_reset(params.text("auto.offset.reset"))
                .ok_or_else(|| params.malformed("auto.offset.reset"))?,
            read_committed: params.text("isolation.level") == "read_committed",
            check_crcs: params.flag("check.crcs"),
            exclude_internal_topics: params.flag("exclude.internal.topics"),
            fetch_min_bytes: params.integer("fetch.min.bytes") as i32,
            fetch_max_bytes: params.integer("fetch.max.bytes") as i32,
            fetch_max_wait: params.duration("fetch.max.wait.ms"),
            idle_fetch_wait: idle_fetch_wait(&params),
            max_partition_fetch_bytes: params.integer("max.partition.fetch.bytes") as i32,
            max_poll_records: params.integer("max.poll.records") as usize,
            group: params.is_given("group.id").then(|| group(&params)).transpose()?,
        };
        Ok((config, params.warnings))
    }
}

impl ProducerConfig {
    /// The settings, and warnings about them.
    pub fn parse(pairs: &[(String, String)]) -> Result<(Self, Vec<String>)> {
        let mut params = Params::check(Role::Producer, pairs)?;
        let java_name =
            params.is_given("buffer.memory") && !params.is_given("internal.buffer_size");
        let buffer_key = if java_name { "buffer.memory" } else { "internal.buffer_size" };
        let mut config = Self {
            client: client(&mut params, "producer", true)?,
            acks: match params.text("acks") {
                "0" => Acks::None,
                "1" => Acks::Leader,
                _ => Acks::All,
            },
            idempotent: params.flag("enable.idempotence"),
            retries: params.integer("retries") as u32,
            max_in_flight: params.integer("max.in.flight.requests.per.connection") as usize,
            linger: params.duration("linger.ms"),
            batch_size: params.integer("batch.size") as usize,
            max_request_size: params.integer("max.request.size") as usize,
            buffer_size: params.integer(buffer_key).try_into().unwrap_or(usize::MAX),
            max_block: params.duration("max.block.ms"),
            delivery_timeout: delivery_timeout(&params)?,
            compression: compression(&params),
            ignore_keys: params.flag("partitioner.ignore.keys"),
            adaptive_partitioning: params.flag("partitioner.adaptive.partitioning.enable"),
            metadata_max_idle: params.duration("metadata.max.idle.ms"),
        };
        config.settle_idempotence(&mut params)?;
        Ok((config, params.warnings))
    }

    /// As in Java, a conflict is an error only if idempotence was asked for.
    fn settle_idempotence(&mut self, params: &mut Params) -> Result<()> {
        let need = match self {
            Self { idempotent: false, .. } => return Ok(()),
            Self { acks: Acks::None | Acks::Leader, .. } => "acks to be all",
            Self { retries: 0, .. } => "retries to be above 0",
            Self { max_in_flight: ..=MAX_IDEMPOTENT_IN_FLIGHT, .. } => return Ok(()),
            _ => "max.in.flight.requests.per.connection to be at most 5",
        };
        if params.is_given("enable.idempotence") {
            return Err(invalid(format!("enable.idempotence needs {need}")));
        }
        self.idempotent = false;
        if self.acks == Acks::All && self.retries > 0 {
            params.warnings.push(format!("idempotence is off, since it needs {need}"));
        }
        Ok(())
    }
}

fn client(params: &mut Params, role: &str, auto_create_topics: bool) -> Result<ClientConfig> {
    let servers = items(params.text("bootstrap.servers")).map(str::parse);
    let servers = servers.collect::<Result<Vec<_>>>()?;
    if servers.is_empty() {
        return Err(invalid(r#"at least one server is needed, as "host:port""#));
    }
    let security = security(params)?;
    let generated_id = || format!("kafka_client-{role}-{:08x}", fastrand::u32(..));
    let buffer = |name| u32::try_from(params.integer(name)).ok().filter(|&size| size > 0);
    Ok(ClientConfig {
        servers,
        client_id: params.optional("client.id").map_or_else(generated_id, str::to_owned),
        request_timeout: params.duration("request.timeout.ms"),
        api_timeout: ceiling(params, "default.api.timeout.ms", "request.timeout.ms"),
        retry_backoff: backoff(params, "retry.backoff.ms", "retry.backoff.max.ms"),
        reconnect_backoff: backoff(params, "reconnect.backoff.ms", "reconnect.backoff.max.ms"),
        connect_timeout: backoff(
            params,
            "socket.connection.setup.timeout.ms",
            "socket.connection.setup.timeout.max.ms",
        ),
        max_idle: Some(params.duration("connections.max.idle.ms")).filter(|idle| !idle.is_zero()),
        send_buffer: buffer("send.buffer.bytes"),
        receive_buffer: buffer("receive.buffer.bytes"),
        metadata_max_age: params.duration("metadata.max.age.ms"),
        rebootstrap: params.text("metadata.recovery.strategy") == "rebootstrap",
        check_cluster: params.flag("metadata.cluster.check.enable"),
        auto_create_topics,
        security,
    })
}

pub fn backoff(params: &Params, first: &str, max: &str) -> Backoff {
    Backoff { first: params.duration(first), max: ceiling(params, max, first) }
}

/// A limit whose default gives way to a larger value of the key that it limits.
fn ceiling(params: &Params, limit: &str, limited: &str) -> Duration {
    let floor = if params.is_given(limit) { Duration::ZERO } else { params.duration(limited) };
    params.duration(limit).max(floor)
}

/// A fetch for one byte returns with the first record, so waiting longer only makes idling cheaper.
fn idle_fetch_wait(params: &Params) -> Duration {
    let free = params.integer("fetch.min.bytes") <= 1 && !params.is_given("fetch.max.wait.ms");
    if free { Duration::from_secs(2) } else { params.duration("fetch.max.wait.ms") }
}

fn offset_reset(text: &str) -> Option<OffsetReset> {
    match text.to_lowercase().as_str() {
        "earliest" => Some(OffsetReset::Earliest),
        "latest" => Some(OffsetReset::Latest),
        "none" => Some(OffsetReset::None),
        other => iso_duration(other.strip_prefix("by_duration:")?).map(OffsetReset::ByDuration),
    }
}

/// Reads `pnDtnHnMn.nS`, in lower case.
fn iso_duration(text: &str) -> Option<Duration> {
    let grammar = r"^p(?:([0-9]+)d)?(?:t(?:([0-9]+)h)?(?:([0-9]+)m)?(?:([0-9.]+)s)?)?$";
    let parts = Regex::new(grammar).ok()?.captures(text.trim())?;
    let parts = parts.iter().skip(1).zip([86_400.0, 3_600.0, 60.0, 1.0]);
    let seconds = parts.filter_map(|(part, unit)| Some((part?.as_str().parse::<f64>().ok(), unit)));
    let total = seconds.map(|(count, unit)| Some(count? * unit)).reduce(|a, b| Some(a? + b?))??;
    Some(Duration::from_secs_f64(total.min(MAX_RESET_AGE.as_secs_f64())))
}

fn group(params: &Params) -> Result<GroupConfig> {
    let id = params.optional("group.id");
    let id = id.ok_or_else(|| invalid("the group id is empty; use nil for no group"))?;
    let protocol = params.text("group.protocol");
    let foreign: &[_] = match protocol {
        "classic" => &["group.remote.assignor"],
        _ => &["session.timeout.ms", "heartbeat.interval.ms", "partition.assignment.strategy"],
    };
    if let Some(name) = foreign.iter().find(|name| params.is_given(name)) {
        return Err(invalid(format!("{name} cannot be set when group.protocol is {protocol}")));
    }
    let remote_assignor = params.optional("group.remote.assignor").map(str::to_owned);
    Ok(GroupConfig {
        id: id.to_owned(),
        instance_id: params.optional("group.instance.id").map(str::to_owned),
        max_poll_interval: params.duration("max.poll.interval.ms"),
        protocol: match protocol {
            "classic" => classic(params)?,
            _ => GroupProtocol::Consumer { remote_assignor },
        },
    })
}

fn classic(params: &Params) -> Result<GroupProtocol> {
    let session_timeout = params.duration("session.timeout.ms");
    let heartbeat_interval = params.duration("heartbeat.interval.ms");
    if heartbeat_interval >= session_timeout {
        return Err(invalid(format!(
            "heartbeat.interval.ms ({}) must be below session.timeout.ms ({})",
            heartbeat_interval.as_millis(),
            session_timeout.as_millis()
        )));
    }
    let assignors = assignors(params.text("partition.assignment.strategy"))
        .ok_or_else(|| params.malformed("partition.assignment.strategy"))?;
    Ok(GroupProtocol::Classic { session_timeout, heartbeat_interval, assignors })
}

fn assignors(list: &str) -> Option<Vec<Assignor>> {
    let mut assignors = Vec::new();
    for item in items(list) {
        let name = kafka_name(item)?.to_lowercase().replace(['-', '_'], "");
        let assignor = match name.trim_end_matches("assignor") {
            "range" => Assignor::Range,
            "roundrobin" => Assignor::RoundRobin,
            "sticky" => Assignor::Sticky,
            "cooperativesticky" => Assignor::CooperativeSticky,
            "roundrobinv2" => Assignor::RoundRobinV2,
            _ => return None,
        };
        if !assignors.contains(&assignor) {
            assignors.push(assignor);
        }
    }
    (!assignors.is_empty()).then_some(assignors)
}

fn delivery_timeout(params: &Params) -> Result<Duration> {
    let least = params.duration("linger.ms") + params.duration("request.timeout.ms");
    let timeout = params.duration("delivery.timeout.ms");
    if timeout < least && params.is_given("delivery.timeout.ms") {
        return Err(invalid(format!(
            "delivery.timeout.ms must be at least linger.ms plus request.timeout.ms ({}), got {}",
            least.as_millis(),
            timeout.as_millis()
        )));
    }
    Ok(timeout.max(least))
}

fn compression(params: &Params) -> Compression {
    match params.text("compression.type") {
        "gzip" => {
            let level = params.integer("compression.gzip.level").try_into().unwrap_or(6);
            Compression::Gzip { level }
        }
        "snappy" => Compression::Snappy,
        "lz4" => Compression::Lz4,
        "zstd" => Compression::Zstd { level: params.integer("compression.zstd.level") as i32 },
        _ => Compression::None,
    }
}

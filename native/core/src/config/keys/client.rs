//! The keys that every client takes, and the few that only the admin does.

use crate::config::key::Kind::*;
use crate::config::key::{INT_MAX, Key, NATURAL, POSITIVE, accepted, honoured, refused};

const TELEMETRY: &str = "Metrics are telemetry events.";
const JMX: &str = "There is no JMX. Metrics are telemetry events.";

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    honoured("bootstrap.servers", Text("a list of host:port"), "",
        "Set by the `:servers` option only."),
    honoured("client.id", Name, "",
        "The name in brokers' logs and quotas. Generated when unset."),
    honoured("request.timeout.ms", POSITIVE, "30000",
        "How long a broker may take to answer one request."),
    honoured("default.api.timeout.ms", POSITIVE, "60000",
        "The limit on a whole call, retries included."),
    honoured("retry.backoff.ms", NATURAL, "100",
        "The first wait before a failed request is tried again. It doubles with each failure."),
    honoured("retry.backoff.max.ms", NATURAL, "1000", "The longest such wait."),
    honoured("reconnect.backoff.ms", NATURAL, "50",
        "The first wait before connecting to a broker again. It doubles with each failure."),
    honoured("reconnect.backoff.max.ms", NATURAL, "1000", "The longest such wait."),
    honoured("socket.connection.setup.timeout.ms", POSITIVE, "10000",
        "The limit on connecting, TLS and login together. It doubles with each failure."),
    honoured("socket.connection.setup.timeout.max.ms", POSITIVE, "30000",
        "The longest such limit."),
    honoured("connections.max.idle.ms", Integer(-1, i64::MAX), "540000",
        "An idle connection is closed after this time; -1 keeps it."),
    honoured("send.buffer.bytes", Integer(-1, INT_MAX), "-1",
        "The socket's send buffer. At -1 the kernel grows it as needed; Java fixes it at 128 KiB."),
    honoured("receive.buffer.bytes", Integer(-1, INT_MAX), "-1",
        "The socket's receive buffer. At -1 the kernel grows it as needed; Java fixes its size."),
    honoured("metadata.max.age.ms", NATURAL, "300000",
        "How often to look for new brokers, topics and partitions when nothing fails."),
    honoured("metadata.recovery.strategy", OneOf(&["rebootstrap", "none"]), "rebootstrap",
        "Whether to return to `:servers` when no known broker answers."),
    honoured("metadata.cluster.check.enable", Boolean, "true",
        "Whether a broker should refuse a connection that was meant for another."),
    accepted("metadata.recovery.rebootstrap.trigger.ms",
        "The client returns to `:servers` as soon as no known broker answers."),
    accepted("bootstrap.resolve.timeout.ms",
        "Names are resolved for each connection, for as long as the client runs."),
    accepted("enable.metrics.push", TELEMETRY),
    accepted("metrics.num.samples", TELEMETRY),
    accepted("metrics.sample.window.ms", TELEMETRY),
    accepted("metrics.recording.level", TELEMETRY),
    accepted("auto.include.jmx.reporter", JMX),
    refused("client.dns.lookup", &["use_all_dns_ips", "default"],
        "Every address of a name is tried. List the brokers' own names in `:servers`."),
    refused("metric.reporters", &["JmxReporter"], "Attach handlers to the telemetry events."),
    refused("interceptor.classes", &[],
        "Wrap your handler or your sends in a function, or attach telemetry handlers."),
    refused("config.providers", &[], "Read the values in `config/runtime.exs` and pass them in."),
];

#[rustfmt::skip]
pub const ADMIN_KEYS: &[Key] = &[
    accepted("retries", "A call is tried again until `default.api.timeout.ms` has passed."),
    refused("bootstrap.controllers", &[], "List brokers in `:servers`."),
];

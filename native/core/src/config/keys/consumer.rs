//! The consumer's keys.

use crate::config::key::Kind::{self, *};
use crate::config::key::{INT_MAX, Key, POSITIVE, accepted, honoured, overruled, refused};

const SIZE: Kind = Integer(0, INT_MAX);
const BYTES_ONLY: &str = "Keys and values arrive as binaries; decode them in your own code.";
const SHARE_GROUPS: &str = "Only share consumers read it.";

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    honoured("auto.offset.reset",
        Text("earliest, latest, none, or by_duration: with an ISO 8601 duration such as PT1H"),
        "earliest",
        "Where to start when there is no usable offset. Java's default is `latest`."),
    honoured("isolation.level", OneOf(&["read_committed", "read_uncommitted"]), "read_committed",
        "Whether to leave out open and aborted transactions. Java's default delivers them."),
    honoured("fetch.min.bytes", SIZE, "1", "A broker holds a fetch until it has this much."),
    honoured("fetch.max.wait.ms", SIZE, "500",
        "The longest that it holds one. If neither key is set, an idle consumer's fetches wait 2 s."),
    honoured("fetch.max.bytes", SIZE, "52428800",
        "The most to ask of one broker at once. A larger batch still arrives."),
    honoured("max.partition.fetch.bytes", SIZE, "4194304",
        "The most to ask for one partition at once. A nearby broker is asked for 2 MiB at most; \
         Java's default is 1 MiB. A larger batch still arrives."),
    honoured("max.poll.records", Integer(1, INT_MAX), "500",
        "The most records that are handed to the VM at once. The engine itself stops at 339."),
    honoured("check.crcs", Boolean, "true", "Whether to verify each batch's checksum."),
    honoured("client.rack", Name, "",
        "Lets brokers direct the consumer to a replica in this rack."),
    honoured("allow.auto.create.topics", Boolean, "true",
        "Whether subscribing to a missing topic creates it, where brokers allow that."),
    honoured("exclude.internal.topics", Boolean, "true",
        "Whether a `Regex` subscription leaves out Kafka's own topics."),
    accepted("share.acknowledgement.mode", SHARE_GROUPS),
    accepted("share.acquire.mode", SHARE_GROUPS),
    overruled("key.deserializer", &["ByteArrayDeserializer"], BYTES_ONLY),
    overruled("value.deserializer", &["ByteArrayDeserializer"], BYTES_ONLY),
];

#[rustfmt::skip]
pub const GROUP_KEYS: &[Key] = &[
    honoured("group.id", Name, "", "Set by the `:group_id` option only."),
    honoured("group.instance.id", Name, "",
        "Makes the member static: it keeps its partitions over a restart within the session."),
    honoured("group.protocol", OneOf(&["classic", "consumer"]), "classic",
        "`consumer` is the protocol of KIP-848, in which the broker assigns. It needs Kafka 4."),
    honoured("max.poll.interval.ms", POSITIVE, "300000",
        "How long the group waits for this member in a rebalance."),
    honoured("session.timeout.ms", POSITIVE, "45000",
        "A member that is silent for this long loses its partitions. Classic protocol only."),
    honoured("heartbeat.interval.ms", POSITIVE, "3000",
        "The time between heartbeats. Classic protocol only."),
    honoured("partition.assignment.strategy",
        Text("a list of range, roundrobin, sticky, cooperative-sticky and roundrobin_v2, \
              or of Java's classes for them"),
        "range,cooperative-sticky",
        "The assignors, by preference. `roundrobin_v2` is brod's. Classic protocol only."),
    honoured("group.remote.assignor", Name, "",
        "The broker's assignor, such as `uniform` or `range`. Consumer protocol only."),
    overruled("enable.auto.commit", &["false"], "Only acknowledged records are committed."),
    overruled("auto.commit.interval.ms", &[], "Use the `:commit_interval` option."),
    refused("internal.leave.group.on.close", &["true"],
        "Set `group.instance.id` to keep partitions over a restart."),
];

//! The producer's keys.

use crate::config::key::Kind::*;
use crate::config::key::{INT_MAX, Key, NATURAL, POSITIVE};
use crate::config::key::{accepted, honoured, overruled, refused};

const BYTES_ONLY: &str = "Keys and values are binaries; encode them in your own code.";
const NO_TRANSACTIONS: &str =
    "The producer has no transactions. Remove the key; idempotence prevents duplicates by retry.";

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    honoured("acks", OneOf(&["all", "-1", "1", "0"]), "all",
        "Who must have a record before it counts as written: all replicas in sync, the leader, \
         or nobody."),
    honoured("enable.idempotence", Boolean, "true",
        "Whether retries are free of duplicates and reordering. When unset, it is off if `acks`, \
         `retries` or the requests in flight rule it out."),
    honoured("retries", Integer(0, INT_MAX), "2147483647",
        "How often a batch is sent again, within `delivery.timeout.ms`."),
    honoured("max.in.flight.requests.per.connection", Integer(1, INT_MAX), "5",
        "The most unanswered requests on one socket, and for one partition. A broker gets one or two \
         sockets. Idempotence allows 5."),
    honoured("delivery.timeout.ms", POSITIVE, "120000",
        "The limit on a record's whole way. At least `linger.ms` plus `request.timeout.ms`."),
    honoured("linger.ms", NATURAL, "5", "How long a batch may wait for more records."),
    honoured("batch.size", Integer(0, INT_MAX), "262144",
        "The bytes at which a partition's batch is full. Java's default is 16384, since it \
         allocates each batch whole; ours grow as they fill."),
    honoured("max.request.size", Integer(1, INT_MAX), "1048576",
        "The largest request, and so the largest record."),
    honoured("internal.buffer_size", POSITIVE, "268435456",
        "The most bytes of records that are not yet acknowledged."),
    honoured("buffer.memory", POSITIVE, "",
        "Java's name for `internal.buffer_size`, which wins if both are set."),
    honoured("max.block.ms", NATURAL, "60000",
        "How long a send without a callback waits for room in the buffer."),
    honoured("compression.type", OneOf(&["none", "gzip", "snappy", "lz4", "zstd"]), "none",
        "The codec for each batch."),
    honoured("compression.gzip.level", Integer(-1, 9), "-1", "The gzip level; -1 means 6."),
    honoured("compression.zstd.level", Integer(-131072, 22), "3", "The zstd level."),
    honoured("partitioner.ignore.keys", Boolean, "false",
        "Whether records with keys are spread like those without."),
    honoured("partitioner.adaptive.partitioning.enable", Boolean, "true",
        "Whether records without keys favour the faster brokers."),
    honoured("metadata.max.idle.ms", POSITIVE, "300000",
        "How long a topic's metadata is kept fresh after the last send to it."),
    accepted("compression.lz4.level", "LZ4 always runs at its fast level."),
    accepted("transaction.timeout.ms", "Only a transactional producer reads it."),
    accepted("client.rack", "The producer writes to leaders, wherever they are."),
    overruled("key.serializer", &["ByteArraySerializer"], BYTES_ONLY),
    overruled("value.serializer", &["ByteArraySerializer"], BYTES_ONLY),
    refused("partitioner.class", &["DefaultPartitioner"],
        "Give each record a `:partition`, or set `partitioner.ignore.keys` to spread them."),
    refused("partitioner.availability.timeout.ms", &["0"],
        "Leave `partitioner.adaptive.partitioning.enable` on to avoid slow brokers."),
    refused("partitioner.rack.aware", &["false"], "Give each record a `:partition`."),
    refused("transactional.id", &[], NO_TRANSACTIONS),
    refused("transaction.two.phase.commit.enable", &["false"], NO_TRANSACTIONS),
];

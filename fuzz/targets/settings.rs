//! Any lines of `key=value` as the settings of each kind of client, server addresses included.

#![no_main]

use std::collections::HashSet;
use std::sync::LazyLock;

use kafka_core::cluster::Address;
use kafka_core::config::{ClientConfig, ConsumerConfig, ProducerConfig};

/// Unless the input has them, these make every other key count.
const BASE: [(&str, &str); 7] = [
    ("bootstrap.servers", "localhost:9092"),
    ("group.id", "group"),
    ("security.protocol", "SASL_SSL"),
    ("sasl.mechanism", "OAUTHBEARER"),
    ("sasl.oauthbearer.token.provider", "given"),
    ("sasl.username", "ann"),
    ("sasl.password", "secret"),
];

static KEYS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    let rows = include_str!("../../docs/configuration.md").lines();
    rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect()
});

libfuzzer_sys::fuzz_target!(|lines: &str| {
    let given = lines.lines().map(|line| line.split_once('=').unwrap_or((line, "")));
    // Finding the nearest key takes far longer than all the rest, and most mutations misspell one.
    // So unknown keys count only in an input that starts with a question mark.
    let given = given.filter(|(key, _)| KEYS.contains(key) || lines.starts_with('?'));
    let missing = BASE.into_iter().filter(|(key, _)| given.clone().all(|(it, _)| it != *key));
    let pairs = missing.chain(given.clone()).map(|(key, value)| (key.into(), value.into()));
    let pairs = Vec::from_iter(pairs);
    let _ = (ConsumerConfig::parse(&pairs), ProducerConfig::parse(&pairs));
    for address in ClientConfig::parse(&pairs).into_iter().flat_map(|(it, _)| it.servers) {
        assert_eq!(address.to_string().parse::<Address>(), Ok(address));
    }
});

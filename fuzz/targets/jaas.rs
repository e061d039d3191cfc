//! Any text as `sasl.jaas.config`, for each mechanism that reads it.

#![no_main]

use kafka_core::config::ClientConfig;

libfuzzer_sys::fuzz_target!(|jaas: &str| {
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "OAUTHBEARER"] {
        let pairs = [
            ("bootstrap.servers", "localhost:9092"),
            ("security.protocol", "SASL_PLAINTEXT"),
            ("sasl.mechanism", mechanism),
            ("sasl.oauthbearer.token.provider", "given"),
            ("sasl.jaas.config", jaas),
        ];
        let _ = ClientConfig::parse(&pairs.map(|(key, value)| (key.into(), value.into())));
    }
});

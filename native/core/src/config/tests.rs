use std::time::{Duration, Instant};

use super::key::{Role, Treatment};
use super::keys::keys_of;
use super::*;
use crate::Result;

fn pairs(given: &[(&str, &str)]) -> Vec<(String, String)> {
    let all = [("bootstrap.servers", "a:1, b:2")].iter().chain(given);
    all.map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

fn consumer(given: &[(&str, &str)]) -> Result<(ConsumerConfig, Vec<String>)> {
    ConsumerConfig::parse(&pairs(given))
}

fn producer(given: &[(&str, &str)]) -> Result<(ProducerConfig, Vec<String>)> {
    ProducerConfig::parse(&pairs(given))
}

#[test]
fn each_key_appears_once_and_its_default_is_of_its_kind() {
    for role in [Role::Consumer, Role::Producer, Role::Admin] {
        for key in keys_of(role) {
            assert_eq!(keys_of(role).filter(|other| other.name == key.name).count(), 1);
            if let Treatment::Honoured { kind, default } = key.treatment
                && !default.is_empty()
            {
                assert_eq!(kind.normalise(default).as_deref(), Some(default), "{}", key.name);
            }
        }
    }
}

#[test]
fn an_idle_fetch_waits_longer_only_if_that_delays_no_record() {
    let wait = |given| consumer(given).unwrap().0.idle_fetch_wait.as_millis();
    assert_eq!(wait(&[]), 2000);
    assert_eq!(wait(&[("fetch.min.bytes", "2")]), 500);
    assert_eq!(wait(&[("fetch.max.wait.ms", "100")]), 100);
}

#[test]
fn the_defaults_lose_and_leak_no_records() {
    let (config, warnings) = consumer(&[]).unwrap();
    assert_eq!((config.offset_reset, config.read_committed), (OffsetReset::Earliest, true));
    assert!(config.group.is_none() && config.client.receive_buffer.is_none());
    assert!(warnings.is_empty() && config.client.servers.len() == 2);
    let (config, _) = producer(&[]).unwrap();
    assert_eq!((config.acks, config.idempotent, config.buffer_size), (Acks::All, true, 256 << 20));
    assert!(!ClientConfig::parse(&pairs(&[])).unwrap().0.auto_create_topics);
}

#[test]
fn values_are_read_as_people_type_them() {
    let strategy = "org.apache.kafka.clients.consumer.CooperativeStickyAssignor, roundrobin_v2,";
    let (config, _) = consumer(&[
        ("group.id", "g"),
        (" check.crcs", "FALSE\r\n"),
        ("max.poll.records", " 7 "),
        ("auto.offset.reset", "by_duration:P1DT2H0.5S"),
        ("partition.assignment.strategy", strategy),
    ])
    .unwrap();
    assert_eq!((config.check_crcs, config.max_poll_records), (false, 7));
    assert_eq!(config.offset_reset, OffsetReset::ByDuration(Duration::from_millis(93_600_500)));
    let GroupProtocol::Classic { assignors, .. } = config.group.unwrap().protocol else { panic!() };
    assert_eq!(assignors, [Assignor::CooperativeSticky, Assignor::RoundRobinV2]);
}

#[test]
fn a_wrong_value_names_its_key_and_what_is_allowed() {
    let long = "x".repeat(32_768);
    for (key, value, allowed) in [
        ("isolation.level", "dirty", "one of read_committed, read_uncommitted"),
        ("fetch.max.bytes", "2147483648", "an integer from 0 to 2147483647"),
        ("auto.offset.reset", "by_duration:P", "ISO 8601"),
        ("client.id", &long, "32767 bytes"),
        ("partition.assignment.strategy", "com.acme.RangeAssignor", "a list of range"),
        ("heartbeat.interval.ms", "45000", "below session.timeout.ms"),
        ("group.remote.assignor", "uniform", "group.protocol is classic"),
        ("interceptor.classes", "com.acme.Spy", "telemetry"),
    ] {
        let message = consumer(&[("group.id", "g"), (key, value)]).unwrap_err().message;
        assert!(message.contains(key) && message.contains(allowed), "{message}");
        assert!(message.len() < 400);
    }
}

#[test]
fn keys_that_do_nothing_are_warned_of() {
    for (key, warning) in [
        ("max.pol.records", r#"nearest known key is "max.poll.records""#),
        ("session_timeout_ms", r#"nearest known key is "session.timeout.ms""#),
        ("acks", "a key for: Producer"),
        ("enable.auto.commit", "cannot be overridden"),
    ] {
        let (_, warnings) = consumer(&[(key, "true")]).unwrap();
        assert!(warnings[0].contains(warning), "{warnings:?}");
    }
    let quiet = [("enable.auto.commit", "false"), ("interceptor.classes", "")];
    assert_eq!(consumer(&quiet).unwrap().1, [""; 0]);
}

#[test]
fn a_class_of_the_users_own_does_not_pass_for_kafkas() {
    for (key, package, class) in [
        ("partitioner.class", "clients.producer.internals", "DefaultPartitioner"),
        ("ssl.engine.factory.class", "common.security.ssl", "DefaultSslEngineFactory"),
    ] {
        assert!(producer(&[(key, &format!("org.apache.kafka.{package}.{class}"))]).is_ok());
        let message = producer(&[(key, &format!("com.acme.{class}"))]).unwrap_err().message;
        assert!(message.starts_with(&format!("{key} is not supported")), "{message}");
    }
}

#[test]
fn idempotence_gives_way_only_if_it_was_not_asked_for() {
    for other in [("acks", "1"), ("retries", "0"), ("max.in.flight.requests.per.connection", "6")] {
        assert!(!producer(&[other]).unwrap().0.idempotent);
        assert!(producer(&[other, ("enable.idempotence", "true")]).is_err());
    }
}

#[test]
fn no_wait_overflows_the_clock() {
    let (config, _) = producer(&[("linger.ms", &i64::MAX.to_string())]).unwrap();
    assert!(config.delivery_timeout > config.linger);
    assert!(Instant::now().checked_add(config.delivery_timeout * 100).is_some());
    assert!(producer(&[("delivery.timeout.ms", "1000")]).is_err());
}

#[test]
fn every_honoured_key_is_read() {
    let readers = [include_str!("read.rs"), include_str!("security.rs")].concat();
    // These are read by a name that is put together, and a store's type goes by its content.
    let composed = [".location", ".password", ".type", "sasl.username"];
    for key in [Role::Consumer, Role::Producer, Role::Admin].into_iter().flat_map(keys_of) {
        let read = readers.contains(&format!("{:?}", key.name))
            || composed.iter().any(|end| key.name.starts_with('s') && key.name.ends_with(end));
        assert!(read || !matches!(key.treatment, Treatment::Honoured { .. }), "{}", key.name);
    }
}

#[test]
fn security_that_cannot_be_given_is_refused_without_repeating_a_secret() {
    let jaas = |module| format!("com.acme.{module} required username=a password=hunter2;");
    let (kerberos, iam) = (jaas("Krb5LoginModule"), jaas("IAMLoginModule"));
    let (custom, plain) = (jaas("VaultModule"), jaas("PlainLoginModule"));
    let mechanism = |name| ("sasl.mechanism", name);
    for (given, expected) in [
        (&[][..], "sasl.mechanism must be one of PLAIN"),
        (&[mechanism("gssapi")], "Kerberos) is not supported"),
        (&[("sasl.jaas.config", kerberos.as_str())], "Kerberos) is not supported"),
        (&[("sasl.jaas.config", iam.as_str())], "works through OAUTHBEARER"),
        (&[("sasl.jaas.config", custom.as_str())], "one of Kafka's login modules"),
        (&[mechanism("PLAIN"), ("sasl.password", "hunter2")], "needs a username"),
        (&[mechanism("PLAIN"), ("sasl.jaas.config", &plain), ("sasl.password", "b")], "differs"),
        (&[mechanism("OAUTHBEARER")], "needs sasl.oauthbearer.token.provider"),
        (&[("sasl.oauthbearer.client.credentials.client.secret", "hunter2")], "token.provider"),
        (&[("ssl.keystore.key", "hunter2")], "go together"),
        (&[("ssl.keystore.location", "-----BEGIN hunter2")], "must be a path"),
        (&[("ssl.enabled.protocols", "TLSv1,TLSv1.1")], "TLSv1.2 or TLSv1.3"),
        (&[("ssl.cipher.suites", "TLS_RSA_WITH_RC4_128_SHA")], "TLS_AES_128_GCM_SHA256"),
        (&[("ssl.provider", "BCJSSE")], "rustls"),
    ] {
        let given = [&[("security.protocol", "sasl_ssl")], given].concat();
        let message = consumer(&given).unwrap_err().message;
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn security_keys_that_the_protocol_leaves_unused_are_warned_of() {
    let given =
        [("sasl.password", "hunter2"), ("ssl.ca.location", "a"), ("sasl.password=hunter2", "")];
    let warnings = consumer(&given).unwrap().1.join("\n");
    assert!(warnings.contains("PLAINTEXT, so these do nothing: sasl.password"), "{warnings}");
    assert!(warnings.contains(r#""ssl.truststore.location""#) && !warnings.contains("hunter2"));
}

#[test]
fn printed_settings_show_no_secret() {
    let secrets = ["sasl.password", "ssl.key.password", "ssl.keystore.key", "sasl.username"];
    let mut given = secrets.map(|key| (key, "hunter2")).to_vec();
    given.push(("ssl.keystore.certificate.chain", "hunter2"));
    given.extend([("security.protocol", "SASL_SSL"), ("sasl.mechanism", "scram-sha-512")]);
    let printed = format!("{:?}", producer(&given).unwrap());
    assert!(printed.contains("Sha512") && !printed.contains("hunter2"));
}

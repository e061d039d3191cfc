//! The keys of TLS and SASL.

use crate::config::key::Kind::{self, *};
use crate::config::key::{Key, NATURAL, POSITIVE, accepted, honoured, refused};

const PATH: Kind = Text("a path");
const STORE_TYPE: Kind = OneOf(&["JKS", "PKCS12", "PEM"]);
const BY_CONTENT: &str = "All three are told apart by content, whichever is named here.";
const RUSTLS: &str = "TLS runs on rustls. Remove the key, and give stores as PEM, PKCS#12 or JKS.";
const STANDARD_MANAGERS: &[&str] = &["PKIX", "SunX509", "NewSunX509", "X509"];

#[rustfmt::skip]
pub const TLS_KEYS: &[Key] = &[
    honoured("security.protocol", OneOf(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]),
        "PLAINTEXT", "Whether connections use TLS, a login, or both."),
    honoured("ssl.truststore.location", PATH, "",
        "The certificates to trust, instead of the system's."),
    honoured("ssl.truststore.password", Secret, "", "A JKS store can be read without it."),
    honoured("ssl.truststore.certificates", Secret, "", "The certificates to trust, as PEM."),
    honoured("ssl.truststore.type", STORE_TYPE, "", BY_CONTENT),
    honoured("ssl.keystore.location", PATH, "", "The client's key and certificate chain."),
    honoured("ssl.keystore.password", Secret, "", "The password of that file."),
    honoured("ssl.keystore.key", Secret, "", "The client's key, as PEM."),
    honoured("ssl.keystore.certificate.chain", Secret, "", "That key's certificates, as PEM."),
    honoured("ssl.keystore.type", STORE_TYPE, "", BY_CONTENT),
    honoured("ssl.key.password", Secret, "", "The key's password, if it is not the store's."),
    honoured("ssl.endpoint.identification.algorithm", OneOf(&["https", "none", ""]), "https",
        "`none` or `\"\"` turns off the check of the host name. The chain is always checked."),
    honoured("ssl.enabled.protocols", Text("a list with TLSv1.2 or TLSv1.3 in it"),
        "TLSv1.2,TLSv1.3", "The versions to offer. Older ones are left out."),
    honoured("ssl.protocol", OneOf(&["TLSv1.3", "TLSv1.2", "TLS", "SSL"]), "TLSv1.3",
        "`TLSv1.2` rules out TLS 1.3."),
    honoured("ssl.cipher.suites", Text("a list of IANA names"), "",
        "Limits the suites on offer, which are those with ECDHE and AES-GCM or ChaCha20."),
    accepted("ssl.secure.random.implementation", "Random numbers come from the operating system."),
    refused("ssl.keymanager.algorithm", STANDARD_MANAGERS, RUSTLS),
    refused("ssl.trustmanager.algorithm", STANDARD_MANAGERS, RUSTLS),
    refused("ssl.provider", &["SunJSSE"], RUSTLS),
    refused("ssl.engine.factory.class", &["DefaultSslEngineFactory"], RUSTLS),
    refused("security.providers", &[], RUSTLS),
];

const USE_PROVIDER: &str = "Get the token in `sasl.oauthbearer.token.provider`.";
const BY_FACTOR: &str = "`sasl.login.refresh.window.factor` alone times the refresh.";
const BROKERS_VALIDATE: &str = "Brokers validate tokens.";
const KERBEROS: &str = "Only GSSAPI reads it.";

#[rustfmt::skip]
pub const SASL_KEYS: &[Key] = &[
    honoured("sasl.mechanism", Text("one of PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER"), "",
        "Needed for a login. GSSAPI, Java's default, is refused."),
    honoured("sasl.jaas.config", Secret, "", "A login module with its options, as in Java."),
    honoured("sasl.username", Secret, "", "For PLAIN and SCRAM, instead of `sasl.jaas.config`."),
    honoured("sasl.password", Secret, "", "That user's password."),
    honoured("sasl.oauthbearer.token.provider",
        Text("a function of no arguments, or {module, function, arguments}"), "",
        "Returns `{:ok, token, expires_at}` or `{:error, reason}`."),
    honoured("sasl.oauthbearer.extensions", Secret, "",
        "A list of `name=value` to send with the token, as `extension_name` does in JAAS."),
    honoured("sasl.login.read.timeout.ms", POSITIVE, "10000",
        "How long the token provider may take."),
    honoured("sasl.login.retry.backoff.ms", NATURAL, "100",
        "The first wait before a failed provider is called again. It doubles with each failure."),
    honoured("sasl.login.retry.backoff.max.ms", NATURAL, "10000", "The longest such wait."),
    honoured("sasl.login.refresh.window.factor", Text("a number from 0.5 to 1.0"), "0.8",
        "The part of a token's life after which the next is fetched."),
    accepted("sasl.login.refresh.window.jitter", BY_FACTOR),
    accepted("sasl.login.refresh.min.period.seconds", BY_FACTOR),
    accepted("sasl.login.refresh.buffer.seconds", BY_FACTOR),
    accepted("sasl.login.connect.timeout.ms", "The token provider makes its own connections."),
    accepted("sasl.kerberos.service.name", KERBEROS),
    accepted("sasl.kerberos.kinit.cmd", KERBEROS),
    accepted("sasl.kerberos.ticket.renew.window.factor", KERBEROS),
    accepted("sasl.kerberos.ticket.renew.jitter", KERBEROS),
    accepted("sasl.kerberos.min.time.before.relogin", KERBEROS),
    accepted("sasl.oauthbearer.scope.claim.name", BROKERS_VALIDATE),
    accepted("sasl.oauthbearer.sub.claim.name", BROKERS_VALIDATE),
    accepted("sasl.oauthbearer.clock.skew.seconds", BROKERS_VALIDATE),
    accepted("sasl.oauthbearer.expected.audience", BROKERS_VALIDATE),
    accepted("sasl.oauthbearer.expected.issuer", BROKERS_VALIDATE),
    accepted("sasl.oauthbearer.allow.unverified.audience", BROKERS_VALIDATE),
    accepted("sasl.oauthbearer.allow.unverified.issuer", BROKERS_VALIDATE),
    accepted("sasl.oauthbearer.jwks.endpoint.url", BROKERS_VALIDATE),
    accepted("sasl.oauthbearer.jwks.endpoint.refresh.ms", BROKERS_VALIDATE),
    accepted("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms", BROKERS_VALIDATE),
    accepted("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", BROKERS_VALIDATE),
    refused("sasl.client.callback.handler.class", &[], USE_PROVIDER),
    refused("sasl.login.callback.handler.class", &[], USE_PROVIDER),
    refused("sasl.login.class", &[], USE_PROVIDER),
    refused("sasl.oauthbearer.jwt.retriever.class", &["DefaultJwtRetriever"], USE_PROVIDER),
    refused("sasl.oauthbearer.jwt.validator.class", &["DefaultJwtValidator"], USE_PROVIDER),
    refused("sasl.oauthbearer.token.endpoint.url", &[], USE_PROVIDER),
    refused("sasl.oauthbearer.header.urlencode", &["false"], USE_PROVIDER),
    refused("sasl.oauthbearer.scope", &[], USE_PROVIDER),
    refused("sasl.oauthbearer.client.credentials.client.id", &[], USE_PROVIDER),
    refused("sasl.oauthbearer.client.credentials.client.secret", &[], USE_PROVIDER),
    refused("sasl.oauthbearer.assertion.algorithm", &["RS256"], USE_PROVIDER),
    refused("sasl.oauthbearer.assertion.claim.aud", &[], USE_PROVIDER),
    refused("sasl.oauthbearer.assertion.claim.iss", &[], USE_PROVIDER),
    refused("sasl.oauthbearer.assertion.claim.sub", &[], USE_PROVIDER),
    refused("sasl.oauthbearer.assertion.claim.exp.seconds", &["300"], USE_PROVIDER),
    refused("sasl.oauthbearer.assertion.claim.nbf.seconds", &["60"], USE_PROVIDER),
    refused("sasl.oauthbearer.assertion.claim.jti.include", &["false"], USE_PROVIDER),
    refused("sasl.oauthbearer.assertion.file", &[], USE_PROVIDER),
    refused("sasl.oauthbearer.assertion.template.file", &[], USE_PROVIDER),
    refused("sasl.oauthbearer.assertion.private.key.file", &[], USE_PROVIDER),
    refused("sasl.oauthbearer.assertion.private.key.passphrase", &[], USE_PROVIDER),
];

/// librdkafka's keys that look like Java's, each with the key that does its job here.
pub const LOOKALIKES: &[(&str, &str)] = &[
    ("ssl.ca.location", "ssl.truststore.location"),
    ("ssl.ca.pem", "ssl.truststore.certificates"),
    ("ssl.certificate.location", "ssl.keystore.location"),
    ("ssl.certificate.pem", "ssl.keystore.certificate.chain"),
    ("ssl.key.location", "ssl.keystore.location"),
    ("ssl.key.pem", "ssl.keystore.key"),
];

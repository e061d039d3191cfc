//! Any bytes as a broker's certificate, followed by the certificate that the client trusts.

#![no_main]

// The module is private to its crate, so it is compiled here, beside the name that it uses.
#[path = "../../native/core/src/security/tls/verify.rs"]
mod verify;

use kafka_core::security::tls::explain;
use rustls::RootCertStore;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls_pki_types::{CertificateDer, ServerName, UnixTime};
use verify::Verifier;
use x509_parser::parse_x509_certificate;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let rest = parse_x509_certificate(input).map_or(&[][..], |(rest, _)| rest);
    let leaf = CertificateDer::from(&input[..input.len() - rest.len()]);
    // One that is itself in the store needs no signature, so mutations reach its names and dates.
    let trusted = CertificateDer::from(if rest.is_empty() { input } else { rest }.to_vec());

    let trusting_nobody = Verifier::public(RootCertStore::empty().into(), false);
    assert!(!accepts(&trusting_nobody, &leaf, "kafka.test"));
    if let Some(verifier) = Verifier::private(vec![trusted], true) {
        for host in ["kafka.test", "one.kafka.test", "127.0.0.1"] {
            accepts(&verifier, &leaf, host);
        }
    }
});

fn accepts(verifier: &Verifier, leaf: &CertificateDer, host: &str) -> bool {
    let host = ServerName::try_from(host).unwrap();
    let verdict = verifier.verify_server_cert(leaf, &[], &host, &[], UnixTime::now());
    verdict.map_err(|error| explain(&error)).is_ok()
}

#[expect(deprecated, reason = "it is the provider that the product uses")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

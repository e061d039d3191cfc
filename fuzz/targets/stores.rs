//! Any bytes as a trust store and as a key store: PEM, PKCS#12 or JKS.

#![no_main]

use std::sync::Arc;

use kafka_core::security::Secret;
use kafka_core::security::tls::{Contents, Place, Source, Tls};
use rustls::RootCertStore;
use rustls::crypto::ring::ALL_CIPHER_SUITES;

/// That of the seeds, which `run` makes.
const PASSWORD: &str = "fuzzing";

libfuzzer_sys::fuzz_target!(|store: &[u8]| {
    // With no store password a JKS checksum goes unchecked, so mutations get past it.
    let source =
        Source { name: "store".into(), place: Place::File("store".into()), password: None };
    let tls = |trust, identity| Tls {
        trust,
        identity,
        key_password: Some(Secret::new(PASSWORD)),
        verify_host: true,
        versions: rustls::ALL_VERSIONS.into(),
        suites: ALL_CIPHER_SUITES.into(),
    };
    let roots = || Ok(Arc::new(RootCertStore::empty()));
    let contents = Contents { trust: store.into(), identity: store.into() };
    let _ = tls(Some(source.clone()), None).build(&contents, roots);
    let _ = tls(None, Some(source)).build(&contents, roots);
});

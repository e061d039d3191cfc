//! Reads the trust and key stores, again for each connection so that rotated ones take effect.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_core::security::tls::{Contents, Place, Source, Tls};
use kafka_core::{Error, Reason, Result};
use parking_lot::Mutex;
use rustls::{ClientConfig, RootCertStore};

/// A store with every public root is about 200 KB.
const MAX_STORE_BYTES: u64 = 16 << 20;

/// The system's roots are hundreds of files, too many to read for each connection.
const SYSTEM_ROOTS_MAX_AGE: Duration = Duration::from_secs(60);

pub struct Stores {
    tls: Tls,
    /// Spares the decryption while the files stay the same.
    last: Mutex<Option<(Contents, Arc<ClientConfig>)>>,
}

impl Stores {
    pub fn new(tls: Tls) -> Self {
        Self { tls, last: Mutex::default() }
    }

    /// The configuration for what the stores hold now. It blocks.
    pub fn load(&self) -> Result<Arc<ClientConfig>> {
        let mut last = self.last.lock();
        let contents =
            Contents { trust: read(&self.tls.trust)?, identity: read(&self.tls.identity)? };
        match &*last {
            Some((before, config)) if *before == contents && self.tls.trust.is_some() => {
                Ok(config.clone())
            }
            _ => {
                let config = Arc::new(self.tls.build(&contents, system_roots)?);
                *last = Some((contents, config.clone()));
                Ok(config)
            }
        }
    }
}

fn read(source: &Option<Source>) -> Result<Vec<u8>> {
    let Some(source) = source else { return Ok(Vec::new()) };
    match &source.place {
        Place::Inline(pem) => Ok(pem.expose().into()),
        Place::File(path) => read_file(path).map_err(|cause| source.error(cause)),
    }
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for ever.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > MAX_STORE_BYTES {
        return Err(io::Error::other(format!("it is not a file of up to {MAX_STORE_BYTES} bytes")));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_STORE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn system_roots() -> Result<Arc<RootCertStore>> {
    static LAST: Mutex<Option<(Instant, Arc<RootCertStore>)>> = Mutex::new(None);
    let mut last = LAST.lock();
    if let Some((_, roots)) = last.as_ref().filter(|(at, _)| at.elapsed() < SYSTEM_ROOTS_MAX_AGE) {
        return Ok(roots.clone());
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(Error::new(
            Reason::Tls,
            "this system has no root certificates; install ca-certificates, \
             or set ssl.truststore.location",
        ));
    }
    Ok(last.insert((Instant::now(), roots.into())).1.clone())
}

//! Turns TLS settings and the contents of their stores into a rustls configuration.

mod explain;
mod identity;
mod verify;

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, RootCertStore, SupportedCipherSuite, SupportedProtocolVersion};

pub use self::explain::explain;
use self::identity::Identities;
use self::verify::Verifier;
use super::Secret;
use super::store::{Passwords, Store};
use crate::{Error, Reason, Result};

#[derive(Clone, Debug)]
pub struct Tls {
    /// `None` trusts the system's roots.
    pub trust: Option<Source>,
    pub identity: Option<Source>,
    pub key_password: Option<Secret>,
    pub verify_host: bool,
    pub versions: Vec<&'static SupportedProtocolVersion>,
    pub suites: Vec<SupportedCipherSuite>,
}

/// Where a store comes from.
#[derive(Clone, Debug)]
pub struct Source {
    /// What messages call it.
    pub name: String,
    pub place: Place,
    pub password: Option<Secret>,
}

#[derive(Clone, Debug)]
pub enum Place {
    File(PathBuf),
    Inline(Secret),
}

/// What the sources held when they were read. That of an absent source is empty.
#[derive(PartialEq, Eq)]
pub struct Contents {
    pub trust: Vec<u8>,
    pub identity: Vec<u8>,
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is a far smaller build")]
pub(crate) fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

impl Source {
    pub fn error(&self, cause: impl ToString) -> Error {
        Error::new(Reason::Tls, cause.to_string()).about(&self.name)
    }

    fn open(&self, bytes: &[u8], key: Option<&str>) -> Result<Store> {
        let store = self.password.as_ref().map(Secret::expose);
        Store::read(bytes, Passwords { store, key }).map_err(|cause| self.error(cause))
    }
}

impl Tls {
    /// Decrypts the stores, which takes milliseconds. `system_roots` is for when none is set.
    pub fn build(
        &self,
        contents: &Contents,
        system_roots: impl FnOnce() -> Result<Arc<RootCertStore>>,
    ) -> Result<ClientConfig> {
        let provider = CryptoProvider { cipher_suites: self.suites.clone(), ..provider() };
        let verifier = match &self.trust {
            None => Verifier::public(system_roots()?, self.verify_host),
            Some(source) => {
                Verifier::private(source.open(&contents.trust, None)?.trusted, self.verify_host)
                    .ok_or_else(|| source.error("it holds no certificate"))?
            }
        };
        let identities = match &self.identity {
            None => Identities::default(),
            Some(source) => {
                let password = self.key_password.as_ref().or(source.password.as_ref());
                let password = password.map_or("", Secret::expose);
                let store = source.open(&contents.identity, Some(password))?;
                // Java lets a trust store stand in for the key store that is not needed.
                if store.keys.is_empty() && contents.identity == contents.trust {
                    Identities::default()
                } else {
                    Identities::new(&store).map_err(|cause| source.error(cause))?
                }
            }
        };
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&self.versions)
            .map_err(|error| explain(&error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(Arc::new(identities));
        // A resumed session would skip the certificates, expired or not.
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}

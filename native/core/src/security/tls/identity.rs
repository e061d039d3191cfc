//! The client's own keys, each with its chain.

use std::sync::Arc;

use pkcs8::PrivateKeyInfoRef;
use pkcs8::der::{Decode, Encode};
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::sign::{CertifiedKey, SigningKey};
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use sec1::EcPrivateKey;
use x509_parser::certificate::X509Certificate;
use x509_parser::parse_x509_certificate;

use crate::security::store::Store;

const MAX_CHAIN_LENGTH: usize = 10;

#[derive(Debug, Default)]
pub struct Identities(Vec<Identity>);

#[derive(Debug)]
struct Identity {
    key: Arc<CertifiedKey>,
    /// The encoded names of the chain's issuers.
    issuers: Vec<Vec<u8>>,
}

impl Identities {
    /// Matches keys to certificates by content, so their order in the store does not matter.
    pub fn new(store: &Store) -> Result<Self, &'static str> {
        let parsed = store.certificates.iter().filter_map(|der| parse_x509_certificate(der).ok());
        let mut certificates: Vec<_> = parsed.map(|(_, certificate)| certificate).collect();
        // A renewed certificate may lie beside the one that it replaces.
        certificates.sort_by_key(|it| std::cmp::Reverse(it.validity().not_after));

        let mut fault = "it holds no private key";
        let mut identities = Vec::new();
        for key in &store.keys {
            match Identity::new(key, &certificates) {
                Ok(identity) => identities.push(identity),
                Err(cause) => fault = cause,
            }
        }
        if identities.is_empty() { Err(fault) } else { Ok(Self(identities)) }
    }
}

impl Identity {
    fn new(key: &PrivateKeyDer, certificates: &[X509Certificate]) -> Result<Self, &'static str> {
        let signer = any_supported_type(key)
            .ok()
            .or_else(|| certificates.iter().find_map(|it| complete(key, it)))
            .ok_or(
                "its key is not RSA of 2048 to 4096 bits, Ed25519, \
                 or ECDSA on P-256 or P-384 with its certificate",
            )?;
        let public = signer.public_key();
        let leaf = certificates.iter().find(|it| Some(it.public_key().raw) == public.as_deref());
        let leaf = leaf.ok_or("none of its certificates belongs to its key")?;
        let chain = std::iter::successors(Some(leaf), |last| {
            let issuer = certificates.iter().find(|it| it.subject() == last.issuer());
            issuer.filter(|_| last.subject() != last.issuer())
        });
        let (chain, issuers) = chain
            .take(MAX_CHAIN_LENGTH)
            .map(|it| (CertificateDer::from(it.as_raw().to_vec()), it.issuer().as_raw().to_vec()))
            .unzip();
        Ok(Self { key: Arc::new(CertifiedKey::new(chain, signer)), issuers })
    }
}

/// Java leaves the public point out of an EC key, and ring needs it. This takes it from a
/// certificate, and fails unless that is the key's own.
fn complete(key: &PrivateKeyDer, certificate: &X509Certificate) -> Option<Arc<dyn SigningKey>> {
    let der = key.secret_der();
    let sec1 = PrivateKeyInfoRef::from_der(der).map_or(der, |info| info.private_key.as_bytes());
    let whole = EcPrivateKey {
        private_key: EcPrivateKey::from_der(sec1).ok()?.private_key,
        parameters: None,
        public_key: Some(&certificate.public_key().subject_public_key.data),
    };
    any_supported_type(&PrivateKeyDer::Sec1(whole.to_der().ok()?.into())).ok()
}

impl ResolvesClientCert for Identities {
    /// Prefers a chain with an issuer that the broker names. The broker may encode the same name
    /// in another way, so any chain is better than none.
    fn resolve(&self, wanted: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let usable = self.0.iter().filter(|it| it.key.key.choose_scheme(schemes).is_some());
        let unwanted = |it: &&Identity| !it.issuers.iter().any(|name| wanted.contains(&&name[..]));
        usable.min_by_key(unwanted).map(|it| it.key.clone())
    }

    fn has_certs(&self) -> bool {
        !self.0.is_empty()
    }
}

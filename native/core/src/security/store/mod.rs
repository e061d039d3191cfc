//! Reads certificates and keys from PEM, PKCS#12 and JKS. Errors are clauses about the store.

mod encrypted;
mod jks;
mod pem;

use p12_keystore::Pkcs12Archive;
use p12_keystore::error::Error as Pkcs12Error;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::parse_x509_certificate;

const WRONG_PASSWORD: &str = "the password is wrong or missing, or the file is damaged";

#[derive(Default)]
pub struct Store {
    pub keys: Vec<PrivateKeyDer<'static>>,
    pub certificates: Vec<CertificateDer<'static>>,
    /// What Java trusts when this is the trust store: not the issuers in a key's chain.
    pub trusted: Vec<CertificateDer<'static>>,
}

#[derive(Clone, Copy)]
pub struct Passwords<'p> {
    pub store: Option<&'p str>,
    /// `None` leaves the keys unread.
    pub key: Option<&'p str>,
}

impl Store {
    /// Goes by content, since keytool writes PKCS#12 into files named `.jks`.
    pub fn read(bytes: &[u8], passwords: Passwords) -> Result<Self, String> {
        match bytes {
            [0xfe, 0xed, 0xfe, 0xed, ..] => jks::read(bytes, passwords),
            [0xce, 0xce, 0xce, 0xce, ..] => {
                Err("it is a JCEKS store; convert it with keytool -importkeystore".into())
            }
            [0x30, 0x80..=0x84, ..] if parse_x509_certificate(bytes).is_ok() => {
                let mut store = Self::default();
                store.add(bytes, true);
                Ok(store)
            }
            [0x30, 0x80..=0x84, ..] => pkcs12(bytes, passwords),
            _ => pem::read(&String::from_utf8_lossy(bytes), passwords.key),
        }
    }

    fn add(&mut self, certificate: &[u8], trusted: bool) {
        let certificate = CertificateDer::from(certificate.to_vec());
        self.trusted.extend(trusted.then(|| certificate.clone()));
        self.certificates.push(certificate);
    }
}

fn pkcs12(bytes: &[u8], passwords: Passwords) -> Result<Store, String> {
    let password = passwords.store.or(passwords.key).unwrap_or("");
    let archive = Pkcs12Archive::from_pkcs12(bytes, password).map_err(|error| match error {
        Pkcs12Error::MacError(_) | Pkcs12Error::UnpadError | Pkcs12Error::Pkcs5Error(_) => {
            WRONG_PASSWORD.to_owned()
        }
        other => format!("it cannot be read as PKCS#12 ({other})"),
    })?;
    let mut store = Store::default();
    for bag in &archive.certs {
        // OpenSSL does not mark certificates as trusted, even when they are all that a store has.
        let trusted = bag.trusted || bag.local_key_id.is_some() || archive.keys.is_empty();
        store.add(bag.cert.as_der(), trusted);
    }
    let keys = archive.keys.iter().map(|bag| pkcs8_key(bag.key.as_der().to_vec()));
    store.keys.extend(keys.filter(|_| passwords.key.is_some()));
    Ok(store)
}

fn pkcs8_key(der: Vec<u8>) -> PrivateKeyDer<'static> {
    PrivateKeyDer::Pkcs8(der.into())
}

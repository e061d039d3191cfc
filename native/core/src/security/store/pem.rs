//! PEM, also as it looks after a trip through a properties file or an environment variable: on
//! one line, indented, or with its line ends written as `\n`.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use rustls_pki_types::PrivateKeyDer;
use x509_parser::parse_x509_certificate;

use super::{Store, encrypted, pkcs8_key};

/// The header of OpenSSL's older encrypted keys.
static DEK_INFO: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"DEK-Info: *([A-Za-z0-9-]+), *([0-9A-Fa-f]+)").expect("the pattern is valid")
});

pub fn read(text: &str, key_password: Option<&str>) -> Result<Store, String> {
    if !text.contains("-----BEGIN") {
        return Err("it is not PEM, PKCS#12 or JKS".into());
    }
    let text = text.replace(r"\r", " ").replace(r"\n", " ").replace('\\', " ");
    let mut store = Store::default();
    for (block, number) in text.split("-----BEGIN").skip(1).zip(1..) {
        let damaged = || format!("PEM block {number} is damaged or cut short");
        let (label, rest) = block.split_once("-----").ok_or_else(damaged)?;
        let (body, _) = rest.split_once("-----END").ok_or_else(damaged)?;
        let header = DEK_INFO.captures(body);
        let body = &body[header.as_ref().and_then(|it| it.get(0)).map_or(0, |it| it.end())..];
        let body: String = body.split_whitespace().collect();
        let der = BASE64_STANDARD.decode(body).map_err(|_| damaged())?;

        let words: Vec<_> = label.split_whitespace().collect();
        match (&words[..], key_password) {
            ([.., "CERTIFICATE"], _) => {
                // A TRUSTED CERTIFICATE has OpenSSL's own settings behind it.
                let (extra, _) = parse_x509_certificate(&der).map_err(|_| damaged())?;
                store.add(&der[..der.len() - extra.len()], true);
            }
            (["ENCRYPTED", "PRIVATE", "KEY"], Some(password)) => {
                store.keys.push(pkcs8_key(encrypted::pkcs8(&der, password)?));
            }
            ([.., "PRIVATE", "KEY"], Some(password)) => {
                let (der, fault) = match header {
                    Some(it) => (
                        encrypted::traditional(&der, &it[1], &it[2], password)?,
                        encrypted::WRONG_KEY_PASSWORD.to_owned(),
                    ),
                    None => (der, damaged()),
                };
                store.keys.push(PrivateKeyDer::try_from(der).map_err(|_| fault)?);
            }
            _ => {}
        }
    }
    Ok(store)
}

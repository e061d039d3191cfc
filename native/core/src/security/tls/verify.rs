//! Checks a broker's certificate.
//!
//! The rules are those of rustls. With a trust store of the user's own, three things that Java
//! accepts are added, since the usual recipes for Kafka produce them: a certificate that is itself
//! in the store, an X.509 v1 certificate that a CA in the store signed, and a host name in the CN.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use rustls_pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use webpki::RawPublicKeyEntity;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::parse_x509_certificate;
use x509_parser::time::ASN1Time;
use x509_parser::x509::X509Version;

use super::provider;

#[derive(Debug)]
pub struct Verifier {
    roots: Arc<RootCertStore>,
    /// The user's trust store. Empty with the system's roots.
    own: Vec<CertificateDer<'static>>,
    verify_host: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn public(roots: Arc<RootCertStore>, verify_host: bool) -> Self {
        let algorithms = provider().signature_verification_algorithms;
        Self { roots, own: Vec::new(), verify_host, algorithms }
    }

    /// `None` if there is nothing to trust.
    pub fn private(own: Vec<CertificateDer<'static>>, verify_host: bool) -> Option<Self> {
        let mut roots = RootCertStore::empty();
        let (added, _) = roots.add_parsable_certificates(own.iter().cloned());
        (added > 0).then(|| Self { own, ..Self::public(roots.into(), verify_host) })
    }

    fn check_chain(
        &self,
        der: &CertificateDer,
        leaf: &X509Certificate,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        if self.own.contains(der) {
            return check_dates(leaf, now);
        }
        if leaf.version() == X509Version::V1 {
            return self.check_v1_issuer(leaf).and_then(|()| check_dates(leaf, now));
        }
        let (leaf, all) = (ParsedCertificate::try_from(der)?, self.algorithms.all);
        verify_server_cert_signed_by_trust_anchor(&leaf, &self.roots, intermediates, now, all)
    }

    /// A v1 certificate has no extensions, so its signature and its dates are all there is to it.
    fn check_v1_issuer(&self, leaf: &X509Certificate) -> Result<(), Error> {
        let (signed, signature) = (leaf.tbs_certificate.as_ref(), &leaf.signature_value.data);
        let mut issuers = self.own.iter().filter_map(|der| parse(der).ok());
        let issued = leaf.extensions().is_empty()
            && issuers.any(|issuer| {
                issuer.subject() == leaf.issuer()
                    && (issuer.is_ca() || issuer.subject() == issuer.issuer())
                    && !limits_names(&issuer)
                    && has_signed(&issuer, self.algorithms.all, signed, signature)
            });
        if issued { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }

    fn check_host(
        &self,
        der: &CertificateDer,
        leaf: &X509Certificate,
        intermediates: &[CertificateDer],
        host: &ServerName,
    ) -> Result<(), Error> {
        if ParsedCertificate::try_from(der).is_ok_and(|it| verify_server_name(&it, host).is_ok()) {
            return Ok(());
        }
        let names = leaf.subject_alternative_name().map_err(|_| CertificateError::BadEncoding)?;
        let names = names.map_or(&[][..], |extension| &extension.value.general_names);
        let has_dns_name = names.iter().any(|name| matches!(name, GeneralName::DNSName(_)));
        let common_name = leaf.subject().iter_common_name().last().and_then(|it| it.as_str().ok());
        let common_name = common_name.filter(|_| !has_dns_name);

        // Name constraints are not applied to a CN, so one must not count where there are any.
        let mut issuers = self.own.iter().chain(intermediates);
        if let (ServerName::DnsName(host), Some(pattern)) = (host, common_name)
            && matches(pattern, host.as_ref())
            && !self.own.is_empty()
            && issuers.all(|der| parse(der).is_ok_and(|issuer| !limits_names(&issuer)))
        {
            return Ok(());
        }
        let presented = names.iter().filter_map(describe);
        let presented = presented.chain(common_name.map(|name| format!("CN={name}"))).collect();
        Err(CertificateError::NotValidForNameContext { expected: host.to_owned(), presented }
            .into())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let leaf = parse(der)?;
        self.check_chain(der, &leaf, intermediates, now)?;
        if self.verify_host {
            self.check_host(der, &leaf, intermediates, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let mut schemes = self.algorithms.mapping.iter();
        let algorithms = schemes.find(|(it, _)| *it == signed.scheme).map_or(&[][..], |it| it.1);
        has_signed(&parse(der)?, algorithms, message, signed.signature())
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(der)?.public_key().raw.to_vec().into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse<'c>(der: &'c CertificateDer) -> Result<X509Certificate<'c>, Error> {
    match parse_x509_certificate(der) {
        Ok(([], certificate)) => Ok(certificate),
        _ => Err(CertificateError::BadEncoding.into()),
    }
}

fn has_signed(
    signer: &X509Certificate,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    RawPublicKeyEntity::try_from(&signer.public_key().raw.into()).is_ok_and(|key| {
        algorithms.iter().any(|&it| key.verify_signature(it, message, signature).is_ok())
    })
}

fn limits_names(issuer: &X509Certificate) -> bool {
    !matches!(issuer.name_constraints(), Ok(None))
}

fn check_dates(leaf: &X509Certificate, time: UnixTime) -> Result<(), Error> {
    let unix = |date: ASN1Time| {
        let seconds = date.timestamp().try_into().unwrap_or(0);
        UnixTime::since_unix_epoch(std::time::Duration::from_secs(seconds))
    };
    match (unix(leaf.validity().not_before), unix(leaf.validity().not_after)) {
        (not_before, _) if time < not_before => {
            Err(CertificateError::NotValidYetContext { time, not_before }.into())
        }
        (_, not_after) if time > not_after => {
            Err(CertificateError::ExpiredContext { time, not_after }.into())
        }
        _ => Ok(()),
    }
}

/// A `*` stands for the whole first label.
fn matches(pattern: &str, host: &str) -> bool {
    let host = host.trim_end_matches('.');
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, parent))) => domain.eq_ignore_ascii_case(parent),
        _ => pattern.eq_ignore_ascii_case(host),
    }
}

fn describe(name: &GeneralName) -> Option<String> {
    use std::net::IpAddr;
    match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|ip| ip.to_string())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_wildcard_covers_one_label() {
        assert!(matches("*.Kafka.test", "a.kafka.test") && matches("kafka", "KAFKA."));
        for host in ["kafka.test", "a.b.kafka.test", "a.kafka.test.evil", "akafka.test"] {
            assert!(!matches("*.kafka.test", host), "{host}");
        }
    }
}

//! Words a failed handshake so that it names the cause and the key to look at.

use rustls::{AlertDescription as Alert, CertificateError as Certificate};
use rustls_pki_types::UnixTime;
use x509_parser::time::ASN1Time;

use crate::{Error, Reason};

const TRUST_IT: &str = "its CA must be in ssl.truststore.location or ssl.truststore.certificates";

pub fn explain(error: &rustls::Error) -> Error {
    use rustls::Error::*;
    let message = match error {
        InvalidCertificate(fault) => format!("the broker's certificate {}", certificate(fault)),
        // Older brokers send their alert under the wrong key.
        AlertReceived(
            Alert::BadCertificate
            | Alert::CertificateRequired
            | Alert::CertificateUnknown
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::UnsupportedCertificate
            | Alert::UnknownCA
            | Alert::AccessDenied,
        )
        | DecryptError => format!(
            "the broker refused the client's certificate, or the lack of one ({error}); \
             ssl.keystore.location or ssl.keystore.key must hold a current one that it trusts"
        ),
        AlertReceived(Alert::ProtocolVersion) => {
            "the broker takes none of the TLS versions in ssl.enabled.protocols".to_owned()
        }
        AlertReceived(Alert::HandshakeFailure) => "the broker refused the TLS handshake; it needs \
             a client certificate that it trusts, or shares none of our cipher suites"
            .to_owned(),
        InvalidMessage(_) | InappropriateMessage { .. } | InappropriateHandshakeMessage { .. } => {
            format!(
                "the answer is not valid TLS ({error}); this is another service's port, or an \
                 older broker that refuses our TLS versions, cipher suites or client certificate"
            )
        }
        _ => format!("the TLS handshake failed: {error}"),
    };
    Error::new(Reason::Tls, message)
}

fn certificate(fault: &Certificate) -> String {
    match fault {
        Certificate::UnknownIssuer => format!("comes from an unknown CA; {TRUST_IT}"),
        Certificate::BadSignature => format!(
            "has a bad signature, so it is not the broker's own, or comes from an unknown CA with a \
             trusted one's name; {TRUST_IT}"
        ),
        Certificate::ExpiredContext { not_after, .. } => {
            format!("expired on {}", date(not_after))
        }
        Certificate::NotValidYetContext { not_before, .. } => {
            format!("is not valid before {}", date(not_before))
        }
        Certificate::NotValidForNameContext { expected, presented } => format!(
            "is not valid for the host name {:?}, only for {presented:?}; connect by one of \
             those, or see ssl.endpoint.identification.algorithm",
            expected.to_str()
        ),
        Certificate::Other(other)
            if other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity) =>
        {
            "is a CA's own, and is unknown; put that very certificate in the trust store".to_owned()
        }
        Certificate::UnsupportedSignatureAlgorithmContext { .. }
        | Certificate::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "is signed with an algorithm that is not supported, such as SHA-1 or P-521".to_owned()
        }
        _ => format!("is invalid: {fault}"),
    }
}

fn date(time: &UnixTime) -> String {
    ASN1Time::from_timestamp(time.as_secs() as i64).map(|it| it.to_string()).unwrap_or_default()
}

//! Reads the keys of TLS and SASL.

use super::jaas::Jaas;
use super::key::{class_name, items};
use super::params::{Params, invalid};
use super::read::backoff;
use crate::Result;
use crate::security::sasl::{Bearer, Hash, Login, Sasl};
use crate::security::tls::{Place, Source, Tls, provider};
use crate::security::{Secret, Security};

const TOKEN_PROVIDER: &str = "sasl.oauthbearer.token.provider";
const STORE_KEYS: [&str; 5] = [
    "ssl.truststore.location",
    "ssl.truststore.certificates",
    "ssl.keystore.location",
    "ssl.keystore.key",
    "ssl.keystore.certificate.chain",
];
const NO_KERBEROS: &str = "GSSAPI (Kerberos) is not supported. Set sasl.mechanism to PLAIN, \
                           SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER, or use mutual TLS";
const NO_IAM: &str = "AWS MSK IAM works through OAUTHBEARER. Set sasl.mechanism to that, remove \
                      sasl.jaas.config, and sign the token in sasl.oauthbearer.token.provider";

pub fn security(params: &mut Params) -> Result<Security> {
    let protocol = params.text("security.protocol").to_owned();
    let (uses_tls, uses_sasl) = (protocol.ends_with("SSL"), protocol.starts_with("SASL"));
    for (prefix, used) in [("ssl.", uses_tls), ("sasl.", uses_sasl)] {
        if !used {
            params.warn_of(prefix, &format!("security.protocol is {protocol}"));
        }
    }
    Ok(Security {
        tls: uses_tls.then(|| tls(params)).transpose()?,
        sasl: uses_sasl.then(|| sasl(params)).transpose()?,
    })
}

fn tls(params: &Params) -> Result<Tls> {
    let enabled = |version: &str| {
        items(params.text("ssl.enabled.protocols")).any(|it| it.eq_ignore_ascii_case(version))
    };
    let versions = [
        (&rustls::version::TLS12, enabled("TLSv1.2")),
        (&rustls::version::TLS13, enabled("TLSv1.3") && params.text("ssl.protocol") != "TLSv1.2"),
    ];
    let versions: Vec<_> = versions.iter().filter(|(_, on)| *on).map(|(it, _)| *it).collect();
    if versions.is_empty() {
        return Err(params.malformed("ssl.enabled.protocols").about("no version of TLS is left"));
    }

    // An empty variable must not quietly swap a private CA for every public one. Java refuses too.
    if let Some(key) =
        STORE_KEYS.iter().find(|it| params.is_given(it) && params.text(it).is_empty())
    {
        return Err(invalid(format!(
            "{key} is empty; leave it out, or set it to nil, for no store"
        )));
    }
    let chain = params.optional("ssl.keystore.certificate.chain");
    let inline_identity = match (params.optional("ssl.keystore.key"), chain) {
        (Some(key), Some(chain)) => Some(format!("{key}\n{chain}")),
        (None, None) => None,
        _ => {
            return Err(invalid("ssl.keystore.key and ssl.keystore.certificate.chain go together"));
        }
    };
    let inline_trust = params.optional("ssl.truststore.certificates").map(str::to_owned);
    Ok(Tls {
        trust: source(params, "ssl.truststore", "certificates", inline_trust)?,
        identity: source(params, "ssl.keystore", "key", inline_identity)?,
        key_password: params.optional("ssl.key.password").map(Secret::new),
        verify_host: params.text("ssl.endpoint.identification.algorithm") == "https",
        suites: suites(params, &versions)?,
        versions,
    })
}

fn source(
    params: &Params,
    store: &str,
    inline_key: &str,
    inline: Option<String>,
) -> Result<Option<Source>> {
    let (file_key, inline_key) = (format!("{store}.location"), format!("{store}.{inline_key}"));
    let password = params.optional(&format!("{store}.password")).map(Secret::new);
    let (name, place) = match (params.optional(&file_key), inline) {
        (None, None) if password.is_some() => {
            return Err(invalid(format!("{store}.password is set, but {file_key} is not")));
        }
        (None, None) => return Ok(None),
        (None, Some(pem)) => (inline_key, Place::Inline(Secret::new(pem))),
        // Messages repeat the path, so a key must not pass for one.
        (Some(path), None) if path.contains("-----BEGIN") || path.len() > 1024 => {
            return Err(invalid(format!("{file_key} must be a path; PEM goes in {inline_key}")));
        }
        (Some(path), None) => (format!("{file_key} {path:?}"), Place::File(path.into())),
        (Some(_), Some(_)) => {
            return Err(invalid(format!("set only one of {file_key} and {inline_key}")));
        }
    };
    Ok(Some(Source { name, place, password }))
}

fn suites(
    params: &Params,
    versions: &[&rustls::SupportedProtocolVersion],
) -> Result<Vec<rustls::SupportedCipherSuite>> {
    let mut offered = provider().cipher_suites;
    offered.retain(|suite| versions.contains(&suite.version()));
    let Some(wanted) = params.optional("ssl.cipher.suites") else { return Ok(offered) };
    let iana = |it: &rustls::SupportedCipherSuite| format!("{:?}", it.suite()).replace("13_", "_");
    let find = |name| offered.iter().find(|suite| iana(suite).eq_ignore_ascii_case(name));
    let chosen: Vec<_> = items(wanted).filter_map(find).copied().collect();
    if chosen.is_empty() {
        let names = offered.iter().map(iana).collect::<Vec<_>>().join(", ");
        return Err(invalid(format!("ssl.cipher.suites must name at least one of {names}")));
    }
    Ok(chosen)
}

fn sasl(params: &mut Params) -> Result<Sasl> {
    let jaas = params.optional("sasl.jaas.config").map(str::parse::<Jaas>).transpose()?;
    let module = jaas.as_ref().map(|jaas| class_name(&jaas.module));
    let mechanism = params.text("sasl.mechanism").to_uppercase().replace('_', "-");
    match (mechanism.as_str(), module) {
        ("GSSAPI", _) | (_, Some("Krb5LoginModule")) => Err(invalid(NO_KERBEROS)),
        ("AWS-MSK-IAM", _) | (_, Some("IAMLoginModule")) => Err(invalid(NO_IAM)),
        (_, Some(module)) if !Jaas::MODULES.contains(&module) => Err(invalid(format!(
            "sasl.jaas.config must name one of Kafka's login modules: {}",
            Jaas::MODULES.join(", ")
        ))),
        ("PLAIN", _) => login(params, jaas).map(Sasl::Plain),
        ("SCRAM-SHA-256", _) => login(params, jaas).map(|it| Sasl::Scram(Hash::Sha256, it)),
        ("SCRAM-SHA-512", _) => login(params, jaas).map(|it| Sasl::Scram(Hash::Sha512, it)),
        ("OAUTHBEARER", _) => bearer(params, jaas).map(Sasl::Bearer),
        _ => Err(params.malformed("sasl.mechanism")),
    }
}

fn login(params: &mut Params, jaas: Option<Jaas>) -> Result<Login> {
    params.warn_of("sasl.oauthbearer.", "sasl.mechanism is not OAUTHBEARER");
    let jaas = jaas.unwrap_or_default();
    let field = |name: &str| match (jaas.option(name), params.optional(&format!("sasl.{name}"))) {
        (Some(one), Some(other)) if one != other => {
            Err(invalid(format!("sasl.{name} differs from the {name} in sasl.jaas.config")))
        }
        (one, other) => match one.or(other) {
            None | Some("") => Err(invalid(format!(
                "the login needs a {name}, in sasl.jaas.config or as sasl.{name}"
            ))),
            Some(text) if text.contains('\0') => Err(invalid(format!("the {name} has a NUL byte"))),
            Some(text) => Ok(Secret::new(text)),
        },
    };
    Ok(Login {
        username: field("username")?,
        password: field("password")?,
        delegated: jaas.option("tokenauth").is_some_and(|it| it.eq_ignore_ascii_case("true")),
    })
}

fn bearer(params: &mut Params, jaas: Option<Jaas>) -> Result<Bearer> {
    if !params.is_given(TOKEN_PROVIDER) {
        return Err(invalid(format!(
            "OAUTHBEARER needs {TOKEN_PROVIDER}, a function that returns a token and its expiry"
        )));
    }
    let jaas = jaas.unwrap_or_default();
    let options = jaas.options.iter();
    let mut extensions: Vec<_> = options
        .filter_map(|(name, value)| Some((name.strip_prefix("extension_")?, value.expose())))
        .collect();
    if extensions.len() < jaas.options.len() {
        let line = "OAUTHBEARER reads only the extension_ options of sasl.jaas.config";
        params.warnings.push(line.to_owned());
    }
    for name in ["sasl.username", "sasl.password"] {
        params.warn_of(name, "sasl.mechanism is OAUTHBEARER");
    }
    let listed = items(params.text("sasl.oauthbearer.extensions"));
    extensions.extend(listed.map(|item| item.split_once('=').unwrap_or((item, ""))));

    let factor = params.text("sasl.login.refresh.window.factor").parse().ok();
    Ok(Bearer {
        extensions: extensions.into_iter().map(extension).collect::<Result<_>>()?,
        provider: None,
        timeout: params.duration("sasl.login.read.timeout.ms"),
        backoff: backoff(params, "sasl.login.retry.backoff.ms", "sasl.login.retry.backoff.max.ms"),
        refresh_factor: factor
            .filter(|factor| (0.5..=1.0).contains(factor))
            .ok_or_else(|| params.malformed("sasl.login.refresh.window.factor"))?,
    })
}

/// Follows the grammar of RFC 7628.
fn extension((name, value): (&str, &str)) -> Result<Secret> {
    let (name, value) = (name.trim(), value.trim());
    let letters = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphabetic());
    let printable = !value.is_empty() && value.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if !letters || !printable || name == "auth" {
        return Err(invalid(
            "an OAUTHBEARER extension must be name=value, with a name of letters other than \
             \"auth\" and a value of printable ASCII",
        ));
    }
    Ok(Secret::new(format!("{name}={value}")))
}

//! The messages of a login, and when to repeat it.

mod bearer;
mod scram;

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateResponse, SaslHandshakeResponse};

pub use self::bearer::{Bearer, Token, TokenProvider, TokenReply};
pub use self::scram::Hash;
use super::Secret;
use crate::{Error, Reason, Result, wire};

/// A broker refuses a second re-authentication within a second of the last.
const SHORTEST_SESSION: Duration = Duration::from_millis(1100);

#[derive(Clone, Debug)]
pub enum Sasl {
    Plain(Login),
    Scram(Hash, Login),
    Bearer(Bearer),
}

#[derive(Clone, Debug)]
pub struct Login {
    pub username: Secret,
    pub password: Secret,
    /// Whether these are the id and the HMAC of a delegation token.
    pub delegated: bool,
}

/// A message for the broker, and how to go on from its answer.
pub struct Round {
    pub message: Vec<u8>,
    pub expecting: Expecting,
}

pub enum Expecting {
    Acceptance,
    ScramChallenge(scram::Opening),
    ScramSignature(scram::Proof),
    BearerVerdict,
    /// The broker has said why it refuses, and this round only lets it finish.
    Refusal(Error),
}

impl Sasl {
    pub fn mechanism(&self) -> &'static str {
        match self {
            Self::Plain(_) => "PLAIN",
            Self::Scram(Hash::Sha256, _) => "SCRAM-SHA-256",
            Self::Scram(Hash::Sha512, _) => "SCRAM-SHA-512",
            Self::Bearer(_) => "OAUTHBEARER",
        }
    }

    /// Checks that the broker takes this mechanism.
    pub fn check_handshake(&self, response: &SaslHandshakeResponse) -> Result<()> {
        wire::check(response.error_code).map_err(|code| match code {
            ResponseError::UnsupportedSaslMechanism => refused(format!(
                "this port does not take sasl.mechanism {}, only {}",
                self.mechanism(),
                mechanisms(response)
            )),
            ResponseError::IllegalSaslState => {
                refused("this port takes no login; set security.protocol to PLAINTEXT or SSL")
            }
            _ => code.into(),
        })
    }

    /// `token` is for OAUTHBEARER.
    pub fn first_round(&self, token: Option<&Secret>) -> Result<Round> {
        match (self, token) {
            (Self::Plain(Login { username, password, .. }), _) => {
                let message = format!("\0{}\0{}", username.expose(), password.expose());
                Ok(Round { message: message.into(), expecting: Expecting::Acceptance })
            }
            (Self::Scram(hash, login), _) => Ok(scram::open(*hash, login, scram::nonce()?)),
            (Self::Bearer(bearer), Some(token)) => Ok(bearer.present(token)),
            (Self::Bearer(_), None) => Err(refused("there is no token")),
        }
    }
}

impl Expecting {
    /// Whether [`Expecting::handle`] takes milliseconds.
    pub fn derives_a_key(&self) -> bool {
        matches!(self, Self::ScramChallenge(_))
    }

    /// The next round, or `None` once logged in.
    pub fn handle(self, response: &SaslAuthenticateResponse) -> Result<Option<Round>> {
        let answer = String::from_utf8_lossy(&response.auth_bytes);
        match (self, wire::check(response.error_code)) {
            (Self::Refusal(error), _) => Err(error),
            (_, Err(code)) => {
                let said = response.error_message.as_deref().filter(|it| !it.is_empty());
                let why = said.map_or_else(|| wire::wording(code), str::to_owned);
                Err(refused(format!("the login was refused: {why}")))
            }
            (Self::Acceptance, _) => Ok(None),
            (Self::ScramChallenge(opening), _) => opening.prove(&answer).map(Some),
            (Self::ScramSignature(proof), _) => proof.verify(&answer).map(|()| None),
            (Self::BearerVerdict, _) if answer.is_empty() => Ok(None),
            (Self::BearerVerdict, _) => {
                let error = refused(format!("the OAUTHBEARER token was refused: {answer}"));
                Ok(Some(Round { message: vec![1], expecting: Self::Refusal(error) }))
            }
        }
    }
}

/// Fails if the answer to a handshake for no mechanism shows that the port needs a login.
pub fn check_open(response: &SaslHandshakeResponse) -> Result<()> {
    match wire::check(response.error_code) {
        Err(ResponseError::UnsupportedSaslMechanism) => Err(refused(format!(
            "this port needs a login with {}; set security.protocol to SASL_SSL or SASL_PLAINTEXT",
            mechanisms(response)
        ))),
        _ => Ok(()),
    }
}

/// When to log in again (KIP-368), for a session that began between `asked` and `answered`.
/// Jitter keeps a client's connections from doing so in step.
pub fn renewal(lifetime_ms: i64, asked: Instant, answered: Instant) -> Option<Instant> {
    let lifetime = Duration::from_millis(u64::try_from(lifetime_ms).ok().filter(|&ms| ms > 0)?);
    let due = asked.checked_add(lifetime.mul_f64(0.85 + 0.05 * fastrand::f64()))?;
    Some(due.max(answered + SHORTEST_SESSION))
}

fn mechanisms(response: &SaslHandshakeResponse) -> String {
    response.mechanisms.iter().map(|it| it.as_str()).collect::<Vec<_>>().join(" or ")
}

fn refused(message: impl Into<String>) -> Error {
    Error::new(Reason::Authentication, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_is_renewed_before_it_ends_but_not_twice_a_second() {
        let now = Instant::now();
        let wait = |lifetime_ms| renewal(lifetime_ms, now, now).map(|due| (due - now).as_millis());
        assert_eq!((wait(0), wait(-1), wait(10)), (None, None, Some(1100)));
        assert!((0..100).all(|_| (8500..=9000).contains(&wait(10_000).unwrap())));
        assert!(wait(i64::MAX).is_none_or(|millis| millis > 1 << 40));
    }
}

//! OAUTHBEARER (RFC 7628), with tokens from the user's own code.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Expecting, Round, refused};
use crate::security::Secret;
use crate::{Backoff, Result};

/// A token that claims to last longer is fetched again all the same.
const LONGEST_LIFE: Duration = Duration::from_secs(30 * 86_400);

#[derive(Clone, Debug)]
pub struct Bearer {
    /// Each is `name=value`.
    pub extensions: Vec<Secret>,
    /// A function cannot be parsed from text, so whoever has it sets it afterwards.
    pub provider: Option<TokenProvider>,
    pub timeout: Duration,
    pub backoff: Backoff,
    pub refresh_factor: f64,
}

/// Takes a token and how long it lasts, or what the provider did instead of returning one.
pub type TokenReply = Box<dyn FnOnce(Result<(Secret, Duration), String>) + Send>;

/// Asks for a token within a time limit, without waiting for it.
#[derive(Clone)]
pub struct TokenProvider(pub Arc<dyn Fn(Duration, TokenReply) + Send + Sync>);

impl fmt::Debug for TokenProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TokenProvider")
    }
}

#[derive(Clone, Debug)]
pub struct Token {
    pub value: Secret,
    pub refresh_at: Instant,
    pub expires_at: Instant,
}

impl Bearer {
    /// Checks what the provider answered.
    pub fn admit(&self, answer: Result<(Secret, Duration), String>, now: Instant) -> Result<Token> {
        let fault = |what: &str| refused(format!("sasl.oauthbearer.token.provider {what}"));
        let (value, life) = answer.map_err(|what| fault(&what))?;
        let value = value.expose().trim();
        if value.is_empty() || !value.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(fault("returned a token that is not one word of printable ASCII"));
        }
        if life.is_zero() {
            return Err(fault(
                "returned a token that has expired; its expiry is a DateTime or Unix milliseconds",
            ));
        }
        let life = life.min(LONGEST_LIFE);
        let refresh_at = now + life.mul_f64(self.refresh_factor);
        Ok(Token { value: Secret::new(value), refresh_at, expires_at: now + life })
    }

    pub(super) fn present(&self, token: &Secret) -> Round {
        let extensions: String =
            self.extensions.iter().flat_map(|it| [it.expose(), "\x01"]).collect();
        let message = format!("n,,\x01auth=Bearer {}\x01{extensions}\x01", token.expose());
        Round { message: message.into(), expecting: Expecting::BearerVerdict }
    }
}

//! What a client's connections share in order to be secured: its stores and its tokens.

mod stores;
mod tokens;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kafka_core::Result;
use kafka_core::security::sasl::Sasl;
use kafka_core::security::{Secret, Security};

pub use self::stores::Stores;
use self::tokens::Tokens;
use crate::Reporter;

pub struct Credentials {
    pub stores: Option<Arc<Stores>>,
    tokens: Option<Tokens>,
    snubbed: AtomicBool,
}

impl Credentials {
    /// Reads and starts nothing yet, so any thread may call it.
    pub fn new(security: &Security, reporter: &Reporter) -> Self {
        Self {
            stores: security.tls.clone().map(|tls| Arc::new(Stores::new(tls))),
            tokens: match &security.sasl {
                Some(Sasl::Bearer(bearer)) => Some(Tokens::new(bearer.clone(), reporter.clone())),
                _ => None,
            },
            snubbed: AtomicBool::new(false),
        }
    }

    /// A token that has not expired, if the mechanism takes one.
    pub async fn token(&self) -> Result<Option<Secret>> {
        match &self.tokens {
            Some(tokens) => tokens.current().await.map(Some),
            None => Ok(None),
        }
    }

    /// Notes that a broker refused a login. Its token may have been revoked.
    pub fn refused(&self) {
        if let Some(tokens) = &self.tokens {
            tokens.doubt();
        }
    }

    /// Whether the last connection that closed was hung up on before its first answer, which is
    /// all that a port that needs a login does to a client that offers none.
    pub fn was_snubbed(&self) -> bool {
        self.snubbed.load(Relaxed)
    }

    pub fn set_snubbed(&self, snubbed: bool) {
        self.snubbed.store(snubbed, Relaxed);
    }
}

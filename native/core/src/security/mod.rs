//! TLS and SASL, short of the files, sockets and timers that they need.

pub mod sasl;
mod store;
pub mod tls;

use std::fmt;

#[derive(Clone, Debug, Default)]
pub struct Security {
    pub tls: Option<tls::Tls>,
    pub sasl: Option<sasl::Sasl>,
}

/// Text that must reach no message. Printing it shows nothing of it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

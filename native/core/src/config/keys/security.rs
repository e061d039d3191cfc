//! The keys of TLS and SASL.

use crate::config::key::{Key, refused};

pub const TLS_KEYS: &[Key] = &[refused("security.protocol", &["PLAINTEXT"], "Use PLAINTEXT.")];

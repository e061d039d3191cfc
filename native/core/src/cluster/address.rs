//! A broker's host and port.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Reason};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
}

impl Address {
    /// An address that a broker advertises.
    pub fn from_wire(host: &str, port: i32) -> Option<Self> {
        Some(Self { host: host.to_owned(), port: port.try_into().ok()? })
    }
}

impl FromStr for Address {
    type Err = Error;

    /// Reads `host:port` or `[::1]:port`. Like Java, it passes over a `PLAINTEXT://` in front.
    fn from_str(text: &str) -> Result<Self, Error> {
        let bare = text.split_once("://").map_or(text, |(_, bare)| bare).trim();
        let address = bare.rsplit_once(':').and_then(|(host, port)| {
            let host = host.trim_start_matches('[').trim_end_matches(']');
            let allowed = |letter: char| letter.is_alphanumeric() || "-._:%".contains(letter);
            let port = port.parse().ok().filter(|&port| port != 0)?;
            (!host.is_empty() && host.chars().all(allowed))
                .then(|| Self { host: host.into(), port })
        });
        address.ok_or_else(|| {
            let message = format!(r#"a server must be "host:port" or "[::1]:port", got {text:?}"#);
            Error::new(Reason::InvalidOption, message)
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_type_them() {
        let read = |text: &str| text.parse::<Address>().map(|address| address.to_string()).ok();
        assert_eq!(read(" SSL://kafka-1.example:9093\r\n").unwrap(), "kafka-1.example:9093");
        assert_eq!(read("[::1]:9092").unwrap(), "[::1]:9092");
        for wrong in ["kafka", ":9092", "kafka:0", "kafka:99999", "a:1,b:2", "a b:1"] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }
}

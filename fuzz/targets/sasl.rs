//! A broker's side of a login, one message a line, under each mechanism.

#![no_main]

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_core::security::Secret;
use kafka_core::security::sasl::{self, Bearer, Hash, Login, Sasl};
use kafka_core::{Backoff, wire};
use kafka_protocol::messages::SaslAuthenticateResponse;

/// Longer than any input, so that only a leak can put it in a message.
const SECRET_BYTES: usize = 5000;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    // Such counts are allowed, and would spend the run on deriving keys.
    let counts = text.split([',', '\n']).filter_map(|it| it.strip_prefix("i=")?.parse().ok());
    if counts.into_iter().any(|count: u32| (4097..=1_000_000).contains(&count)) {
        return;
    }
    let secret = Secret::new("s".repeat(SECRET_BYTES));
    let login = Login { username: Secret::new("ann"), password: secret.clone(), delegated: false };
    let bearer = Bearer {
        extensions: Vec::new(),
        provider: None,
        timeout: Duration::ZERO,
        backoff: Backoff { first: Duration::ZERO, max: Duration::ZERO },
        refresh_factor: 0.8,
    };
    log_in(&Sasl::Plain(login.clone()), &secret, &text);
    log_in(&Sasl::Bearer(bearer), &secret, &text);
    let hash = if input.len().is_multiple_of(2) { Hash::Sha256 } else { Hash::Sha512 };
    let accepted = log_in(&Sasl::Scram(hash, login), &secret, &text);
    assert!(!accepted, "a broker that lacks the password passed for one that has it");

    if let Some(&lifetime) = input.first_chunk() {
        let now = Instant::now();
        assert!(sasl::renewal(i64::from_be_bytes(lifetime), now, now).is_none_or(|due| due > now));
    }
});

/// `$` stands for the client's nonce, and a line that starts with `!` is a refusal.
fn log_in(sasl: &Sasl, secret: &Secret, answers: &str) -> bool {
    let mut round = sasl.first_round(Some(secret)).unwrap();
    let first = String::from_utf8(round.message).unwrap();
    let nonce = first.split_once(",r=").map_or("", |(_, nonce)| nonce);
    for (number, answer) in answers.split('\n').enumerate() {
        assert!(number < 2, "the exchange does not end");
        let response = SaslAuthenticateResponse::default();
        let response = match answer.strip_prefix('!') {
            Some(why) => response.with_error_code(58).with_error_message(Some(wire::text(why))),
            None => response.with_auth_bytes(Bytes::from(answer.replace('$', nonce))),
        };
        match round.expecting.handle(&response) {
            Ok(Some(next)) => round = next,
            Ok(None) => return true,
            Err(error) => {
                assert!(!error.message.contains(secret.expose()));
                break;
            }
        }
    }
    false
}

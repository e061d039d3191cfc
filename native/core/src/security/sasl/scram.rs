//! SCRAM (RFC 5802) as Kafka speaks it: no channel binding, and no SASLprep.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use ring::rand::{SystemRandom, generate};
use ring::{digest, hmac, pbkdf2};

use super::{Expecting, Login, Round, refused};
use crate::security::Secret;
use crate::{Error, Result};

/// Fewer would make a recorded login cheap to attack. Kafka itself allows no more than 16,384.
const ITERATIONS: RangeInclusive<u32> = 4096..=1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    Sha256,
    Sha512,
}

/// The state after the client's first message.
pub struct Opening {
    hash: Hash,
    password: Secret,
    nonce: String,
    first_message: String,
}

/// What the broker must sign to show that it knows the password too.
pub struct Proof {
    server_key: hmac::Key,
    transcript: String,
}

pub fn nonce() -> Result<String> {
    let random = generate::<[u8; 24]>(&SystemRandom::new());
    let random = random.map_err(|_| refused("the operating system gave no random numbers"))?;
    Ok(BASE64.encode(random.expose()))
}

pub fn open(hash: Hash, login: &Login, nonce: String) -> Round {
    let name = login.username.expose().replace('=', "=3D").replace(',', "=2C");
    let extension = if login.delegated { ",tokenauth=true" } else { "" };
    let first_message = format!("n={name},r={nonce}{extension}");
    let message = format!("n,,{first_message}").into();
    let opening = Opening { hash, password: login.password.clone(), nonce, first_message };
    Round { message, expecting: Expecting::ScramChallenge(opening) }
}

impl Opening {
    pub fn prove(self, challenge: &str) -> Result<Round> {
        let nonce = attribute(challenge, "r=").filter(|nonce| nonce.starts_with(&self.nonce));
        let nonce = nonce.ok_or_else(|| suspect("does not repeat our nonce"))?;
        let salt = attribute(challenge, "s=").and_then(|salt| BASE64.decode(salt).ok());
        let salt = salt.ok_or_else(|| suspect("has no salt"))?;
        let iterations = attribute(challenge, "i=")
            .and_then(|count| count.parse::<NonZeroU32>().ok())
            .filter(|count| ITERATIONS.contains(&count.get()))
            .ok_or_else(|| suspect(&format!("asks for iterations outside {ITERATIONS:?}")))?;

        let (derivation, mac) = match self.hash {
            Hash::Sha256 => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
            Hash::Sha512 => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
        };
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        pbkdf2::derive(derivation, iterations, &salt, self.password.expose().as_ref(), &mut salted);
        let client_key = sign(&salted, "Client Key");
        let stored_key = digest::digest(mac.digest_algorithm(), client_key.as_ref());

        // `biws` is the header `n,,` in base64.
        let unproven = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{unproven}", self.first_message);
        let signature = sign(stored_key.as_ref(), &transcript);
        let proof = client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b);
        let message = format!("{unproven},p={}", BASE64.encode(proof.collect::<Vec<_>>())).into();
        let server_key = hmac::Key::new(mac, sign(&salted, "Server Key").as_ref());
        Ok(Round {
            message,
            expecting: Expecting::ScramSignature(Proof { server_key, transcript }),
        })
    }
}

impl Proof {
    pub fn verify(self, answer: &str) -> Result<()> {
        if let Some(why) = attribute(answer, "e=") {
            return Err(refused(format!("the login was refused: {why}")));
        }
        let signature = attribute(answer, "v=").and_then(|it| BASE64.decode(it).ok());
        hmac::verify(&self.server_key, self.transcript.as_bytes(), &signature.unwrap_or_default())
            .map_err(|_| suspect("does not prove that it knows the password"))
    }
}

fn attribute<'m>(message: &'m str, prefix: &str) -> Option<&'m str> {
    message.split(',').find_map(|part| part.strip_prefix(prefix))
}

fn suspect(fault: &str) -> Error {
    refused(format!("the broker's SCRAM message {fault}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    // The example of RFC 7677.
    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";

    fn first(username: &str, delegated: bool) -> Round {
        let (username, password) = (Secret::new(username), Secret::new("pencil"));
        open(Hash::Sha256, &Login { username, password, delegated }, NONCE[..20].to_owned())
    }

    fn second(nonce: &str, iterations: u32) -> Result<Round> {
        let Expecting::ScramChallenge(opening) = first("user", false).expecting else { panic!() };
        opening.prove(&format!("r={nonce},s={SALT},i={iterations}"))
    }

    fn finish(answer: &str) -> Result<()> {
        let Expecting::ScramSignature(proof) = second(NONCE, 4096)?.expecting else { panic!() };
        proof.verify(answer)
    }

    #[test]
    fn the_exchange_matches_the_standard() {
        let proof = "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
        let expected = format!("c=biws,r={NONCE},p={proof}");
        assert_eq!(second(NONCE, 4096).unwrap().message, expected.as_bytes());
        assert_eq!(finish("v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="), Ok(()));
        let escaped = b"n,,n=a=3Db=2Cc,r=rOprNGfwEbeRWgbNEkqO,tokenauth=true";
        assert_eq!(first("a=b,c", true).message, escaped);
    }

    #[test]
    fn a_broker_that_does_not_know_the_password_is_refused() {
        for answer in ["", "v=", "v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=", "e=unknown"] {
            assert!(finish(answer).is_err(), "{answer}");
        }
        for (nonce, iterations) in [("another", 4096), (NONCE, 4095), (NONCE, u32::MAX)] {
            assert!(second(nonce, iterations).is_err());
        }
    }
}

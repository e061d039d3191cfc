//! Java's own store format.

use bytes::Buf;
use pkcs8::der::Decode;
use pkcs12::pbe_params::EncryptedPrivateKeyInfo;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};

use super::encrypted::WRONG_KEY_PASSWORD;
use super::{Passwords, Store, WRONG_PASSWORD, pkcs8_key};

const DAMAGED: &str = "it is a JKS store that is damaged or cut short";
const KEY_ENTRY: u32 = 1;
const CERTIFICATE_ENTRY: u32 = 2;

pub fn read(bytes: &[u8], passwords: Passwords) -> Result<Store, String> {
    let (body, checksum) = bytes.split_last_chunk::<SHA1_OUTPUT_LEN>().ok_or(DAMAGED)?;
    let (mut store, protected_keys) = entries(body).ok_or(DAMAGED)?;
    // As in Java, a store that is opened without a password is not checked.
    if passwords.store.is_some_and(|it| salted(it, &[b"Mighty Aphrodite", body]) != checksum) {
        return Err(WRONG_PASSWORD.into());
    }
    if let Some(password) = passwords.key {
        for protected in protected_keys {
            store.keys.push(pkcs8_key(recover(protected, password).ok_or(WRONG_KEY_PASSWORD)?));
        }
    }
    Ok(store)
}

fn entries(body: &[u8]) -> Option<(Store, Vec<&[u8]>)> {
    let mut reader = Reader(body.get(4..)?);
    let names_types = reader.number()? == 2;
    let (mut store, mut keys) = (Store::default(), Vec::new());
    for _ in 0..reader.number()? {
        let tag = reader.number()?;
        let (_alias, _created) = (reader.text()?, reader.take(8)?);
        let certificates = match tag {
            KEY_ENTRY => {
                keys.push(reader.bytes()?);
                reader.number()?
            }
            CERTIFICATE_ENTRY => 1,
            _ => return None,
        };
        for place in 0..certificates {
            if names_types {
                reader.text()?;
            }
            store.add(reader.bytes()?, place == 0);
        }
    }
    Some((store, keys))
}

/// A key is kept as a salt, its bytes masked by a chain of digests, and a digest of the whole.
fn recover(protected: &[u8], password: &str) -> Option<Vec<u8>> {
    let info = EncryptedPrivateKeyInfo::from_der(protected).ok()?;
    let (salt, rest) = info.encrypted_data.as_bytes().split_first_chunk::<SHA1_OUTPUT_LEN>()?;
    let (masked, checksum) = rest.split_last_chunk::<SHA1_OUTPUT_LEN>()?;
    let blocks = std::iter::successors(Some(salt.to_vec()), |last| Some(salted(password, &[last])));
    let key: Vec<_> = masked.iter().zip(blocks.skip(1).flatten()).map(|(a, b)| a ^ b).collect();
    (salted(password, &[&key]) == checksum).then_some(key)
}

fn salted(password: &str, parts: &[&[u8]]) -> Vec<u8> {
    let mut input: Vec<_> = password.encode_utf16().flat_map(u16::to_be_bytes).collect();
    input.extend(parts.concat());
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &input).as_ref().to_vec()
}

struct Reader<'b>(&'b [u8]);

impl<'b> Reader<'b> {
    fn take(&mut self, length: usize) -> Option<&'b [u8]> {
        self.0.split_off(..length)
    }

    fn number(&mut self) -> Option<u32> {
        self.0.try_get_u32().ok()
    }

    fn text(&mut self) -> Option<&'b [u8]> {
        self.0.try_get_u16().ok().and_then(|length| self.take(length.into()))
    }

    fn bytes(&mut self) -> Option<&'b [u8]> {
        self.number().and_then(|length| self.take(length as usize))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lying_counts_and_lengths_are_refused() {
        let head = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2, 0xff, 0xff, 0xff, 0xff, 0, 0, 0, 1];
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut bytes = head[..rng.usize(4..=head.len())].to_vec();
            if bytes.len() == head.len() {
                bytes.extend((0..rng.usize(..200)).filter_map(|_| rng.choice([0, 0, 0, 1, 255])));
            }
            let outcome = read(&bytes, Passwords { store: None, key: Some("") });
            assert_eq!(outcome.err().as_deref(), Some(DAMAGED), "seed {seed}");
        }
    }
}

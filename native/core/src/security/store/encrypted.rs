//! Decrypts the private keys of PEM files.

use aes::{Aes128, Aes192, Aes256};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit};
use des::TdesEde3;
use md5::{Digest, Md5};
use pkcs8::der::Decode;
use pkcs8::pkcs5::pbes2::Kdf;
use pkcs8::{EncryptedPrivateKeyInfoRef, PrivateKeyInfoRef};
use pkcs12::PKCS_12_PBE_WITH_SHAAND3_KEY_TRIPLE_DES_CBC as SHA1_3DES;
use pkcs12::kdf::{Pkcs12KeyType, derive_key_utf8};
use pkcs12::pbe_params::{EncryptedPrivateKeyInfo, Pkcs12PbeParams};
use sha1::Sha1;

pub const WRONG_KEY_PASSWORD: &str = "the key's password (ssl.key.password) is wrong or missing";
const UNSUPPORTED: &str =
    "the key's encryption is not supported; convert it with openssl pkcs8 -topk8 -v2 aes-256-cbc";

/// Far above any tool's default, and a few seconds of work.
const MAX_ITERATIONS: u32 = 5_000_000;
/// In blocks of 128 bytes. OpenSSL's own limit is an eighth of this.
const MAX_SCRYPT_BLOCKS: u64 = 1 << 21;

/// An `ENCRYPTED PRIVATE KEY`.
pub fn pkcs8(der: &[u8], password: &str) -> Result<Vec<u8>, &'static str> {
    let info = EncryptedPrivateKeyInfo::from_der(der).map_err(|_| UNSUPPORTED)?;
    let key = match info.encryption_algorithm.oid {
        SHA1_3DES => sha1_3des(&info, password)?,
        _ => pbes2(der, password)?,
    };
    // One wrong password in 256 leaves valid padding.
    key.filter(|key| PrivateKeyInfoRef::from_der(key).is_ok()).ok_or(WRONG_KEY_PASSWORD)
}

fn pbes2(der: &[u8], password: &str) -> Result<Option<Vec<u8>>, &'static str> {
    let info = EncryptedPrivateKeyInfoRef::from_der(der).map_err(|_| UNSUPPORTED)?;
    let affordable = match info.encryption_algorithm.pbes2().map(|it| &it.kdf) {
        Some(Kdf::Pbkdf2(it)) => it.iteration_count <= MAX_ITERATIONS,
        Some(Kdf::Scrypt(it)) => {
            let lanes = u64::from(it.block_size) * u64::from(it.parallelization);
            it.cost_parameter.saturating_mul(lanes) <= MAX_SCRYPT_BLOCKS
        }
        _ => false,
    };
    if !affordable {
        return Err(UNSUPPORTED);
    }
    Ok(info.decrypt(password).ok().map(|key| key.as_bytes().to_vec()))
}

/// The scheme that Java reads, and so the one that Kafka's users have.
fn sha1_3des(
    info: &EncryptedPrivateKeyInfo,
    password: &str,
) -> Result<Option<Vec<u8>>, &'static str> {
    let parameters = info.encryption_algorithm.parameters.as_ref();
    let Pkcs12PbeParams { salt, iterations } =
        parameters.and_then(|it| it.decode_as().ok()).ok_or(UNSUPPORTED)?;
    if !(1..=MAX_ITERATIONS as i32).contains(&iterations) {
        return Err(UNSUPPORTED);
    }
    let derive = |purpose, length| {
        derive_key_utf8::<Sha1>(password, salt.as_bytes(), purpose, iterations, length).ok()
    };
    let secrets = derive(Pkcs12KeyType::EncryptionKey, 24).zip(derive(Pkcs12KeyType::Iv, 8));
    Ok(secrets.and_then(|(key, iv)| cbc::<TdesEde3>(&key, &iv, info.encrypted_data.as_bytes())))
}

/// A key with a `DEK-Info` header, which names the cipher and its IV.
pub fn traditional(
    data: &[u8],
    cipher: &str,
    iv: &str,
    password: &str,
) -> Result<Vec<u8>, &'static str> {
    let iv = hex::decode(iv).map_err(|_| UNSUPPORTED)?;
    let salted = [password.as_bytes(), iv.get(..8).ok_or(UNSUPPORTED)?].concat();
    let first = Md5::digest(&salted);
    let key = [first, Md5::digest([&first[..], &salted].concat())].concat();
    let plain = match cipher {
        "AES-128-CBC" => cbc::<Aes128>(&key[..16], &iv, data),
        "AES-192-CBC" => cbc::<Aes192>(&key[..24], &iv, data),
        "AES-256-CBC" => cbc::<Aes256>(&key, &iv, data),
        "DES-EDE3-CBC" => cbc::<TdesEde3>(&key[..24], &iv, data),
        _ => return Err(UNSUPPORTED),
    };
    plain.ok_or(WRONG_KEY_PASSWORD)
}

fn cbc<C: BlockCipherDecrypt + KeyInit>(key: &[u8], iv: &[u8], data: &[u8]) -> Option<Vec<u8>> {
    cbc::Decryptor::<C>::new_from_slices(key, iv).ok()?.decrypt_padded_vec::<Pkcs7>(data).ok()
}

//! The values of `secret=`: passwords that only one cluster can read, and only for one user.
//!
//! A value is `v1:` and then, in URL-safe base64, a random nonce and the password sealed with
//! AES-256-GCM. The user's name is the associated data.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use super::invalid;
use crate::error::Result;

pub(super) const PREFIX: &str = "v1:";

fn cipher(key: &[u8; 32]) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).expect("AES-256 takes 32 bytes"))
}

pub fn encrypt(key: &[u8; 32], user: &str, password: &str) -> String {
    let nonce: [u8; NONCE_LEN] = rand::random();
    let mut sealed = password.as_bytes().to_vec();
    cipher(key)
        .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(user), &mut sealed)
        .expect("a password is shorter than 64 GB");
    format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode([&nonce[..], &sealed].concat()))
}

pub fn decrypt(key: &[u8; 32], user: &str, secret: &str) -> Result<String> {
    let open = || {
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(secret.strip_prefix(PREFIX)?).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut()?;
        let password = cipher(key).open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(user), sealed).ok()?;
        String::from_utf8(password.to_vec()).ok()
    };
    open().ok_or_else(|| {
        invalid("parameter \"secret\" was not encrypted by this cluster for this user").with_hint(
            "Make it with CALL SYS.ENCRYPT_PASSWORD('user', 'password'), with the user spelled as in the parameters, \
             or '' if they name none.",
        )
    })
}

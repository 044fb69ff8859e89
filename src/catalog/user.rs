//! What `CREATE USER` defines. The password itself is never kept.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use pgwire::api::auth::sasl::scram::gen_salted_password;
use ring::hmac;
use serde::{Deserialize, Serialize};

use crate::error::{Code, Error, Result};
use crate::sql::Role;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub role: Role,
    pub verifier: Verifier,
}

impl User {
    /// `password` may be the `SCRAM-SHA-256$…` text that psql's `\password` sends in its place.
    pub fn new(name: &str, role: Role, password: &str) -> Result<User> {
        Ok(User { name: name.into(), role, verifier: Verifier::new(password)? })
    }

    pub fn set_password(&mut self, password: &str) -> Result<()> {
        self.verifier = Verifier::new(password)?;
        Ok(())
    }

    /// Hashes for a few milliseconds.
    pub fn verify_password(&self, password: &str) -> bool {
        let Verifier { iterations, salt, server_key, .. } = &self.verifier;
        gen_salted_password(password, salt, *iterations as usize).is_ok_and(|salted| {
            hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, &salted), b"Server Key", server_key).is_ok()
        })
    }
}

/// What SCRAM-SHA-256 needs to check a password (RFC 5802).
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Verifier {
    pub iterations: u32,
    pub salt: Vec<u8>,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

impl Verifier {
    fn new(password: &str) -> Result<Verifier> {
        if password.is_empty() {
            return Err(Error::new(Code::INVALID_PARAMETER, "a password cannot be empty"));
        }
        let hash = || Verifier::parse(&postgres_protocol::password::scram_sha_256(password.as_bytes()));
        Ok(Verifier::parse(password).or_else(hash).expect("a fresh verifier has PostgreSQL's form"))
    }

    fn parse(text: &str) -> Option<Verifier> {
        let (parameters, keys) = text.strip_prefix("SCRAM-SHA-256$")?.split_once('$')?;
        let ((iterations, salt), (stored_key, server_key)) = (parameters.split_once(':')?, keys.split_once(':')?);
        let key = |text| BASE64_STANDARD.decode(text).ok().filter(|key| key.len() == 32);
        Some(Verifier {
            iterations: iterations.parse().ok().filter(|&iterations| iterations > 0)?,
            salt: BASE64_STANDARD.decode(salt).ok()?,
            stored_key: key(stored_key)?,
            server_key: key(server_key)?,
        })
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").finish_non_exhaustive()
    }
}

//! Signatures as Standard Webhooks has them: an HMAC of `id.timestamp.body`.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use ring::hmac;

pub struct Signer(Vec<hmac::Key>);

impl Signer {
    /// Takes secrets in base64, usually after `whsec_`. There are several while one replaces another.
    pub fn parse(secrets: &str) -> Option<Signer> {
        let key = |secret: &str| {
            let bytes = STANDARD_NO_PAD.decode(secret.trim_start_matches("whsec_").trim_end_matches('=')).ok()?;
            (!bytes.is_empty()).then(|| hmac::Key::new(hmac::HMAC_SHA256, &bytes))
        };
        secrets.split_whitespace().map(key).collect::<Option<_>>().map(Signer)
    }

    pub fn sign(&self, id: &str, timestamp: i64, body: &[u8]) -> String {
        let signatures = self.0.iter().map(|key| {
            let mut context = hmac::Context::with_key(key);
            context.update(format!("{id}.{timestamp}.").as_bytes());
            context.update(body);
            format!("v1,{}", STANDARD.encode(context.sign()))
        });
        signatures.collect::<Vec<_>>().join(" ")
    }
}

//! Whom an outbound TLS connection trusts, and how it proves itself.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use ring::digest;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::{Url, invalid};
use crate::error::{Error, Result};

/// What is checked of the server's certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Verify {
    /// The connection is only encrypted.
    Nothing,
    /// A trusted authority signed it.
    Authority,
    /// A trusted authority signed it for this host.
    #[default]
    Full,
}

/// The default verifies in full, against the system's authorities. All files are PEM.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    pub verify: Verify,
    /// Further authorities.
    pub roots: Option<PathBuf>,
    /// Trust `roots` alone, as database clients do.
    pub only_roots: bool,
    pub certificate: Option<PathBuf>,
    /// Without it, the key is looked for in `certificate`.
    pub key: Option<PathBuf>,
}

impl Tls {
    /// Takes `sslrootcert`, `sslcert` and `sslkey`, or MySQL's names for them, from a database's URL.
    pub fn from_url(url: &mut Url, verify: Verify) -> Result<Tls> {
        let given = url.take(&["sslrootcert", "ssl-ca", "ssl_ca", "serverSslCert"]);
        // As in libpq and the mysql client, naming an authority is asking for it to be checked.
        let verify = match (verify, given.as_deref()) {
            (_, Some("system")) => Verify::Full,
            (Verify::Nothing, Some(_)) => Verify::Authority,
            (Verify::Authority, None) => {
                return Err(invalid("verify-ca needs the authority's certificate")
                    .with_hint("Add sslrootcert=/path/to/root.crt to the URL, or use verify-full."));
            }
            _ => verify,
        };
        let roots = given.filter(|path| path != "system").map(PathBuf::from);
        let certificate = url.take(&["sslcert", "ssl-cert", "ssl_cert"]).map(PathBuf::from);
        let key = url.take(&["sslkey", "ssl-key", "ssl_key"]).map(PathBuf::from);
        if key.is_some() && certificate.is_none() {
            return Err(invalid("the URL has sslkey without sslcert"));
        }
        Ok(Tls { verify, only_roots: roots.is_some(), roots, certificate, key })
    }

    /// Reads the files, so make one for each connection or run.
    pub fn client_config(&self) -> Result<ClientConfig> {
        let provider = Arc::new(provider());
        let trusted = if self.verify == Verify::Nothing { Vec::new() } else { self.authorities()? };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let algorithms = provider.signature_verification_algorithms;
        let unusable = |cause: rustls::Error| invalid(format!("cannot set up TLS: {cause}"));
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { verify: self.verify, trusted, roots, algorithms }));
        let Some((certificate, key)) = self.identity() else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_slice(&read(key)?)
            .map_err(|_| invalid(format!("{} holds no unencrypted private key in PEM form", key.display())))?;
        builder.with_client_auth_cert(certificates(certificate)?, key).map_err(unusable)
    }

    /// The files of the client's certificate and key.
    pub fn identity(&self) -> Option<(&Path, &Path)> {
        self.certificate.as_deref().map(|certificate| (certificate, self.key.as_deref().unwrap_or(certificate)))
    }

    pub(super) fn authorities(&self) -> Result<Vec<CertificateDer<'static>>> {
        static SYSTEM: LazyLock<Vec<CertificateDer>> = LazyLock::new(|| rustls_native_certs::load_native_certs().certs);
        let mut authorities = self.roots.as_deref().map_or(Ok(Vec::new()), certificates)?;
        if !self.only_roots {
            authorities.extend_from_slice(&SYSTEM);
        }
        Ok(authorities)
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with only a C compiler")]
pub fn provider() -> CryptoProvider {
    crypto::ring::default_provider()
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).map_err(|cause| Error::io(path, cause))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(path)?).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| invalid(format!("{} holds no certificate in PEM form", path.display())))
}

/// The channel binding of RFC 5929: the certificate's digest, by the hash that its signature uses.
pub(super) fn server_end_point(certificate: &[u8]) -> Option<Vec<u8>> {
    let (fields, _) = split_der(certificate)?;
    let (_, after_signed_part) = split_der(fields)?;
    let (algorithm, _) = split_der(split_der(after_signed_part)?.0)?;
    let rsa = algorithm.strip_prefix(b"\x2a\x86\x48\x86\xf7\x0d\x01\x01");
    let ecdsa = algorithm.strip_prefix(b"\x2a\x86\x48\xce\x3d\x04\x03");
    let hash = match (rsa, ecdsa) {
        (Some([5 | 11]), _) | (_, Some([2])) => &digest::SHA256,
        (Some([12]), _) | (_, Some([3])) => &digest::SHA384,
        (Some([13]), _) | (_, Some([4])) => &digest::SHA512,
        _ => return None,
    };
    Some(digest::digest(hash, certificate).as_ref().to_vec())
}

/// The contents of the first DER value, and what follows it.
fn split_der(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let ([_tag, first], rest) = bytes.split_first_chunk()?;
    let Some(digits) = first.checked_sub(0x80) else { return rest.split_at_checked(usize::from(*first)) };
    let (length, rest) = rest.split_at_checked(usize::from(digits))?;
    rest.split_at_checked(length.iter().fold(0, |length, digit| length << 8 | usize::from(*digit)))
}

#[derive(Debug)]
struct Verifier {
    verify: Verify,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.verify != Verify::Nothing {
            let parsed = ParsedCertificate::try_from(certificate)?;
            match verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            ) {
                // `openssl req -x509` marks a self-signed certificate as an authority's, which is refused
                // for a server, after its dates have passed the check. It will do if it is itself trusted.
                Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                    if self.trusted.contains(certificate) => {}
                outcome => outcome?,
            }
            if self.verify == Verify::Full {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

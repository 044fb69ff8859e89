//! The server's certificate, for TLS and for binding a login to it.

use std::path::Path;
use std::sync::Arc;

use pgwire::api::auth::sasl::scram::ScramServerAuth;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::connect::tls;
use crate::error::{Code, Error, Result};

pub struct Tls {
    config: rustls::ServerConfig,
    pub(super) acceptor: TlsAcceptor,
    pub(super) scram: ScramServerAuth,
}

impl Tls {
    pub fn load(certificate_file: &Path, key_file: &Path) -> Result<Tls> {
        let (certificates, key) = (tls::read(certificate_file)?, tls::read(key_file)?);
        let bad_certificate = || unusable(certificate_file, "it holds no certificate in PEM form");
        let mut scram = ScramServerAuth::new();
        scram.configure_certificate(&certificates).map_err(|_| bad_certificate())?;
        let chain =
            CertificateDer::pem_slice_iter(&certificates).collect::<Result<_, _>>().map_err(|_| bad_certificate())?;
        let key = PrivateKeyDer::from_pem_slice(&key)
            .map_err(|_| unusable(key_file, "it holds no unencrypted private key in PEM form"))?;
        let builder = rustls::ServerConfig::builder_with_provider(tls::provider().into());
        let config = builder
            .with_safe_default_protocol_versions()
            .expect("ring has them")
            .with_no_client_auth()
            .with_single_cert(chain, key);
        let config =
            config.map_err(|cause| unusable(key_file, &format!("it does not go with the certificate ({cause})")))?;
        Ok(Tls { acceptor: acceptor(&config, b"postgresql"), config, scram })
    }

    /// The same certificate, for the monitoring pages.
    pub fn https(&self) -> TlsAcceptor {
        acceptor(&self.config, b"http/1.1")
    }
}

fn acceptor(config: &rustls::ServerConfig, protocol: &[u8]) -> TlsAcceptor {
    let mut config = config.clone();
    config.alpn_protocols = vec![protocol.into()];
    Arc::new(config).into()
}

fn unusable(path: &Path, cause: &str) -> Error {
    Error::new(Code::INVALID_PARAMETER, format!("cannot use {} for TLS: {cause}", path.display()))
}

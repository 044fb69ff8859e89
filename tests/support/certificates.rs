//! Certificates for `localhost`, in PEM files with their keys beside them.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// `root.crt` signed `server.crt` and `client.crt`. `stranger.crt` signed only itself.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn issue() -> Certificates {
        let directory = TempDir::new().unwrap();
        fs::set_permissions(&directory, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        let described = |name: &str, is_ca| {
            let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            params.is_ca = is_ca;
            params
        };
        let write = |name: &str, certificate: String, key: &KeyPair| {
            fs::write(directory.path().join(format!("{name}.crt")), certificate).unwrap();
            fs::write(directory.path().join(format!("{name}.key")), key.serialize_pem()).unwrap();
        };
        let [root, _] = ["root", "stranger"].map(|name| {
            let params = described(name, IsCa::Ca(BasicConstraints::Unconstrained));
            let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
            write(name, issuer.pem(), issuer.key());
            issuer
        });
        for name in ["server", "client"] {
            let key = KeyPair::generate().unwrap();
            write(name, described(name, IsCa::NoCa).signed_by(&key, &root).unwrap().pem(), &key);
        }
        Certificates(directory)
    }

    /// Puts the directory in the place of each `~`.
    pub fn fill(&self, text: &str) -> String {
        text.replace('~', self.0.path().to_str().unwrap())
    }
}

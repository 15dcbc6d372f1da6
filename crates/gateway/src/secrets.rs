//! The user's own token and certificate. They are read for each use, so a Secret that changes or appears is noticed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hyper::header::{AUTHORIZATION, HeaderMap};
use tidepool_wire::key::{digest, is_same};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use crate::keys::bearer;

#[derive(clap::Args, Default)]
pub struct Secrets {
    /// A file with the token that Connect's callers must present
    #[arg(long, value_name = "FILE")]
    token: Option<PathBuf>,
    /// A folder with tls.crt and tls.key, with which Connect's port speaks TLS
    #[arg(long, value_name = "DIR")]
    tls: Option<PathBuf>,
}

impl Secrets {
    pub fn fault(&self) -> Option<String> {
        let token = self.token.as_deref().and_then(|file| token(file).err());
        token.or_else(|| self.acceptor().err()).map(|error| format!("{error:#}"))
    }

    /// Whether the caller has the user's token or the `generated` one, or there is neither.
    pub fn admits(&self, headers: &HeaderMap, generated: Option<&str>) -> Result<bool> {
        let is_given = |token: &str| bearer(headers).is_some_and(|given| is_same(given, token));
        match (&self.token, generated) {
            (_, Some(generated)) if is_given(generated) => Ok(true),
            (Some(file), _) => Ok(is_given(&token(file)?.0)),
            (None, generated) => Ok(generated.is_none()),
        }
    }

    /// Gives a call the server's token. That is the digest of the user's file, which a shell can make whatever the
    /// file's encoding, or else of the `generated` token.
    pub fn authorize(&self, headers: &mut HeaderMap, generated: Option<&str>) -> Result<()> {
        let digest = match (&self.token, generated) {
            (Some(file), _) => token(file)?.1,
            (None, Some(generated)) => digest(generated),
            (None, None) => return Ok(()),
        };
        headers.insert(AUTHORIZATION, format!("Bearer {digest}").parse()?);
        Ok(())
    }

    pub fn acceptor(&self) -> Result<Option<TlsAcceptor>> {
        let load = |folder: &PathBuf| -> Result<_> {
            let read = |name| std::fs::read(folder.join(name)).map(|bytes| text(&bytes));
            let chain = read("tls.crt")?;
            let key = read("tls.key")?;
            let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>()?;
            let mut config = ServerConfig::builder_with_provider(cryptography().into())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?;
            config.alpn_protocols = vec![b"h2".into()];
            Ok(Arc::new(config).into())
        };
        let acceptor = self.tls.as_ref().map(load).transpose();
        acceptor.context("spec.connect.tlsSecretRef: make that Secret, with a certificate in tls.crt and its key in tls.key")
    }
}

#[expect(deprecated, reason = "it lacks post-quantum key exchange, but is the one that kube links")]
pub fn cryptography() -> crypto::CryptoProvider {
    crypto::ring::default_provider()
}

fn text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into()
}

/// The callers' token, and the server's.
fn token(file: &Path) -> Result<(String, String)> {
    let bytes =
        std::fs::read(file).context("spec.connect.tokenSecretRef: make that Secret, with that key")?;
    let token = text(&bytes).trim().to_owned();
    ensure!(
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "spec.connect.tokenSecretRef: a token is one word of ASCII, such as `openssl rand -hex 32` prints"
    );
    Ok((token, digest(bytes)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(file: &[u8], header: Option<&str>) -> Option<bool> {
        let path = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&path, file).unwrap();
        let headers = HeaderMap::from_iter(header.map(|value| (AUTHORIZATION, value.parse().unwrap())));
        Secrets { token: Some(path.path().into()), tls: None }.admits(&headers, None).ok()
    }

    #[test]
    fn a_token_is_read_however_it_was_saved_and_an_empty_one_admits_nobody() {
        for file in [&b"abc"[..], b"abc\n", b"\xef\xbb\xbfabc\r\n", b"\xff\xfea\0b\0c\0\r\0\n\0"] {
            assert_eq!(admits(file, Some("Bearer abc")), Some(true));
            for wrong in [
                None,
                Some("abc"),
                Some("Bearer ab"),
                Some("Bearer abcd"),
                Some("Basic abc"),
                Some("Bearer "),
            ] {
                assert_eq!(admits(file, wrong), Some(false), "{wrong:?}");
            }
        }
        assert_eq!(admits(b"\n", Some("Bearer ")), None);
    }
}

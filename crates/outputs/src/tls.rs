//! TLS: the certificates that a client trusts, and the crypto provider that clients and servers share.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use report::{Context, Error, Kind, Result, ensure};
use rustls::crypto::CryptoProvider;
pub use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use ureq::tls::{Certificate, RootCerts, TlsConfig, TlsProvider};

/// The start of 2026. A clock that reads an earlier time has not been set.
const LONG_AGO: Duration = Duration::from_secs(1_767_225_600);

/// Parses the certificates in `pem`, and fails if there are none. Error messages call the data `name`.
pub fn certificates(pem: &[u8], name: &str) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    let all = read.context(Kind::Input, format_args!("cannot read {name}"))?;
    ensure!(!all.is_empty(), Input, "{name} holds no certificate in PEM");
    Ok(all)
}

/// The certificates to trust: those in `ca_file`, or else the system's.
pub fn roots(ca_file: Option<&Path>) -> Result<Vec<CertificateDer<'static>>> {
    let Some(path) = ca_file else { return Ok(rustls_native_certs::load_native_certs().certs) };
    let name = format!("the `ca_file` `{}`", path.display());
    certificates(&std::fs::read(path).context(Kind::Input, format_args!("cannot read {name}"))?, &name)
}

/// The rustls crypto provider for all connections.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but keeps the runner small and quick to cross-compile"
)]
pub fn cryptography() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// The TLS settings of an HTTP client that trusts `roots`. With `None`, certificates are not verified at all.
pub fn for_http(roots: Option<&[CertificateDer]>) -> TlsConfig {
    let trusted = roots.unwrap_or_default().iter().map(|root| Certificate::from_der(root).to_owned());
    TlsConfig::builder()
        .provider(TlsProvider::Rustls)
        .unversioned_rustls_crypto_provider(cryptography())
        .root_certs(RootCerts::from(trusted))
        .disable_verification(roots.is_none())
        .build()
}

/// Whether a clock that reads `since_1970` has been set. A Jetson with no battery starts in the past.
pub fn is_set(since_1970: Duration) -> bool {
    since_1970 > LONG_AGO
}

/// Adds a hint to `error` if rustls refused a server's certificate.
pub fn explained(error: Error) -> Error {
    if !error.message.contains("certificate") {
        error
    } else if SystemTime::UNIX_EPOCH.elapsed().is_ok_and(is_set) {
        error.or_hint("if the server's certificate is from your own authority, name that with `--ca-file`")
    } else {
        error.hint(
            "this machine's clock is not set, and TLS needs it: run `sudo timedatectl set-ntp true`, \
             or `sudo date -s 'YYYY-MM-DD HH:MM'` with today's date",
        )
    }
}

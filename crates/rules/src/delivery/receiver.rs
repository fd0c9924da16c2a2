//! What every kind of output has.

use std::path::Path;
use std::time::Duration;

use report::{Context, Kind, Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// How long a receiver may take to connect, or to confirm one event.
pub const PATIENCE: Duration = Duration::from_secs(15);

/// A connection to an output.
pub trait Receiver {
    /// Sends one event, and waits until the receiver has confirmed it.
    fn send(&mut self, event: &str) -> Result<()>;

    /// Fails if the connection has been lost while there was nothing to send.
    fn check(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The certificates to trust: those in `ca_file`, or else the system's.
pub fn roots(ca_file: Option<&Path>) -> Result<Vec<CertificateDer<'static>>> {
    let Some(path) = ca_file else { return Ok(rustls_native_certs::load_native_certs().certs) };
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let roots = read.context(Kind::Input, format_args!("cannot read the `ca_file` `{}`", path.display()))?;
    ensure!(!roots.is_empty(), Input, "the `ca_file` `{}` holds no certificate in PEM", path.display());
    Ok(roots)
}

/// The cryptography of TLS.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but keeps the runner small and quick to cross-compile"
)]
pub fn cryptography() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

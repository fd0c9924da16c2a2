//! The server's TLS certificate and key: the user's, or a self-signed pair that the board makes.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use outputs::tls::{certificates, cryptography};
use release::store::Store;
use report::{Context, Kind, Result, error, unwritable};
use sha2::{Digest, Sha256};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

/// The files of a certificate chain and of its key.
pub struct Identity {
    chain: PathBuf,
    key: PathBuf,
}

/// The one file that holds the board's own certificate and key.
fn own_file(store: &Store) -> PathBuf {
    store.root().join("tls.pem")
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(&fs_err::read(path)?).map_err(|_| {
        error!(Input, "`{}` holds no private key in PEM", path.display())
            .hint("a key with a passphrase cannot serve")
    })
}

/// Makes a certificate that is valid from 1975 on and never ends, so that no clock matters.
fn make(path: &Path) -> Result<()> {
    let names = [rustix::system::uname().nodename().to_string_lossy().into_owned(), "localhost".into()];
    let names: Vec<String> = names.into_iter().filter(|name| name.is_ascii()).collect();
    let made =
        rcgen::generate_simple_self_signed(names).context(Kind::Failed, "cannot make a certificate")?;
    let folder = path.parent().expect("it is in the store");
    let write = || {
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all((made.cert.pem() + &made.signing_key.serialize_pem()).as_bytes())?;
        file.as_file().sync_all()?;
        // If two servers start at once, both use the certificate of the one that wrote first.
        file.persist_noclobber(path)
            .map(drop)
            .or_else(|cause| if path.exists() { Ok(()) } else { Err(cause.error) })
    };
    write().map_err(|cause| unwritable(path, cause))
}

impl Identity {
    /// The `given` files of a certificate chain and its key, or else the board's own pair, which is made if need be.
    pub fn find(store: &Store, given: Option<(PathBuf, PathBuf)>) -> Result<Self> {
        if given.is_none() && !own_file(store).exists() {
            make(&own_file(store))?;
        }
        let (chain, key) = given.unwrap_or_else(|| (own_file(store), own_file(store)));
        Ok(Self { chain, key })
    }

    /// The hash of the public half of the user's `key` or of the board's own, as curl's `--pinnedpubkey` takes it.
    /// `None` if the key cannot be read.
    pub fn pin(store: &Store, key: Option<&Path>) -> Option<String> {
        let key = cryptography()
            .key_provider
            .load_private_key(read_key(key.unwrap_or(&own_file(store))).ok()?)
            .ok()?;
        Some(format!("sha256//{}", BASE64_STANDARD.encode(Sha256::digest(key.public_key()?))))
    }

    /// The server's side of TLS.
    pub fn acceptor(&self) -> Result<TlsAcceptor> {
        let name = format!("`{}`", self.chain.display());
        let chain = certificates(&fs_err::read(&self.chain)?, &name)?;
        let key = read_key(&self.key)?;
        let versions =
            ServerConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions();
        let settings =
            versions.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        let settings = settings.context(
            Kind::Input,
            format_args!("cannot serve {name} with the key `{}`", self.key.display()),
        )?;
        Ok(Arc::new(settings).into())
    }
}

//! Passes a source that has a secret to a decoder, in a way that no other user can read.
//!
//! The text is in a memfd. The command line holds only its path under `/proc`, which only this user may open.

use std::fs::File;
use std::io::Write;

use release::store::Store;
use report::{Result, error};
use rustix::fs::{MemfdFlags, memfd_create};

use super::child;
use crate::secret::{self, Revealed};
use crate::source::Source;

/// A source with its secrets filled in, and the memfd that passes it on. It must outlive the decoder's start.
pub struct SecretSource {
    /// The source, with the secrets that it names filled in.
    pub source: Source,
    /// What the decoder's messages must not quote.
    pub secrets: Vec<String>,
    file: File,
}

/// Reads the secret `name` from this board's store. Nothing is cached, so a changed secret needs no restart.
pub fn look_up(name: &str) -> Result<String> {
    let path = Store::locate()?.root().join(secret::FOLDER).join(name);
    let text = std::fs::read_to_string(&path).map_err(|cause| {
        error!(Usage, "cannot read the secret `{name}` at `{}`: {cause}", path.display())
            .hint(format!("put it there with `jdeploy secret BOARD --name {name}`"))
    })?;
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}

impl SecretSource {
    /// Fills in the secrets that `source` names, and makes an empty memfd; `None` if `source` has no secret.
    pub fn of(source: &Source) -> Result<Option<Self>> {
        let (text, rebuild): (_, fn(String) -> Source) = match source {
            Source::Rtsp(address) if source.has_secret() => (address, Source::Rtsp),
            Source::Pipeline(start) if source.has_secret() => (start, Source::Pipeline),
            _ => return Ok(None),
        };
        let Revealed { text, secrets } = Revealed::new(text, look_up)?;
        let file = memfd_create("jrun-source", MemfdFlags::CLOEXEC).map_err(std::io::Error::from)?.into();
        Ok(Some(Self { source: rebuild(text), secrets, file }))
    }

    /// Writes `text` to the memfd, and gives the path at which a child process can read it.
    pub fn hand_over(&self, text: &str) -> Result<String> {
        (&self.file).write_all(text.as_bytes())?;
        Ok(child::path_of(&self.file))
    }
}

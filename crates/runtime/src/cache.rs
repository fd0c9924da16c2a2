//! Engines, plans and compiled kernels on disk: keyed on content, never on time, and written by rename.
//!
//! A file is one line of JSON, with its key and the SHA-256 of the rest, and then its payload.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use nvidia::driver::Gpu;
use report::{Kind, Result, bail, ensure, error};
use serde::{Deserialize, Serialize};
use vision::sha256;

use crate::{Artefact, Setup, Status};

/// One file of the cache.
pub(crate) struct Entry {
    path: PathBuf,
    /// What the payload is good for. It is not in the file's name, so that a change can be named.
    key: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    key: BTreeMap<String, String>,
    sha256: String,
}

impl Entry {
    pub fn new(path: PathBuf, key: &[(&str, String)]) -> Self {
        Self { path, key: key.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect() }
    }

    /// The entry for `setup`'s engine or plan. `variant` holds whatever else shapes it, and `library`
    /// names the software that must not change under it.
    pub fn for_model(setup: &Setup, gpu: &Gpu, ending: &str, variant: &str, library: (&str, String)) -> Self {
        let Setup { hash, precision, device, memory_limit, .. } = setup;
        let variant = sha256(format!("{variant} {device} {memory_limit:?}").as_bytes());
        let shapes: Vec<_> = setup.network.inputs().iter().map(|port| &port.shape).collect();
        let key = [
            ("graph", (*hash).to_owned()),
            ("GPU", describe(gpu)),
            ("precision", precision.to_string()),
            ("shape", format!("{shapes:?}")),
            library,
        ];
        Self::new(setup.cache.join(format!("{hash:.24}-{precision}-{variant:.8}.{ending}")), &key)
    }

    fn artefact(&self, header: &[u8], built: bool) -> Artefact {
        let file = self.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Artefact { file, fingerprint: sha256(header), built }
    }

    /// The payload, or a `Stale` error that says why there is none.
    pub fn read(&self) -> Result<(Vec<u8>, Artefact)> {
        let mut bytes = match fs_err::read(&self.path) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => bail!(Stale, "{MISSING}"),
            other => other?,
        };
        let damaged = || error!(Stale, "its cached file is damaged");
        let end = bytes.iter().position(|&byte| byte == b'\n').ok_or_else(damaged)?;
        let header: Header = serde_json::from_slice(&bytes[..end]).map_err(|_| damaged())?;
        for (name, now) in &self.key {
            let then = header.key.get(name).ok_or_else(damaged)?;
            ensure!(then == now, Stale, "{name} changed from {then} to {now}");
        }
        let artefact = self.artefact(&bytes[..end], false);
        bytes.drain(..=end);
        if sha256(&bytes) == header.sha256 { Ok((bytes, artefact)) } else { Err(damaged()) }
    }

    /// Stores `payload`. With `durable`, it has reached the disk on return.
    pub fn write(&self, payload: &[u8], durable: bool) -> Result<Artefact> {
        let header = serde_json::to_vec(&Header { key: self.key.clone(), sha256: sha256(payload) })
            .expect("strings serialise");
        let partial =
            self.path.with_extension(format!("{}-{:x}.{PARTIAL}", std::process::id(), fastrand::u32(..)));
        let write = || {
            self.path.parent().map_or(Ok(()), fs_err::create_dir_all)?;
            let mut file = fs_err::File::create(&partial)?;
            [&header, &b"\n"[..], payload].into_iter().try_for_each(|part| file.write_all(part))?;
            if durable {
                file.sync_all()?;
            }
            fs_err::rename(&partial, &self.path)
        };
        write().inspect_err(|_| drop(fs_err::remove_file(&partial)))?;
        Ok(self.artefact(&header, true))
    }

    /// Loads the cached payload. If there is none, or `load` finds it `Stale`, makes and stores one
    /// with `build`, where the setup allows that.
    pub fn load_or_build<S, T>(
        &self,
        setup: &Setup,
        what: &str,
        state: &mut S,
        load: impl Fn(&mut S, &[u8]) -> Result<T>,
        build: impl FnOnce(&mut S) -> Result<Vec<u8>>,
    ) -> Result<(T, Artefact)> {
        match self.read().and_then(|(payload, artefact)| Ok((load(state, &payload)?, artefact))) {
            Err(stale) if stale.kind == Kind::Stale && setup.build => {
                if stale.message != MISSING {
                    (setup.status)(Status::Note(&format!("making the {what} again: {stale}")));
                }
                // Find out now, not after minutes of work, that the result could not be kept.
                let probe = Self::new(self.path.with_extension(PARTIAL), &[]);
                probe.write(&[], false).map_err(|error| {
                    error.hint("make that folder writable, or set `JRUN_HOME` to one that is")
                })?;
                drop(fs_err::remove_file(&probe.path));
                let payload = build(state)?;
                let loaded = load(state, &payload)?;
                Ok((loaded, self.write(&payload, true)?))
            }
            other => other,
        }
    }
}

const MISSING: &str = "it has not been prepared here yet";
const PARTIAL: &str = "partial";

/// Tells apart any two GPUs that could want different code. Memory is rounded, since firmware
/// updates move a few megabytes of it.
pub(crate) fn describe(gpu: &Gpu) -> String {
    let device = gpu.device();
    let gib = device.memory.div_ceil(1 << 30).next_power_of_two();
    format!("{} (sm_{}, {} SMs, {gib} GiB)", device.name, device.sm, device.multiprocessors)
}

/// Removes the engines and plans of the graphs `gone`, and what killed writers left of any.
pub fn prune(cache: &Path, gone: &[String]) {
    for entry in cache.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let writer = name.strip_suffix(PARTIAL).and_then(|stem| stem.split('.').nth(1)?.split_once('-'));
        let orphan = writer.is_some_and(|(pid, _)| !Path::new("/proc").join(pid).exists());
        if orphan || gone.iter().any(|hash| name.starts_with(&format!("{hash:.24}-"))) {
            // What cannot be removed only costs space.
            drop(fs_err::remove_file(entry.path()));
        }
    }
}

//! Engines, plans and compiled kernels on disk: keyed on content, never on time, and written by rename.
//!
//! A file is one line of JSON, with its key and the SHA-256 of the rest, and then its payload.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use nvidia::driver::Gpu;
use report::sha256;
use report::{Kind, Result, bail, ensure, error};
use serde::{Deserialize, Serialize};

use crate::{Artefact, Setup, Status};

/// One file of the cache.
pub(crate) struct Entry {
    path: PathBuf,
    /// The conditions under which the payload is valid. They are not in the file's name, so an error can say which
    /// changed.
    key: BTreeMap<String, String>,
}

/// The first line of a cached file.
#[derive(Serialize, Deserialize)]
struct Header {
    key: BTreeMap<String, String>,
    sha256: String,
}

/// The cached engines or plans of one network under one choice of settings.
/// Each way to lower the network for a backend has a file of its own, so no runner replaces the file of another.
pub(crate) struct Variant<'a> {
    setup: &'a Setup<'a>,
    /// The prefix of the files' names. The graph's hash comes first, since pruning and sharing match on it.
    stem: String,
    extension: &'a str,
    key: Vec<(&'a str, String)>,
}

impl<'a> Variant<'a> {
    /// `settings` holds the options besides `setup` that affect the engine or plan.
    /// `library` is the name and version of the software whose upgrade makes the file stale.
    pub fn new(
        setup: &'a Setup<'a>,
        gpu: &Gpu,
        extension: &'a str,
        settings: &str,
        library: (&'a str, String),
    ) -> Self {
        let Setup { hash, precision, device, memory_limit, .. } = setup;
        let settings = sha256(format!("{settings} {device} {memory_limit:?}").as_bytes());
        let shapes: Vec<_> = setup.network.inputs().iter().map(|port| &port.shape).collect();
        let key = vec![
            ("graph", (*hash).to_owned()),
            ("GPU", describe(gpu)),
            ("precision", precision.to_string()),
            ("shape", format!("{shapes:?}")),
            library,
        ];
        Self { setup, stem: format!("{hash:.24}-{precision}-{settings:.8}"), extension, key }
    }

    /// The entry for the file that `setup.checked` names, whose answers have passed the check against the host's.
    /// `None` if there is no such file, if it belongs to another variant, or if the setup allows building.
    pub fn checked(&self) -> Option<Entry> {
        let file = self.setup.checked?;
        if self.setup.build || !file.starts_with(&self.stem) {
            return None;
        }
        Some(Entry::new(self.setup.cache.join(file), &self.key))
    }

    /// The entry for the engine or plan that is built from `source`.
    pub fn made_from(&self, source: &[u8]) -> Entry {
        let source = sha256(source);
        let path = self.setup.cache.join(format!("{}-{source:.16}.{}", self.stem, self.extension));
        Entry::new(path, &[&self.key[..], &[("source", source)]].concat())
    }
}

impl Entry {
    pub fn new(path: PathBuf, key: &[(&str, String)]) -> Self {
        Self { path, key: key.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Identifies the cached file that starts with `header`. `built` says that it was made just now.
    fn artefact(&self, header: &[u8], built: bool) -> Artefact {
        let file = self.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Artefact { file, fingerprint: sha256(header), built }
    }

    /// The payload, or a `Stale` error that says why there is none.
    pub fn read(&self) -> Result<(Vec<u8>, Artefact)> {
        let (header, payload, artefact) = self.read_whole()?;
        for (name, current) in &self.key {
            let stored = header.key.get(name).ok_or_else(damaged)?;
            ensure!(stored == current, Stale, "{name} changed from {stored} to {current}");
        }
        Ok((payload, artefact))
    }

    /// Reads the header and the payload and verifies the checksum, but does not compare the key.
    fn read_whole(&self) -> Result<(Header, Vec<u8>, Artefact)> {
        let mut bytes = match fs_err::read(&self.path) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => {
                bail!(Stale, "it has not been prepared here yet")
            }
            other => other?,
        };
        let end = bytes.iter().position(|&byte| byte == b'\n').ok_or_else(damaged)?;
        let header: Header = serde_json::from_slice(&bytes[..end]).map_err(|_| damaged())?;
        let artefact = self.artefact(&bytes[..end], false);
        bytes.drain(..=end);
        if sha256(&bytes) == header.sha256 { Ok((header, bytes, artefact)) } else { Err(damaged()) }
    }

    /// Stores `payload`. With `durable`, it has reached the disk on return.
    pub fn write(&self, payload: &[u8], durable: bool) -> Result<Artefact> {
        let header = serde_json::to_vec(&Header { key: self.key.clone(), sha256: sha256(payload) })
            .expect("strings serialise");
        let partial = partial_path(&self.path);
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

    /// Sets the file aside if it is for another GPU, and brings back this GPU's if that was set aside before.
    /// An Orin has another number of multiprocessors in each power mode, and its user may switch to and fro.
    /// `None` unless a file was brought back.
    fn swap_for_this_gpu(&self) -> Option<()> {
        let (stem, extension) = (self.path.file_stem()?.to_str()?, self.path.extension()?.to_str()?);
        let parked_path = |gpu: &String| {
            self.path.with_file_name(format!("{stem}_{:.8}.{extension}", sha256(gpu.as_bytes())))
        };
        let (header, ..) = self.read_whole().ok()?;
        let (stored_gpu, current_gpu) = header
            .key
            .get("GPU")
            .zip(self.key.get("GPU"))
            .filter(|(stored_gpu, current_gpu)| stored_gpu != current_gpu)?;
        fs_err::rename(&self.path, parked_path(stored_gpu)).ok()?;
        fs_err::rename(parked_path(current_gpu), &self.path).ok()
    }

    /// Loads the cached payload with `load`.
    /// If the payload is missing or `Stale`, and the setup allows building, makes one with `build` and stores it.
    /// `what` names the payload in messages. `state` is lent to both closures.
    pub fn load_or_build<S, T>(
        &self,
        setup: &Setup,
        what: &str,
        state: &mut S,
        load: impl Fn(&mut S, &[u8]) -> Result<T>,
        build: impl FnOnce(&mut S) -> Result<Vec<u8>>,
    ) -> Result<(T, Artefact)> {
        let was_there = self.path.exists();
        let mut cached = self.read();
        if setup.build && cached.is_err() && self.swap_for_this_gpu().is_some() {
            cached = self.read();
        }
        match cached.and_then(|(payload, artefact)| Ok((load(state, &payload)?, artefact))) {
            Err(stale) if stale.kind == Kind::Stale && setup.build => {
                if was_there {
                    (setup.status)(Status::Remaking(&format!("making the {what} again: {stale}")));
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

/// The extension of a file that is still being written.
const PARTIAL: &str = "partial";

/// Where a file is written before it is renamed to `path`. Pruning reads the writer's process ID from this name.
pub(crate) fn partial_path(path: &Path) -> PathBuf {
    path.with_extension(format!("{}-{:x}.{PARTIAL}", std::process::id(), fastrand::u32(..)))
}

fn damaged() -> report::Error {
    error!(Stale, "its cached file is damaged")
}

/// The [`Artefact::fingerprint`] of a file of the cache, if the file is whole.
pub fn fingerprint(file: &Path) -> Option<String> {
    Entry::new(file.to_owned(), &[]).read_whole().ok().map(|(.., artefact)| artefact.fingerprint)
}

/// The files of the cache that a network uses: the engines and plans of its `graphs`, and the
/// kernels and timings that all networks share.
pub fn files_of(cache: &Path, graphs: &[&str]) -> Vec<PathBuf> {
    // A folder or an entry that cannot be read is skipped.
    let listing = |folder: &Path| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let is_used = |file: &PathBuf| match file.extension().and_then(|extension| extension.to_str()) {
        Some("engine" | "plan") => {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            graphs.iter().any(|hash| name.starts_with(&format!("{hash:.24}-")))
        }
        other => other == Some("timings"),
    };
    let kernels = listing(&cache.join("kernels")).filter(|file| file.extension().is_none());
    listing(cache).filter(is_used).chain(kernels).collect()
}

/// A description of `gpu` that differs between any two GPUs that could need different code.
/// The memory size is rounded, since firmware updates change it by a few megabytes.
pub(crate) fn describe(gpu: &Gpu) -> String {
    let device = gpu.device();
    let gib = device.memory.div_ceil(1 << 30).next_power_of_two();
    format!("{} (sm_{}, {} SMs, {gib} GiB)", device.name, device.sm, device.multiprocessors)
}

/// Removes the engines and plans of the graphs whose hashes are in `gone`, and all partial files whose writer has died.
pub fn prune(cache: &Path, gone: &[String]) {
    for entry in cache.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        // A partial file is named `STEM.PID-RANDOM.partial`.
        let writer = name.strip_suffix(PARTIAL).and_then(|stem| stem.split('.').nth(1)?.split_once('-'));
        let orphan = writer.is_some_and(|(pid, _)| !Path::new("/proc").join(pid).exists());
        if orphan || gone.iter().any(|hash| name.starts_with(&format!("{hash:.24}-"))) {
            // What cannot be removed only costs space.
            drop(fs_err::remove_file(entry.path()));
        }
    }
}

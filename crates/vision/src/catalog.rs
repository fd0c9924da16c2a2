//! The built-in cards, and finding the files that a card names.

use std::path::{Path, PathBuf};

use report::{Result, error, sha256};

use crate::card::Download;
use crate::checkpoint::{Checkpoint, hub_name};
use crate::{Picture, Settings};

/// The name and text of each card in `models/`.
pub const CARDS: [(&str, &str); 4] = [
    ("sample", include_str!("../../../models/sample.toml")),
    ("squeezenet", include_str!("../../../models/squeezenet.toml")),
    ("deeplabv3", include_str!("../../../models/deeplabv3.toml")),
    ("yolox", include_str!("../../../models/yolox.toml")),
];

/// The network behind the `sample` card, which needs no download.
pub(crate) const SAMPLE: &[u8] = include_bytes!("../../../models/sample.onnx");

/// The picture that `model` is checked on unless others are given.
pub fn check_picture(model: &Path) -> Picture {
    if model != Path::new("sample") {
        return Picture::built_in();
    }
    // The `sample` model knows only shapes, so it would find nothing in a photo.
    Picture::decode(include_bytes!("../../../photos/shapes.png"), true).expect("it is a PNG").0
}

/// Downloads a model's files, and exports its checkpoint to ONNX.
/// A plain download function is a `Supplier` too, but one that cannot export.
pub trait Supplier {
    /// Fetches the bytes at the URL of `download`.
    fn download(&self, download: &Download) -> Result<Vec<u8>>;

    /// Exports `checkpoint` to ONNX with the `size` and the `words` of `settings`, and gives the export's folder.
    fn export(&self, checkpoint: &Checkpoint, _settings: &Settings) -> Result<PathBuf> {
        Err(error!(Unsupported, "`{checkpoint}` is a checkpoint, which only `jdeploy` can export")
            .hint("deploy it with `jdeploy push`; the board `local` is this machine"))
    }
}

impl<F: Fn(&Download) -> Result<Vec<u8>>> Supplier for F {
    fn download(&self, download: &Download) -> Result<Vec<u8>> {
        self(download)
    }
}

/// A borrowed [`Supplier`] of any type.
pub type Fetch<'a> = &'a dyn Supplier;

/// A [`Fetch`] for a program that has no network code. It always fails, and says how to get the file.
pub fn offline(download: &Download) -> Result<Vec<u8>> {
    Err(error!(Unavailable, "`{}` has not been downloaded", download.file).hint(
        "deploy the model with `jdeploy push`, or put the file in the folder that `JDEPLOY_MODELS` names",
    ))
}

/// jdeploy's cache folder.
pub fn cache() -> Result<PathBuf> {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let base = set("XDG_CACHE_HOME")
        .or_else(|| set("LOCALAPPDATA"))
        .or_else(|| Some(std::env::home_dir()?.join(".cache")));
    base.map(|base| base.join("jdeploy"))
        .ok_or_else(|| error!(Unavailable, "there is no home folder").hint("set `XDG_CACHE_HOME`"))
}

/// The path of a `file` that a card in `folder` names.
///
/// A file that is among `downloads` is sought beside the card, in `JDEPLOY_MODELS` and in the cache, or else is
/// downloaded. Its SHA-256 is checked. Any other file is taken as relative to `folder`, and need not exist.
pub(crate) fn locate(
    file: &Path,
    folder: Option<&Path>,
    downloads: &[Download],
    fetch: Fetch,
) -> Result<PathBuf> {
    let is_path = hub_name(file).is_none();
    let beside = if is_path { folder.map(|folder| folder.join(file)) } else { None };
    let Some(download) = downloads.iter().find(|download| Path::new(&download.file) == file) else {
        return Ok(beside.unwrap_or_else(|| file.to_owned()));
    };
    let expected = download.sha256.to_lowercase();
    let in_models_folder = std::env::var_os("JDEPLOY_MODELS").map(|folder| Path::new(&folder).join(file));
    if let Some(path) = beside.into_iter().chain(in_models_folder).find(|path| path.is_file()) {
        let found = sha256(&fs_err::read(&path)?);
        if found != expected {
            return Err(error!(
                Input,
                "`{}` has SHA-256 {found}, but the card expects {expected}",
                path.display()
            )
            .hint("remove the file to have it downloaded, or correct the card"));
        }
        return Ok(path);
    }
    let folder = cache()?.join("models");
    let cached = folder.join(&expected);
    if fs_err::read(&cached).is_ok_and(|bytes| sha256(&bytes) == expected) {
        return Ok(cached);
    }
    let bytes = fetch.download(download)?;
    if sha256(&bytes) != expected {
        return Err(error!(Input, "{} does not have the SHA-256 that the card expects", download.url).hint(
            "a proxy or a login page may be in the way; fetch the file yourself into `JDEPLOY_MODELS`",
        ));
    }
    fs_err::create_dir_all(&folder)?;
    let partial = cached.with_extension(std::process::id().to_string());
    fs_err::write(&partial, bytes)?;
    fs_err::rename(partial, &cached)?;
    Ok(cached)
}

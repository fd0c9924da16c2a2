//! Trained weights that are not yet ONNX, and how a user names them.

use std::fmt;
use std::path::{Path, PathBuf};

use report::has_ending;

use crate::export_folder;

/// What a name on the Hugging Face Hub starts with.
const HUB: &str = "hf:";

/// Trained weights that must first be exported to ONNX by the library that made them.
#[derive(Clone, Debug, PartialEq)]
pub enum Checkpoint {
    /// A file that PyTorch has pickled.
    File(PathBuf),
    /// A folder of safetensors, with their `config.json`.
    Folder(PathBuf),
    /// `OWNER/NAME` or `OWNER/NAME@REVISION` on the Hugging Face Hub.
    Hub(String),
}

impl Checkpoint {
    /// The checkpoint that `model` names; `None` for anything else, such as a folder that already holds an ONNX file.
    pub fn named(model: &Path) -> Option<Self> {
        if let Some(name) = hub_name(model) {
            return Some(Self::Hub(name.to_owned()));
        }
        if model.is_dir() {
            return export_folder::awaits_export(model).then(|| Self::Folder(model.to_owned()));
        }
        if model.is_file() && has_ending(model, &["safetensors"]) {
            let folder = model.parent().filter(|folder| !folder.as_os_str().is_empty());
            // Given a folder, the libraries load `model.safetensors`, so a file of another name would be ignored.
            let is_read = model.file_stem().is_some_and(|stem| stem == "model");
            return is_read.then(|| Self::Folder(folder.unwrap_or(Path::new(".")).to_owned()));
        }
        (model.is_file() && has_ending(model, &["pt", "pth"])).then(|| Self::File(model.to_owned()))
    }

    /// The model's default name: that of the checkpoint's file, folder or Hub repository.
    pub(crate) fn model_name(&self) -> String {
        let name = match self {
            Self::File(file) => file.file_stem().map(ToOwned::to_owned),
            Self::Folder(folder) => {
                std::path::absolute(folder).ok().and_then(|absolute| Some(absolute.file_name()?.into()))
            }
            Self::Hub(name) => name.split(['/', '@']).nth(1).map(Into::into),
        };
        name.unwrap_or_default().to_string_lossy().into_owned()
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) | Self::Folder(path) => path.display().fmt(f),
            Self::Hub(name) => write!(f, "{HUB}{name}"),
        }
    }
}

/// What follows `hf:` in `model`. Such a name is no path, and so is relative to no folder.
pub fn hub_name(model: &Path) -> Option<&str> {
    model.to_str()?.strip_prefix(HUB)
}

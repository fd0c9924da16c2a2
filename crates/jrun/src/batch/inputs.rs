//! Which files a command line means, and what their outputs are called.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use report::{Result, error};

use crate::output::{Guard, suffixed};

const PICTURES: [&str; 11] = ["png", "jpg", "jpeg", "bmp", "tif", "tiff", "webp", "pnm", "ppm", "pgm", "pbm"];
/// The ending of a mask's name.
pub const MASK: &str = ".mask.png";
/// The ending of an overlay's name.
pub const OVERLAY: &str = ".overlay.png";
/// The ending of a true mask that lies beside its picture.
pub const TRUTH: &str = ".truth.png";

/// A picture file.
pub struct Input {
    pub path: PathBuf,
    /// Its path within the folder that was named, or else its file name.
    pub relative: PathBuf,
}

/// Whether the name of `path` ends in one of `endings`, in any case.
pub fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|own| endings.iter().any(|ending| own.eq_ignore_ascii_case(ending)))
}

/// The files that `arguments` name, each folder's in name order, and the folders that gave none.
pub fn expand(arguments: &[PathBuf], recursive: bool) -> (Vec<Input>, Vec<report::Error>) {
    let (mut inputs, mut problems) = (Vec::new(), Vec::new());
    for argument in arguments {
        if !argument.is_dir() {
            let relative = argument.file_name().unwrap_or(OsStr::new("picture")).into();
            inputs.push(Input { path: argument.clone(), relative });
            continue;
        }
        let before = inputs.len();
        match walk(argument, Path::new(""), recursive, &mut inputs) {
            Err(error) => problems.push(error),
            Ok(()) if inputs.len() == before => problems.push(
                error!(Input, "the folder `{}` holds no pictures", argument.display()).hint(format!(
                    "their names must end in {}; `--recursive` looks in subfolders",
                    PICTURES.join(", ")
                )),
            ),
            Ok(()) => {}
        }
    }
    (inputs, problems)
}

fn walk(folder: &Path, within: &Path, recursive: bool, inputs: &mut Vec<Input>) -> Result<()> {
    let mut entries = fs_err::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_cached_key(|entry| entry.file_name());
    for entry in entries {
        let (name, path) = (entry.file_name(), entry.path());
        let is_output =
            [MASK, OVERLAY, TRUTH].iter().any(|ending| name.as_bytes().ends_with(ending.as_bytes()));
        if is_output || name.as_bytes().starts_with(b".") {
            continue;
        }
        // A link to a folder is not followed, so there is no loop to fall into.
        if recursive && entry.file_type()?.is_dir() {
            walk(&path, &within.join(name), recursive, inputs)?;
        } else if has_ending(&path, &PICTURES) && path.metadata().map_or(true, |file| file.is_file()) {
            inputs.push(Input { path, relative: within.join(name) });
        }
    }
    Ok(())
}

/// For each input, its outputs' name less their ending: its stem, or its whole name where stems
/// are shared, then with a number until no other input has it and `is_free` agrees.
pub fn output_names(inputs: &[Input], is_free: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    // A memory card's file system takes `A.png` and `a.png` for one file.
    let key = |name: &Path| name.as_os_str().to_ascii_lowercase();
    let stem = |input: &Input| shortened(&input.relative.with_extension(""));
    let (mut uses, mut taken) = (HashMap::new(), HashSet::new());
    inputs.iter().for_each(|input| *uses.entry(key(&stem(input))).or_insert(0) += 1);
    let mut numbers = HashMap::new();
    let name = |input: &Input| {
        let base = if uses[&key(&stem(input))] == 1 { stem(input) } else { shortened(&input.relative) };
        let number = numbers.entry(key(&base)).or_insert(0);
        loop {
            *number += 1;
            let name = if *number == 1 { base.clone() } else { suffixed(&base, &format!("-{number}")) };
            if is_free(&name) && taken.insert(key(&name)) {
                return name;
            }
        }
    };
    inputs.iter().map(name).collect()
}

/// Whether outputs called `name` in `folder` would leave all that `guard` keeps alone.
pub fn spares(guard: &Guard, folder: &Path, name: &Path) -> bool {
    [MASK, OVERLAY].iter().all(|ending| !guard.keeps(&suffixed(&folder.join(name), ending)))
}

/// Leaves room for a number and an ending within a file name's 255 bytes.
fn shortened(path: &Path) -> PathBuf {
    const MOST: usize = 230;
    let Some(name) = path.file_name().filter(|name| name.len() > MOST) else { return path.to_owned() };
    let end = name.to_str().map_or(MOST, |text| text.floor_char_boundary(MOST));
    path.with_file_name(OsStr::from_bytes(&name.as_bytes()[..end]))
}

//! What the outputs of picture files are called.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tasks::folder::PictureFile;

use crate::cli::output::suffixed;

/// The base name of each input's output files.
/// That is the input's stem, or its whole file name if several inputs share the stem.
/// A number is added until no other input has the name and `is_free` accepts it.
pub fn output_names(inputs: &[PictureFile], is_free: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    // A memory card's file system takes `A.png` and `a.png` for one file.
    let key = |name: &Path| name.as_os_str().to_ascii_lowercase();
    let stem = |input: &PictureFile| shortened(&input.relative.with_extension(""));
    let mut uses = HashMap::new();
    let mut taken = HashSet::new();
    inputs.iter().for_each(|input| *uses.entry(key(&stem(input))).or_insert(0) += 1);
    let mut numbers = HashMap::new();
    let name = |input: &PictureFile| {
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

/// `path` with its file name cut short, so that a number and an ending still fit within a name's 255 bytes.
fn shortened(path: &Path) -> PathBuf {
    const MOST: usize = 230;
    let Some(name) = path.file_name().filter(|name| name.len() > MOST) else { return path.to_owned() };
    let end = name.to_str().map_or(MOST, |text| text.floor_char_boundary(MOST));
    path.with_file_name(OsStr::from_bytes(&name.as_bytes()[..end]))
}

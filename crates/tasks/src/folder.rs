//! Which picture files a command line means.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use alphanumeric_sort::compare_os_str;
use report::{Result, count, error, has_ending, note, one_line};
use vision::Picture;

use crate::Task;
use crate::truth::TRUTH;

/// A file with one of these endings counts as a picture whatever it holds, so that a damaged one is an error.
const PICTURES: [&str; 11] = ["png", "jpg", "jpeg", "bmp", "tif", "tiff", "webp", "pnm", "ppm", "pgm", "pbm"];

/// A picture file.
pub struct PictureFile {
    /// Its path.
    pub path: PathBuf,
    /// Its path within the folder that was named, or else its file name.
    pub relative: PathBuf,
}

/// The files that `arguments` name, and an error for each folder that gave none.
/// A folder's files are in the order of their names and numbers.
/// With `recursive`, subfolders are searched too.
pub fn expand(arguments: &[PathBuf], recursive: bool) -> (Vec<PictureFile>, Vec<report::Error>) {
    let mut inputs = Vec::new();
    let mut problems = Vec::new();
    for argument in arguments {
        if !argument.is_dir() {
            let relative = argument.file_name().unwrap_or(OsStr::new("picture")).into();
            inputs.push(PictureFile { path: argument.clone(), relative });
            continue;
        }
        let before = inputs.len();
        let mut skipped = Vec::new();
        match walk(argument, Path::new(""), recursive, &mut inputs, &mut skipped) {
            Err(error) => problems.push(error),
            Ok(()) if inputs.len() == before => problems.push(
                error!(Input, "the folder `{}` holds no pictures", argument.display())
                    .hint("PNG, JPEG, BMP, TIFF, WebP and PNM are read; `--recursive` looks in subfolders"),
            ),
            Ok(()) => {}
        }
        if !skipped.is_empty() {
            note(one_line(&format!("`{}`: skipped {}", argument.display(), summary(&skipped))));
        }
    }
    (inputs, problems)
}

/// Sorts numbered frames by number, so that `frame2.png` comes before `frame10.png`.
/// It does so only if they are in the alphabetical order that a shell gives `frame*.png`. Any other order is kept.
pub fn sort_frames(files: &mut [PictureFile]) {
    let names_with_only = |is_kept: fn(&char) -> bool| -> Vec<String> {
        files.iter().map(|file| file.relative.to_string_lossy().chars().filter(is_kept).collect()).collect()
    };
    let differ_by_numbers_only =
        names_with_only(|letter| !letter.is_ascii_digit()).windows(2).all(|pair| pair[0] == pair[1]);
    // Most locales pass over punctuation when they sort.
    let are_ascending = |names: Vec<String>| names.is_sorted_by(|a, b| a < b);
    let are_as_from_a_shell = are_ascending(names_with_only(|_| true))
        || are_ascending(names_with_only(|letter| letter.is_alphanumeric()));
    if differ_by_numbers_only && are_as_from_a_shell {
        files.sort_by(|a, b| compare_os_str(&a.relative, &b.relative));
    }
}

/// Describes the `skipped` files, for a note.
/// It names the first file with each ending, so that a photo is not lost among a thousand label files.
fn summary(skipped: &[PathBuf]) -> String {
    let mut by_ending: BTreeMap<_, Vec<&PathBuf>> = BTreeMap::new();
    skipped.iter().for_each(|path| {
        by_ending.entry(path.extension().map(OsStr::to_ascii_lowercase)).or_default().push(path)
    });
    let kind = |paths: &Vec<&PathBuf>| match paths.len() - 1 {
        0 => format!("`{}`", paths[0].display()),
        more => format!("`{}` and {more} more like it", paths[0].display()),
    };
    let kinds: Vec<String> = by_ending.values().take(12).map(kind).collect();
    format!("{} in no picture format that is read: {}", count(skipped.len(), "file"), kinds.join(", "))
}

/// Adds the pictures in `folder` to `inputs`, and its other files to `skipped`.
/// `within` is the path of `folder` relative to the folder that the user named.
/// Hidden files, the outputs of earlier runs and true masks are passed over in silence.
fn walk(
    folder: &Path,
    within: &Path,
    recursive: bool,
    inputs: &mut Vec<PictureFile>,
    skipped: &mut Vec<PathBuf>,
) -> Result<()> {
    let mut entries = fs_err::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by(|a, b| compare_os_str(a.file_name(), b.file_name()));
    for entry in entries {
        let name = entry.file_name();
        let path = entry.path();
        let truth = format!("{TRUTH}.png");
        let mut endings = Task::all().flat_map(Task::file_kinds).map(|kind| kind.ending).chain([&*truth]);
        let is_output = endings.any(|ending| name.as_encoded_bytes().ends_with(ending.as_bytes()));
        if is_output || name.as_encoded_bytes().starts_with(b".") {
            continue;
        }
        // A link to a folder is not followed, so there is no loop to fall into.
        if recursive && entry.file_type()?.is_dir() {
            walk(&path, &within.join(name), recursive, inputs, skipped)?;
        } else if has_ending(&path, &PICTURES) && path.metadata().map_or(true, |file| file.is_file())
            || path.is_file() && Picture::is_at(&path)
        {
            // A file counts by its ending, even if it is a broken link, or else by its content.
            inputs.push(PictureFile { path, relative: within.join(name) });
        } else if path.is_file() {
            skipped.push(within.join(name));
        }
    }
    Ok(())
}

//! Tells the files that we wrote from the user's own, so that no output replaces a label or a true mask.
//!
//! Each output bears a checksum of its content, so one that the user has edited since is the user's.
//! The checksum is an extended attribute. Where the file system has none, as on a memory card, it is a line
//! in a hidden ledger in the same folder.

use std::collections::{HashMap, HashSet};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use report::{Result, error, has_ending};
use vision::{Picture, encode_png};

use crate::files::OVERLAY;

/// The name of the extended attribute that holds a file's fingerprint.
const ATTRIBUTE: &str = "user.jrun.written";
/// The name of the hidden file that lists a folder's fingerprints, where there are no extended attributes.
const LEDGER: &str = ".jrun-written";
/// A PNG with more pixels than this is not decoded to find out whether we wrote it.
const MOST_PIXELS: usize = 1 << 26;

/// The help of the flag that [`Replacing::new`] takes.
pub const OVERWRITE_HELP: &str = "Replace files that no earlier run wrote, or that have been changed since";

/// The length and the checksum of a file.
fn fingerprint(path: &Path) -> std::io::Result<String> {
    let mut file = fs_err::File::open(path)?;
    let mut buffer = vec![0; 1 << 16];
    let mut checksum = crc32fast::Hasher::new();
    let mut length = 0;
    while let read @ 1.. = file.read(&mut buffer)? {
        checksum.update(&buffer[..read]);
        length += read;
    }
    Ok(fingerprint_text(length, checksum.finalize()))
}

fn fingerprint_text(length: usize, checksum: u32) -> String {
    format!("{length}-{checksum:08x}")
}

/// The ledger's line for the file at `path`: its fingerprint, then its quoted name.
fn ledger_line(path: &Path, fingerprint: &str) -> String {
    format!("{fingerprint} {:?}", path.file_name().unwrap_or_default())
}

/// Appends the line for the file at `path` to the ledger in its folder.
fn add_to_ledger(path: &Path, fingerprint: &str) -> std::io::Result<()> {
    let mut ledger =
        fs_err::OpenOptions::new().create(true).append(true).open(path.with_file_name(LEDGER))?;
    // One write keeps the lines of several threads apart.
    ledger.write_all((ledger_line(path, fingerprint) + "\n").as_bytes())
}

/// Records that we wrote the file at `path` as it is now.
pub fn mark(path: &Path) -> Result<()> {
    record(path, &fingerprint(path)?)
}

/// Records that we wrote `bytes` to the file at `path`, without reading them back.
pub fn mark_as(path: &Path, bytes: &[u8]) -> Result<()> {
    record(path, &fingerprint_text(bytes.len(), crc32fast::hash(bytes)))
}

fn record(path: &Path, fingerprint: &str) -> Result<()> {
    Ok(xattr::set_deref(path, ATTRIBUTE, fingerprint.as_bytes())
        .or_else(|_| add_to_ledger(path, fingerprint))?)
}

/// Whether `path` is a mask or an overlay that our encoder reproduces byte for byte, which shows that we wrote it.
/// Such files lose their mark when they are copied, and the runner of an earlier release sets none.
fn is_our_png(path: &Path) -> bool {
    let is_overlay = path.as_os_str().as_encoded_bytes().ends_with(OVERLAY.ending.as_bytes());
    let is_encoded_alike = || {
        let file = has_ending(path, &["png"]).then(|| Picture::read(path).ok())??;
        let size = Picture::declared_size(&file).filter(|size| size.width * size.height <= MOST_PIXELS)?;
        let mut reader = png::Decoder::new(std::io::Cursor::new(&file)).read_info().ok()?;
        let palette = reader.info().palette.as_deref().map(<[u8]>::to_vec);
        let mut pixels = vec![0; reader.output_buffer_size()?];
        reader.next_frame(&mut pixels).ok()?;
        let again = match palette {
            Some(palette) => encode_png(size, &pixels, |encoder| {
                encoder.set_color(png::ColorType::Indexed);
                encoder.set_palette(palette);
            }),
            None if is_overlay => {
                Picture::new(size.width, size.height, pixels).and_then(|picture| picture.png())
            }
            None => return None,
        };
        Some(again.ok()? == file)
    };
    is_encoded_alike() == Some(true)
}

/// Says which files one run may replace.
pub struct Replacing {
    overwrite: bool,
    /// The lines of each ledger that has been read.
    ledgers: Mutex<HashMap<PathBuf, HashSet<String>>>,
}

impl Replacing {
    /// With `overwrite`, any file may be replaced.
    pub fn new(overwrite: bool) -> Self {
        Self { overwrite, ledgers: Mutex::default() }
    }

    /// Fails if writing to `path` would lose something of the user's.
    pub fn check(&self, path: &Path) -> Result<()> {
        // An empty label file is data, since it says that its picture shows no object. Any other empty file is not.
        let holds_data =
            |file: std::fs::Metadata| file.is_file() && (file.len() > 0 || has_ending(path, &["txt"]));
        if self.overwrite
            || !path.metadata().is_ok_and(holds_data)
            || self.is_marked(path)
            || is_our_png(path)
        {
            return Ok(());
        }
        Err(error!(Usage, "`{}` is there already, and is not as an earlier run wrote it", path.display())
            .hint("name another place for the output, or replace the file with `--overwrite`"))
    }

    /// Whether the file's attribute or its folder's ledger holds its present fingerprint, so that it is our output.
    fn is_marked(&self, path: &Path) -> bool {
        let Ok(fingerprint) = fingerprint(path) else { return false };
        if xattr::get_deref(path, ATTRIBUTE).is_ok_and(|mark| mark.as_deref() == Some(fingerprint.as_bytes()))
        {
            return true;
        }
        let read = |ledger: &PathBuf| {
            std::fs::read_to_string(ledger).unwrap_or_default().lines().map(str::to_owned).collect()
        };
        let mut ledgers = report::locked(&self.ledgers);
        ledgers
            .entry(path.with_file_name(LEDGER))
            .or_insert_with_key(read)
            .contains(&ledger_line(path, &fingerprint))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_vouches_only_for_the_bytes_that_it_was_given() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("map.npy");
        let mut bytes = vec![7; 200_000];
        std::fs::write(&path, &bytes).unwrap();
        mark_as(&path, &bytes).unwrap();
        assert!(Replacing::new(false).check(&path).is_ok());
        bytes[150_000] = 8;
        std::fs::write(&path, &bytes).unwrap();
        assert!(Replacing::new(false).check(&path).is_err());
    }

    #[test]
    fn the_ledger_vouches_for_a_file_only_under_its_name_and_as_it_was() {
        let folder = tempfile::tempdir().unwrap();
        let [ours, copy] = ["ours.txt", "copy.txt"].map(|name| folder.path().join(name));
        [&ours, &copy].iter().for_each(|path| std::fs::write(path, "0 0.5 0.5 1 1").unwrap());
        add_to_ledger(&ours, &fingerprint(&ours).unwrap()).unwrap();
        let replacing = Replacing::new(false);
        assert!(replacing.check(&ours).is_ok() && replacing.check(&copy).is_err());
        std::fs::write(&ours, "1 0.5 0.5 1 1").unwrap();
        assert!(replacing.check(&ours).is_err());
    }
}

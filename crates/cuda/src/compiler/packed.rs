//! A plan's weights as the GPU holds them, cached so that loading a model need not read or pack the graph's weights.
//!
//! The file is a sequence of pieces, in the order in which they are loaded. Each starts with its length and CRC-32.
//! The first piece is the key.
//! A piece that the file lacks is packed from the graph, so a damaged file is never an error.

use std::io::{BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use crate::cache;

/// Smaller weights are not cached: packing them is fast, and their file would only wear the disk.
const LEAST_BYTES: usize = 4 << 20;

enum State {
    /// The pieces come from the cached file.
    Reading(BufReader<fs_err::File>),
    /// The file being written, and its temporary path.
    Writing(BufWriter<fs_err::File>, PathBuf),
    /// The pieces are packed from the graph, and not stored.
    Packing,
}

/// Supplies a plan's packed constants one by one, from a cached file where there is one.
pub(super) struct PackedWeights {
    path: PathBuf,
    state: State,
}

/// Reads a length, a CRC-32 and that many bytes. `None` if the file ends or is damaged.
fn read_piece(file: &mut impl Read) -> Option<Vec<u8>> {
    let mut header = [[0; 4]; 2];
    file.read_exact(header.as_flattened_mut()).ok()?;
    let [length, checksum] = header.map(u32::from_le_bytes);
    let mut piece = Vec::new();
    piece.try_reserve_exact(length as usize).ok()?;
    file.take(length.into()).read_to_end(&mut piece).ok()?;
    // No piece is empty, so a run of zeros is damage too.
    (length > 0 && piece.len() == length as usize && crc32fast::hash(&piece) == checksum).then_some(piece)
}

/// Writes the length of `piece`, its CRC-32 and its bytes. `None` if that fails.
fn write_piece(file: &mut impl Write, piece: &[u8]) -> Option<()> {
    let header = [u32::try_from(piece.len()).ok()?, crc32fast::hash(piece)].map(u32::to_le_bytes);
    file.write_all(header.as_flattened()).and_then(|()| file.write_all(piece)).ok()
}

impl PackedWeights {
    /// Packs every constant, and keeps none.
    pub fn uncached() -> Self {
        Self { path: PathBuf::new(), state: State::Packing }
    }

    /// The weights of the plan in the file `plan`. `bytes` is their approximate size.
    /// They are packed and stored again if `fresh` is set, or if the cached file has another `key`.
    pub fn of_plan(plan: &Path, key: &str, bytes: usize, fresh: bool) -> Self {
        if bytes < LEAST_BYTES {
            return Self::uncached();
        }
        let path = plan.with_extension("weights");
        let read = || {
            let mut file = BufReader::new(fs_err::File::open(&path).ok()?);
            (read_piece(&mut file)? == key.as_bytes()).then_some(State::Reading(file))
        };
        let write = || {
            let partial = cache::partial_path(&path);
            let mut file = BufWriter::new(fs_err::File::create(&partial).ok()?);
            write_piece(&mut file, key.as_bytes()).map(|()| State::Writing(file, partial))
        };
        let state = if fresh { write() } else { read().or_else(write) };
        Self { state: state.unwrap_or(State::Packing), path }
    }

    /// The next constant: read from the file, or else computed by `pack`. It must not be empty.
    pub fn next(&mut self, pack: impl FnOnce() -> Vec<u8>) -> Vec<u8> {
        if let State::Reading(file) = &mut self.state {
            if let Some(piece) = read_piece(file) {
                return piece;
            }
            // The next start writes the damaged file anew.
            drop(fs_err::remove_file(&self.path));
            self.state = State::Packing;
        }
        let piece = pack();
        if let State::Writing(file, _) = &mut self.state
            && write_piece(file, &piece).is_none()
        {
            self.abandon();
        }
        piece
    }

    /// Renames a newly written file into place. Call this after the last constant.
    pub fn finish(mut self) {
        if let State::Writing(file, partial) = &mut self.state {
            drop(file.flush().and_then(|()| fs_err::rename(partial, &self.path)));
        }
    }

    /// Stops using the file, and removes it if it was still being written.
    fn abandon(&mut self) {
        if let State::Writing(_, partial) = std::mem::replace(&mut self.state, State::Packing) {
            drop(fs_err::remove_file(partial));
        }
    }
}

impl Drop for PackedWeights {
    fn drop(&mut self) {
        self.abandon();
    }
}

//! Whether a video file is as long as it says. Decoders take most cut files for short ones.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Whether an MP4, Matroska or AVI file ends before its own headers say that it does.
pub fn is_cut(path: &Path) -> bool {
    let Some(length) = path.metadata().ok().filter(|file| file.is_file()).map(|file| file.len()) else {
        return false;
    };
    File::open(path).ok().and_then(|file| declared_end(&file, length)).is_some_and(|end| end > length)
}

fn declared_end(file: &File, length: u64) -> Option<u64> {
    let at = |offset: u64| {
        let mut bytes = [0; 16];
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    };
    let number = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
    match at(0)? {
        [b'R', b'I', b'F', b'F', a, b, c, d, ..] => Some(u32::from_le_bytes([a, b, c, d]))
            .filter(|size| *size != u32::MAX)
            .map(|size| 8 + u64::from(size)),
        [0x1a, 0x45, 0xdf, 0xa3, ..] => {
            // An element is a 4-byte name and a size whose leading zeros give its own length.
            let element_end = |offset: u64| {
                let bytes = at(offset)?;
                let width = Some(bytes[4].leading_zeros() as usize + 1).filter(|width| *width <= 8)?;
                let unknown = (1 << (7 * width)) - 1;
                let size = Some(number(&bytes[4..4 + width]) & unknown).filter(|size| *size != unknown)?;
                Some(offset + 4 + width as u64 + size)
            };
            element_end(element_end(0)?)
        }
        [_, _, _, _, b'f', b't', b'y', b'p', ..] => {
            let mut end = 0_u64;
            while end < length {
                let bytes = at(end).filter(|bytes| bytes[4..8].iter().all(u8::is_ascii_alphanumeric))?;
                let size = if number(&bytes[..4]) == 1 { number(&bytes[8..]) } else { number(&bytes[..4]) };
                end = end.checked_add(Some(size).filter(|size| *size >= 8)?)?;
            }
            Some(end)
        }
        _ => None,
    }
}

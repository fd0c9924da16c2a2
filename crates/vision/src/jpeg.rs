//! Detects damage in a JPEG that the decoder would silently accept.

use std::io::Cursor;

use zune_core::options::DecoderOptions;
use zune_jpeg::JpegDecoder;

const END_MARKER: [u8; 2] = [0xff, 0xd9];
/// This many zeros in a row are either a flat area, or a block that a disk or a download lost.
const ZEROS: usize = 64;
/// The level that the decoder fills in where the data has run out.
const GREY: u8 = 128;
/// How many bytes the decoder may read ahead, and how many unused bytes a camera may leave before the end marker.
const SLACK: usize = 32;

/// The bytes of `file` after its first start-of-scan marker, where the picture's data begins; `None` if it has none.
/// Header segments are skipped by their lengths, so that an embedded thumbnail's markers are not seen.
fn scans(file: &[u8]) -> Option<&[u8]> {
    let mut rest = file.get(2..)?;
    loop {
        rest = match rest {
            [0xff, 0xda, scans @ ..] => return Some(scans),
            [0xff, 0xc0..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([*high, *low]))..)?
            }
            [_, more @ ..] => more,
            [] => return None,
        };
    }
}

/// Whether `bytes` contain JPEG's end-of-image marker.
fn has_end_marker(bytes: &[u8]) -> bool {
    bytes.windows(2).rev().any(|pair| pair == END_MARKER)
}

/// Whether no end marker follows the first scan. The decoder would fill the missing rest with grey.
pub fn is_cut(file: &[u8]) -> bool {
    !scans(file).is_some_and(has_end_marker)
}

/// Whether the data of `file` is too little or too much for the picture that it was `decoded` to.
///
/// Finding that out takes a second, strict decoding. So it is done only if the data has a long run of zeros,
/// or if the picture ends in the decoder's filler grey.
pub fn has_lost_blocks(file: &[u8], decoded: &[u8]) -> bool {
    let has_zeros = scans(file).is_some_and(|scans| scans.as_chunks().0.contains(&[0; ZEROS]));
    let ends_in_grey = decoded.ends_with(&[GREY; 3]);
    (has_zeros || ends_in_grey) && !fits_its_data(file)
}

/// Whether a strict decoding succeeds, and ends near the end marker.
fn fits_its_data(file: &[u8]) -> bool {
    let mut reader = Cursor::new(file);
    let options =
        DecoderOptions::default().set_strict_mode(true).set_max_width(usize::MAX).set_max_height(usize::MAX);
    if JpegDecoder::new_with_options(&mut reader, options).decode().is_err() {
        return false;
    }
    let (read, unread) = file.split_at(file.len().min(reader.position() as usize));
    let last_read = &read[read.len().saturating_sub(SLACK)..];
    // Some cameras pad the data with zeros. If the last bytes that were decoded are zeros too, that is damage.
    let is_padded = last_read.iter().any(|&byte| byte != 0);
    let padding = if is_padded { unread.iter().take_while(|&&byte| byte == 0).count() } else { 0 };
    let end = (read.len() + padding + SLACK).min(file.len());
    has_end_marker(&file[read.len() - last_read.len()..end])
}

#[cfg(test)]
mod tests {
    use crate::Picture;

    fn is_read(file: &[u8]) -> bool {
        Picture::decode(file, true).is_ok()
    }

    #[test]
    fn zeroed_and_missing_sectors_are_found() {
        let encoded = Picture::built_in().jpeg().unwrap();
        for whole in [&encoded[..], include_bytes!("../../../photos/rocket.jpg")] {
            assert!(is_read(whole));
            for start in (4096..whole.len() - 4100).step_by(4096) {
                let hole = start..start + 4096;
                let mut zeroed = whole.to_vec();
                zeroed[hole.clone()].fill(0);
                assert!(!is_read(&zeroed), "zeros at {start}");
                assert!(!is_read(&[&whole[..hole.start], &whole[hole.end..]].concat()), "a gap at {start}");
            }
        }
    }

    #[test]
    fn padding_a_trailer_and_a_grey_picture_are_no_damage() {
        let whole = Picture::built_in().jpeg().unwrap();
        let (data, end) = whole.split_at(whole.len() - 2);
        assert!(is_read(&[data, &[0; 500], end].concat()));
        assert!(is_read(&[&whole[..], &[0; 500], &whole[..]].concat()));
        assert!(is_read(&Picture::new(640, 480, vec![128; 640 * 480 * 3]).unwrap().jpeg().unwrap()));
    }
}

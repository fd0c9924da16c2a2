//! EBML, the binary format of Matroska: the IDs of the elements that are used here, and how elements are encoded.

pub const HEADER: u32 = 0x1a45_dfa3;
pub const DOC_TYPE: u32 = 0x4282;
pub const SEGMENT: u32 = 0x1853_8067;

pub const INFO: u32 = 0x1549_a966;
pub const TIMESTAMP_SCALE: u32 = 0x2a_d7b1;
pub const DURATION: u32 = 0x4489;

pub const TRACKS: u32 = 0x1654_ae6b;
pub const TRACK_ENTRY: u32 = 0xae;
pub const TRACK_NUMBER: u32 = 0xd7;
pub const TRACK_UID: u32 = 0x73c5;
pub const TRACK_TYPE: u32 = 0x83;
pub const CODEC_ID: u32 = 0x86;
pub const DEFAULT_DURATION: u32 = 0x23_e383;

pub const VIDEO: u32 = 0xe0;
pub const PIXEL_WIDTH: u32 = 0xb0;
pub const PIXEL_HEIGHT: u32 = 0xba;
pub const UNCOMPRESSED_FOURCC: u32 = 0x2e_b524;
pub const COLOUR: u32 = 0x55b0;
pub const MATRIX_COEFFICIENTS: u32 = 0x55b1;
pub const RANGE: u32 = 0x55b9;
pub const PROJECTION: u32 = 0x7670;
pub const POSE_YAW: u32 = 0x7673;
pub const POSE_ROLL: u32 = 0x7675;

pub const CLUSTER: u32 = 0x1f43_b675;
pub const TIMESTAMP: u32 = 0xe7;
pub const SIMPLE_BLOCK: u32 = 0xa3;
pub const BLOCK_GROUP: u32 = 0xa0;
pub const BLOCK: u32 = 0xa1;
pub const REFERENCE_BLOCK: u32 = 0xfb;

/// The first byte of a block of track 1: the track's number as a variable-size integer.
pub const FIRST_TRACK: u8 = 0x81;
/// The flag of a simple block that holds a key frame.
pub const KEY_FLAG: u8 = 0x80;

/// The length of the variable-size integer whose first byte is `first`; `None` if that is over `most` bytes.
pub fn width(first: u8, most: usize) -> Option<usize> {
    let width = first.leading_zeros() as usize + 1;
    (width <= most).then_some(width)
}

/// Parses the element header at the start of `bytes`; `None` if it is invalid.
/// Gives the element's ID, the header's length, and the content's size unless that is marked as unknown.
pub fn header(bytes: [u8; 16]) -> Option<(u32, u64, Option<u64>)> {
    let (id, rest) = bytes.split_at(width(bytes[0], 4)?);
    let size = &rest[..width(rest[0], 8)?];
    let unknown = (1 << (7 * size.len())) - 1;
    let known = Some(big_endian(size) & unknown).filter(|size| *size != unknown);
    Some((big_endian(id) as u32, (id.len() + size.len()) as u64, known))
}

pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The header of an element with `size` bytes of content. The size is always written in 8 bytes.
pub fn head(id: u32, size: usize) -> Vec<u8> {
    let id = &id.to_be_bytes()[id.leading_zeros() as usize / 8..];
    [id, &(1 << 56 | size as u64).to_be_bytes()].concat()
}

/// A whole element: its header, and then `content`.
pub fn element(id: u32, content: &[u8]) -> Vec<u8> {
    [&head(id, content.len()), content].concat()
}

/// An element that holds an unsigned integer.
pub fn number(id: u32, value: u64) -> Vec<u8> {
    element(id, &value.to_be_bytes())
}

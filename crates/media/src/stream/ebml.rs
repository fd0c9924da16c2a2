//! The IDs of the Matroska elements that are read or written here.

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

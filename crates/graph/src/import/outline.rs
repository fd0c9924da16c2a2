//! Reads the outline of an ONNX file: all of it but the elements of its large tensors.
//! Those stay in the file until they are needed.

use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Mutex;

use prost::Message;
use prost::encoding::encode_varint;
use report::Result;

use crate::proto::{self, Span};

/// A tensor with fewer bytes is read at once, and not left in the file.
const MIN_DEFERRED_BYTES: u64 = 64 << 10;

/// The numbers of the fields that lead from a model to a tensor's bytes: `graph`, `initializer`, `raw_data`.
const PATH_TO_ELEMENTS: [u64; 3] = [7, 5, 9];

/// The file that holds what an outline leaves out.
#[derive(Debug)]
pub(super) struct ModelFile(Mutex<fs_err::File>);

impl ModelFile {
    /// The bytes of `span`.
    pub fn read(&self, span: Span) -> Result<Vec<u8>> {
        let mut file = report::locked(&self.0);
        let mut bytes = vec![0; span.length as usize];
        file.seek(SeekFrom::Start(span.offset))?;
        file.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

/// A model's encoding in which each large tensor has a [`Span`] in the place of its bytes.
pub(super) struct Outline {
    pub bytes: Vec<u8>,
    pub file: ModelFile,
    pub file_size: u64,
}

impl Outline {
    /// Reads the outline of the model at `path`.
    /// `None` unless that is a well-formed regular file of at most `limit` bytes,
    /// and large enough to hold a large tensor.
    /// After `None` the caller reads the whole file, which reports any error.
    pub fn read(path: &Path, limit: u64) -> Option<Self> {
        let suits =
            |file: &std::fs::Metadata| file.is_file() && (MIN_DEFERRED_BYTES..=limit).contains(&file.len());
        let file_size = path.metadata().ok().filter(suits)?.len();
        let mut reader = Reader { file: BufReader::new(fs_err::File::open(path).ok()?), position: 0 };
        let bytes = reader.message(file_size, &PATH_TO_ELEMENTS)?;
        Some(Self { bytes, file: ModelFile(reader.file.into_inner().into()), file_size })
    }
}

/// Reads protobuf's wire format from a file.
struct Reader {
    file: BufReader<fs_err::File>,
    /// The offset in the file of the next byte to read.
    position: u64,
}

impl Reader {
    /// Appends the file's next `length` bytes to `to`. `None` if they cannot be read.
    fn copy(&mut self, length: u64, to: &mut Vec<u8>) -> Option<()> {
        self.position += length;
        let copied = (&mut self.file).take(length).read_to_end(to).ok()?;
        (copied as u64 == length).then_some(())
    }

    /// Reads one of protobuf's variable-length integers. `None` if it is cut short or too long.
    fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let mut byte = [0];
            self.file.read_exact(&mut byte).ok()?;
            self.position += 1;
            value |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Some(value);
            }
        }
        None
    }

    /// The outline of the protobuf message that ends at the offset `end`.
    /// `path` holds the numbers of the nested fields that lead to a tensor's bytes.
    /// `None` if the message is malformed.
    fn message(&mut self, end: u64, path: &[u64]) -> Option<Vec<u8>> {
        let mut outline = Vec::new();
        while self.position < end {
            let key = self.varint()?;
            // A key is `8 * field number + wire type`.
            // Wire type 0 is a varint, 1 is 8 bytes, 5 is 4 bytes, and 2 is a length followed by that many bytes.
            let length = match key % 8 {
                0 => {
                    encode_varint(key, &mut outline);
                    encode_varint(self.varint()?, &mut outline);
                    continue;
                }
                fixed @ (1 | 5) => {
                    encode_varint(key, &mut outline);
                    self.copy(if fixed == 1 { 8 } else { 4 }, &mut outline)?;
                    continue;
                }
                2 => self.varint()?,
                _ => return None,
            };
            let field_end = self.position.checked_add(length).filter(|&field_end| field_end <= end)?;
            if key / 8 != path[0] || length < MIN_DEFERRED_BYTES {
                encode_varint(key, &mut outline);
                encode_varint(length, &mut outline);
                self.copy(length, &mut outline)?;
            } else if path.len() > 1 {
                let inner = self.message(field_end, &path[1..])?;
                encode_varint(key, &mut outline);
                encode_varint(inner.len() as u64, &mut outline);
                outline.extend(inner);
            } else {
                let left_in_file = Some(Span { offset: self.position, length });
                outline.extend(proto::Tensor { left_in_file, ..Default::default() }.encode_to_vec());
                self.file.seek_relative(length as i64).ok()?;
                self.position = field_end;
            }
        }
        (self.position == end).then_some(outline)
    }
}

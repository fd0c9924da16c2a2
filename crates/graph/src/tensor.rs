//! Tensors and their element types.

use report::{Result, bail, ensure, error};
use serde::{Deserialize, Serialize};

/// The most axes that a tensor computed at run time may have. TensorRT has the same limit.
pub const MAX_RANK: usize = 8;

/// The most elements in one tensor. GPU kernels index with 32-bit integers.
const MAX_ELEMENTS: usize = 1 << 30;

/// A dense row-major array.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tensor<T = f32> {
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The elements; as many as the product of `shape`.
    pub data: Vec<T>,
}

impl Tensor {
    /// Whether `test` holds for any number.
    /// It tests a block at a time with no early exit, which lets the compiler use vector instructions.
    #[inline]
    pub fn any(&self, test: impl Fn(f32) -> bool) -> bool {
        self.data.chunks(1024).any(|block| block.iter().fold(false, |found, &x| found | test(x)))
    }
}

impl<T> Tensor<T> {
    /// A tensor of the given elements.
    ///
    /// # Panics
    /// If their number does not match the shape.
    pub fn new(shape: impl Into<Vec<usize>>, data: Vec<T>) -> Self {
        let shape = shape.into();
        assert_eq!(shape.iter().product::<usize>(), data.len(), "elements of a {shape:?} tensor");
        Self { shape, data }
    }

    /// The same shape with `convert` applied to each element.
    pub fn map<U>(&self, convert: impl FnMut(&T) -> U) -> Tensor<U> {
        Tensor { shape: self.shape.clone(), data: self.data.iter().map(convert).collect() }
    }
}

/// The row-major stride of each axis, in elements.
pub fn strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

/// The number of elements of a shape that came from a file. Fails if there are too many axes or elements.
pub(crate) fn checked_len(shape: &[usize]) -> Result<usize> {
    ensure!(shape.len() <= 32, Unsupported, "a tensor has {} axes", shape.len());
    shape
        .iter()
        .try_fold(1_usize, |len, &axis| len.checked_mul(axis.max(1)).filter(|&len| len <= MAX_ELEMENTS))
        .map(|_| shape.iter().product())
        .ok_or_else(|| error!(Unsupported, "a tensor of shape {shape:?} is too large"))
}

/// The type that a file gives to a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Element {
    Float32,
    Float16,
    Float64,
    Bool,
    Uint8,
    Int8,
    Uint16,
    Int16,
    Int32,
    Int64,
}

/// Each element type with its ONNX code, its NumPy code and its size in bytes.
const ELEMENTS: [(Element, i32, &str, usize); 10] = [
    (Element::Float32, 1, "f4", 4),
    (Element::Uint8, 2, "u1", 1),
    (Element::Int8, 3, "i1", 1),
    (Element::Uint16, 4, "u2", 2),
    (Element::Int16, 5, "i2", 2),
    (Element::Int32, 6, "i4", 4),
    (Element::Int64, 7, "i8", 8),
    (Element::Bool, 9, "b1", 1),
    (Element::Float16, 10, "f2", 2),
    (Element::Float64, 11, "f8", 8),
];

impl Element {
    /// This type's entry in [`ELEMENTS`]: the type, its ONNX code, its NumPy code and its size in bytes.
    fn row(self) -> (Self, i32, &'static str, usize) {
        ELEMENTS.into_iter().find(|row| row.0 == self).expect("every element type has a row")
    }

    /// The type with this code in ONNX's `TensorProto.DataType`. Fails for a type that is not supported.
    pub(crate) fn from_onnx(code: i64) -> Result<Self> {
        if let Some(row) = ELEMENTS.into_iter().find(|row| i64::from(row.1) == code) {
            return Ok(row.0);
        }
        let name = match code {
            8 => "string",
            12 => "uint32",
            13 => "uint64",
            14 | 15 => "complex",
            16 => "bfloat16",
            17..=20 | 24 => "float8",
            21..=23 | 25 | 26 => "sub-byte",
            _ => bail!(Unsupported, "element type {code} is not supported"),
        };
        bail!(Unsupported, "{name} elements are not supported")
    }

    /// The type with this NumPy code, such as `f4`, or `None` if it is not supported.
    pub(crate) fn from_numpy(code: &str) -> Option<Self> {
        ELEMENTS.into_iter().find(|row| row.2 == code).map(|row| row.0)
    }

    /// The type's code in ONNX's `TensorProto.DataType`.
    pub(crate) fn onnx(self) -> i32 {
        self.row().1
    }

    /// NumPy's code for it, such as `f4`.
    pub fn numpy(self) -> &'static str {
        self.row().2
    }

    /// The bytes that one element takes.
    pub fn size(self) -> usize {
        self.row().3
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::Float32 | Self::Float16 | Self::Float64)
    }

    /// Reads little-endian elements of any type as floats.
    pub fn floats(self, bytes: &[u8]) -> Vec<f32> {
        match self {
            Self::Float32 => {
                let mut values = vec![0.0; bytes.len() / 4];
                bytemuck::cast_slice_mut(&mut values).copy_from_slice(bytes.as_chunks::<4>().0);
                values
            }
            Self::Float16 => decode(bytes, |b| half::f16::from_le_bytes(b).to_f32()),
            Self::Float64 => decode(bytes, |b| f64::from_le_bytes(b) as f32),
            _ => self.integers(bytes).into_iter().map(|n| n as f32).collect(),
        }
    }

    /// Reads little-endian elements of any type as integers.
    pub(crate) fn integers(self, bytes: &[u8]) -> Vec<i64> {
        match self {
            Self::Bool | Self::Uint8 => decode(bytes, |b| u8::from_le_bytes(b).into()),
            Self::Int8 => decode(bytes, |b| i8::from_le_bytes(b).into()),
            Self::Uint16 => decode(bytes, |b| u16::from_le_bytes(b).into()),
            Self::Int16 => decode(bytes, |b| i16::from_le_bytes(b).into()),
            Self::Int32 => decode(bytes, |b| i32::from_le_bytes(b).into()),
            Self::Int64 => decode(bytes, i64::from_le_bytes),
            _ => self.floats(bytes).into_iter().map(|x| x as i64).collect(),
        }
    }

    /// Writes floats as little-endian elements of this type.
    pub fn encode(self, values: &[f32]) -> Vec<u8> {
        if self == Self::Float32 {
            return bytemuck::cast_slice(values).to_vec();
        }
        let size = self.size();
        let mut bytes = vec![0; values.len() * size];
        for (slot, &x) in bytes.chunks_exact_mut(size).zip(values) {
            match self {
                Self::Float16 => slot.copy_from_slice(&half::f16::from_f32(x).to_le_bytes()),
                Self::Float64 => slot.copy_from_slice(&f64::from(x).to_le_bytes()),
                _ => slot.copy_from_slice(&(x as i64).to_le_bytes()[..size]),
            }
        }
        bytes
    }
}

impl std::fmt::Display for Element {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Converts each `N` bytes to an element with `read`.
fn decode<const N: usize, T>(bytes: &[u8], read: impl Fn([u8; N]) -> T) -> Vec<T> {
    bytes.as_chunks().0.iter().map(|chunk| read(*chunk)).collect()
}

//! An answer's numbers as plain arrays, for programs in other languages. docs/protocol.md lists them.

use std::borrow::Cow;

use graph::{Element, Port, Tensor};

/// A named array of an answer, whose elements are little-endian and in row-major order.
pub struct Array<'a> {
    /// What it holds, in one word.
    pub name: String,
    /// The type of its numbers.
    pub element: Element,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// Its numbers.
    pub bytes: Cow<'a, [u8]>,
}

impl<'a> Array<'a> {
    /// An array of `bytes`.
    pub fn new(name: &str, element: Element, shape: &[usize], bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { name: name.to_owned(), element, shape: shape.to_vec(), bytes: bytes.into() }
    }

    /// A float array that borrows `numbers`.
    pub fn floats(name: &str, shape: &[usize], numbers: &'a [f32]) -> Self {
        Self::new(name, Element::Float32, shape, bytemuck::cast_slice(numbers))
    }

    /// A float matrix of `rows` rows, filled from `numbers` row by row.
    pub fn table(name: &str, rows: usize, numbers: impl Iterator<Item = f32>) -> Self {
        let bytes: Vec<u8> = numbers.flat_map(f32::to_le_bytes).collect();
        Self::new(name, Element::Float32, &[rows, bytes.len() / 4 / rows.max(1)], bytes)
    }

    /// A list of whole numbers.
    pub fn integers(name: &str, numbers: impl Iterator<Item = i64>) -> Self {
        let bytes: Vec<u8> = numbers.flat_map(i64::to_le_bytes).collect();
        Self::new(name, Element::Int64, &[bytes.len() / 8], bytes)
    }

    /// An array of UTF-8 bytes, with a zero after each of `texts`. Zeros within a text are dropped.
    pub fn texts<'t>(name: &str, texts: impl IntoIterator<Item = &'t str>) -> Self {
        let ended = |text: &'t str| text.bytes().filter(|&byte| byte != 0).chain([0]);
        let bytes: Vec<u8> = texts.into_iter().flat_map(ended).collect();
        Self::new(name, Element::Uint8, &[bytes.len()], bytes)
    }

    /// The arrays `ids`, `labels` and `scores`, from the class ID, label and score of each class or detection.
    pub fn classes<'t>(all: impl Iterator<Item = (usize, &'t str, f32)> + Clone) -> Vec<Self> {
        vec![
            Self::integers("ids", all.clone().map(|(id, ..)| id as i64)),
            Self::texts("labels", all.clone().map(|(_, label, _)| label)),
            Self::table("scores", all.clone().count(), all.map(|(.., score)| score)),
        ]
    }

    /// An array named `output` for each of a network's outputs. fp16 becomes fp32, since C and plain Python lack it.
    pub fn outputs(ports: &[Port], tensors: &'a [Tensor]) -> Vec<Self> {
        let to_array = |(port, tensor): (&Port, &'a Tensor)| match port.element {
            element if element.is_float() => Self::floats("output", &tensor.shape, &tensor.data),
            element => Self::new("output", element, &tensor.shape, element.encode(&tensor.data)),
        };
        ports.iter().zip(tensors).map(to_array).collect()
    }
}

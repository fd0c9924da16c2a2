//! NumPy's `.npy` files.

use std::path::Path;

use report::{Result, bail, ensure, error};

use crate::reference::{Operand, rearrange};
use crate::tensor::checked_len;
use crate::{Element, Op, Tensor};

const MAGIC: &[u8] = b"\x93NUMPY";

/// Reads the array in a file.
pub fn read(path: &Path) -> Result<Tensor> {
    decode(&report::read_file(path, "a tensor", 4 << 30)?).map_err(|error| {
        error.within(format!("cannot read `{}`", path.display())).or_hint("write it with `numpy.save`")
    })
}

/// Whether `bytes` start as a `.npy` file does.
pub fn is_npy(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// Reads an array of any numeric type, byte order and memory order.
pub fn decode(bytes: &[u8]) -> Result<Tensor> {
    let (tensor, rest) = decode_first(bytes)?;
    ensure!(rest.is_empty(), Input, "{} bytes follow its array of shape {:?}", rest.len(), tensor.shape);
    Ok(tensor)
}

/// Reads arrays that lie one after the other, as repeated calls of `numpy.save` write them.
pub fn decode_all(mut bytes: &[u8]) -> Result<Vec<Tensor>> {
    let mut tensors = Vec::new();
    while !bytes.is_empty() {
        let (tensor, rest) = decode_first(bytes)?;
        tensors.push(tensor);
        bytes = rest;
    }
    Ok(tensors)
}

/// The first array, and the bytes after it.
fn decode_first(bytes: &[u8]) -> Result<(Tensor, &[u8])> {
    let (header, body) = split(bytes).ok_or_else(|| error!(Input, "it is not a whole .npy file"))?;
    let field = |key: &str, open: char, close: char| {
        let value = header.split_once(&format!("'{key}':")).map(|(_, rest)| rest.trim_start());
        let inner = value.and_then(|value| value.strip_prefix(open)?.split_once(close));
        inner.map(|(inner, _)| inner).ok_or_else(|| error!(Input, "its header has no plain `{key}`"))
    };
    let descr = field("descr", '\'', '\'')?;
    let Some(element) = descr.get(1..).and_then(Element::from_numpy) else {
        bail!(Unsupported, "elements of type `{descr}` are not supported");
    };
    let lengths = field("shape", '(', ')')?.split(',').map(str::trim).filter(|len| !len.is_empty());
    let shape: Vec<usize> = lengths
        .map(str::parse)
        .collect::<Result<_, _>>()
        .map_err(|_| error!(Input, "its shape is damaged"))?;
    let size = checked_len(&shape)? * element.size();
    ensure!(body.len() >= size, Input, "shape {shape:?} takes {size} bytes, but it holds {}", body.len());

    let (body, rest) = body.split_at(size);
    let mut body = body.to_vec();
    if descr.starts_with('>') {
        body.chunks_exact_mut(element.size()).for_each(<[u8]>::reverse);
    }
    if !element.is_float() {
        let exact = element.integers(&body).iter().all(|n| n.unsigned_abs() <= 1 << 24);
        ensure!(exact, Unsupported, "it holds integers beyond 2^24, which 32-bit floats cannot carry");
    }
    let mut data = element.floats(&body);
    if header.replace(' ', "").contains("'fortran_order':True") {
        let stored: Vec<usize> = shape.iter().rev().copied().collect();
        let reverse = Op::Transpose { perm: (0..shape.len()).rev().collect() };
        data = rearrange(&reverse, &[Operand { shape: &stored, data: &data }], &shape, 0.0)
            .expect("a transpose only moves elements");
    }
    Ok((Tensor::new(shape, data), rest))
}

/// Splits a `.npy` file into its header's text and the bytes after that.
fn split(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let (&[major, _], rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
    let (len, rest) = rest.split_at_checked(if major == 1 { 2 } else { 4 })?;
    let (header, body) =
        rest.split_at_checked(len.iter().rev().fold(0, |sum, &b| sum << 8 | usize::from(b)))?;
    Some((str::from_utf8(header).ok()?, body))
}

/// The bytes of a `.npy` file that holds `tensor` as `element`.
pub fn encode(tensor: &Tensor, element: Element) -> Vec<u8> {
    let shape: String = tensor.shape.iter().map(|len| format!("{len},")).collect();
    let header = format!("{{'descr': '<{}', 'fortran_order': False, 'shape': ({shape})}}", element.numpy());
    // The data starts on a 64-byte boundary, after ten bytes of preamble and a newline.
    let width = (header.len() + 11).next_multiple_of(64) - 11;
    let header = format!("{header:width$}\n");
    let len = (header.len() as u16).to_le_bytes();
    [MAGIC, &[1, 0], &len, header.as_bytes(), &element.encode(&tensor.data)].concat()
}

/// The bytes of a `.npy` file of 32-bit floats. It copies them only once, which matters for a large map.
pub fn encode_floats(shape: &[usize], values: &[f32]) -> Vec<u8> {
    let header = encode(&Tensor { shape: shape.to_vec(), data: Vec::new() }, Element::Float32);
    [&header, bytemuck::cast_slice(values)].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(header: &str, body: &[u8]) -> Vec<u8> {
        [MAGIC, &[1, 0, header.len() as u8, 0], header.as_bytes(), body].concat()
    }

    #[test]
    fn arrays_survive_a_round_trip() {
        let tensor = Tensor::new([2, 1, 2], vec![0.0, 1.0, 100.0, 7.0]);
        for element in [Element::Float32, Element::Float16, Element::Float64, Element::Uint8, Element::Int64]
        {
            assert_eq!(decode(&encode(&tensor, element)).unwrap(), tensor);
        }
    }

    #[test]
    fn fortran_order_and_big_endian_are_honoured() {
        let header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }";
        let tensor = decode(&file(header, &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6])).unwrap();
        assert_eq!(tensor, Tensor::new([2, 3], vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0]));
    }

    #[test]
    fn bad_files_say_what_is_wrong() {
        let message = |bytes: &[u8]| decode(bytes).unwrap_err().message;
        assert!(message(b"PK\x03\x04").contains("not a whole .npy"));
        assert!(message(&file("{'descr': '<f4', 'shape': (9,)}", &[0; 8])).contains("takes 36 bytes"));
        assert!(message(&file("{'descr': '|O', 'shape': ()}", &[])).contains("`|O`"));
        assert!(message(&file("{'descr': '<i4', 'shape': ()}", &[1, 0, 0, 1])).contains("2^24"));
    }
}

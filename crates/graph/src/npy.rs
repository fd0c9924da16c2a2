//! NumPy's `.npy` files. `npyz` reads and writes their headers, and [`Element`] converts their data in bulk.

use std::path::Path;

use npyz::{DType, Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};
use report::{Result, bail, ensure, error};

use crate::reference::{Operand, rearrange};
use crate::tensor::checked_len;
use crate::{Element, Op, Tensor};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit on a header's length.
const LONGEST_HEADER: usize = 10_000;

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
    let (header, body) = read_header(bytes)?;
    let DType::Plain(element_type) = header.dtype() else {
        bail!(Unsupported, "arrays of records are not supported");
    };
    let descr = element_type.to_string();
    let Some(element) = Element::from_numpy(&descr[1..]) else {
        bail!(Unsupported, "elements of type `{descr}` are not supported");
    };
    let shape: Vec<usize> = header.shape().iter().map(|&len| len as usize).collect();
    let size = checked_len(&shape)? * element.size();
    ensure!(body.len() >= size, Input, "shape {shape:?} takes {size} bytes, but it holds {}", body.len());

    let (body, rest) = body.split_at(size);
    let mut body = body.to_vec();
    if element_type.endianness() == Endianness::Big {
        body.chunks_exact_mut(element.size()).for_each(<[u8]>::reverse);
    }
    if !element.is_float() {
        let exact = element.integers(&body).iter().all(|n| n.unsigned_abs() <= 1 << 24);
        ensure!(exact, Unsupported, "it holds integers beyond 2^24, which 32-bit floats cannot carry");
    }
    let mut data = element.floats(&body);
    if header.order() == Order::Fortran {
        let stored: Vec<usize> = shape.iter().rev().copied().collect();
        let reverse = Op::Transpose { perm: (0..shape.len()).rev().collect() };
        data = rearrange(&reverse, &[Operand { shape: &stored, data: &data }], &shape, 0.0)
            .expect("a transpose only moves elements");
    }
    Ok((Tensor::new(shape, data), rest))
}

/// The header at the start of `bytes`, and the bytes after it.
///
/// A server reads these from the network. `npyz` allocates whatever length a header claims, and its parser
/// recurses for each bracket. So both are bounded first.
fn read_header(mut bytes: &[u8]) -> Result<(NpyHeader, &[u8])> {
    let text = header_text(bytes).ok_or_else(|| error!(Input, "it is not a whole .npy file"))?;
    ensure!(text.len() <= LONGEST_HEADER, Input, "its header is longer than {LONGEST_HEADER} bytes");
    // A plain array has one pair of brackets for the dictionary and one for the shape.
    let brackets = text.iter().filter(|byte| b"{[(".contains(byte)).count();
    ensure!(brackets <= 2, Unsupported, "its header describes no plain array of numbers");
    let header = NpyHeader::from_reader(&mut bytes).map_err(|cause| {
        // A syntax error goes on to draw the place of the fault.
        let cause = cause.to_string();
        error!(Input, "its header is damaged: {}", cause.lines().next().unwrap_or_default())
    })?;
    Ok((header, bytes))
}

/// The text of the header, if `bytes` hold all of it.
fn header_text(bytes: &[u8]) -> Option<&[u8]> {
    let (&[major, _], rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
    let (len, rest) = rest.split_at_checked(if major == 1 { 2 } else { 4 })?;
    rest.get(..len.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}

/// The bytes of a `.npy` file that holds `tensor` as `element`.
pub fn encode(tensor: &Tensor, element: Element) -> Vec<u8> {
    let element_type = format!("<{}", element.numpy()).parse().expect("NumPy knows each element's type");
    let shape: Vec<u64> = tensor.shape.iter().map(|&len| len as u64).collect();
    let options = WriteOptions::new_header_only().dtype(DType::Plain(element_type)).shape(&shape);
    let mut file = options.writer(Vec::new()).write_header_only().expect("a vector takes every write");
    file.extend_from_slice(&element.encode(&tensor.data));
    file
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
        for shape in [vec![], vec![1]] {
            let one = Tensor::new(shape, vec![1.0]);
            assert_eq!(decode(&encode(&one, Element::Bool)).unwrap(), one);
        }
    }

    #[test]
    fn floats_make_the_same_file_as_their_tensor() {
        let tensor = Tensor::new([2, 3], vec![0.5, -1.0, 100.0, 7.0, 1e-9, 3.0]);
        assert_eq!(decode(&encode_floats(&tensor.shape, &tensor.data)).unwrap(), tensor);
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
        assert!(
            message(&file("{'descr': '<f4', 'fortran_order': False, 'shape': (9,)}", &[0; 8]))
                .contains("takes 36 bytes")
        );
        assert!(message(&file("{'descr': '|O', 'fortran_order': False, 'shape': ()}", &[])).contains("`|O`"));
        assert!(
            message(&file("{'descr': '<i4', 'fortran_order': False, 'shape': ()}", &[1, 0, 0, 1]))
                .contains("2^24")
        );
        assert!(message(&file("{'descr': '<f4', 'shape': ()}", &[0; 4])).contains("'fortran_order'"));
        assert!(message(&file(&"[".repeat(200), &[])).contains("no plain array"));
        assert!(message(&[MAGIC, &[2, 0, 255, 255, 255, 255]].concat()).contains("not a whole .npy"));
    }
}

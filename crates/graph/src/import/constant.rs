//! Tensors stored in the file.

use report::{Result, ensure};

use super::Source;
use super::call::Item;
use super::stored::{shape, stored_size};
use crate::{Builder, Element, Tensor, proto};

/// Decodes a tensor from whichever field or side file holds it.
pub(super) fn read(tensor: &proto::Tensor, source: &Source, builder: &mut Builder) -> Result<Item> {
    decode(tensor, source, builder).map_err(|error| error.within(format!("tensor `{}`", tensor.name)))
}

fn decode(tensor: &proto::Tensor, source: &Source, builder: &mut Builder) -> Result<Item> {
    let (shape, size) = (shape(tensor)?, stored_size(tensor)?);
    let element = Element::from_onnx(tensor.data_type.into())?;
    let unpacked: Vec<u8>;
    let bytes: &[u8] = match &tensor.raw_data {
        Some(raw) if !raw.is_empty() && tensor.data_location != 1 => raw,
        _ => {
            unpacked = match element {
                _ if tensor.data_location == 1 => {
                    // Many tensors may name the same bytes of a side file.
                    let data = source.side_data(tensor, size)?;
                    builder.spend(size as u64 / 4)?;
                    data
                }
                Element::Float32 => tensor.float_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
                Element::Float64 => tensor.double_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
                Element::Int64 => tensor.int64_data.iter().flat_map(|n| n.to_le_bytes()).collect(),
                // Narrower types, and the bits of float16, are each widened to an int32.
                _ => tensor
                    .int32_data
                    .iter()
                    .flat_map(|n| n.to_le_bytes().into_iter().take(element.size()))
                    .collect(),
            };
            &unpacked
        }
    };
    ensure!(bytes.len() == size, Input, "shape {shape:?} takes {size} bytes, but it holds {}", bytes.len());
    Ok(if element.is_float() {
        Item::Value(builder.tensor(Tensor::new(shape, element.floats(bytes))), element)
    } else {
        Item::integers(Tensor::new(shape, element.integers(bytes)), element)
    })
}

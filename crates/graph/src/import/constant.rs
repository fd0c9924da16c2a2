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

/// Imports a constant as [`read`] does, but large weights stay in the file until something reads them.
pub(super) fn defer(tensor: &proto::Tensor, source: &Source, builder: &mut Builder) -> Result<Item> {
    /// How many bytes at a tensor's start are read to tell weights from masks and other tables of whole numbers.
    const PROBE_BYTES: u64 = 256;
    let Ok(Some((file, span))) = source.place_of(tensor) else { return read(tensor, source, builder) };
    let element = Element::from_onnx(tensor.data_type.into())?;
    let start = file.read(proto::Span { length: span.length.min(PROBE_BYTES), ..span })?;
    if element.floats(&start).iter().all(|x| x.fract() == 0.0) {
        return read(tensor, source, builder);
    }
    builder.spend(span.length / 4)?;
    let elements = move || match file.read(span) {
        Ok(bytes) => element.floats(&bytes),
        Err(error) => panic!("the model's file could be read a moment ago, but no longer: {error}"),
    };
    Ok(Item::Value(builder.deferred(shape(tensor)?, elements), element))
}

/// Reads all elements of `tensor` now. Floats become a constant of the graph, and integers an [`Item::Integers`].
fn decode(tensor: &proto::Tensor, source: &Source, builder: &mut Builder) -> Result<Item> {
    let shape = shape(tensor)?;
    let size = stored_size(tensor)?;
    let element = Element::from_onnx(tensor.data_type.into())?;
    let unpacked: Vec<u8>;
    let bytes: &[u8] = match &tensor.raw_data {
        // A `data_location` of 1 is ONNX's `EXTERNAL`.
        Some(raw) if !raw.is_empty() && tensor.data_location != 1 => raw,
        _ => {
            unpacked = match element {
                _ if tensor.lies_elsewhere() => {
                    // Many tensors may name the same bytes of a file, so reading them counts against the budget.
                    let data = source.data_elsewhere(tensor, size)?;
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

//! The shape and the size of a tensor as the file declares them.

use report::{Result, bail};

use crate::tensor::checked_len;
use crate::{Element, proto};

/// The tensor's shape. Fails if a length is negative.
pub(super) fn shape(tensor: &proto::Tensor) -> Result<Vec<usize>> {
    let Ok(shape) = tensor.dims.iter().map(|&len| usize::try_from(len)).collect::<Result<Vec<_>, _>>() else {
        bail!(Input, "its shape {:?} has a negative length", tensor.dims);
    };
    Ok(shape)
}

/// The bytes that the tensor's elements take.
pub(super) fn stored_size(tensor: &proto::Tensor) -> Result<usize> {
    Ok(checked_len(&shape(tensor)?)? * Element::from_onnx(tensor.data_type.into())?.size())
}

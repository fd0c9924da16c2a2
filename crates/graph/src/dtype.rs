//! The element types of values.

use crate::Element;

/// What a value's elements are. Each type holds all the numbers of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DType {
    /// 0 or 1.
    Bool,
    /// Whole numbers, such as indices and class IDs. They are exact at any precision.
    Int,
    /// Real numbers, in the precision that the backend runs in.
    Float,
}

impl From<Element> for DType {
    fn from(element: Element) -> Self {
        match element {
            Element::Bool => Self::Bool,
            _ if element.is_float() => Self::Float,
            _ => Self::Int,
        }
    }
}

/// fp16 holds every whole number up to this size.
pub const EXACT_IN_FP16: f64 = 2048.0;

/// fp32 holds every whole number up to this size.
pub const EXACT_IN_FP32: f64 = 16_777_216.0;

//! The element types that each operator takes and gives.

use crate::{Binary, DType, Op, Unary, ValueId};

impl Op {
    /// Whether the operator only picks and arranges the elements of its data, and so takes any type.
    pub(crate) fn only_moves(&self) -> bool {
        self.rearranges()
            || matches!(
                self,
                Self::Slice { .. } | Self::Concat { .. } | Self::Gather { .. } | Self::GatherElements { .. }
            )
    }

    /// The type that input number `input` must have if it is an index or a condition. `None` if that input is data.
    pub(crate) fn fixed_type(&self, input: usize) -> Option<DType> {
        match (self, input) {
            (Self::Gather { .. } | Self::GatherElements { .. }, 1) => Some(DType::Int),
            (Self::Select, 0) => Some(DType::Bool),
            _ => None,
        }
    }

    /// The `inputs` that are data, and not indices or a condition.
    pub(crate) fn data_inputs(&self, inputs: &[ValueId]) -> impl Iterator<Item = ValueId> {
        inputs.iter().enumerate().filter(|(index, _)| self.fixed_type(*index).is_none()).map(|(_, &id)| id)
    }

    /// Whether the operator is a comparison or another test, whose result is boolean.
    pub(crate) fn is_test(&self) -> bool {
        matches!(
            self,
            Self::Binary(Binary::Greater | Binary::Equal) | Self::Unary(Unary::IsNaN | Unary::IsInf { .. })
        )
    }

    /// The type that the operator computes in, given the widest type among its data inputs.
    /// It computes on integers only if every backend can do so, and on floats otherwise.
    pub(crate) fn data_type(&self, widest: DType) -> DType {
        match self {
            Self::Binary(Binary::Quotient) => DType::Int,
            Self::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Greater | Binary::Equal)
            | Self::Select
                if widest == DType::Int =>
            {
                widest
            }
            Self::Binary(Binary::Max | Binary::Min) | Self::Cast { .. } => widest,
            _ if self.only_moves() => widest,
            _ => DType::Float,
        }
    }

    /// The type of each result, when the operator computes in the type `data`.
    pub(crate) fn result_types(&self, data: DType) -> Vec<DType> {
        match self {
            Self::TopK { .. } => vec![data, DType::Int],
            Self::ArgMax { .. } => vec![DType::Int],
            Self::Cast { to } => vec![*to],
            _ if self.is_test() => vec![DType::Bool],
            _ => vec![data],
        }
    }
}

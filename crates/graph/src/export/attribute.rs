//! The attributes of ONNX nodes.

use crate::{Window, proto};

/// An attribute with no value yet. `kind` is the code of its type in ONNX's `AttributeProto.AttributeType`.
fn attribute(name: &str, kind: i32) -> proto::Attribute {
    proto::Attribute { name: name.into(), r#type: kind, ..Default::default() }
}

/// An attribute of ONNX's type `FLOAT`.
pub fn float(name: &str, value: f32) -> proto::Attribute {
    proto::Attribute { f: Some(value), ..attribute(name, 1) }
}

/// An attribute of ONNX's type `INT`.
pub fn int(name: &str, value: usize) -> proto::Attribute {
    proto::Attribute { i: Some(value as i64), ..attribute(name, 2) }
}

/// An attribute of ONNX's type `STRING`.
pub fn text(name: &str, value: &str) -> proto::Attribute {
    proto::Attribute { s: Some(value.into()), ..attribute(name, 3) }
}

/// An attribute of ONNX's type `INTS`.
pub fn ints(name: &str, values: &[usize]) -> proto::Attribute {
    proto::Attribute { ints: values.iter().map(|&n| n as i64).collect(), ..attribute(name, 7) }
}

/// The `kernel_shape`, `strides` and `pads` of `window`.
pub fn sliding(window: &Window) -> Vec<proto::Attribute> {
    let pads = [window.before, window.after].concat();
    vec![ints("kernel_shape", &window.kernel), ints("strides", &window.strides), ints("pads", &pads)]
}

//! A model's inputs and outputs as its file declares them, and changes to the inputs before it is translated.

use report::{Result, ensure, error};

use super::Source;
use crate::{Element, proto};

/// The ONNX element type and the dimensions of a tensor; `None` if the file gives it no shape.
pub(super) fn dims(info: &proto::ValueInfo) -> Option<(i32, &[proto::Dimension])> {
    let tensor = info.r#type.as_ref()?.tensor_type.as_ref()?;
    Some((tensor.elem_type, &tensor.shape.as_ref()?.dim))
}

/// The lengths that `info` declares, with `None` for a dynamic one. `None` if the file gives no shape at all.
fn lengths(info: &proto::ValueInfo) -> Option<Vec<Option<usize>>> {
    let fixed = |dim: &proto::Dimension| dim.dim_value.filter(|&len| len > 0).map(|len| len as usize);
    Some(dims(info)?.1.iter().map(fixed).collect())
}

/// Declares a tensor with the ONNX element type `elem_type`. A length of `None` is dynamic.
fn declared(name: &str, elem_type: i32, lengths: &[Option<usize>]) -> proto::ValueInfo {
    let dimension =
        |len: &Option<usize>| proto::Dimension { dim_value: len.map(|len| len as i64), dim_param: None };
    let shape = Some(proto::Shape { dim: lengths.iter().map(dimension).collect() });
    let tensor_type = Some(proto::TensorType { elem_type, shape });
    proto::ValueInfo { name: name.into(), r#type: Some(proto::Type { tensor_type }) }
}

impl Source {
    /// The names of its inputs.
    pub fn input_names(&self) -> Vec<&str> {
        self.inputs().map(|info| info.name.as_str()).collect()
    }

    /// The names of its outputs.
    pub fn output_names(&self) -> Vec<&str> {
        self.graph.output.iter().map(|info| info.name.as_str()).collect()
    }

    /// The shapes that it declares for its inputs and outputs, with `?` for a dynamic length.
    pub fn signature(&self) -> String {
        let length = |len: Option<usize>| len.map_or("?".into(), |len| len.to_string());
        let port = |info: &proto::ValueInfo| match lengths(info) {
            Some(lengths) => lengths.into_iter().map(length).collect::<Vec<_>>().join("x"),
            None => "?".to_owned(),
        };
        let inputs: Vec<String> = self.inputs().map(port).collect();
        let outputs: Vec<String> = self.graph.output.iter().map(port).collect();
        format!("{} -> {}", inputs.join(", "), outputs.join(", "))
    }

    /// The ONNX element type and the lengths of the input `name`, with `None` for a dynamic length.
    fn input(&self, name: &str) -> Result<(i32, Vec<Option<usize>>)> {
        let info = self.inputs().find(|info| info.name == name).ok_or_else(|| {
            error!(Input, "the model has no input `{name}`")
                .hint(format!("its inputs are: {}", self.input_names().join(", ")))
        })?;
        dims(info).map(|(element, _)| element).zip(lengths(info)).ok_or_else(|| {
            error!(Unsupported, "the file gives the input `{name}` no shape")
                .hint("export the model with one")
        })
    }

    /// The lengths of the input `name`, with `None` for a dynamic one.
    pub fn input_lengths(&self, name: &str) -> Result<Vec<Option<usize>>> {
        Ok(self.input(name)?.1)
    }

    /// Puts `inputs` in the place of the input `name`, which must exist.
    fn replace_input(&mut self, name: &str, inputs: Vec<proto::ValueInfo>) {
        let place =
            self.graph.input.iter().position(|info| info.name == name).expect("it has been looked up");
        self.graph.input.splice(place..=place, inputs);
    }

    /// Gives the input `name` this `shape`, whatever the file says.
    pub fn set_input_shape(&mut self, name: &str, shape: &[usize]) -> Result<()> {
        let lengths: Vec<Option<usize>> = shape.iter().copied().map(Some).collect();
        self.replace_input(name, vec![declared(name, self.input(name)?.0, &lengths)]);
        Ok(())
    }

    /// Puts the inputs `names` in this order, after all others.
    pub fn put_inputs_last(&mut self, names: &[&str]) {
        self.graph.input.sort_by_key(|info| names.iter().position(|name| *name == info.name));
    }

    /// Makes the input `name` a constant that holds `numbers`, with 1 for each dynamic length.
    /// A single number is repeated to fill all elements.
    pub fn fill_input(&mut self, name: &str, numbers: &[f32]) -> Result<()> {
        let (data_type, lengths) = self.input(name)?;
        let shape: Vec<usize> = lengths.into_iter().map(|len| len.unwrap_or(1)).collect();
        let len = crate::tensor::checked_len(&shape)?;
        ensure!(len <= 1 << 24, Unsupported, "the input `{name}` is too large to fill in");
        ensure!(
            [1, len].contains(&numbers.len()),
            Input,
            "the input `{name}` has shape {shape:?}, which {} numbers do not fill",
            numbers.len()
        );
        let element = Element::from_onnx(data_type.into())?;
        let is_exact = element.is_float() || element.floats(&element.encode(numbers)) == numbers;
        ensure!(is_exact, Input, "the input `{name}` is {element}, and cannot hold {numbers:?}");
        let data: Vec<f32> = numbers.iter().copied().cycle().take(len).collect();
        self.graph.initializer.push(proto::Tensor {
            name: name.into(),
            dims: shape.into_iter().map(|len| len as i64).collect(),
            data_type,
            raw_data: Some(element.encode(&data).into()),
            ..Default::default()
        });
        Ok(())
    }

    /// Gives a batch axis to a model's only input, if that is 3 x height x width.
    /// Only a model that has a `NonMaxSuppression` is changed.
    /// torchvision's detectors take a list of such pictures.
    pub fn batch_lone_picture(&mut self) {
        let suppresses = self.graph.node.iter().any(|node| node.op_type == "NonMaxSuppression");
        let [name] = self.input_names()[..] else { return };
        let name = name.to_owned();
        let Ok((element, lengths)) = self.input(&name) else { return };
        if suppresses && matches!(lengths[..], [Some(3), _, _]) {
            let batch = format!("{name}.batch");
            let first = format!("{name}.first");
            self.replace_input(&name, vec![declared(&batch, element, &[&[Some(1)], &lengths[..]].concat())]);
            let zero = proto::Attribute::int("value_int", 0);
            self.graph.node.push(proto::Node::new("Constant", &[], &first, vec![zero]));
            self.graph.node.push(proto::Node::new("Gather", &[&batch, &first], &name, Vec::new()));
        }
    }

    /// Replaces the input `name`, whose channels are those of two pictures, with the two inputs `halves`.
    pub fn split_input(&mut self, name: &str, halves: [&str; 2]) -> Result<()> {
        let (element, mut lengths) = self.input(name)?;
        let holds_two = |axis: &usize| lengths.len() == 4 && matches!(lengths[*axis], Some(2 | 6));
        let axis = [1, 3].into_iter().find(holds_two).ok_or_else(|| {
            error!(Input, "the input `{name}` has neither 2 nor 6 channels, so it holds no pair of pictures")
                .hint("give a model with an input for each picture the roles \"left\" and \"right\"")
        })?;
        lengths[axis] = lengths[axis].map(|channels| channels / 2);
        self.replace_input(name, halves.map(|half| declared(half, element, &lengths)).into());
        let axis = proto::Attribute::int("axis", axis as i64);
        self.graph.node.push(proto::Node::new("Concat", &halves, name, vec![axis]));
        Ok(())
    }
}

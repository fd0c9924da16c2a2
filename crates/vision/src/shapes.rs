//! What a model's shapes and last operators say about its job.

use graph::{Binary, Graph, Op, Port, Unary};
use report::{Error, Result, bail, ensure, error};
use serde::{Deserialize, Serialize};

use crate::Settings;
use crate::card::{Layout, Scores, Size};

/// What a model does with a picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    /// One class for the picture.
    Classify,
    /// One class for each pixel.
    Segment,
}

impl Task {
    /// The `jrun` command that does it.
    pub fn command(self) -> &'static str {
        if self == Self::Classify { "classify" } else { "segment" }
    }
}

/// How to read a model's first output.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Output {
    /// The size of its score map; 1x1 for a classifier.
    pub size: Size,
    /// The numbers at each position.
    pub depth: usize,
    /// Where it keeps them.
    pub layout: Layout,
    /// What they are.
    pub scores: Scores,
}

impl Output {
    /// The job that the output stands for.
    pub fn task(&self) -> Task {
        if self.size == (Size { width: 1, height: 1 }) { Task::Classify } else { Task::Segment }
    }

    /// The steps of the tensor from one channel, and from one position, to the next.
    pub fn steps(&self) -> (usize, usize) {
        match self.layout {
            Layout::Nchw => (self.size.width * self.size.height, 1),
            Layout::Nhwc => (1, self.depth),
        }
    }

    /// For a model with one score and two classes, the score above which it is class 1.
    pub fn threshold(&self) -> Option<f32> {
        match (self.depth, self.scores) {
            (1, Scores::Logits) => Some(0.0),
            (1, Scores::Probabilities) => Some(0.5),
            _ => None,
        }
    }
}

fn raw_only(error: Error) -> Error {
    error.hint("only classifiers and segmenters take pictures; `jrun infer` runs any model on raw tensors")
}

/// The layout, channel count and size of a model's one picture input.
pub(crate) fn picture_input(inputs: &[Port], asked: Option<Layout>) -> Result<(Layout, usize, Size)> {
    let [Port { name, shape, .. }] = inputs else {
        return Err(raw_only(error!(
            Unsupported,
            "the model has {}, not one picture",
            report::count(inputs.len(), "input")
        )));
    };
    let &[batch, a, b, c] = &shape[..] else {
        return Err(raw_only(error!(
            Unsupported,
            "the input `{name}` has shape {shape:?}, which is no picture"
        )));
    };
    if batch != 1 {
        return Err(error!(Unsupported, "the input `{name}` has a fixed batch of {batch}")
            .hint("export the model with a batch of 1"));
    }
    let readings =
        [(Layout::Nchw, a, Size { width: c, height: b }), (Layout::Nhwc, c, Size { width: b, height: a })];
    let fitting: Vec<_> = readings
        .into_iter()
        .filter(|(layout, depth, _)| matches!(depth, 1 | 3) && asked.is_none_or(|asked| asked == *layout))
        .collect();
    match fitting[..] {
        [only] => Ok(only),
        [] if asked.is_some() => {
            bail!(Input, "in that layout, the input's shape {shape:?} has neither 1 nor 3 channels")
        }
        [] => Err(raw_only(error!(
            Unsupported,
            "the input `{name}` has shape {shape:?}, with neither 1 nor 3 channels"
        ))),
        _ => Err(error!(Input, "the input's shape {shape:?} could be NCHW or NHWC")
            .hint("add `--layout nchw` or `--layout nhwc`")),
    }
}

/// What the operators in front of the first output show.
#[derive(Default)]
struct Ending {
    scores: Option<Scores>,
    layout: Option<Layout>,
    classes: Option<usize>,
}

fn ending(graph: &Graph) -> Ending {
    let (mut found, mut at) = (Ending::default(), graph.output_values()[0]);
    let (mut open, mut layout, quantised) = (true, Some(Layout::Nchw), graph.is_quantised());
    while let Some(node) = graph.producer(at) {
        let mut settle = |scores, classes| {
            if std::mem::take(&mut open) {
                (found.scores, found.classes) = (scores, classes);
            }
        };
        at = node.inputs.iter().copied().find(|&id| graph.constant(id).is_none()).unwrap_or(node.inputs[0]);
        match &node.op {
            Op::Softmax { .. }
            | Op::Unary(Unary::Sigmoid | Unary::HardSigmoid { .. } | Unary::Clip { min: 0.0, max: 1.0 }) => {
                settle(Some(Scores::Probabilities), None);
            }
            Op::ArgMax { axis } => settle(Some(Scores::Ids), Some(graph.shape(at)[*axis])),
            Op::Binary(Binary::Greater | Binary::Equal) => settle(Some(Scores::Ids), Some(2)),
            Op::Unary(Unary::Round | Unary::Clip { .. }) | Op::Binary(_) if quantised => {}
            Op::Unary(_)
            | Op::Binary(_)
            | Op::Select
            | Op::Concat { .. }
            | Op::Reduce { .. }
            | Op::MatMul => settle(None, None),
            Op::Transpose { perm } if *perm == [0, 2, 3, 1] && layout == Some(Layout::Nchw) => {
                layout = Some(Layout::Nhwc)
            }
            Op::Transpose { .. } | Op::Reshape { .. } => layout = None,
            Op::Conv { .. } | Op::Pool { .. } => return Ending { layout, ..found },
            Op::Resize { .. } => found.layout = found.layout.or(layout),
            Op::Slice { .. } | Op::Gather { .. } | Op::Pad { .. } | Op::Expand { .. } => {}
        }
    }
    found
}

/// Whether a map of `size` could be the input scaled down or up, give or take rounding.
fn proportional(size: Size, input: Size) -> bool {
    let slack = input.width + input.height;
    size.width > 1
        && size.height > 1
        && (size.width * input.height).abs_diff(size.height * input.width) < slack
}

fn is_detector(outputs: &[Port], input: Size) -> bool {
    let named = outputs
        .iter()
        .any(|port| ["box", "detection"].iter().any(|word| port.name.to_lowercase().contains(word)));
    let anchors = |port: &Port| match port.shape[..] {
        [_, 3, _, _, values] => values > 5,
        [_, depth, _, width] => {
            depth >= 18 && depth.is_multiple_of(3) && 8 * width <= input.width && width > 1
        }
        _ => false,
    };
    let pyramid = outputs.len() > 1 && outputs.iter().all(anchors) && outputs[0].shape != outputs[1].shape;
    let rows = matches!(outputs[0].shape[..], [1, height, width] if height > 1 && width > 1 && !proportional(Size { width, height }, input));
    named || pyramid || rows
}

/// How to read the first output, and the number of classes if the model tells.
pub(crate) fn output(
    graph: Option<&Graph>,
    outputs: &[Port],
    input: Size,
    settings: &Settings,
) -> Result<(Output, Option<usize>)> {
    let Some(Port { name, shape, element }) = outputs.first() else {
        bail!(Input, "the model has no output")
    };
    if is_detector(outputs, input) && settings.output_layout.is_none() {
        return Err(error!(
            Unsupported,
            "the model looks like an object detector: its output `{name}` has shape {shape:?}"
        )
        .hint("only classifiers and segmenters take pictures; `jrun infer` gives a detector's raw tensors"));
    }
    let ending = graph.map(ending).unwrap_or_default();
    let point = Size { width: 1, height: 1 };
    let (layout, depth, size) = match shape[..] {
        _ if shape.iter().filter(|&&len| len > 1).count() <= 1 => {
            (Layout::Nchw, shape.iter().product(), point)
        }
        [1, height, width] => (Layout::Nchw, 1, Size { width, height }),
        [height, width] if proportional(Size { width, height }, input) => {
            (Layout::Nchw, 1, Size { width, height })
        }
        [1, a, b, c] => {
            let [nchw, nhwc] = [
                (Layout::Nchw, a, Size { width: c, height: b }),
                (Layout::Nhwc, c, Size { width: b, height: a }),
            ];
            let by_shape = |fits: &dyn Fn(Size) -> bool| match (fits(nchw.2), fits(nhwc.2)) {
                (true, false) => Some(Layout::Nchw),
                (false, true) => Some(Layout::Nhwc),
                _ => None,
            };
            let exact = by_shape(&|size| size == input);
            match settings
                .output_layout
                .or(exact)
                .or(ending.layout)
                .or(by_shape(&|size| proportional(size, input)))
            {
                Some(Layout::Nchw) => nchw,
                Some(Layout::Nhwc) => nhwc,
                None => {
                    return Err(error!(Input, "the output's shape {shape:?} could be NCHW or NHWC")
                        .hint("add `--output-layout nchw` or `--output-layout nhwc`"));
                }
            }
        }
        _ => {
            return Err(raw_only(error!(
                Unsupported,
                "the output `{name}` has shape {shape:?}: neither classes nor a mask"
            )));
        }
    };
    let whole_numbers = !element.is_float() && depth == 1;
    let found = ending.scores.filter(|&scores| depth == 1 || scores != Scores::Ids);
    if whole_numbers
        && settings.scores.is_none()
        && found != Some(Scores::Ids)
        && graph.is_some_and(Graph::is_quantised)
    {
        return Err(error!(Unsupported, "the output `{name}` is a quantised score")
            .hint("end the model with its DequantizeLinear"));
    }
    let scores = settings.scores.or(whole_numbers.then_some(Scores::Ids)).or(found).unwrap_or(Scores::Logits);
    ensure!(
        scores != Scores::Ids || depth == 1,
        Input,
        "the output has {depth} channels, so it cannot hold class IDs"
    );
    let classes = if scores == Scores::Ids { ending.classes } else { Some(depth.max(2)) };
    ensure!(
        classes.unwrap_or(0) < if size == point { 1 << 20 } else { 65535 },
        Unsupported,
        "the model has too many classes"
    );
    Ok((Output { size, depth, layout, scores }, classes))
}

/// Whether the graph shifts or scales its input by constants before anything else.
pub(crate) fn normalises_itself(graph: &Graph) -> bool {
    let mut at = graph.input_values()[0];
    while let Some(node) = graph.nodes().iter().find(|node| node.inputs.contains(&at)) {
        match node.op {
            Op::Transpose { .. } | Op::Reshape { .. } | Op::Gather { .. } | Op::Resize { .. } => {
                at = node.output
            }
            // Quantising the input also starts with a division.
            Op::Binary(Binary::Div) if graph.is_quantised() => return false,
            Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div) => {
                return node.inputs.iter().any(|&id| graph.constant(id).is_some());
            }
            _ => return false,
        }
    }
    false
}

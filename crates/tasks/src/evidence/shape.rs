//! The first output's shape, read as a map or as one row of numbers.

use graph::{Graph, Op, Port};
use report::{Result, error};
use vision::card::{Layout, Size};

use super::detector::{looks_like_a_detector, proportional};
use super::{Evidence, ancestors, or_raw};
use crate::Output;

/// An output's shape as a spatial map with `depth` channels. A plain vector is a map of one position.
#[derive(Clone, Copy, Debug)]
pub struct OutputShape {
    /// Which axis holds the channels.
    pub layout: Layout,
    /// The number of channels.
    pub depth: usize,
    /// The map's size.
    pub size: Size,
}

impl OutputShape {
    /// The shape of the first output, for a model whose pictures have the size `input`.
    /// Fails if the output looks like a detector's or a text reader's, or if its layout cannot be told.
    pub(super) fn new(evidence: &Evidence, input: Size) -> Result<Self> {
        let Port { name, shape, .. } = &evidence.outputs[0];
        let settings = evidence.settings;
        if let Some(map) = evidence.graph.and_then(|graph| flattened(graph, input)) {
            return Ok(map);
        }
        if looks_like_a_detector(evidence, input) && settings.output_layout.is_none() {
            let takes_a_line = input.height <= 64 && input.width >= 3 * input.height;
            if takes_a_line && shape.len() == 3 {
                return Err(error!(
                    Unsupported,
                    "the model looks like a reader of text with no alphabet: its output `{name}` has shape {shape:?}"
                )
                    .hint("give its characters with `--alphabet FILE`, or take its tensors with `--task raw`"));
            }
            return Err(or_raw(error!(
                Unsupported,
                "the model looks like an object detector of no family that we know: its output `{name}` has shape {shape:?}"
            )));
        }
        let (layout, depth, size) = match shape[..] {
            _ if shape.iter().filter(|&&len| len > 1).count() <= 1 => {
                (Layout::Nchw, shape.iter().product(), Output::POINT)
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
                // The layout is the user's, or else the one that gives the input's size, or else the one that the
                // operators show, or else the one that gives the input's proportions.
                let exact = by_shape(&|size| size == input);
                match settings
                    .output_layout
                    .or(exact)
                    .or(evidence.ending.layout)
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
                return Err(or_raw(error!(
                    Unsupported,
                    "the output `{name}` has shape {shape:?}: neither a row of numbers nor a map"
                )));
            }
        };
        Ok(Self { layout, depth, size })
    }

    /// Whether the output is a spatial map, and not a plain vector.
    pub fn is_map(self) -> bool {
        self.size != Output::POINT
    }

    /// An [`Output`] of this shape, whose numbers are not yet known to be any kind of score.
    pub fn plain(self) -> Output {
        Output::new(self.layout, self.depth, self.size)
    }
}

/// The first output's shape as a map, if the graph has flattened a map's height and width into one axis.
/// Keras does that before its softmax. `input` is the size of the model's picture.
fn flattened(graph: &Graph, input: Size) -> Option<OutputShape> {
    let mut steps = ancestors(graph, graph.output_values()[0])
        .take_while(|node| !matches!(node.op, Op::Conv { .. } | Op::Linear | Op::Concat { .. }));
    let reshape =
        steps.find(|node| matches!(node.op, Op::Reshape { .. }) && graph.shape(node.inputs[0]).len() == 4)?;
    let size = match (graph.shape(reshape.inputs[0]), graph.shape(reshape.output())) {
        (&[1, height, width, depth], &[1, area, last]) if [area, last] == [height * width, depth] => {
            Size { width, height }
        }
        (&[1, depth, height, width], &[1, first, area]) if [first, area] == [depth, height * width] => {
            Size { width, height }
        }
        (&[1, 1, height, width] | &[1, height, width, 1], &[1, _] | &[1, _, 1]) => Size { width, height },
        _ => return None,
    };
    let area = size.width * size.height;
    let (layout, depth) = match graph.outputs()[0].shape[..] {
        [1, positions] if positions == area => (Layout::Nchw, 1),
        [1, positions, depth] if positions == area && depth != area => (Layout::Nhwc, depth),
        [1, depth, positions] if positions == area && depth != area => (Layout::Nchw, depth),
        _ => return None,
    };
    // A map of an eighth of the input's width or less would be a detector's grid.
    // One with fewer than 64 cells would be a vector of classes.
    (proportional(size, input) && 8 * size.width > input.width && area >= 64).then_some(OutputShape {
        layout,
        depth,
        size,
    })
}

//! The signs that a model is an object detector.
//!
//! They keep a detector of an architecture that we do not know from being taken for a classifier or a segmenter.

use graph::Port;
use vision::card::Size;

use super::Evidence;

/// Whether the outputs of a model whose pictures have the size `input` are a detector's.
pub fn looks_like_a_detector(evidence: &Evidence, input: Size) -> bool {
    let outputs = evidence.outputs;
    let is_plain_to_see =
        names_its_boxes(outputs, input) || has_anchor_maps(outputs, input) || gives_rows(&outputs[0], input);
    // Other models have such outputs too, though rarely. So a task that the user names overrules these signs.
    let is_likely = || {
        has_scored_boxes(outputs)
            || has_levels(outputs, input)
            || has_centres_and_sizes(outputs, input)
            || coarse_map(&outputs[0], input, 8).is_some() && evidence.joins_unlike_heads()
    };
    is_plain_to_see || evidence.settings.task.is_none() && is_likely()
}

/// Whether the output `port` could be the one grid of YOLOv2 or v3, for pictures of the size `input`.
/// Each cell of such a grid has three or five anchors, each with a box, an objectness and the classes' scores.
pub fn could_be_a_grid(port: &Port, input: Size) -> bool {
    coarse_map(port, input, 16)
        .is_some_and(|(depth, _)| [3, 5].iter().any(|anchors| depth % anchors == 0 && depth / anchors > 5))
}

/// The number of channels and the size of `port`, read as NCHW or NHWC.
/// `None` unless it is a map with the proportions of `input`, whose cells are at least `stride` pixels wide.
fn coarse_map(port: &Port, input: Size, stride: usize) -> Option<(usize, Size)> {
    let &[1, a, b, c] = &port.shape[..] else { return None };
    let readings = [(a, Size { width: c, height: b }), (c, Size { width: b, height: a })];
    readings
        .into_iter()
        .find(|&(_, size)| proportional(size, input) && stride * (size.width - 1) < input.width)
}

/// Whether an output's name mentions boxes or detections, and an output has a shape that could hold boxes.
fn names_its_boxes(outputs: &[Port], input: Size) -> bool {
    let holds_boxes = |port: &Port| match port.shape[..] {
        [.., height, width @ 4..=7] if height > 1 => !proportional(Size { width, height }, input),
        [.., 4] => outputs.len() > 1,
        _ => false,
    };
    let is_named =
        |port: &Port| ["box", "detection"].iter().any(|word| port.name.to_lowercase().contains(word));
    outputs.iter().any(is_named) && outputs.iter().any(holds_boxes)
}

/// Whether the outputs are a map of three anchors for each stride, as YOLOv3 to v7 give before decoding.
fn has_anchor_maps(outputs: &[Port], input: Size) -> bool {
    // An anchor has at least six numbers: a box, an objectness and a class. The finest stride is 8.
    let has_anchors = |port: &Port| match port.shape[..] {
        [_, 3, _, _, values] => values > 5,
        [_, depth, _, width] => {
            depth >= 18 && depth.is_multiple_of(3) && 8 * width <= input.width && width > 1
        }
        _ => false,
    };
    outputs.len() > 1 && outputs.iter().all(has_anchors) && outputs[0].shape != outputs[1].shape
}

/// Whether `port` is a matrix whose proportions are not the input's, and so is no map.
fn gives_rows(port: &Port, input: Size) -> bool {
    matches!(port.shape[..], [1, height, width] if height > 1 && width > 1 && !proportional(Size { width, height }, input))
}

/// Whether one output is a list of boxes and another has a row for each of them, as with SCRFD.
fn has_scored_boxes(outputs: &[Port]) -> bool {
    let list = |port: &Port| match port.shape[..] {
        [rows, numbers] | [1, rows, numbers] if rows > 1 => Some((rows, numbers)),
        _ => None,
    };
    let lists: Vec<(usize, usize)> = outputs.iter().filter_map(list).collect();
    lists
        .iter()
        .any(|&(rows, numbers)| numbers == 4 && lists.iter().filter(|other| other.0 == rows).count() > 1)
}

/// Whether the outputs are coarse maps of several sizes, of which one has the four channels that boxes need.
fn has_levels(outputs: &[Port], input: Size) -> bool {
    let maps: Option<Vec<_>> = outputs.iter().map(|port| coarse_map(port, input, 4)).collect();
    maps.is_some_and(|maps| maps.iter().any(|map| map.1 != maps[0].1) && maps.iter().any(|map| map.0 >= 4))
}

/// Whether the outputs are a coarse heat map with maps of sizes or offsets beside it, as with CenterNet.
fn has_centres_and_sizes(outputs: &[Port], input: Size) -> bool {
    let maps: Vec<_> = outputs.iter().filter_map(|port| coarse_map(port, input, 4)).collect();
    // A segmenter's auxiliary output has the shape of its main one.
    let are_unlike = maps.len() > 2 || maps.iter().any(|map| map.0 != maps[0].0);
    maps.len() == outputs.len() && are_unlike && maps.iter().any(|map| [2, 4].contains(&map.0))
}

/// Whether a map of `size` could be the input scaled down or up, give or take rounding.
pub(super) fn proportional(size: Size, input: Size) -> bool {
    let slack = input.width + input.height;
    size.width > 1
        && size.height > 1
        && (size.width * input.height).abs_diff(size.height * input.width) < slack
}

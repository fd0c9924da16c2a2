//! The range of pixel values that a graph expects, as its input's type or its built-in normalisation shows.

use graph::{Binary, Element, Graph, Node, Op, Unary};
use vision::Settings;
use vision::card::{Channels, Preset};

/// What a graph does to its picture before its first layer.
pub struct Normalisation {
    /// The pixel values that the graph expects: `Raw` (0 to 255) or `Unit` (0 to 1).
    pub takes: Preset,
    /// The order of the colour channels, if the means that the graph subtracts show one.
    pub order: Option<Channels>,
    pub subtracts_a_mean: bool,
}

/// The mean and the deviation that give `graph` the pixel values it expects, if it shows which those are.
/// The order of channels is set only if the graph shows that too, so that a detector family's usual order stays.
pub fn shown_pixels(graph: &Graph) -> Option<Settings> {
    let built_in = built_in_normalisation(graph);
    let takes_bytes = graph.inputs().first()?.element == Element::Uint8;
    let takes = if takes_bytes { Preset::Raw } else { built_in.as_ref()?.takes };
    let (mean, std, _) = takes.values(1);
    Some(Settings {
        mean: Some(mean),
        std: Some(std),
        channels: built_in.and_then(|built_in| built_in.order),
        ..Settings::default()
    })
}

/// Infers the pixel values that `graph` expects from the shifts and scales that it applies to its input.
/// `None` if it has none, or if they suit neither 0 to 255 nor 0 to 1.
pub fn built_in_normalisation(graph: &Graph) -> Option<Normalisation> {
    let reader = |value| graph.nodes().iter().find(|node| node.inputs.contains(&value));
    let next = |node: &Node| reader(node.output());
    // The first and the last channel each become `scale * pixel + shift`.
    let mut affines = [[1.0_f32, 0.0]; 2];
    let mut is_reversed = false;
    for node in std::iter::successors(reader(*graph.input_values().first()?), |node| next(node)) {
        let constant = node.inputs.iter().rev().find_map(|&id| graph.constant(id));
        let is_quantiser = next(node).is_some_and(|next| next.op == Op::Unary(Unary::Round));
        match (&node.op, constant) {
            (Op::Gather { .. }, Some(indices)) if indices[..] == [2.0, 1.0, 0.0] => {
                affines.reverse();
                is_reversed = !is_reversed;
            }
            (
                Op::Transpose { .. }
                | Op::Reshape { .. }
                | Op::Gather { .. }
                | Op::Resize { .. }
                | Op::Cast { .. },
                _,
            ) => {}
            (
                &Op::Binary(function @ (Binary::Add | Binary::Sub | Binary::Mul | Binary::Div)),
                Some(numbers),
            ) if !is_quantiser => {
                let scales = matches!(function, Binary::Mul | Binary::Div);
                for ([scale, shift], number) in
                    affines.iter_mut().zip([numbers[0], numbers[numbers.len() - 1]])
                {
                    *scale = if scales { function.apply(*scale, number) } else { *scale };
                    *shift = function.apply(*shift, number);
                }
            }
            _ => break,
        }
    }
    if is_reversed {
        affines.reverse();
    }
    // The pixel that becomes 0 is the mean.
    let [first, last] = affines.map(|[scale, shift]| -shift / scale);
    // The mean lies near the middle of the range. With no mean, a divisor near 128 or 255 shows 0 to 255,
    // and a factor of 255 shows 0 to 1.
    let (takes, range) = match (first, 1.0 / affines[0][0]) {
        (80.0..160.0, _) | (0.0, 120.0..260.0) => (Preset::Raw, 255.0),
        (0.3..0.7, _) | (0.0, 0.0038..0.004) => (Preset::Unit, 1.0),
        _ => return None,
    };
    // In photos, red has a clearly higher mean than blue.
    let order = match (first - last) / range {
        0.04.. => Some(Channels::Rgb),
        ..-0.04 => Some(Channels::Bgr),
        _ => None,
    };
    Some(Normalisation { takes, order, subtracts_a_mean: first != 0.0 })
}

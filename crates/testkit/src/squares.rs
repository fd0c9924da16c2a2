//! Tiny models for pipelines, and the pictures that they are about: coloured squares on a grid of 4x4.

use std::path::Path;

use graph::export::{self, Format};
use graph::{Binary, Builder, Element, Graph, Op, Tensor, ValueId, Window};
use vision::Picture;

use crate::folder::port;

/// A square that the detector calls `red`, and the classifier `dark`.
pub const RED: [u8; 3] = [250, 0, 0];
/// A square that the detector calls `red`, a little less surely, and the classifier `light`.
pub const PINK: [u8; 3] = [230, 0, 250];
/// A square that the detector calls `green`, and the classifier `dark`.
pub const GREEN: [u8; 3] = [0, 210, 0];

/// A detector, and a classifier that runs on its detections.
pub const PIPELINE: &str = "[[stage]]\nname = 'squares'\nmodel = 'finder.onnx'\n\n\
                            [[stage]]\nname = 'shade'\nmodel = 'shade.onnx'\nfrom = 'squares'\n";

/// A black picture of 4x4 cells of so many pixels, with each of `squares` in its column and row.
pub fn picture(cell: usize, squares: &[([usize; 2], [u8; 3])]) -> Picture {
    let side = 4 * cell;
    let color = |at: usize| {
        let place = [at % side / cell, at / side / cell];
        squares.iter().find(|(own, _)| *own == place).map_or([0; 3], |(_, color)| *color)
    };
    Picture::new(side, side, (0..side * side).flat_map(color).collect()).unwrap()
}

/// For each row of `mixes`, its sum of the channels' means over each cell of 8x8 pixels, plus its last number.
fn cell_means(b: &mut Builder, x: ValueId, mixes: &[[f32; 4]]) -> ValueId {
    let weights = mixes.iter().flat_map(|mix| &mix[..3]).flat_map(|weight| [weight / 64.0; 64]).collect();
    let weights = b.tensor(Tensor::new([mixes.len(), 3, 8, 8], weights));
    let bias = b.tensor(Tensor::new([mixes.len()], mixes.iter().map(|mix| mix[3]).collect()));
    let window = Window { strides: [8, 8], ..Window::dense([8, 8]) };
    b.push(Op::Conv { window, groups: 1 }, &[x, weights, bias]).unwrap()
}

/// Each cell is a candidate, whose scores are its red and its green.
fn finder() -> Graph {
    let mut b = Builder::default();
    let x = b.input(port("x", &[1, 3, 32, 32]));
    let scores = cell_means(&mut b, x, &[[0.99, 0.0, 0.0, 0.0], [0.0, 0.99, 0.0, 0.0]]);
    let scores = b.reshape(scores, [1, 2, 16]).unwrap();
    b.output("class_scores", Element::Float32, scores);
    let side = |at: usize| 8.0 * ([at % 4, at % 16 / 4][at / 16 % 2] + at / 32) as f32;
    let boxes = b.tensor(Tensor::new([1, 4, 16], (0..64).map(side).collect()));
    b.output("boxes_xyxy", Element::Float32, boxes);
    b.finish()
}

/// A picture is light if it has much blue.
fn shade() -> Graph {
    let mut b = Builder::default();
    let x = b.input(port("x", &[1, 3, 8, 8]));
    let logits = cell_means(&mut b, x, &[[0.0, 0.0, -4.0, 2.0], [0.0, 0.0, 4.0, -2.0]]);
    let logits = b.reshape(logits, [1, 2]).unwrap();
    b.output("logits", Element::Float32, logits);
    b.finish()
}

/// Gives the sum of each frame's mean red so far, and the number of those frames.
fn counter() -> Graph {
    let mut b = Builder::default();
    let before = b.input(port("before", &[1, 2, 1, 1]));
    let x = b.input(port("x", &[1, 3, 8, 8]));
    let step = cell_means(&mut b, x, &[[1.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 1.0]]);
    let after = b.push(Op::Binary(Binary::Add), &[before, step]).unwrap();
    b.output("after", Element::Float32, after);
    b.finish()
}

/// A stereo model, whose depth is the left picture's red less twice the right one's, for each cell.
fn stereo() -> Graph {
    let mut b = Builder::default();
    let [right, left] = ["second", "first"].map(|name| b.input(port(name, &[1, 3, 32, 32])));
    let left = cell_means(&mut b, left, &[[1.0, 0.0, 0.0, 0.0]]);
    let right = cell_means(&mut b, right, &[[2.0, 0.0, 0.0, 0.0]]);
    let depth = b.push(Op::Binary(Binary::Sub), &[left, right]).unwrap();
    b.output("depth", Element::Float32, depth);
    b.finish()
}

/// Writes the models `finder`, `shade`, `counter` and `stereo` with their cards, and [`PIPELINE`] as `both.toml`.
pub fn write_all(folder: &Path) {
    let detector =
        "task = 'detect'\nhead = 'yolox'\nfit = 'stretch'\nthreshold = 0.6\nlabels = ['red', 'green']";
    let all = [
        ("finder", finder(), detector),
        ("shade", shade(), "task = 'classify'\nscores = 'logits'\nlabels = ['dark', 'light']"),
        ("counter", counter(), "task = 'raw'\ninputs = { before = { state = 'after' } }"),
        ("stereo", stereo(), "task = 'depth'\ninputs = { first = 'left', second = 'right' }"),
    ];
    for (name, graph, card) in all {
        std::fs::write(folder.join(format!("{name}.onnx")), export::write(&graph, Format::STORED).bytes)
            .unwrap();
        std::fs::write(folder.join(format!("{name}.toml")), format!("preset = 'unit'\n{card}\n")).unwrap();
    }
    std::fs::write(folder.join("both.toml"), PIPELINE).unwrap();
}

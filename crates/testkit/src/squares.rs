//! Tiny models for testing pipelines, and pictures for them: coloured squares on a grid of 4x4 cells.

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

/// A black picture of 4x4 cells, each `cell` pixels wide. Each of `squares` is a `[column, row]` and its cell's colour.
pub fn picture(cell: usize, squares: &[([usize; 2], [u8; 3])]) -> Picture {
    let side = 4 * cell;
    let color = |at: usize| {
        let place = [at % side / cell, at / side / cell];
        squares.iter().find(|(own, _)| *own == place).map_or([0; 3], |(_, color)| *color)
    };
    Picture::new(side, side, (0..side * side).flat_map(color).collect()).unwrap()
}

/// Adds a convolution that gives one output channel for each of `mixes`, with one number for each cell of 8x8 pixels.
/// A mix is `[red, green, blue, bias]`: the weights of the cell's mean colours, and a number to add.
fn cell_means(b: &mut Builder, x: ValueId, mixes: &[[f32; 4]]) -> ValueId {
    let weights = mixes.iter().flat_map(|mix| &mix[..3]).flat_map(|weight| [weight / 64.0; 64]).collect();
    let weights = b.tensor(Tensor::new([mixes.len(), 3, 8, 8], weights));
    let bias = b.tensor(Tensor::new([mixes.len()], mixes.iter().map(|mix| mix[3]).collect()));
    let window = Window { strides: [8, 8], ..Window::dense([8, 8]) };
    b.push(Op::Conv { window, groups: 1 }, &[x, weights, bias]).unwrap()
}

/// A detector for which each cell is a candidate box. Its two class scores are the cell's red and its green.
fn finder() -> Graph {
    let mut b = Builder::default();
    let x = b.input(port("x", &[1, 3, 32, 32]));
    let scores = cell_means(&mut b, x, &[[0.99, 0.0, 0.0, 0.0], [0.0, 0.99, 0.0, 0.0]]);
    let scores = b.reshape(scores, [1, 2, 16]).unwrap();
    b.output("class_scores", Element::Float32, scores);
    // `at` runs over the four rows left, top, right and bottom, each with a number for each of the 16 cells.
    let side = |at: usize| 8.0 * ([at % 4, at % 16 / 4][at / 16 % 2] + at / 32) as f32;
    let boxes = b.tensor(Tensor::new([1, 4, 16], (0..64).map(side).collect()));
    b.output("boxes_xyxy", Element::Float32, boxes);
    b.finish()
}

/// A detector for pictures with a single red square, which may stand anywhere.
/// Its one detection is a box around the centroid of the red.
fn follower() -> Graph {
    let mut b = Builder::default();
    let x = b.input(port("x", &[1, 3, 32, 32]));
    // Adds an output with `rows` numbers for each of the 16 candidates.
    // The first candidate's are sums of the red pixels, weighted by `weight(row, pixel)`, plus `shift`.
    // The other candidates' are just `shift`.
    let mut sums = |name, rows: usize, weight: &dyn Fn(usize, usize) -> f32, shift: &[f32]| {
        let each = |at: usize| {
            let number = at / (3 * 1024);
            let pixel = at % (3 * 1024);
            if number.is_multiple_of(16) && pixel < 1024 { weight(number / 16, pixel) / 64.0 } else { 0.0 }
        };
        let weights =
            b.tensor(Tensor::new([16 * rows, 3, 32, 32], (0..16 * rows * 3 * 1024).map(each).collect()));
        let bias = b.tensor(Tensor::new([16 * rows], shift.iter().flat_map(|&own| [own; 16]).collect()));
        let y = b.push(Op::Conv { window: Window::dense([32, 32]), groups: 1 }, &[x, weights, bias]).unwrap();
        let y = b.reshape(y, [1, rows, 16]).unwrap();
        let y = if rows == 2 { b.with_number(Binary::Min, y, 0.99).unwrap() } else { y };
        b.output(name, Element::Float32, y);
    };
    sums("class_scores", 2, &|class, _| if class == 0 { 0.9 } else { 0.0 }, &[0.0; 2]);
    let from_the_centre = |side: usize, pixel: usize| [pixel % 32, pixel / 32][side % 2] as f32 - 15.5;
    sums("boxes_xyxy", 4, &from_the_centre, &[12.0, 12.0, 20.0, 20.0]);
    b.finish()
}

/// The x of the left side of a square of 32 pixels in a frame of 128x128, and its colour. `None` is an empty frame.
pub type Pose = Option<(usize, [u8; 3])>;

/// The frames of a five-second video, at ten a second.
/// A red square crosses the frame for three seconds, to the right if `rightward`, and then the frame is empty.
pub fn walk(rightward: bool) -> Vec<Pose> {
    let pose = |step: usize| (step < 30).then(|| (if rightward { 4 + 3 * step } else { 92 - 3 * step }, RED));
    (0..50).map(pose).collect()
}

/// Has ffmpeg write an H.264 video of `poses` to `path`, at ten frames a second.
/// `options` are more arguments for ffmpeg.
pub fn film(path: &Path, poses: &[Pose], options: &str) {
    let pixel = |pose: Pose, at: usize| {
        let covers = |(left, _): &(usize, _)| {
            (*left..left + 32).contains(&(at % 128)) && (48..80).contains(&(at / 128))
        };
        pose.filter(covers).map_or([0; 3], |(_, color)| color)
    };
    let frames: Vec<u8> =
        poses.iter().flat_map(|&pose| (0..128 * 128).flat_map(move |at| pixel(pose, at))).collect();
    let raw = path.with_extension("rgb");
    std::fs::write(&raw, frames).unwrap();
    let mut ffmpeg = std::process::Command::new("ffmpeg");
    ffmpeg.args("-v error -y -f rawvideo -pix_fmt rgb24 -s 128x128 -r 10 -i".split(' ')).arg(raw);
    ffmpeg.args("-c:v libx264 -preset veryfast -pix_fmt yuv420p -g 5".split(' '));
    crate::run(ffmpeg.args(options.split_whitespace()).arg(path));
}

/// A classifier that calls a picture `light` if it has much blue, and else `dark`.
fn shade() -> Graph {
    let mut b = Builder::default();
    let x = b.input(port("x", &[1, 3, 8, 8]));
    let logits = cell_means(&mut b, x, &[[0.0, 0.0, -4.0, 2.0], [0.0, 0.0, 4.0, -2.0]]);
    let logits = b.reshape(logits, [1, 2]).unwrap();
    b.output("logits", Element::Float32, logits);
    b.finish()
}

/// A model with a state, which it takes as `before` and gives as `after`.
/// The state is the sum of each frame's mean red so far, and the number of those frames.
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

/// Writes the models `finder`, `follower`, `shade`, `counter` and `stereo` with their cards,
/// and [`PIPELINE`] as `both.toml`.
pub fn write_all(folder: &Path) {
    let detector =
        "task = 'detect'\nhead = 'yolox'\nfit = 'stretch'\nthreshold = 0.6\nlabels = ['red', 'green']";
    let all = [
        ("finder", finder(), detector),
        ("follower", follower(), detector),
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

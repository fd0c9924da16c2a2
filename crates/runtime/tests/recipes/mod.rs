//! Tiny picture networks, one for each path through the pre- and postprocessing kernels.

use graph::{Builder, Element, Graph, Op, Port, Tensor, Window};
use vision::card::{Channels, Fit, Layout, Scores, Size};
use vision::{Input, Output, Recipe};

/// A 1x1 convolution of stride 2 from `depth` channels to `classes`, and the recipe for it.
fn segmenter(fit: Fit, layout: Layout, depth: usize, classes: usize, scores: Scores) -> (Graph, Recipe) {
    let (mut b, mut random) = (Builder::default(), fastrand::Rng::with_seed(classes as u64));
    let last = layout == Layout::Nhwc;
    let shape = if last { vec![1, 10, 14, depth] } else { vec![1, depth, 10, 14] };
    let x = b.input(Port { name: "x".into(), element: Element::Float32, shape });
    let x = if last { b.transpose(x, [0, 3, 1, 2]).unwrap() } else { x };
    let [weights, bias] = [vec![classes, depth, 1, 1], vec![classes]].map(|shape| {
        let data = (0..shape.iter().product()).map(|_: usize| random.f32() - 0.5).collect();
        b.tensor(Tensor::new(shape, data))
    });
    b.set_name("scores");
    let window = Window { strides: [2, 2], ..Window::dense([1, 1]) };
    let y = b.push(Op::Conv { window, groups: 1 }, &[x, weights, bias]).unwrap();
    let y = if scores == Scores::Ids { b.push(Op::ArgMax { axis: 1 }, &[y]).unwrap() } else { y };
    let y = if last { b.transpose(y, [0, 2, 3, 1]).unwrap() } else { y };
    b.output("y", Element::Float32, y);

    let (mean, std) = ([120.0, 110.0, 100.0][..depth].to_vec(), [58.0, 40.0, 70.0][..depth].to_vec());
    let channels = if fit == Fit::Crop { Channels::Bgr } else { Channels::Rgb };
    let input = Input { size: Size { width: 14, height: 10 }, layout, channels, mean, std, fit };
    let depth = if scores == Scores::Ids { 1 } else { classes };
    let output = Output { size: Size { width: 7, height: 5 }, depth, layout, scores };
    let labels: Vec<String> = (0..classes.max(2)).map(|id| id.to_string()).collect();
    (b.finish(), Recipe { input, guessed: false, output, colors: vec![[0; 4]; labels.len()], labels })
}

pub fn all() -> Vec<(&'static str, Graph, Recipe)> {
    let all = [
        ("stretch", segmenter(Fit::Stretch, Layout::Nchw, 3, 5, Scores::Logits)),
        ("crop, BGR", segmenter(Fit::Crop, Layout::Nchw, 3, 5, Scores::Logits)),
        ("letterbox, NHWC", segmenter(Fit::Letterbox, Layout::Nhwc, 3, 5, Scores::Logits)),
        ("grey, one channel", segmenter(Fit::Stretch, Layout::Nchw, 1, 1, Scores::Logits)),
        ("class IDs", segmenter(Fit::Letterbox, Layout::Nchw, 3, 5, Scores::Ids)),
        ("16 bits", segmenter(Fit::Crop, Layout::Nhwc, 3, 300, Scores::Logits)),
    ];
    all.into_iter().map(|(name, (graph, recipe))| (name, graph, recipe)).collect()
}

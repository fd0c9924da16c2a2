//! Tiny picture networks, one for each path through the pre- and postprocessing kernels.

use engine::Network;
use graph::{Builder, Element, Graph, Op, Port, Tensor, Window};
use tasks::Interface;
use vision::card::{Channels, Fit, Layout, Resample, Scores};
use vision::{Settings, Spec, catalog};

/// The interface of `graph` under `settings`.
pub fn interface(graph: &Graph, settings: Settings) -> Interface {
    let mut spec = Spec::find("sample".as_ref(), &Settings::default(), &catalog::offline).unwrap();
    spec.settings = settings;
    Interface::new(&spec, &Network::Graph(graph.clone()), None, &mut Vec::new()).unwrap()
}

/// A 1x1 convolution of stride 2 from `depth` channels of `rows` rows to `classes`. With no `scores`, it gives depth.
fn model(
    fit: Fit,
    layout: Layout,
    [depth, rows]: [usize; 2],
    classes: usize,
    scores: Option<Scores>,
) -> (Graph, Interface) {
    let (mut b, mut random) = (Builder::default(), fastrand::Rng::with_seed(classes as u64));
    let last = layout == Layout::Nhwc;
    let shape = if last { vec![1, rows, 14, depth] } else { vec![1, depth, rows, 14] };
    let x = b.input(Port { name: "x".into(), element: Element::Float32, shape });
    let x = if last { b.transpose(x, [0, 3, 1, 2]).unwrap() } else { x };
    let [weights, bias] = [vec![classes, depth, 1, 1], vec![classes]].map(|shape| {
        let data = (0..shape.iter().product()).map(|_: usize| random.f32() - 0.5).collect();
        b.tensor(Tensor::new(shape, data))
    });
    b.set_name("scores");
    let window = Window { strides: [2, 2], ..Window::dense([1, 1]) };
    let y = b.push(Op::Conv { window, groups: 1 }, &[x, weights, bias]).unwrap();
    let y = if scores == Some(Scores::Ids) { b.push(Op::ArgMax { axis: 1 }, &[y]).unwrap() } else { y };
    let y = if last { b.transpose(y, [0, 2, 3, 1]).unwrap() } else { y };
    b.output("y", Element::Float32, y);

    let (mean, std) = ([120.0, 110.0, 100.0][..depth].to_vec(), [58.0, 40.0, 70.0][..depth].to_vec());
    let channels = if fit == Fit::Crop { Channels::Bgr } else { Channels::Rgb };
    let settings = Settings {
        task: scores.is_none().then(|| "depth".into()),
        mean: Some(mean),
        std: Some(std),
        channels: Some(channels),
        fit: Some(fit),
        resample: Some(match fit {
            Fit::Stretch => Resample::Bilinear,
            Fit::Crop => Resample::Bicubic,
            Fit::Letterbox => Resample::Opencv,
        }),
        fill: Some(114),
        output_layout: Some(layout),
        scores,
        ..Settings::default()
    };
    let graph = b.finish();
    let interface = interface(&graph, settings);
    (graph, interface)
}

pub fn all() -> Vec<(&'static str, Graph, Interface)> {
    let logits = Some(Scores::Logits);
    let all = [
        ("stretch", model(Fit::Stretch, Layout::Nchw, [3, 10], 5, logits)),
        ("crop, BGR", model(Fit::Crop, Layout::Nchw, [3, 10], 5, logits)),
        ("letterbox, NHWC", model(Fit::Letterbox, Layout::Nhwc, [3, 10], 5, logits)),
        ("grey, one channel", model(Fit::Stretch, Layout::Nchw, [1, 10], 1, logits)),
        ("class IDs", model(Fit::Letterbox, Layout::Nchw, [3, 10], 5, Some(Scores::Ids))),
        ("several labels", model(Fit::Stretch, Layout::Nchw, [3, 10], 2, Some(Scores::Multilabel))),
        ("flat cells", model(Fit::Stretch, Layout::Nchw, [3, 100], 40, logits)),
        ("several of many labels", model(Fit::Crop, Layout::Nchw, [3, 10], 37, Some(Scores::Multilabel))),
        ("16 bits", model(Fit::Crop, Layout::Nhwc, [3, 10], 300, logits)),
        ("depth, crop", model(Fit::Crop, Layout::Nchw, [3, 10], 1, None)),
    ];
    all.into_iter().map(|(name, (graph, interface))| (name, graph, interface)).collect()
}

/// Detectors as a release stores them, with 320 candidates whose numbers follow from the picture.
pub fn detectors() -> Vec<(&'static str, Graph, Interface)> {
    let detector = |(name, head, fit, classes): (&'static str, &str, Fit, usize)| {
        let (mut b, mut random) = (Builder::default(), fastrand::Rng::with_seed(classes as u64));
        let x = b.input(Port { name: "x".into(), element: Element::Float32, shape: vec![1, 3, 16, 20] });
        // Each row is `middle`, give or take `spread`.
        let mut output = |name: &str, shape: &[usize], middle: &[f32], spread: f32| {
            let rows = shape.iter().product::<usize>() / 320;
            let weights = b.tensor(Tensor::new(
                [rows, 3, 1, 1],
                (0..3 * rows).map(|_| spread * (random.f32() - 0.5)).collect(),
            ));
            let bias = b.tensor(Tensor::new([rows], middle.iter().copied().cycle().take(rows).collect()));
            let mut y =
                b.push(Op::Conv { window: Window::dense([1, 1]), groups: 1 }, &[x, weights, bias]).unwrap();
            if name == "class_scores" {
                y = b.unary(graph::Unary::Sigmoid, y).unwrap();
            }
            let y = b.reshape(y, shape).unwrap();
            b.output(name, Element::Float32, y);
        };
        output("class_scores", &[1, classes, 320], &[-1.0], 6.0);
        match name {
            "corners" => output("boxes_xyxy", &[1, 4, 320], &[5.0, 4.0, 15.0, 12.0], 12.0),
            _ => output("boxes_cxcywh", &[1, 4, 320], &[10.0, 8.0, 8.0, 7.0], 6.0),
        }
        match name {
            "keypoints" => output("keypoints", &[1, 2, 3, 320], &[10.0, 8.0, 0.5], 4.0),
            "oriented" | "oriented, across classes" => output("angles", &[1, 1, 320], &[0.5], 3.0),
            "masks" | "cropped masks" => {
                output("mask_coefficients", &[1, 3, 320], &[0.0], 2.0);
                output("mask_prototypes", &[1, 3, 16, 20], &[0.0], 2.0);
            }
            _ => {}
        }
        let rule = if name.ends_with("across classes") { "suppress = 'across-classes'" } else { "" };
        let text =
            format!("task = 'detect'\nhead = '{head}'\npreset = 'tf'\nfit = '{}'\n{rule}", report::word(fit));
        let graph = b.finish();
        let interface = interface(&graph, vision::Card::parse(&text).unwrap().settings);
        (name, graph, interface)
    };
    let all = [
        ("corners", "yolox", Fit::Stretch, 1),
        ("pairs", "rt-detr", Fit::Stretch, 110),
        ("keypoints", "ultralytics", Fit::Letterbox, 2),
        ("oriented", "ultralytics", Fit::Letterbox, 3),
        ("oriented, across classes", "ultralytics", Fit::Letterbox, 3),
        ("across classes", "yolox", Fit::Stretch, 3),
        ("masks", "ultralytics", Fit::Letterbox, 4),
        ("cropped masks", "ultralytics", Fit::Crop, 2),
    ];
    all.into_iter().map(detector).collect()
}

/// Text readers, which take long lines in windows, with an input of each layout and depth.
pub fn readers() -> Vec<(&'static str, Graph, Interface)> {
    let reader = |(name, shape, keys): (&'static str, [usize; 4], &str)| {
        let mut b = Builder::default();
        let x = b.input(Port { name: "x".into(), element: Element::Float32, shape: shape.into() });
        let y = b.reshape(x, [1, shape.iter().product::<usize>() / 5, 5]).unwrap();
        b.output("y", Element::Float32, y);
        let text = format!(
            "task = 'text'\nalphabet = ['a', 'b', 'c', 'd']\nblank = 'first'\nfit = 'letterbox'\nfill = 114\n{keys}"
        );
        let graph = b.finish();
        let interface = interface(&graph, vision::Card::parse(&text).unwrap().settings);
        (name, graph, interface)
    };
    let all = [
        ("planes, BGR", [1, 3, 6, 20], "mean = [120, 110, 100]\nstd = [58, 40, 70]\nchannels = 'bgr'"),
        ("pixels, OpenCV", [1, 6, 20, 3], "preset = 'tf'\nresample = 'opencv'"),
        ("grey", [1, 1, 6, 20], "mean = 120\nstd = 60"),
    ];
    all.into_iter().map(reader).collect()
}

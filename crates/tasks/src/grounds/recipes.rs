//! The usual ways to turn pixels into numbers, and which of them a network could have been trained with.

use std::ops::Range;

use engine::{Cpu, Engine};
use graph::{Element, Graph, Op};
use vision::card::{Channels, Layout, Preset};
use vision::{Origin, Preprocess, Settings, Spec};

use super::Choice;
use super::class_sets::Photo;
use crate::evidence::PictureInput;
use crate::{Interface, Task, classify, segment};

/// The usual scale of a trained first layer's output: the median of its channels' standard deviations.
/// With the right pixel values, the networks that we have measured give 0.17 to 31.
/// Pixel values of the wrong scale are off by a factor of 58 or more.
pub const TRAINED: Range<f64> = 0.08..50.0;
/// A wider range than `TRAINED`. Only a scale outside it overrules the pixel values that are usual for an architecture.
pub const CONCEIVABLE: Range<f64> = 0.04..120.0;

/// One possible preprocessing of a model's pixels: as a choice for the user, and ready to apply.
#[derive(Clone)]
pub struct Candidate {
    pub choice: Choice,
    pub input: Preprocess,
}

/// Each usual normalisation in both orders of channels, as far as the model can take it, the commoner ones first.
/// `current` is the preprocessing that the settings give so far.
pub fn candidates(spec: &Spec, interface: &Interface, current: &Preprocess) -> Vec<Candidate> {
    let mut presets = [
        (Preset::Imagenet, "torchvision's mean and deviation"),
        (Preset::Unit, "0 to 1"),
        (Preset::Tf, "-1 to 1"),
        (Preset::Raw, "0 to 255"),
        (Preset::Caffe, "0 to 255, less Caffe's mean"),
    ];
    let element = interface.inputs[0].element;
    let commonest = PictureInput::commonest(element, current.layout, current.mean.len());
    presets.sort_by_key(|(preset, _)| *preset != commonest);
    let choice = |is_swapped: bool, (preset, about): (Preset, &str)| {
        let preset_order = preset.values(3).2;
        let swapped = if preset_order == Channels::Rgb { Channels::Bgr } else { Channels::Rgb };
        (
            Settings { preset: Some(preset), channels: is_swapped.then_some(swapped), ..Settings::default() },
            about.to_owned(),
        )
    };
    let signed = Settings { mean: Some(vec![128.0]), std: Some(vec![1.0]), ..Settings::default() };
    let signed = (element == Element::Int8).then(|| (signed, "-128 to 127".to_owned()));
    let both_orders =
        [false, true].into_iter().flat_map(|is_swapped| presets.map(|preset| choice(is_swapped, preset)));

    let mut all: Vec<Candidate> = Vec::new();
    for (settings, about) in signed.into_iter().chain(both_orders) {
        let Ok(picture) =
            PictureInput::new(&spec.supposing(Origin::Trial, settings.clone()), &interface.inputs[..1])
        else {
            continue;
        };
        let input = picture.preprocess;
        // Duplicates are dropped. They arise if the model takes grey pictures, or if the user has stated the order.
        if all.iter().all(|other| other.input != input) {
            let order = if input.mean.len() == 1 {
                "grey".into()
            } else {
                report::word(input.channels).to_uppercase()
            };
            all.push(Candidate { choice: Choice::new(settings, format!("{about}, {order}")), input });
        }
    }
    all
}

/// A network's first convolution on the CPU, and the network's inputs.
pub struct FirstLayer(Cpu, Vec<graph::Port>);

impl FirstLayer {
    /// Loads `graph` up to its first convolution. `None` if it has none, or the CPU cannot run that part.
    /// Also `None` if a normalisation follows, since the convolution's scale is then arbitrary.
    pub fn of(graph: &Graph) -> Option<Self> {
        let place = graph.nodes().iter().position(|node| matches!(node.op, Op::Conv { .. }))?;
        if graph.nodes()[place..].iter().take(4).any(|node| matches!(node.op, Op::Norm { .. })) {
            return None;
        }
        Cpu::new(&graph.ending_at(graph.nodes()[place].output()))
            .ok()
            .map(|cpu| Self(cpu, graph.inputs().to_vec()))
    }

    /// Whether the median standard deviation of the layer's output channels is within `range`.
    /// The layer runs on a built-in photo with the preprocessing `input`.
    pub fn gives(&mut self, range: Range<f64>, input: &Preprocess) -> bool {
        let picture = input.apply(&Photo::Astronaut.picture().frame());
        let Ok(outputs) = self.0.infer(crate::model::with_zeros(&self.1, vec![picture])) else {
            return false;
        };
        let deviation = |channel: &[f32]| {
            let numbers = || channel.iter().map(|&number| f64::from(number));
            let mean = numbers().sum::<f64>() / channel.len() as f64;
            (numbers().map(|number| (number - mean).powi(2)).sum::<f64>() / channel.len() as f64).sqrt()
        };
        let map = &outputs[0];
        let mut deviations: Vec<f64> = map.data.chunks(map.shape[2] * map.shape[3]).map(deviation).collect();
        deviations.sort_by(f64::total_cmp);
        range.contains(&deviations[deviations.len() / 2])
    }
}

/// The normalisation that networks of this kind from this framework are always trained with, if there is one.
/// Also gives a name for such networks, for messages.
pub fn convention(
    spec: &Spec,
    graph: &Graph,
    task: Task,
    input: &Preprocess,
) -> Option<(Preset, &'static str)> {
    if ![&classify::TASK, &segment::TASK].map(Task::new).contains(&task) || input.mean.len() != 3 {
        return None;
    }
    let producer = spec.source.producer().to_lowercase();
    let has = |is: &dyn Fn(&Op) -> bool| graph.nodes().iter().any(|node| is(&node.op));
    // Transformers and BiT (a ResNet with group normalisation) are published with either of two means.
    let is_plain = !has(&|op| matches!(op, Op::Attention { .. } | Op::Norm { .. } | Op::MatMul));
    // A network that was ported from TensorFlow to PyTorch keeps TensorFlow's mean.
    // Its signs are uneven padding or, in a classifier, an odd input size such as Inception's 299.
    let is_ported = has(&|op| matches!(op, Op::Conv { window, .. } if window.before != window.after))
        || input.size.width % 2 == 1 && task.name == classify::TASK.name;
    let is_depthwise = has(&|op| matches!(op, Op::Conv { groups: 8.., .. }));
    let is_tensorflow = ["tf2onnx", "keras"].iter().any(|name| producer.contains(name));
    match input.layout {
        Layout::Nchw if producer.contains("caffe") => Some((Preset::Caffe, "networks from Caffe")),
        Layout::Nchw if producer == "pytorch" && is_plain && !is_ported => {
            Some((Preset::Imagenet, "convolutional networks from PyTorch"))
        }
        Layout::Nhwc if is_tensorflow && is_depthwise => {
            Some((Preset::Tf, "mobile networks from TensorFlow"))
        }
        _ => None,
    }
}

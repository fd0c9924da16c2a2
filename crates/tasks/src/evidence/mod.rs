//! What a model's shapes, operators and settings say about its task. Each task judges this evidence for itself.

mod detector;
mod ending;
mod normalisation;
mod picture;
mod shape;

use std::cell::OnceCell;

use engine::Network;
use graph::bounds::{self, Bounds};
use graph::{Graph, Op, Port, ValueId};
use report::{Error, Result, ensure};
use vision::card::{Layout, Size};
use vision::{Settings, Spec};

use crate::{Output, Recipe, Roles};
pub use ending::{Ending, LastLayer, scores_behind};
pub(crate) use ending::{after_layers, ancestors, last_layer, only_moves};
pub(crate) use normalisation::{built_in_normalisation, shown_pixels};
pub use picture::PictureInput;
pub use shape::OutputShape;

/// What is known of a model before its task is.
pub struct Evidence<'a> {
    /// The model's graph; `None` if we could not translate it.
    pub graph: Option<&'a Graph>,
    /// The model's inputs, without a stereo pair's right picture and any state that is carried between frames.
    pub inputs: &'a [Port],
    /// The model's outputs, without any state. There is at least one.
    pub outputs: &'a [Port],
    /// The settings from the user's flags, the model's card and its metadata.
    pub settings: &'a Settings,
    /// Whether the files exported with the model say that its classes exclude each other.
    pub has_exclusive_classes: bool,
    /// Whether the first output comes from a batch normalisation.
    pub is_batch_normalised: bool,
    /// What the operators in front of the first output show.
    pub ending: Ending,
    /// The bounds of each value of the graph. They take a pass over all weights, and few models need them.
    bounds: OnceCell<Vec<Bounds>>,
    /// How the model takes its picture, or why it takes none.
    picture: Result<PictureInput>,
}

/// Adds the hint to use `--task raw`, for a model that fits no other task.
pub(crate) fn or_raw(error: Error) -> Error {
    error.hint("`--task raw` deploys any model, and `jrun infer` gives its tensors")
}

/// The size of a network's picture. `None` unless `inputs` are a single picture, in `layout` if that is given.
pub(crate) fn picture_size(inputs: &[Port], layout: Option<Layout>) -> Option<Size> {
    picture::geometry(inputs, layout).ok().map(|(.., size)| size)
}

impl<'a> Evidence<'a> {
    /// Collects the evidence on `network`, which was translated from `spec`.
    pub fn new(spec: &'a Spec, network: &'a Network) -> Result<Self> {
        let roles = Roles::of(&spec.settings);
        let graph = network.graph();
        let inputs = roles.own_inputs(network.inputs());
        let outputs = roles.own_outputs(network.outputs());
        ensure!(!outputs.is_empty(), Input, "the model has no output");
        Ok(Self {
            graph,
            inputs,
            outputs,
            settings: &spec.settings,
            has_exclusive_classes: spec.has_exclusive_classes,
            is_batch_normalised: spec.source.is_batch_normalised(&outputs[0].name),
            ending: graph.map(Ending::of).transpose()?.unwrap_or_default(),
            bounds: OnceCell::new(),
            picture: PictureInput::new(&spec.settings, inputs),
        })
    }

    /// How pictures are prepared for the model. Fails if it takes no picture, or if the settings do not fit its input.
    pub fn preprocess(&self) -> Result<&PictureInput> {
        self.picture.as_ref().map_err(Error::clone)
    }

    /// Whether the model has a single input, which is a picture in a known layout.
    pub fn takes_a_picture(&self) -> bool {
        picture::geometry(self.inputs, self.settings.layout).is_ok()
    }

    /// Whether any input has a picture's shape.
    pub fn may_take_a_picture(&self) -> bool {
        let is_picture = |port: &Port| matches!(port.shape[..], [_, 1 | 3, _, _] | [_, _, _, 1 | 3]);
        self.inputs.iter().any(is_picture)
    }

    /// The first output as a map or a row of numbers, or why it is neither.
    pub fn first_output(&self) -> Result<OutputShape> {
        OutputShape::new(self, self.preprocess()?.preprocess.size)
    }

    /// A recipe with no classes, for reading the first output as `output`.
    pub fn recipe(&self, output: Output) -> Result<Recipe> {
        let PictureInput { preprocess, guessed } = self.preprocess()?;
        Ok(Recipe {
            input: preprocess.clone(),
            guessed: *guessed,
            output,
            labels: Vec::new(),
            colors: Vec::new(),
        })
    }

    /// Whether the settings show that the model has classes: they give labels, colours or a kind of scores.
    pub fn names_classes(&self) -> bool {
        let Settings { labels, colors, scores, .. } = self.settings;
        labels.is_some() || colors.is_some() || scores.is_some() || self.has_exclusive_classes
    }

    /// Whether one of `words` is a word in the first output's name.
    pub fn is_called(&self, words: &[&str]) -> bool {
        let name = self.outputs[0].name.to_lowercase();
        // A name with a slash is that of a layer, which its exporter made up.
        !name.contains('/') && name.split(|c: char| !c.is_alphabetic()).any(|word| words.contains(&word))
    }

    /// Whether the first output could also be the one grid of an object detector.
    pub fn could_be_a_grid(&self) -> bool {
        self.preprocess()
            .is_ok_and(|picture| detector::could_be_a_grid(&self.outputs[0], picture.preprocess.size))
    }

    /// The bounds of a value of the graph.
    pub fn bounds(&self, value: ValueId) -> Bounds {
        self.graph.map_or(Bounds::ANY, |graph| self.bounds.get_or_init(|| bounds::of(graph))[value.0])
    }

    /// Whether the graph keeps its output number `index` from 0 to 1.
    pub fn gives_probabilities(&self, index: usize) -> bool {
        let limits = Bounds::new(-0.001, 1.001);
        self.graph.is_some_and(|graph| self.bounds(graph.output_values()[index]).is_within(limits))
    }

    /// The least and the greatest value that the graph can give in its first output.
    fn output_bounds(&self) -> Bounds {
        self.graph.map_or(Bounds::ANY, |graph| self.bounds(graph.output_values()[0]))
    }

    /// Whether the first output is never negative, and neither a probability nor a choice among a few values.
    pub fn is_magnitude(&self) -> bool {
        let Bounds { min, max } = self.output_bounds();
        min >= 0.0 && max > 1.001 && !self.ending.is_discrete
    }

    /// The number that stands for certainty, if the graph shows that the first output is probabilities.
    /// That number is 1, unless a map has been scaled to 255 or a vector to 100.
    /// Any other factor gives `None`, since it may be the range of a depth.
    pub fn full_scale(&self) -> Option<f32> {
        if !self.ending.is_squashed {
            return None;
        }
        let Bounds { min, max } = self.output_bounds();
        let scale = if self.first_output().ok()?.is_map() { 255.0 } else { 100.0 };
        let is_scaled = self.ending.is_scaled_probability && (max - f64::from(scale)).abs() < 0.01;
        (min >= -0.001 && (max <= 1.001 || is_scaled)).then_some(if is_scaled { scale } else { 1.0 })
    }

    /// The number that stands for yes, if the first output is a comparison's result times a constant such as 255.
    pub fn scaled_decision(&self) -> Option<f32> {
        if !self.ending.is_scaled_decision {
            return None;
        }
        let Bounds { min, max } = self.output_bounds();
        (min == 0.0 && max > 1.0 && max.is_finite()).then_some(max as f32)
    }

    /// Whether nothing in the graph caps the first output.
    pub fn is_unbounded(&self) -> bool {
        self.output_bounds().max.is_infinite()
    }

    /// Whether the first output concatenates bounded values, such as probabilities, with unbounded ones.
    /// An argmax over those would mean nothing.
    pub fn joins_unlike_heads(&self) -> bool {
        let Some((graph, joined)) = self.graph.zip(self.ending.joined) else { return false };
        let node = graph.producer(joined).filter(|node| matches!(node.op, Op::Concat { .. }));
        let heads = node.iter().flat_map(|node| &node.inputs).filter(|&&id| graph.constant(id).is_none());
        let kind = |Bounds { min, max }| (min.is_finite(), max.is_finite());
        let kinds: Vec<_> = heads.map(|&id| kind(self.bounds(id))).collect();
        kinds.windows(2).any(|pair| pair[0] != pair[1])
    }
}

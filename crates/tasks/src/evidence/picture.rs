//! How a model takes its picture, by its settings.

use graph::{Element, Port};
use report::{Result, bail, ensure, error};
use vision::card::{Anchor, Channels, DeepPixels, Fit, Layout, Preset, Size};
use vision::{Preprocess, Settings};

use super::or_raw;

/// A model's one picture input.
pub struct PictureInput {
    /// How a picture is prepared for it.
    pub preprocess: Preprocess,
    /// Whether no setting gives the model's pixel values, so that the commonest ones are used as a guess.
    pub guessed: bool,
}

impl PictureInput {
    /// The commonest pixel values for an input of this type, layout and number of channels.
    pub(crate) fn commonest(element: Element, layout: Layout, depth: usize) -> Preset {
        match layout {
            _ if !element.is_float() => Preset::Raw,
            _ if depth == 1 => Preset::Unit,
            Layout::Nhwc => Preset::Tf,
            Layout::Nchw => Preset::Imagenet,
        }
    }

    /// Works out the preprocessing for a model with these `inputs` from its `settings`.
    /// Fails if the inputs are not one picture, or if a setting does not fit that picture.
    pub(crate) fn new(settings: &Settings, inputs: &[Port]) -> Result<Self> {
        let (layout, depth, size) = geometry(inputs, settings.layout)?;
        if let Some(asked) = settings.size.filter(|&asked| asked != size) {
            return Err(error!(Input, "the model's input is fixed at {size}, so it cannot take {asked}")
                .hint("leave the size out, or export the model at that size"));
        }
        let element = inputs[0].element;
        let guessed = !settings.has_pixel_values();
        let fallback = if guessed { Self::commonest(element, layout, depth) } else { Preset::Raw };
        let (mean, std, order) = settings.preset.unwrap_or(fallback).values(depth);
        // One number for each channel: those that are `given`, or else the preset's. A single number is repeated.
        let each_channel = |given: &Option<Vec<f64>>, preset: Vec<f64>, what: &str| {
            let numbers = given.clone().unwrap_or(preset);
            ensure!(
                [1, depth].contains(&numbers.len()),
                Input,
                "the {what} has {} numbers, but the model has {}",
                numbers.len(),
                report::count(depth, "channel")
            );
            Ok(numbers.into_iter().cycle().take(depth).collect::<Vec<_>>())
        };
        let fit =
            settings.fit.unwrap_or(if settings.crop_fraction.is_some() { Fit::Crop } else { Fit::Stretch });
        if let Some(fraction) = settings.crop_fraction.filter(|fraction| !(0.1..=1.0).contains(fraction)) {
            return Err(error!(Input, "the crop fraction is {fraction}, and must be from 0.1 to 1")
                .hint("divide the crop's side by the resized picture's, as in 224 / 256 = 0.875"));
        }
        let is_top_left = fit == Fit::Letterbox && settings.anchor == Some(Anchor::TopLeft);
        ensure!(settings.shorter_side != Some(0), Input, "`shorter_side` must be 1 or more");
        let mean = each_channel(&settings.mean, mean, "mean")?;
        let std = each_channel(&settings.std, std, "deviation")?;
        let preprocess = Preprocess {
            size,
            layout,
            channels: if depth == 1 { Channels::Rgb } else { settings.channels.unwrap_or(order) },
            deep_pixels: settings.deep_pixels.unwrap_or(DeepPixels::implied_by(&mean)),
            mean,
            std,
            fit,
            crop_fraction: if fit == Fit::Letterbox { None } else { settings.crop_fraction },
            crop_rounding: settings.crop_rounding.unwrap_or_default(),
            resample: settings.resample.unwrap_or_default(),
            fill: settings.fill.unwrap_or_default(),
            anchor: settings.anchor.unwrap_or_default(),
            shorter_side: if is_top_left { settings.shorter_side } else { None },
        };
        let has_no_mean = preprocess.mean.iter().all(|&mean| mean == 0.0);
        let is_raw = has_no_mean && preprocess.std.iter().all(|&std| std == 1.0);
        if !(is_raw || element.is_float() || element == Element::Int8) {
            return Err(error!(Input, "the model takes {element} pixels, which cannot be normalised first")
                .hint("use `--preset raw`"));
        }
        Ok(Self { preprocess, guessed })
    }
}

/// The layout, channel count and size of a model's one picture input. `asked` is the layout that the user gave.
/// Fails unless there is a single input, which reads as a grey or colour picture in exactly one layout.
pub(super) fn geometry(inputs: &[Port], asked: Option<Layout>) -> Result<(Layout, usize, Size)> {
    let [Port { name, shape, .. }] = inputs else {
        let error =
            error!(Unsupported, "the model has {}, not one picture", report::count(inputs.len(), "input"));
        return Err(error.hint(
            "give the others their roles in a card's `[inputs]`; or `--task raw` deploys any model, and `jrun infer` gives its tensors",
        ));
    };
    let &[batch, a, b, c] = &shape[..] else {
        return Err(or_raw(error!(
            Unsupported,
            "the input `{name}` has shape {shape:?}, which is no picture"
        )));
    };
    if batch != 1 {
        return Err(error!(Unsupported, "the input `{name}` has a fixed batch of {batch}")
            .hint("export the model with a batch of 1, or deploy it with `--task raw`"));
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
        [] => Err(or_raw(error!(
            Unsupported,
            "the input `{name}` has shape {shape:?}, with neither 1 nor 3 channels"
        ))),
        _ => Err(error!(Input, "the input's shape {shape:?} could be NCHW or NHWC")
            .hint("add `--layout nchw` or `--layout nhwc`")),
    }
}

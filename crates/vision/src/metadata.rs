//! Settings that an ONNX file carries in its metadata.

use graph::import::{Options, Source};
use report::from_word;
use serde_json::Value;

use crate::Settings;
use crate::card::{Anchor, Blank, Channels, Fit, Listing, Preset, Resample, Size};

/// Reads our own keys, the image keys of the ONNX standard, and those of Ultralytics and RF-DETR. Metadata
/// is free text that other tools also write, so a value that we cannot read is passed over.
pub(crate) fn settings(source: &Source) -> Settings {
    let metadata = source.metadata();
    let get = |key: &str| {
        metadata.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value.trim())
    };
    let numbers = |key| {
        let words = get(key)?.split([',', ' ', '[', ']', '(', ')']).filter(|word| !word.is_empty());
        words.map(|word| word.parse().ok()).collect::<Option<Vec<f64>>>().filter(|list| !list.is_empty())
    };
    let range = get("Image.NominalPixelRange").and_then(|range| match range.to_lowercase().as_str() {
        "nominalrange_0_255" => Some(Preset::Raw),
        "normalized_0_1" => Some(Preset::Unit),
        "normalized_1_1" => Some(Preset::Tf),
        _ => None,
    });
    let ultralytics = is_ultralytics(source).then_some(Preset::Unit);
    // A file may have been given another fixed size since it was exported.
    let is_open = source.input_ports(&Options::default()).is_err();
    let trained_at = ultralytics
        .filter(|_| is_open)
        .and(numbers("imgsz"))
        .and_then(|sides| Some(format!("{}x{}", sides.get(1)?, sides[0])));
    let order = get("channels").or_else(|| get("Image.BitmapPixelFormat")?.get(..3));
    let task = ultralytics.and(get("task"));
    // A detector's own preprocessing comes with its family.
    let map_task = task.and_then(|task| {
        let tasks = [("semantic", "segment", Fit::Letterbox), ("depth", "depth", Fit::Stretch)];
        tasks.into_iter().find(|(theirs, ..)| *theirs == task)
    });
    Settings {
        task: map_task.map(|(_, ours, _)| ours.to_owned()),
        fill: map_task.map(|_| 114),
        resample: map_task.map(|_| Resample::Opencv),
        preset: get("preset").and_then(from_word).or(range),
        mean: numbers("mean"),
        std: numbers("std"),
        channels: order.and_then(from_word),
        size: get("size").map(str::to_owned).or(trained_at).and_then(|size| size.parse().ok()),
        fit: get("fit").and_then(from_word).or(map_task.map(|(.., fit)| fit)),
        crop_fraction: task.filter(|task| *task == "classify").map(|_| 1.0),
        labels: get("labels")
            .or_else(|| get("names"))
            .filter(|_| task != Some("depth"))
            .and_then(names)
            .map(Listing::Inline),
        alphabet: paddle_alphabet(source).map(Listing::Inline),
        ..Settings::default()
    }
    .over(of_rf_detr(source))
}

fn is_ultralytics(source: &Source) -> bool {
    source.metadata().get("author").is_some_and(|author| author.trim() == "Ultralytics")
}

/// The alphabet that RapidOCR puts into its copies of PaddleOCR's readers.
fn paddle_alphabet(source: &Source) -> Option<Vec<String>> {
    source.metadata().get("character").map(|text| crate::labels::characters(text)).filter(|all| all.len() > 1)
}

/// The settings that the model's framework usually trains with, and that the file does not state.
pub(crate) fn usual(source: &Source) -> Settings {
    if paddle_alphabet(source).is_none() {
        return Settings { preset: is_ultralytics(source).then_some(Preset::Unit), ..Settings::default() };
    }
    let lengths = source.input_names().first().and_then(|name| source.input_lengths(name).ok());
    let size = match lengths.as_deref() {
        // In windows of the usual 320 pixels, PaddleOCR's readers drop many of a long line's spaces.
        Some(&[_, _, height, None]) => Some(Size { width: 768, height: height.unwrap_or(48) }),
        _ => None,
    };
    Settings {
        preset: Some(Preset::Tf),
        channels: Some(Channels::Bgr),
        size,
        blank: Some(Blank::First),
        ..line_of_text()
    }
}

/// How a line of text goes into a reader that is not to squeeze it: at the left, with grey after it.
pub fn line_of_text() -> Settings {
    Settings {
        fit: Some(Fit::Letterbox),
        anchor: Some(Anchor::TopLeft),
        fill: Some(128),
        resample: Some(Resample::Opencv),
        ..Settings::default()
    }
}

/// What RF-DETR's exporter says of the file; null for any other file.
pub fn rf_detr(source: &Source) -> Value {
    source
        .metadata()
        .get("rfdetr_inference")
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default()
}

fn of_rf_detr(source: &Source) -> Settings {
    let said = rf_detr(source);
    let numbers = |key: &str| serde_json::from_value(said[key].clone()).ok();
    let filter = |antialiased| if antialiased { Resample::Bilinear } else { Resample::Opencv };
    Settings {
        mean: numbers("means"),
        std: numbers("stds"),
        resample: said["resize_antialias"].as_bool().map(filter),
        ..Settings::default()
    }
}

/// The number of channels that Ultralytics' `channels` gives. Our own key of that name holds their order.
pub(crate) fn channels(source: &Source) -> Option<usize> {
    source.metadata().get("channels")?.trim().parse().ok()
}

fn names(text: &str) -> Option<Vec<String>> {
    if matches!(text.chars().next()?, '{' | '[') {
        return crate::labels::structured(text);
    }
    let listed = crate::labels::parse_names(text).ok()?;
    Some(if listed.len() > 1 { listed } else { text.split(',').map(|name| name.trim().to_owned()).collect() })
}

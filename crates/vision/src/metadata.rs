//! Settings that an ONNX file carries in its metadata.

use graph::import::{Options, Source};
use report::from_word;
use serde_json::Value;

use crate::Settings;
use crate::card::{Anchor, Blank, Channels, Fit, Listing, Preset, Resample, Size};

/// The settings in the metadata of `source`: our own keys, ONNX's image keys, and those of Ultralytics and RF-DETR.
/// Metadata is free text that other tools write too, so a value that cannot be parsed is ignored.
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
    let is_from_ultralytics = is_ultralytics(source);
    // The training size counts only if the input's size is open. The file may have been given another fixed size.
    let is_open = source.input_ports(&Options::default()).is_err();
    let trained_sides = if is_from_ultralytics && is_open { numbers("imgsz") } else { None };
    let trained_at = trained_sides.and_then(|sides| Some(format!("{}x{}", sides.get(1)?, sides[0])));
    let order = get("channels").or_else(|| get("Image.BitmapPixelFormat")?.get(..3));
    let task = if is_from_ultralytics { get("task") } else { None };
    let label_text = if task == Some("depth") { None } else { get("labels").or_else(|| get("names")) };
    // For Ultralytics' tasks that give a map of pixels: its name for the task, ours, and the fit.
    // Detectors are not listed, since their preprocessing comes from the defaults of their architecture.
    let map_task = task.and_then(|task| {
        let tasks = [("semantic", "segment", Fit::Letterbox), ("depth", "depth", Fit::Stretch)];
        tasks.into_iter().find(|(theirs, ..)| *theirs == task)
    });
    Settings {
        task: map_task.map(|(_, ours, _)| ours.to_owned()),
        // Ultralytics pads with the grey level 114.
        fill: map_task.map(|_| 114),
        resample: map_task.map(|_| Resample::Opencv),
        preset: get("preset").and_then(from_word).or(range),
        mean: numbers("mean"),
        std: numbers("std"),
        channels: order.and_then(from_word),
        size: get("size").map(str::to_owned).or(trained_at).and_then(|size| size.parse().ok()),
        fit: get("fit").and_then(from_word).or(map_task.map(|(.., fit)| fit)),
        crop_fraction: (task == Some("classify")).then_some(1.0),
        labels: label_text.and_then(names).map(Listing::Inline),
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
        // Use 768 pixels. With the usual width of 320, PaddleOCR's readers drop many of a long line's spaces.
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

/// The preprocessing for a text reader that must not see a line stretched: the line at the left, and grey after it.
pub fn line_of_text() -> Settings {
    Settings {
        fit: Some(Fit::Letterbox),
        anchor: Some(Anchor::TopLeft),
        fill: Some(128),
        resample: Some(Resample::Opencv),
        ..Settings::default()
    }
}

/// The JSON that RF-DETR's exporter puts in a file's metadata; null for any other file.
pub fn rf_detr(source: &Source) -> Value {
    source
        .metadata()
        .get("rfdetr_inference")
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default()
}

/// The mean, deviation and resize filter that RF-DETR's exporter has recorded; empty settings for any other file.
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

/// The number of input channels in Ultralytics' metadata key `channels`.
/// `None` if the key is absent or is no number, as when it is our own key of that name, which holds `rgb` or `bgr`.
pub(crate) fn channels(source: &Source) -> Option<usize> {
    source.metadata().get("channels")?.trim().parse().ok()
}

/// Parses class names from a metadata value: a JSON or Python list or map, a label file's text, or a comma list.
fn names(text: &str) -> Option<Vec<String>> {
    if matches!(text.chars().next()?, '{' | '[') {
        return crate::labels::structured(text);
    }
    let listed = crate::labels::parse_names(text).ok()?;
    Some(if listed.len() > 1 { listed } else { text.split(',').map(|name| name.trim().to_owned()).collect() })
}

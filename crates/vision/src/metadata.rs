//! Settings that an ONNX file carries in its metadata.

use std::collections::BTreeMap;

use clap::ValueEnum;

use crate::Settings;
use crate::card::{Channels, Listing, Preset};

/// Reads our own keys, the image keys of the ONNX standard, and Ultralytics' `names`. Metadata
/// is free text that other tools also write, so a value that we cannot read is passed over.
pub(crate) fn settings(metadata: &BTreeMap<String, String>) -> Settings {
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
    let ultralytics = get("author").filter(|author| *author == "Ultralytics").map(|_| Preset::Unit);
    let order = get("channels").or_else(|| get("Image.BitmapPixelFormat")?.get(..3));
    Settings {
        preset: get("preset").and_then(|word| Preset::from_str(word, true).ok()).or(range).or(ultralytics),
        mean: numbers("mean"),
        std: numbers("std"),
        channels: order.and_then(|word| Channels::from_str(word, true).ok()),
        size: get("size").and_then(|size| size.parse().ok()),
        fit: get("fit").and_then(|word| ValueEnum::from_str(word, true).ok()),
        labels: get("labels").or_else(|| get("names")).and_then(names).map(Listing::Inline),
        ..Settings::default()
    }
}

fn names(text: &str) -> Option<Vec<String>> {
    let listed = crate::labels::parse_names(text);
    match text.chars().next()? {
        '{' | '[' => crate::labels::structured(text),
        _ if listed.len() > 1 => Some(listed),
        _ => Some(text.split(',').map(|name| name.trim().to_owned()).collect()),
    }
}

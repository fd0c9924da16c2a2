//! Reads files of class names and colours in the many forms that users have. No class number is ever shifted.

use std::collections::BTreeMap;

use report::{Result, bail, error};
use serde_json::Value;
use yaml_rust2::Yaml;

use crate::Settings;
use crate::card::Listing;
use crate::text::read_text;

/// Red, green, blue and opacity.
pub type Color = [u8; 4];

/// The names in a label file: one a line, DeepStream's one line, a JSON or Python list or map, or YAML's `names`.
pub fn parse_names(text: &str) -> Result<Vec<String>> {
    if let Some(names) = structured(text) {
        return Ok(names);
    }
    if text.lines().any(|line| line.starts_with("names:")) {
        return yaml_names(text);
    }
    let mut lines: Vec<&str> = text.trim_end().lines().map(str::trim).collect();
    if opens_list_or_map(&lines) {
        return Err(error!(
            Input,
            "it is neither a valid JSON list of names nor a map of classes from 0, without gaps"
        )
        .hint("give one name a line, in the order of the model's output"));
    }
    if let [only] = lines[..]
        && !only.starts_with("0;")
    {
        lines = only.split_terminator(';').map(str::trim).collect();
    }
    let names = by_their_numbers(&lines)?.unwrap_or(lines);
    Ok(names.into_iter().map(|line| unquoted(without_synset(line)).to_owned()).collect())
}

/// If the lines start with class numbers that count from 0 without a gap, gives the names in those numbers' order.
/// Gives `None` otherwise. Fails for lines that are numbered from 1 and are out of order.
fn by_their_numbers<'a>(lines: &[&'a str]) -> Result<Option<Vec<&'a str>>> {
    let split = |line: &&'a str| {
        let (number, name) = line.split_once([' ', '\t', ':', ',', ';'])?;
        Some((number.parse::<usize>().ok()?, name.trim_start_matches([' ', '\t', ':'])))
    };
    let Some(mut numbered) = lines.iter().map(split).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let was_sorted = numbered.is_sorted_by_key(|(number, _)| *number);
    numbered.sort_unstable();
    let counts_from =
        |first: usize| numbered.iter().zip(first..).all(|((number, _), place)| *number == place);
    if !was_sorted && counts_from(1) {
        return Err(error!(Input, "its lines are numbered from 1, and are out of order")
            .hint("number the classes from 0, as the model's output does"));
    }
    Ok(counts_from(0).then(|| numbered.iter().map(|(_, name)| *name).collect()))
}

/// The `names` of a data.yaml: a list, or a map from class numbers.
fn yaml_names(text: &str) -> Result<Vec<String>> {
    let document = crate::yaml::parse(text)?;
    let word = |entry: &Yaml| match entry {
        Yaml::String(word) | Yaml::Real(word) => Some(word.trim().to_owned()),
        Yaml::Integer(number) => Some(number.to_string()),
        Yaml::Boolean(truth) => Some(truth.to_string()),
        _ => None,
    };
    let names: Option<Vec<String>> = match &document["names"] {
        Yaml::Array(list) => list.iter().map(word).collect(),
        Yaml::Hash(map) => {
            let by_id: BTreeMap<_, _> = map.iter().map(|(id, name)| (word(id), name)).collect();
            (0..map.len()).map(|id| word(by_id.get(&Some(id.to_string()))?)).collect()
        }
        _ => None,
    };
    names.ok_or_else(|| {
        error!(Input, "its `names` are neither a list of names nor a map from 0 without gaps")
            .hint("write `names: [cat, dog]`, in the order of the model's output")
    })
}

/// The names in a JSON or Python list or map; `None` if `text` is not a valid one.
pub(crate) fn structured(text: &str) -> Option<Vec<String>> {
    let text = text.trim();
    if !(text.starts_with(['{', '[']) && text.ends_with(['}', ']'])) {
        return None;
    }
    serde_json::from_str(text).map_or_else(|_| python_strings(text), |json| json_names(&json))
}

/// Whether these lines look like the start of a JSON or Python list or map, and not like one name a line.
/// A `[` counts only if a quoted string follows it, since a bracket or a quote alone may be a class of a text reader.
fn opens_list_or_map(lines: &[&str]) -> bool {
    let is_quoted = |entry: &str| entry.len() > 1 && entry.starts_with(['"', '\'']);
    let opens = |(at, line): (usize, &&str)| match line.strip_prefix(['{', '[']) {
        Some("") => lines.get(at + 1).is_some_and(|next| is_quoted(next)),
        rest => rest.is_some_and(is_quoted),
    };
    lines.first().is_some_and(|line| line.starts_with('{')) || lines.iter().enumerate().any(opens)
}

/// `line` without a leading WordNet ID, such as the `n01440764` that ImageNet's label files have.
fn without_synset(line: &str) -> &str {
    let is_synset =
        |id: &str| id.len() == 9 && id.starts_with('n') && id[1..].bytes().all(|b| b.is_ascii_digit());
    line.split_once([' ', '\t']).filter(|(id, _)| is_synset(id)).map_or(line, |(_, name)| name.trim_start())
}

/// `line` without the double quotes around it, if those are its only ones.
fn unquoted(line: &str) -> &str {
    line.strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .filter(|inner| !inner.contains('"'))
        .unwrap_or(line)
}

/// The class names in a JSON list, a map from IDs to names or back, or a config with `id2label`.
/// `None` for any other JSON, or if the IDs have a gap.
fn json_names(json: &Value) -> Option<Vec<String>> {
    // Keras writes each class as its synset and its name.
    let name = |entry: &Value| {
        Some(entry.as_array().map_or(Some(entry), |pair| pair.last())?.as_str()?.trim().to_owned())
    };
    match json {
        Value::Array(list) => list.iter().map(name).collect(),
        Value::Object(map) if map.contains_key("id2label") => json_names(&map["id2label"]),
        // torchvision's `class_to_idx`.
        Value::Object(map) if map.values().all(Value::is_u64) => {
            let by_id: BTreeMap<_, _> = map.iter().map(|(name, id)| (id.as_u64(), name)).collect();
            (0..map.len() as u64).map(|id| Some((*by_id.get(&Some(id))?).clone())).collect()
        }
        Value::Object(map) => (0..map.len()).map(|index| name(map.get(&index.to_string())?)).collect(),
        _ => None,
    }
}

/// The strings of a Python list, or of a dict whose keys count from 0.
fn python_strings(text: &str) -> Option<Vec<String>> {
    let mut names = Vec::new();
    let mut rest = text;
    while let Some(start) = rest.find(['\'', '"']) {
        let key = if text.starts_with('{') { names.len().to_string() } else { String::new() };
        if rest[..start].trim_matches(|c: char| "{[,:".contains(c) || c.is_whitespace()) != key {
            return None;
        }
        let (name, after) = rest[start + 1..].split_once(&rest[start..=start])?;
        names.push(name.to_owned());
        rest = after;
    }
    Some(names).filter(|names| !names.is_empty())
}

/// The entries of `listing`, and a name for its origin in messages. A file's text is split into entries by `parse`.
fn entries(listing: &Listing, parse: fn(&str) -> Result<Vec<String>>) -> Result<(Vec<String>, String)> {
    let path = match listing {
        Listing::File(path) => path,
        Listing::Inline(entries) => return Ok((entries.clone(), "the card".to_owned())),
    };
    let origin = format!("`{}`", path.display());
    Ok((parse(&read_text(path)?).map_err(|error| error.within(format!("cannot use {origin}")))?, origin))
}

/// The lines of a colour file. It never fails, but has the signature that [`entries`] needs.
fn color_lines(text: &str) -> Result<Vec<String>> {
    Ok(text.trim_end().lines().map(str::to_owned).collect())
}

/// `settings` with each file of labels, colours or characters replaced by the entries that it holds.
pub(crate) fn written_out(settings: &Settings) -> Result<Settings> {
    let inline = |listing: &Option<Listing>, parse| {
        listing
            .as_ref()
            .map(|listing| entries(listing, parse).map(|(all, _)| Listing::Inline(all)))
            .transpose()
    };
    Ok(Settings {
        labels: inline(&settings.labels, parse_names)?,
        colors: inline(&settings.colors, color_lines)?,
        alphabet: settings.alphabet.as_ref().map(alphabet).transpose()?.map(Listing::Inline),
        ..settings.clone()
    })
}

/// The characters of an alphabet file, one a line. Lines are trimmed, but a line of only a space gives the space.
pub(crate) fn characters(text: &str) -> Vec<String> {
    let character = |line: &str| match line.trim_matches([' ', '\t']) {
        "" => line.chars().take(1).collect(),
        trimmed => trimmed.to_owned(),
    };
    text.trim_end_matches('\n').lines().map(character).collect()
}

/// The entries of a text reader's alphabet.
pub fn alphabet(listing: &Listing) -> Result<Vec<String>> {
    Ok(entries(listing, |text| Ok(characters(text)))?.0)
}

/// What a class with no name is called.
pub fn placeholder(id: usize) -> String {
    format!("class {id}")
}

/// How many names `listing` holds.
pub fn count(listing: &Listing) -> Result<usize> {
    Ok(entries(listing, parse_names)?.0.len())
}

/// A name for each class, from `listing` or else placeholders. Fails if their number differs from `classes`.
///
/// `classes` is `None` if only the labels can tell how many classes there are. With no labels either, there are 255.
/// `binary` says that the model has one score, for two classes. A single label then gets "background" before it.
pub fn names(listing: Option<&Listing>, classes: Option<usize>, binary: bool) -> Result<Vec<String>> {
    let (mut names, origin) = match listing {
        Some(listing) => entries(listing, parse_names)?,
        None if binary => (vec!["foreground".to_owned()], String::new()),
        None => (vec![String::new(); classes.unwrap_or(255)], String::new()),
    };
    if binary && names.len() == 1 {
        names.insert(0, "background".to_owned());
    }
    // Even a model with an unknown number of classes needs one name.
    let needed = if names.is_empty() { classes.or(Some(1)) } else { classes };
    if let Some(classes) = needed
        && classes != names.len()
    {
        let hint = match names.iter().position(String::is_empty) {
            Some(blank) if names.len() > classes => {
                format!("line {} is blank, and counts as a class", blank + 1)
            }
            _ if names.len() + 1 == classes => {
                "many models have a background class first; if this one does, add it".into()
            }
            _ => "give one name a line, in the order of the model's output, with no heading".into(),
        };
        let have = report::count(names.len(), "label");
        let want = report::count(classes, "class");
        return Err(error!(Input, "{origin} has {have}, but the model has {want}").hint(hint));
    }
    let named = |(id, name): (usize, String)| if name.is_empty() { placeholder(id) } else { name };
    Ok(names.into_iter().enumerate().map(named).collect())
}

/// Whether this is one of the usual names for the background class.
pub fn is_background(name: &str) -> bool {
    ["background", "__background__", "void"].contains(&name.to_lowercase().as_str())
}

/// A colour for each of `names`: those listed, or else our palette.
pub fn colors(listing: Option<&Listing>, names: &[String]) -> Result<Vec<Color>> {
    let Some(listing) = listing else {
        return Ok(names.iter().enumerate().map(|(id, name)| palette(id, is_background(name))).collect());
    };
    let (lines, origin) = entries(listing, color_lines)?;
    let mut colors = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        let Some(color) = parse_color(line) else {
            bail!(
                Input,
                "colour {} of {origin} is `{line}`, not `R G B [A]` from 0 to 255 or `#RRGGBB`",
                index + 1
            );
        };
        colors.push(color);
    }
    if colors.len() < names.len() {
        let have = report::count(colors.len(), "colour");
        let want = report::count(names.len(), "class");
        return Err(
            error!(Input, "{origin} has {have}, but the model has {want}").hint("give one colour a line")
        );
    }
    colors.truncate(names.len());
    Ok(colors)
}

/// The opacity of a class's colour, unless its line in a colour file gives one.
const OPACITY: u8 = 150;

/// Reads `R G B [A]` or `#RRGGBB[AA]`.
pub fn parse_color(line: &str) -> Option<Color> {
    let parts: Vec<u8> = match line.trim().strip_prefix('#') {
        Some(hex) => (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok())
            .collect::<Option<_>>()?,
        None => {
            let words = line.split([' ', '\t', ',', ';']).filter(|word| !word.is_empty());
            words.map(|word| word.parse::<u8>().ok()).collect::<Option<_>>()?
        }
    };
    match parts[..] {
        [red, green, blue] => Some([red, green, blue, OPACITY]),
        _ => parts.try_into().ok(),
    }
}

/// Black for class 0, then bright hues about a golden angle apart, so that neighbouring classes differ most.
/// With `untinted`, the colour is fully transparent.
fn palette(id: usize, untinted: bool) -> Color {
    let opacity = if untinted { 0 } else { OPACITY };
    let Some(index) = id.checked_sub(1) else { return [0, 0, 0, opacity] };
    // Hues are in half degrees. Each group of 8 classes takes the next of three (lowest, highest) channel levels.
    let hue = (index * 277 + 690) % 720;
    let (low, high) = [(30, 255), (130, 255), (10, 180)][index / 8 % 3];
    let channel = |peak: usize| {
        let distance = hue.abs_diff(peak).min(720 - hue.abs_diff(peak));
        (high - (high - low) * (distance.clamp(120, 240) - 120) / 120) as u8
    };
    [channel(0), channel(480), channel(240), opacity]
}

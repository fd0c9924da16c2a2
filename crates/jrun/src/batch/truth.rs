//! Scores against known answers: mean IoU for masks, top-1 and top-5 for classes.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use report::{Context, Kind, Result, count, ensure, error, table};
use serde_json::{Value, json};
use vision::{Mask, Ranked};

use super::inputs::{Input, MASK, TRUTH};
use crate::output::{identity, suffixed};

/// The true mask of `input` in `folder`. `name` is what an earlier run called its outputs.
pub fn find_mask(folder: &Path, input: &Input, name: &Path) -> Option<PathBuf> {
    let stem = input.relative.with_extension("");
    let candidates = [(&*stem, TRUTH), (name, MASK), (&*stem, ".png")];
    let mut paths = candidates.into_iter().map(|(name, ending)| suffixed(&folder.join(name), ending));
    paths.find(|path| path.is_file() && identity(path) != identity(&input.path))
}

/// For each class, how many pixels are in both masks and how many in either.
pub struct Overlap {
    counts: Vec<[u64; 2]>,
    pictures: usize,
}

impl Overlap {
    pub fn new(classes: usize) -> Self {
        Self { counts: vec![[0; 2]; classes], pictures: 0 }
    }

    /// Compares `mask` with the PNG of class IDs at `path`, less the pixels that either leaves out.
    pub fn measure(mask: &Mask, path: &Path, classes: usize) -> Result<Self> {
        let what = format!("cannot use the true mask `{}`", path.display());
        let mut decoder = png::Decoder::new(std::io::Cursor::new(vision::Picture::read(path)?));
        decoder.set_transformations(png::Transformations::IDENTITY);
        let mut reader = decoder.read_info().context(Kind::Input, &what)?;
        let (info, size) = (reader.info(), mask.size());
        let (width, height, bits) = (info.width as usize, info.height as usize, info.bit_depth as usize);
        if !matches!(info.color_type, png::ColorType::Grayscale | png::ColorType::Indexed) {
            return Err(error!(Input, "{what}: it holds colours")
                .hint("save it as a grey or paletted PNG of class IDs"));
        }
        ensure!(
            (width, height) == (size.width, size.height),
            Input,
            "{what}: it is {width}x{height}, and the picture {size}"
        );
        let line = (width * bits).div_ceil(8);
        let mut bytes = vec![0; line * height];
        reader.next_frame(&mut bytes).context(Kind::Input, &what)?;
        let id = |row: &[u8], x: usize| match bits {
            16 => usize::from(u16::from_be_bytes([row[2 * x], row[2 * x + 1]])),
            _ => usize::from(row[x * bits / 8] >> (8 - bits - x * bits % 8)) & ((1 << bits) - 1),
        };
        let truths = bytes.chunks_exact(line).flat_map(|row| (0..width).map(move |x| id(row, x)));
        let mut counts = vec![[0; 2]; classes];
        for (found, truth) in mask.ids().zip(truths) {
            if truth >= classes && !matches!(truth, 255 | 65535) {
                return Err(error!(
                    Input,
                    "{what}: it holds class {truth}, and the model has {}",
                    count(classes, "class")
                )
                .hint("use the model's class IDs, and 255 for pixels to leave out"));
            }
            if truth < classes && found < classes {
                counts[truth][1] += 1;
                counts[found][usize::from(found != truth)] += 1;
            }
        }
        Ok(Self { counts, pictures: 1 })
    }

    pub fn add(&mut self, other: &Self) {
        self.pictures += other.pictures;
        for (sum, [both, either]) in self.counts.iter_mut().zip(&other.counts) {
            *sum = [sum[0] + both, sum[1] + either];
        }
    }

    /// The scores, as JSON and as text. A class that is in neither mask does not count.
    pub fn summary(&self, labels: &[String]) -> Result<(Value, String)> {
        let present = self.counts.iter().enumerate().filter(|(_, [_, either])| *either > 0);
        let scores: Vec<_> = present.map(|(id, &[both, either])| (id, both as f64 / either as f64)).collect();
        ensure!(!scores.is_empty(), Input, "no pixel could be scored against `--truth`");
        let mean = scores.iter().map(|(_, iou)| iou).sum::<f64>() / scores.len() as f64;
        let classes: Vec<_> =
            scores.iter().map(|&(id, iou)| json!({"id": id, "label": labels[id], "iou": iou})).collect();
        let row = |&(id, iou): &(usize, f64)| {
            vec![format!("  {:5.1}%", 100.0 * iou), id.to_string(), labels[id].clone()]
        };
        let rows = table(&scores.iter().map(row).collect::<Vec<_>>());
        let text = format!("mean IoU {:.2}% over {}\n{rows}", 100.0 * mean, count(self.pictures, "picture"));
        Ok((json!({"pictures": self.pictures, "mean_iou": mean, "classes": classes}), text))
    }
}

/// The true class of each picture.
pub struct Answers(HashMap<PathBuf, usize>);

impl Answers {
    /// Reads lines of a picture's name, then a space, tab or comma, then a class's ID or label.
    pub fn read(path: &Path, labels: &[String]) -> Result<Self> {
        let text = vision::labels::read_text(path)?;
        let ids: HashMap<&str, usize> =
            labels.iter().enumerate().rev().map(|(id, label)| (&**label, id)).collect();
        let class =
            |word: &str| word.parse().ok().filter(|id| *id < labels.len()).or_else(|| ids.get(word).copied());
        let mut answers = HashMap::new();
        for (index, line) in text.lines().map(str::trim).enumerate().filter(|(_, line)| !line.is_empty()) {
            let split = |(at, _)| Some((line[..at].trim_end(), class(line[at + 1..].trim_start())?));
            let place = || format!("line {} of `{}`", index + 1, path.display());
            let (name, id) = line.match_indices([' ', '\t', ',']).find_map(split).ok_or_else(|| {
                error!(Input, "{} names no class of this model", place()).hint(format!(
                    "write a picture's name, then a label or an ID below {}, as in `cat.jpg 0`",
                    labels.len()
                ))
            })?;
            let earlier = answers.insert(PathBuf::from(name.strip_prefix("./").unwrap_or(name)), id);
            ensure!(
                earlier.is_none_or(|earlier| earlier == id),
                Input,
                "{} gives `{name}` a second class",
                place()
            );
        }
        Ok(Self(answers))
    }

    /// The class under the longest tail of the input's path, with or without its ending.
    pub fn of(&self, input: &Input) -> Result<usize> {
        let path = PathBuf::from(&*input.path.to_string_lossy());
        let mut tails =
            (0..path.iter().count()).map(|skipped| path.iter().skip(skipped).collect::<PathBuf>());
        let found = tails.find_map(|tail| self.0.get(&tail).or_else(|| self.0.get(&tail.with_extension(""))));
        found.copied().ok_or_else(|| {
            error!(Input, "`--truth` has no line for it").hint("add one, or leave the picture out")
        })
    }
}

/// How often the true class came first, and among the first five.
#[derive(Default)]
pub struct Hits {
    pictures: usize,
    first: usize,
    in_five: usize,
}

impl Hits {
    pub fn add(&mut self, top: &[Ranked], truth: usize) {
        let place = top.iter().take(5).position(|class| class.id == truth);
        self.pictures += 1;
        self.first += usize::from(place == Some(0));
        self.in_five += usize::from(place.is_some());
    }

    /// The scores, as JSON and as text.
    pub fn summary(&self) -> Result<(Value, String)> {
        ensure!(self.pictures > 0, Input, "no picture could be scored against `--truth`");
        let [top1, top5] = [self.first, self.in_five].map(|hits| hits as f64 / self.pictures as f64);
        let text = format!(
            "top-1 {:.2}%, top-5 {:.2}% over {}",
            100.0 * top1,
            100.0 * top5,
            count(self.pictures, "picture")
        );
        Ok((json!({"pictures": self.pictures, "top1": top1, "top5": top5}), text))
    }
}

//! Mean intersection over union, against known masks.

use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use report::{Context, Kind, Result, count, ensure, error, table};
use serde_json::{Value, json};

use super::Segmented;
use super::{MASK, Mask};
use crate::truth::{self, Headline, Known, Scorer};
use crate::{Answer, Recipe};

/// Scores a segmenter by mean IoU.
pub struct MeanIou {
    /// The file of each picture's true mask, if it has one.
    truths: Vec<Option<PathBuf>>,
    recipe: Recipe,
    total: Mutex<Overlap>,
}

impl MeanIou {
    /// Finds the true mask of each of `pictures` in `folder`.
    pub fn new(folder: &Path, pictures: &[Known], recipe: &Recipe) -> Result<Self> {
        // A mask with this model's palette is taken for an earlier run's output. Our 16-bit masks have no palette.
        let is_ours = |path: &Path| {
            let decoder = png::Decoder::new(BufReader::new(std::fs::File::open(path).ok()?));
            Some(decoder.read_info().ok()?.info().palette.as_deref()? == recipe.palette())
        };
        let truths = truth::in_folder(folder, pictures, MASK.ending, |path| {
            is_ours(path).unwrap_or(recipe.wide_masks())
        })?;
        Ok(Self { truths, recipe: recipe.clone(), total: Mutex::new(Overlap::new(recipe.labels.len())) })
    }
}

impl Scorer for MeanIou {
    fn sources(&self) -> Vec<PathBuf> {
        self.truths.iter().flatten().cloned().collect()
    }

    fn add(&self, index: usize, answer: &dyn Answer) -> Result<Value> {
        let truth = self.truths[index].as_ref().ok_or_else(|| {
            error!(Input, "`--truth` has no mask for it")
                .hint("call its mask NAME.png, NAME.truth.png or NAME.mask.png")
        })?;
        let overlap = Overlap::measure(&answer.downcast::<Segmented>().mask, truth, &self.recipe)?;
        report::locked(&self.total).add(&overlap);
        Ok(Value::Null)
    }

    fn summary(&self) -> Result<(Value, String)> {
        report::locked(&self.total).summary(&self.recipe.labels)
    }

    fn headline(&self) -> Result<Headline> {
        Ok(Headline::higher("mean IoU", &self.summary()?.0["mean_iou"]))
    }
}

/// How well predicted masks overlap the true ones, in one picture or in several.
struct Overlap {
    /// For each class, how many pixels have it in both masks, and how many in either.
    counts: Vec<[u64; 2]>,
    /// For a model of two classes: how many pixels were given each class where the true mask is white.
    /// White may mean "ignore" or class 1, which is only known once all masks have been seen.
    under_white: [u64; 2],
    /// Whether the truth has any class but the first.
    has_others: bool,
    pictures: usize,
}

impl Overlap {
    fn new(classes: usize) -> Self {
        Self { counts: vec![[0; 2]; classes], under_white: [0; 2], has_others: false, pictures: 0 }
    }

    /// Compares `mask` with the true mask at `path`, a PNG of class IDs.
    /// A pixel with no class in either mask is skipped, unless the model is multi-label.
    fn measure(mask: &Mask, path: &Path, recipe: &Recipe) -> Result<Self> {
        let classes = recipe.labels.len();
        let what = format!("cannot use the true mask `{}`", path.display());
        let mut decoder = png::Decoder::new(std::io::Cursor::new(vision::Picture::read(path)?));
        decoder.set_transformations(png::Transformations::IDENTITY);
        let mut reader = decoder.read_info().context(Kind::Input, &what)?;
        let info = reader.info();
        let size = mask.size();
        let width = info.width as usize;
        let height = info.height as usize;
        let bits = info.bit_depth as usize;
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
        // The class ID of pixel `x`.
        // Below 8 bits, a PNG packs several pixels into a byte, with the first in the highest bits.
        let id = |row: &[u8], x: usize| match bits {
            16 => usize::from(u16::from_be_bytes([row[2 * x], row[2 * x + 1]])),
            _ => usize::from(row[x * bits / 8] >> (8 - bits - x * bits % 8)) & ((1 << bits) - 1),
        };
        let truths = bytes.chunks_exact(line).flat_map(|row| (0..width).map(move |x| id(row, x)));
        let Self { mut counts, mut under_white, mut has_others, .. } = Self::new(classes);
        for (found, truth) in mask.ids().zip(truths) {
            if truth >= classes && !matches!(truth, 255 | 65535) {
                return Err(error!(
                    Input,
                    "{what}: it holds class {truth}, and the model has {}",
                    count(classes, "class")
                )
                .hint("use the model's class IDs, and 255 for pixels to leave out"));
            }
            has_others |= (1..classes).contains(&truth);
            if recipe.is_multilabel() {
                // Here 255 is a pixel with no class, and a class that is found there is wrong.
                if let Some([both, either]) = counts.get_mut(truth) {
                    *both += u64::from(found == truth);
                    *either += 1;
                }
                if let Some([_, either]) = counts.get_mut(found) {
                    *either += u64::from(found != truth);
                }
            } else if truth >= classes && classes == 2 && found < 2 {
                under_white[found] += 1;
            } else if truth < classes && found < classes {
                // A right pixel adds to its class's intersection and union. A wrong one adds to both classes' unions.
                counts[truth][1] += 1;
                counts[found][usize::from(found != truth)] += 1;
            }
        }
        Ok(Self { counts, under_white, has_others, pictures: 1 })
    }

    /// Adds the counts of other pictures.
    fn add(&mut self, other: &Self) {
        self.pictures += other.pictures;
        self.has_others |= other.has_others;
        self.under_white = [0, 1].map(|class| self.under_white[class] + other.under_white[class]);
        for (sum, [both, either]) in self.counts.iter_mut().zip(&other.counts) {
            *sum = [sum[0] + both, sum[1] + either];
        }
    }

    /// The scores, as JSON and as text. A class that is in neither mask does not count.
    fn summary(&self, labels: &[String]) -> Result<(Value, String)> {
        // If the true masks of a two-class model hold only black and white, white means class 1 and not "ignore".
        let mut counts = self.counts.clone();
        let [missed, found] = self.under_white;
        let is_black_and_white = !self.has_others && missed + found > 0;
        if is_black_and_white {
            counts[0][1] += missed;
            counts[1] = [found, counts[1][1] + missed + found];
        }
        let present = counts.iter().enumerate().filter(|(_, [_, either])| *either > 0);
        let scores: Vec<_> = present.map(|(id, &[both, either])| (id, both as f64 / either as f64)).collect();
        ensure!(!scores.is_empty(), Input, "no pixel could be scored against `--truth`");
        let mean = scores.iter().map(|(_, iou)| iou).sum::<f64>() / scores.len() as f64;
        let classes: Vec<_> =
            scores.iter().map(|&(id, iou)| json!({"id": id, "label": labels[id], "iou": iou})).collect();
        let row = |&(id, iou): &(usize, f64)| {
            vec![format!("  {:5.1}%", 100.0 * iou), id.to_string(), labels[id].clone()]
        };
        let rows = table(&scores.iter().map(row).collect::<Vec<_>>());
        let reading = if is_black_and_white { ", with white in the true masks as class 1" } else { "" };
        let text = format!(
            "mean IoU {:.2}% over {}{reading}\n{rows}",
            100.0 * mean,
            count(self.pictures, "picture")
        );
        Ok((json!({"pictures": self.pictures, "mean_iou": mean, "classes": classes}), text))
    }
}

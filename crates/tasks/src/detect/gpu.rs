//! Picks the detections on the GPU: `select.cu`, `suppress.cu` and `masks.cu`, whose memory `shared.cu` lays out.
//!
//! A record describes one kept detection, as `Record` in `shared.cu`. A word is 32 bits.
//! A pair is one of the network's candidate boxes with one of its classes.

use engine::device::KernelSource;
use report::{Result, ensure};
use vision::card::Size;
use vision::geometry::spans;

use super::outputs::{Extra, Outputs};
use super::placement::{Kept, Placement};
use super::select::HIGHEST_SCORE;
use super::{Detector, InstanceMask};
use crate::upsample::table_entry;
use crate::{Answer, GpuDecoder, Needs, Query, Receive, Spare};

/// The number of words before the records: the count of records, and the count of mask words.
const HEADER: usize = 2;
/// The number of words in a record, without the keypoints or the angle that follow it.
const RECORD: usize = 12;
/// This many records are downloaded with the header. The few pictures that have more need a second copy.
const FIRST_RECORDS: usize = 32;
/// The least capacity for pairs of candidate and class over the threshold. If more pass, the host decodes.
const LEAST_CAPACITY: usize = 1 << 15;
/// The result has room for masks whose boxes cover the picture this many times.
const MASK_COVERAGE: usize = 16;
/// The most words for masks in the result, whatever the picture's size.
const MOST_MASK_WORDS: usize = 1 << 22;

impl Detector {
    /// How many pairs over the threshold the scratch memory holds.
    fn capacity(&self) -> usize {
        let Outputs { candidates, classes, .. } = self.outputs;
        (candidates * classes).min(candidates.max(LEAST_CAPACITY))
    }

    /// The number of words in a record, with its keypoints or its angle.
    fn record_words(&self) -> usize {
        RECORD + self.outputs.extra.numbers()
    }

    /// The number and the size of the mask prototypes; `None` if the model gives no masks.
    fn prototypes(&self) -> Option<(usize, Size)> {
        if let Extra::Mask { prototypes, size } = self.outputs.extra {
            Some((prototypes, size))
        } else {
            None
        }
    }
}

impl GpuDecoder for Detector {
    fn kernels(&self) -> Vec<KernelSource> {
        let Outputs { classes, candidates, has_corners, extra } = self.outputs;
        let (prototypes, size) = self.prototypes().unwrap_or((0, Size { width: 0, height: 0 }));
        let integers = vec![
            ("CLASSES", classes),
            ("CANDIDATES", candidates),
            ("HAS_CORNERS", has_corners.into()),
            ("ORIENTED", (extra == Extra::Angle).into()),
            ("EXTRAS", extra.numbers()),
            ("CAPACITY", self.capacity()),
            ("PROTOTYPES", prototypes),
            ("PROTOTYPE_WIDTH", size.width),
            ("PROTOTYPE_HEIGHT", size.height),
        ];
        let kernel = |text, threads| KernelSource {
            text,
            integers: integers.clone(),
            floats: vec![("HIGHEST_SCORE", HIGHEST_SCORE)],
            threads,
        };
        let mut kernels = vec![
            kernel(concat!(include_str!("shared.cu"), include_str!("select.cu")), Some(candidates)),
            kernel(concat!(include_str!("shared.cu"), include_str!("suppress.cu")), Some(1)),
        ];
        kernels.extend(
            self.prototypes()
                .map(|_| kernel(concat!(include_str!("shared.cu"), include_str!("masks.cu")), None)),
        );
        kernels
    }

    fn needs(&self, query: Query) -> Result<Needs> {
        let filter = self.filter(query.parameters)?;
        let Size { width, height } = query.size;
        let mask_words = self
            .prototypes()
            .map_or(0, |_| (MASK_COVERAGE * width * height.div_ceil(32)).min(MOST_MASK_WORDS));
        let [[x_scale, x_shift], [y_scale, y_shift]] = Placement::new(self, query.size).lines;
        // The table is `Table` in `shared.cu`. A negative IoU turns NMS off.
        let floats = [filter.threshold, filter.iou.unwrap_or(-1.0), x_scale, y_scale, x_shift, y_shift];
        let mut table = floats.map(|number| number.to_bits().cast_signed()).to_vec();
        table.extend(
            [
                width,
                height,
                filter.picked(),
                filter.every_class.into(),
                filter.across_classes.into(),
                mask_words,
            ]
            .map(|number| number as i32),
        );
        table.extend(filter.wanted.iter().map(|&wanted| i32::from(wanted)));
        if let Some((_, size)) = self.prototypes() {
            for (span, (pixels, cells)) in
                spans(&self.recipe.input, query.size).iter().zip([(width, size.width), (height, size.height)])
            {
                table.extend((0..pixels).flat_map(|pixel| table_entry(span.inverse(pixel, cells, false))));
            }
        }
        let records = HEADER + filter.picked() * self.record_words();
        Ok(Needs {
            table,
            result: 4 * (records + mask_words),
            // `Scratch` in `shared.cu`: a count and its padding, two words for each pair's key, and the records.
            scratch: 4 * (2 + 2 * self.capacity() + records),
        })
    }

    fn receive(&self, query: Query, result: Receive, _: Spare) -> Result<Box<dyn Answer>> {
        let most = self.filter(query.parameters)?.picked();
        let record_words = self.record_words();
        let mut words = vec![0_u32; HEADER + most.min(FIRST_RECORDS) * record_words];
        result(0, bytemuck::cast_slice_mut(&mut words))?;
        // The masks follow the last record.
        let count = words[0] as usize;
        let mask_words = words[1] as usize;
        let first = words.len();
        ensure!(count <= most && mask_words <= MOST_MASK_WORDS, Failed, "the GPU gave {count} detections");
        words.resize(HEADER + count * record_words + mask_words, 0);
        if let Some(rest) = words.get_mut(first..).filter(|rest| !rest.is_empty()) {
            result(4 * first, bytemuck::cast_slice_mut(rest))?;
        }
        let (records, bits) = words[HEADER..].split_at(count * record_words);
        let placement = Placement::new(self, query.size);
        let detection = |record: &[u32]| {
            // The words are the candidate, the class, the score, the box (3 to 6) and the mask's place (7 to 11).
            let floats: &[f32] = bytemuck::cast_slice(record);
            let class = record[1] as usize;
            ensure!(class < self.outputs.classes, Failed, "the GPU gave class {class}");
            let bounds = [floats[3], floats[4], floats[5], floats[6]];
            let mut detection = placement.detection(
                self,
                &Kept { class, score: floats[2], bounds, extras: floats[RECORD..].to_vec() },
            );
            let place = [7, 8, 9, 10, 11].map(|at| record[at] as usize);
            detection.mask = self.prototypes().map(|_| mask(query.size, place, bits)).transpose()?;
            Ok(detection)
        };
        Ok(Box::new(
            self.answer(query, records.chunks_exact(record_words).map(detection).collect::<Result<_>>()?)?,
        ))
    }
}

/// Unpacks the bit mask of a box, whose words start at `first`.
/// Each word holds 32 pixels of a column, with the top pixel in the lowest bit.
fn mask(size: Size, [left, top, width, height, first]: [usize; 5], words: &[u32]) -> Result<InstanceMask> {
    let fits = left + width <= size.width
        && top + height <= size.height
        && first + width * height.div_ceil(32) <= words.len();
    ensure!(fits, Failed, "the GPU gave a mask that lies outside the picture");
    let mut mask = InstanceMask::empty(size);
    for (x, band) in (0..width).flat_map(|x| (0..height.div_ceil(32)).map(move |band| (x, band))) {
        let mut bits = u64::from(words[first + band * width + x]);
        let mut y = top + 32 * band;
        while bits != 0 {
            let skipped = bits.trailing_zeros() as usize;
            let len = (bits >> bits.trailing_zeros()).trailing_ones() as usize;
            mask.add(left + x, y + skipped, len);
            bits >>= skipped + len;
            y += skipped + len;
        }
    }
    Ok(mask)
}

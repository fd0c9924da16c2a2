//! The pixels of one object, as runs down the picture's columns.

use std::ops::Range;

use serde::ser::{Serialize, SerializeMap, Serializer};
use vision::Region;
use vision::card::Size;

/// The pixels of a picture that belong to one detection.
#[derive(Clone, Debug, PartialEq)]
pub struct InstanceMask {
    size: Size,
    /// The start and the end of each run, counted down the columns. They are in order, and do not touch.
    runs: Vec<[u32; 2]>,
}

impl InstanceMask {
    /// The picture's width and height.
    pub fn size(&self) -> Size {
        self.size
    }

    /// The number of pixels in the mask.
    pub fn area(&self) -> usize {
        self.runs.iter().map(|[start, end]| (end - start) as usize).sum()
    }

    /// Whether the mask holds the pixel in column `x` and row `y`.
    pub fn contains(&self, x: usize, y: usize) -> bool {
        if x >= self.size.width || y >= self.size.height {
            return false;
        }
        let at = (x * self.size.height + y) as u32;
        self.runs.get(self.runs.partition_point(|[_, end]| *end <= at)).is_some_and(|[start, _]| *start <= at)
    }

    /// The column and row of each of its pixels, column by column.
    pub fn pixels(&self) -> impl Iterator<Item = [usize; 2]> {
        let height = self.size.height;
        self.runs
            .iter()
            .flat_map(|&[start, end]| start as usize..end as usize)
            .map(move |at| [at / height, at % height])
    }

    /// The mask's runs, split where they cross from one column to the next. Each is a column and a range of rows.
    pub(super) fn columns(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let height = self.size.height;
        self.runs.iter().flat_map(move |run| {
            let [start, end] = run.map(|at| at as usize);
            let rows = move |x: usize| start.saturating_sub(x * height)..(end - x * height).min(height);
            (start / height..end.div_ceil(height)).map(move |x| (x, rows(x)))
        })
    }

    /// The start and the end of each run, as pixel indices counted down the columns.
    pub(super) fn runs(&self) -> &[[u32; 2]] {
        &self.runs
    }

    pub(super) fn empty(size: Size) -> Self {
        Self { size, runs: Vec::new() }
    }

    /// Adds `len` pixels from (`x`, `y`) down. They must not start before the last run does.
    pub(super) fn add(&mut self, x: usize, y: usize, len: usize) {
        let start = (x * self.size.height + y) as u32;
        match self.runs.last_mut() {
            _ if len == 0 => {}
            Some([_, end]) if *end >= start => *end = (*end).max(start + len as u32),
            _ => self.runs.push([start, start + len as u32]),
        }
    }

    /// The mask of `runs` in any order, each a start and an end. What lies past the picture is left out.
    pub(super) fn of_runs(size: Size, mut runs: Vec<[usize; 2]>) -> Self {
        let mut mask = Self::empty(size);
        runs.sort_unstable();
        for [start, end] in runs.into_iter().map(|run| run.map(|at| at.min(size.width * size.height))) {
            mask.add(0, start, end.saturating_sub(start));
        }
        mask
    }

    /// Maps this mask of `region` to a mask of the whole `frame`. Only pixels within `bounds` are set.
    pub(super) fn placed(&self, region: &Region, frame: Size, bounds: [f32; 4]) -> Self {
        let back = region.matrix.inverse();
        let [left, top] = [bounds[0], bounds[1]].map(|at| at as usize);
        let [right, bottom] = [bounds[2], bounds[3]].map(|at| at.ceil() as usize);
        let mut mask = Self::empty(frame);
        for (x, y) in (left..right).flat_map(|x| (top..bottom).map(move |y| (x, y))) {
            let [u, v] = back.apply([x as f64 + 0.5, y as f64 + 0.5]);
            if u >= 0.0 && v >= 0.0 && self.contains(u as usize, v as usize) {
                mask.add(x, y, 1);
            }
        }
        mask
    }

    /// The mask of the pixels that are in this mask or in `other`, a mask of the same picture.
    pub(super) fn union(&self, other: &Self) -> Self {
        let runs = self.runs.iter().chain(&other.runs).map(|run| run.map(|at| at as usize));
        Self::of_runs(self.size, runs.collect())
    }

    /// The mask of COCO's run lengths, of which the first counts background pixels.
    pub(super) fn of_counts(size: Size, counts: &[usize]) -> Self {
        let ends: Vec<usize> = counts
            .iter()
            .scan(0_usize, |end, count| {
                *end = end.saturating_add(*count);
                Some(*end)
            })
            .collect();
        Self::of_runs(size, ends.as_chunks().0.to_vec())
    }

    /// Decodes COCO's compressed run lengths, which [`Self::text`] describes. `None` if the text is damaged.
    pub(super) fn of_text(size: Size, text: &str) -> Option<Self> {
        let mut counts: Vec<usize> = Vec::new();
        // The bits of the number that is being read, and how many there are so far.
        let mut number = 0_i64;
        let mut shift = 0_u32;
        for group in text.bytes().map(|letter| i64::from(letter) - 48) {
            if !(0..64).contains(&group) || shift >= 40 {
                return None;
            }
            number |= (group & 31) << shift;
            shift += 5;
            if group & 32 == 0 {
                let earlier = if counts.len() > 2 { counts[counts.len() - 2] as i64 } else { 0 };
                let signed = number - ((group & 16) << (shift - 4));
                counts.push(usize::try_from(signed + earlier).ok()?);
                number = 0;
                shift = 0;
            }
        }
        Some(Self::of_counts(size, &counts))
    }

    /// COCO's compressed run lengths. From the fourth on, each is stored as its difference from the count two before.
    ///
    /// A number is written five bits to a character, lowest first, and 48 is added to make the character printable.
    /// The bit of value 32 says that more characters follow. In the last character, the bit of value 16 is the sign.
    fn text(&self) -> String {
        let area = (self.size.width * self.size.height) as u32;
        let ends: Vec<u32> =
            [0].into_iter().chain(self.runs.as_flattened().iter().copied()).chain([area]).collect();
        let mut counts: Vec<i64> = ends.windows(2).map(|pair| i64::from(pair[1] - pair[0])).collect();
        counts.pop_if(|last| *last == 0);
        let mut text = String::new();
        for (index, count) in counts.iter().enumerate() {
            let mut rest = count - if index > 2 { counts[index - 2] } else { 0 };
            let mut more = true;
            while more {
                let group = (rest & 31) as u8;
                rest >>= 5;
                // The number is complete once only the extension of its sign bit is left.
                more = rest != if group & 16 == 0 { 0 } else { -1 };
                text.push(char::from(48 + group + 32 * u8::from(more)));
            }
        }
        text
    }

    /// The number of pixels that it shares with `other`, a mask of the same picture.
    pub(super) fn shared(&self, other: &Self) -> usize {
        let mut ours = &self.runs[..];
        let mut theirs = &other.runs[..];
        let mut shared = 0;
        while let ([[start, end], ..], [[from, to], ..]) = (ours, theirs) {
            shared += end.min(to).saturating_sub(*start.max(from)) as usize;
            if end < to { ours = &ours[1..] } else { theirs = &theirs[1..] }
        }
        shared
    }

    /// Its intersection with `other` over their union.
    pub(super) fn iou(&self, other: &Self) -> f64 {
        let shared = self.shared(other);
        shared as f64 / (self.area() + other.area() - shared).max(1) as f64
    }
}

/// Writes COCO's `segmentation`: `size` is the height and the width, and `counts` the run lengths as text.
impl Serialize for InstanceMask {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(2))?;
        map.serialize_entry("size", &[self.size.height, self.size.width])?;
        map.serialize_entry("counts", &self.text())?;
        map.end()
    }
}

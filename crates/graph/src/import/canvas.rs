//! A tensor that is written block by block, as a stereo network writes its cost volume.
//!
//! ONNX makes a whole new tensor for each assignment.
//! We only record where each block lies, and concatenate the blocks once, when something reads the tensor.
//! The gaps between them become padding, and so need no constant.

use std::cell::OnceCell;
use std::ops::Range;

use report::Result;

use crate::rewrite::layout;
use crate::{Builder, Op, Tensor, ValueId};

/// What handling one block in one node takes from the budget for constant folding. This limits the graph's size.
const BLOCK_COST: u64 = 100;

/// Floats that are `fill` everywhere but in some blocks, which do not overlap.
pub(super) struct Canvas {
    pub shape: Vec<usize>,
    fill: f32,
    blocks: Vec<Block>,
    /// The tensor as one value, once something has read it.
    joined: OnceCell<ValueId>,
}

/// A value, and its range along each axis of the canvas.
#[derive(Clone)]
struct Block {
    value: ValueId,
    ranges: Vec<Range<usize>>,
}

/// The ranges that cover a whole tensor of `shape`.
fn whole(shape: &[usize]) -> Vec<Range<usize>> {
    shape.iter().map(|&len| 0..len).collect()
}

/// The shape of the block that `ranges` cover.
fn lengths(ranges: &[Range<usize>]) -> Vec<usize> {
    ranges.iter().map(Range::len).collect()
}

impl Block {
    /// The block's ranges clipped to `bounds`; `None` if it lies outside them.
    fn overlap(&self, bounds: &[Range<usize>]) -> Option<Vec<Range<usize>>> {
        let common = self.ranges.iter().zip(bounds).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end));
        common.map(|range| (!range.is_empty()).then_some(range)).collect()
    }

    /// The part of the block that lies within `bounds`, or `None` if there is no such part.
    fn within(&self, b: &mut Builder, bounds: &[Range<usize>]) -> Result<Option<Self>> {
        let Some(ranges) = self.overlap(bounds) else { return Ok(None) };
        if ranges == self.ranges {
            return Ok(Some(self.clone()));
        }
        b.spend(BLOCK_COST)?;
        let starts = ranges
            .iter()
            .zip(&self.ranges)
            .map(|(part, whole_block)| part.start - whole_block.start)
            .collect();
        let slice = Op::Slice { starts, steps: vec![1; ranges.len()], shape: lengths(&ranges) };
        Ok(Some(Self { value: b.push(slice, &[self.value])?, ranges }))
    }

    /// The parts of the block that lie outside `hole`.
    fn around(&self, b: &mut Builder, hole: &[Range<usize>]) -> Result<Vec<Self>> {
        let Some(hole) = self.overlap(hole) else { return Ok(vec![self.clone()]) };
        let mut parts = Vec::new();
        let mut bounds = self.ranges.clone();
        for (axis, (range, hole)) in self.ranges.iter().zip(hole).enumerate() {
            for side in [range.start..hole.start, hole.end..range.end] {
                bounds[axis] = side;
                parts.extend(self.within(b, &bounds)?);
            }
            bounds[axis] = hole;
        }
        Ok(parts)
    }

    /// The block moved so that each range starts at `change(axis, start)`.
    fn shifted(mut self, change: impl Fn(usize, usize) -> usize) -> Self {
        for (axis, range) in self.ranges.iter_mut().enumerate() {
            let start = change(axis, range.start);
            *range = start..start + range.len();
        }
        self
    }
}

impl Canvas {
    /// A tensor of `shape` that holds nothing but `fill`.
    pub fn blank(shape: Vec<usize>, fill: f32) -> Self {
        Self { shape, fill, blocks: Vec::new(), joined: OnceCell::new() }
    }

    /// A canvas with the same fill, but with this `shape` and these `blocks`.
    fn with(&self, shape: Vec<usize>, blocks: Vec<Block>) -> Self {
        Self { blocks, ..Self::blank(shape, self.fill) }
    }

    /// A copy with the same blocks, but without the cached value that they were concatenated into.
    pub fn unjoined(&self) -> Self {
        self.with(self.shape.clone(), self.blocks.clone())
    }

    /// The float tensor `value` as a canvas. A constant whose elements are all equal gives a blank one.
    pub fn of(b: &mut Builder, value: ValueId) -> Result<Self> {
        let shape = b.shape(value).to_vec();
        if let Some(data) = b.constant(value).cloned() {
            b.spend(data.len() as u64)?;
            if let Some(&fill) = data.first().filter(|&first| data.iter().all(|number| number == first)) {
                return Ok(Self::blank(shape, fill));
            }
        }
        Ok(Self { blocks: vec![Block { value, ranges: whole(&shape) }], ..Self::blank(shape, 0.0) })
    }

    /// The canvas with `updates`, which have the shape of `ranges`, written there.
    pub fn written(&self, b: &mut Builder, ranges: &[Range<usize>], updates: &Self) -> Result<Self> {
        b.spend(BLOCK_COST * (self.blocks.len() + updates.blocks.len()) as u64)?;
        let mut blocks = Vec::new();
        for block in &self.blocks {
            blocks.extend(block.around(b, ranges)?);
        }
        let new = match updates.fill == self.fill {
            true => updates.blocks.clone(),
            false => vec![Block { value: updates.value(b)?, ranges: whole(&updates.shape) }],
        };
        blocks.extend(new.into_iter().map(|block| block.shifted(|axis, start| ranges[axis].start + start)));
        Ok(self.with(self.shape.clone(), blocks))
    }

    /// Applies the slice, transpose, reshape or expansion `op` block by block, so that the result is still a canvas.
    /// `None` if `op` cannot be applied in that way. Exporters wrap each assignment in such operators.
    pub fn moved(&self, b: &mut Builder, op: &Op) -> Result<Option<Self>> {
        if !matches!(op, Op::Slice { .. } | Op::Transpose { .. } | Op::Reshape { .. } | Op::Expand { .. }) {
            return Ok(None);
        }
        let shape = op.output_shape(&[&self.shape])?;
        b.spend(BLOCK_COST * self.blocks.len() as u64)?;
        let mut blocks = Vec::new();
        for block in &self.blocks {
            match op {
                Op::Slice { starts, steps, .. } if steps.iter().all(|&step| step == 1) => {
                    let bounds: Vec<_> =
                        starts.iter().zip(&shape).map(|(&start, len)| start..start + len).collect();
                    let part = block.within(b, &bounds)?;
                    blocks.extend(part.map(|part| part.shifted(|axis, start| start - starts[axis])));
                }
                Op::Transpose { perm } => {
                    let ranges = perm.iter().map(|&axis| block.ranges[axis].clone()).collect();
                    blocks.push(Block { value: layout::push(b, op, &[block.value])?, ranges });
                }
                Op::Reshape { .. } => {
                    let Some(ranges) = self.reshaped(&block.ranges, &shape) else { return Ok(None) };
                    let value = layout::push(b, &Op::Reshape { shape: lengths(&ranges) }, &[block.value])?;
                    blocks.push(Block { value, ranges });
                }
                Op::Expand { .. } if shape == self.shape => blocks.push(block.clone()),
                _ => return Ok(None),
            }
        }
        Ok(Some(self.with(shape, blocks)))
    }

    /// A block's `ranges` under another `shape`, if that only adds or drops axes of length 1.
    fn reshaped(&self, ranges: &[Range<usize>], shape: &[usize]) -> Option<Vec<Range<usize>>> {
        let mut long_axes = self.shape.iter().zip(ranges).filter(|(len, _)| **len != 1);
        let range = |len: &usize| match len {
            1 => Some(0..1),
            _ => long_axes.next().filter(|(old_len, _)| *old_len == len).map(|(_, range)| range.clone()),
        };
        shape.iter().map(range).collect()
    }

    /// The whole tensor as a value of the graph. The blocks are concatenated on the first call only.
    pub fn value(&self, b: &mut Builder) -> Result<ValueId> {
        if let Some(&value) = self.joined.get() {
            return Ok(value);
        }
        let value = self.join(b, &self.blocks, &whole(&self.shape))?;
        Ok(*self.joined.get_or_init(|| value))
    }

    /// Builds the part of the tensor within `bounds` from `blocks`, which all lie inside those bounds.
    /// It cuts the part into slabs along one axis, builds each slab in the same way, and concatenates them.
    fn join(&self, b: &mut Builder, blocks: &[Block], bounds: &[Range<usize>]) -> Result<ValueId> {
        match blocks {
            [] => {
                let fill = b.tensor(Tensor::new(vec![1; bounds.len()], vec![self.fill]));
                return b.push(Op::Expand { shape: lengths(bounds) }, &[fill]);
            }
            [Block { value, ranges }] => {
                let before = ranges
                    .iter()
                    .zip(bounds)
                    .map(|(block_range, all)| block_range.start - all.start)
                    .collect();
                let after =
                    ranges.iter().zip(bounds).map(|(block_range, all)| all.end - block_range.end).collect();
                return b.push(Op::Pad { before, after, value: self.fill }, &[*value]);
            }
            _ => {}
        }
        b.spend((bounds.len() * blocks.len() * blocks.len()) as u64)?;
        // Two blocks that do not overlap start at different places, so some axis has a cut.
        let all_cuts = (0..bounds.len()).map(|axis| (axis, cuts(blocks, axis)));
        let (axis, (cuts, _)) = all_cuts
            .max_by_key(|(_, (cuts, are_clean))| (*are_clean, cuts.len()))
            .expect("a tensor with two blocks has an axis");
        let edges = [&[bounds[axis].start], &cuts[..], &[bounds[axis].end]].concat();
        let mut parts = Vec::new();
        let mut slab = bounds.to_vec();
        for pair in edges.windows(2) {
            slab[axis] = pair[0]..pair[1];
            let inside = blocks.iter().filter_map(|block| block.within(b, &slab).transpose());
            let inside = inside.collect::<Result<Vec<_>>>()?;
            parts.push(self.join(b, &inside, &slab)?);
        }
        b.push(Op::Concat { axis }, &parts)
    }
}

/// The positions at which to split `blocks` along `axis`, and whether that leaves every block whole.
/// Each position is the start of a block.
fn cuts(blocks: &[Block], axis: usize) -> (Vec<usize>, bool) {
    let mut starts: Vec<usize> = blocks.iter().map(|block| block.ranges[axis].start).collect();
    starts.sort_unstable();
    starts.dedup();
    starts.remove(0);
    let is_clean = |cut: &usize| {
        !blocks.iter().any(|block| (block.ranges[axis].start + 1..block.ranges[axis].end).contains(cut))
    };
    let clean: Vec<usize> = starts.iter().copied().filter(is_clean).collect();
    if clean.is_empty() { (starts, false) } else { (clean, true) }
}

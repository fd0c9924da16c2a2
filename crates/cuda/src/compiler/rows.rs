//! One or two 1x1 convolutions of a run of pixels in shared memory, `conv_rows.cu`.
//!
//! A block holds its pixels with all their channels. So it can also compute them first, from a layer
//! normalisation, a gather, a resize, a pooling or element-wise operators. Two layers make a transformer's MLP.

use std::fmt;

use graph::{Element, Op};
use serde::{Deserialize, Serialize};

use super::Target;
use super::ir::{Head, Step};
use super::pointwise::{self, BlockWork, Layer, OCCUPANCIES, WarpTile};
use super::produce::producer;
use super::ranking::{self, BlockTime};
use super::view::{View, power_of_two_factor};
use super::writer::{Action, Writer, has_pointers_for};

/// The most pixels of a block.
const MOST_PIXELS: usize = 512;

/// The most weights of two layers. Every block reads them all, which then costs more than fusion saves.
const MOST_WEIGHTS: usize = 160_000;

/// The most channels that are normalised in a warp's registers.
const MOST_NORMALISED: usize = 1536;

/// A launch configuration of `conv_rows.cu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Rows {
    /// Whether the chain starts with a step that computes the pixels.
    has_source: bool,
    /// The pixels that one block computes.
    pixels: usize,
    /// The blocks that share the filters of one run of pixels.
    #[serde(rename = "shares")]
    filter_blocks: usize,
    /// The warps of a block, and the blocks that are to share a multiprocessor.
    occupancy: [usize; 2],
    /// The tile of the first of two layers.
    hidden: Option<WarpTile>,
    /// The tile of the last or only layer.
    last: WarpTile,
}

impl fmt::Display for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pixels, filter_blocks, occupancy: [warps, resident], last, .. } = self;
        let source = if self.has_source { "computed " } else { "" };
        let hidden = self.hidden.map_or_else(String::new, |tile| format!("{tile}, then "));
        write!(f, "{source}{pixels} in {filter_blocks}, warps {warps}x{resident} of {hidden}{last}")
    }
}

/// The step that computes the first layer's input.
struct Source<'a> {
    step: &'a Step,
    /// The axis of its result that holds the channels.
    axis: usize,
    /// The other axes, from the fastest to the slowest.
    pixel_axes: Vec<usize>,
}

impl<'a> Source<'a> {
    /// `None` unless `step` can be computed pixel by pixel, and its result is exactly the view `reader`.
    fn new(step: &'a Step, reader: &View) -> Option<Self> {
        let by_speed = step.out.axes_by_speed();
        let (&axis, pixel_axes) = by_speed.split_first()?;
        let source = Self { step, axis, pixel_axes: pixel_axes.to_vec() };
        let channels = reader.shape[1];
        let suits = match &step.head {
            Head::Other(Op::Norm { axes, .. }) => {
                axes == &[axis] && channels.is_multiple_of(8) && channels <= MOST_NORMALISED
            }
            Head::Copy
            | Head::Lookup(..)
            | Head::Other(Op::Pad { .. } | Op::Resize { .. } | Op::Pool { .. }) => {
                step.inputs[0].strides[axis] == 1 && producer(&mut Writer::new(step), axis).1
            }
            _ => false,
        };
        (suits && source.as_input(&step.out, reader)? == *reader).then_some(source)
    }

    /// Reshapes `view`, one of the step's tensors, to the NCHW shape of the layer's input `like`.
    /// `None` if the sizes differ, or if that needs a copy.
    fn as_input(&self, view: &View, like: &View) -> Option<View> {
        let mut order: Vec<usize> = (0..view.shape.len()).filter(|&axis| view.shape[axis] == 1).collect();
        order.extend(self.pixel_axes.iter().rev().chain([&self.axis]));
        let &[images, channels, height, width] = &like.shape[..] else { return None };
        if view.shape[self.axis] != channels || view.elements() != like.elements() {
            return None;
        }
        Some(view.transposed(&order).reshaped(&[images, height, width, channels])?.transposed(&[0, 3, 1, 2]))
    }

    fn is_norm(&self) -> bool {
        matches!(self.step.head, Head::Other(Op::Norm { .. }))
    }

    /// Writes the step's constants, and returns the CUDA source of its `fill` function.
    fn describe(&self, writer: &mut Writer) -> &'static str {
        let channels = self.step.out.shape[self.axis];
        writer.locator("locate", &self.step.out.shape, &self.pixel_axes, (self.axis, 1));
        writer.text.ints(&[("AXIS", self.axis)]);
        if let Head::Other(Op::Norm { centre, epsilon, .. }) = self.step.head {
            let team_size = channels.div_ceil(48).next_power_of_two().max(4);
            writer
                .text
                .ints(&[("TEAM_SIZE", team_size), ("CENTRE", centre.into())])
                .float("EPSILON", epsilon);
            return include_str!("../../kernels/fill_norm.cu");
        }
        let (produce, _) = producer(writer, self.axis);
        writer.text.ints(&[("V", power_of_two_factor(channels, 8))]).line(produce);
        include_str!("../../kernels/fill_map.cu")
    }
}

/// The steps of a chain: perhaps one that computes the pixels, perhaps a first 1x1 layer, and the last 1x1 layer.
struct Layers<'a> {
    source: Option<Source<'a>>,
    hidden: Option<Layer>,
    last: Layer,
}

/// The step with its pixels in one row, where its tensors allow that. Finding a pixel then takes no division.
fn flattened(step: &Step) -> Step {
    step.with_pixels([1, 1, step.out.elements() / step.out.shape[1]]).unwrap_or_else(|| step.clone())
}

impl<'a> Layers<'a> {
    /// `None` if this kernel cannot compute the steps of `chain`.
    fn new(chain: &[&'a Step], target: &Target) -> Option<Self> {
        let has_source = chain[0].conv().is_none();
        let convolutions = &chain[usize::from(has_source)..];
        let are_convolutions = convolutions.iter().all(|step| step.conv().is_some());
        let stay_inside = chain[..chain.len() - 1].iter().all(|step| step.can_stay_in_shared_memory());
        if !(chain.len() > 1 && are_convolutions && stay_inside && has_pointers_for(chain)) {
            return None;
        }
        let mut first = flattened(&convolutions.first()?.without_strides());
        let source = if has_source { Some(Source::new(chain[0], &first.inputs[0])?) } else { None };
        if let Some(norm) = source.as_ref().filter(|source| source.is_norm()) {
            first.inputs[0] = norm.as_input(&norm.step.inputs[0], &first.inputs[0])?;
            if first.inputs[0].element != Element::Float16 {
                return None;
            }
        }
        let first = Layer::new(&first, target)?;
        match convolutions {
            [_] => Some(Self { source, hidden: None, last: first }),
            [_, second] => {
                let last = Layer::new(&flattened(second), target)?;
                // This only checks that the second layer reads exactly what the first one writes.
                Layer::new(second, target)?.reading(&first.step.out)?;
                let is_small = first.weights() + last.weights() <= MOST_WEIGHTS;
                is_small.then_some(Self { source, hidden: Some(first), last })
            }
            _ => None,
        }
    }

    fn first(&self) -> &Layer {
        self.hidden.as_ref().unwrap_or(&self.last)
    }

    /// The bytes of shared memory that hold each layer's input for a block of `pixels` pixels.
    fn shared_memory(&self, pixels: usize) -> usize {
        pixels * (self.last.pitch() + self.hidden.as_ref().map_or(0, Layer::pitch))
    }

    /// The pixels per block that divide the layer most evenly, if `filter_blocks` blocks split the filters of each run.
    fn run_lengths(&self, filter_blocks: usize, target: &Target) -> Vec<usize> {
        let total = self.last.pixels();
        let runs_per_wave = (target.multiprocessors / filter_blocks).max(1);
        let mut lengths = Vec::new();
        for most in (16..=MOST_PIXELS).step_by(16) {
            let runs = total.div_ceil(most);
            lengths.push(total.div_ceil(runs));
            lengths.push(total.div_ceil(runs.next_multiple_of(runs_per_wave)));
        }
        lengths.sort_unstable();
        lengths.dedup();
        lengths
    }

    /// The time for a block to load or compute its input pixels.
    fn filling(&self, work: BlockWork) -> BlockTime {
        let elements = work.pixels * self.first().channels;
        let mut time = pointwise::copying(2 * elements, work.warps);
        if let Some(source) = &self.source {
            time.busy += elements as f64 * (5.0 + source.step.epilogue.instructions()) / 128.0;
            time.waiting += 400.0 * elements.div_ceil(1024 * work.warps) as f64;
        }
        time
    }
}

impl Rows {
    /// The number of steps that the kernel computes.
    pub fn steps(&self) -> usize {
        1 + usize::from(self.has_source) + usize::from(self.hidden.is_some())
    }

    fn work(&self) -> BlockWork {
        BlockWork { pixels: self.pixels, filter_blocks: self.filter_blocks, warps: self.occupancy[0] }
    }

    /// The blocks of the whole launch.
    fn blocks(&self, layers: &Layers) -> usize {
        layers.last.pixels().div_ceil(self.pixels) * self.filter_blocks
    }

    /// The configuration with the best tiles for a block's `work`, and its estimated clock cycles.
    /// `None` if it does not fit the GPU.
    fn fitted(layers: &Layers, work: BlockWork, resident: usize, target: &Target) -> Option<(f64, Self)> {
        let occupancy = [work.warps, resident];
        let registers = pointwise::registers(occupancy, target);
        if target.resident(32 * work.warps, registers, layers.shared_memory(work.pixels)) < resident {
            return None;
        }
        let (last, mut time) = WarpTile::best(&layers.last, work, registers)?;
        time += layers.filling(work);
        let mut hidden = None;
        if let Some(layer) = &layers.hidden {
            let (tile, hidden_time) = WarpTile::best(layer, work, registers)?;
            hidden = Some(tile);
            time += hidden_time;
        }
        let has_source = layers.source.is_some();
        let rows = Self {
            has_source,
            pixels: work.pixels,
            filter_blocks: work.filter_blocks,
            occupancy,
            hidden,
            last,
        };
        Some((time.of_grid(rows.blocks(layers), resident, target), rows))
    }

    /// Writes the kernel that computes all steps of `chain` in this configuration.
    pub fn action(&self, chain: &[&Step], target: &Target) -> Action {
        let layers = Layers::new(chain, target).expect("it was offered for this chain");
        let mut writer;
        let fill;
        if let Some(source) = &layers.source {
            writer = Writer::for_chain("source", source.step);
            fill = source.describe(&mut writer);
            writer.next_step("first", &layers.first().step);
        } else {
            writer = Writer::for_chain("first", &layers.first().step);
            fill = include_str!("../../kernels/fill_copy.cu");
        }
        if let Some((tile, layer)) = self.hidden.zip(layers.hidden.as_ref()) {
            tile.describe(&mut writer, layer, self.work());
            writer.next_step("last", &layers.last.step);
        }
        self.last.describe(&mut writer, &layers.last, self.work());
        writer.end_chain();
        if self.hidden.is_none() {
            writer.text.line("namespace last = first;");
        }
        let [warps, resident] = self.occupancy;
        writer
            .text
            .ints(&[("TOTAL_PIXELS", layers.last.pixels()), ("RESIDENT_BLOCKS", resident)])
            .ints(&[("LAYERS", 1 + usize::from(self.hidden.is_some()))])
            .line(fill);
        writer.finish(
            include_str!("../../kernels/conv_rows.cu"),
            [self.blocks(&layers), 1, 1],
            32 * warps,
            layers.shared_memory(self.pixels),
        )
    }
}

/// The configurations for `chain`, in the order in which they are worth timing. Empty if the kernel cannot compute it.
pub(super) fn candidates(chain: &[&Step], target: &Target) -> Vec<Rows> {
    let Some(layers) = Layers::new(chain, target) else { return Vec::new() };
    let mut costs = Vec::new();
    let most_filter_blocks = if layers.hidden.is_some() { 1 } else { layers.last.filters.div_ceil(32) };
    for filter_blocks in [1, 2, 4, 8, 16].into_iter().filter(|&count| count <= most_filter_blocks) {
        for pixels in layers.run_lengths(filter_blocks, target) {
            for [warps, resident] in OCCUPANCIES {
                costs.extend(Rows::fitted(
                    &layers,
                    BlockWork { pixels, filter_blocks, warps },
                    resident,
                    target,
                ));
            }
        }
    }
    ranking::varied(costs, |rows| rows.occupancy)
}

//! How `conv_patch.cu` divides a convolution among blocks and warps, and which ways are worth timing.

use std::fmt;

use graph::Window;
use serde::{Deserialize, Serialize};

use super::Target;
use super::emit::{Action, Operand, Writer};
use super::ir::{Conv, Step};
use super::tiling::Gemm;
use super::view::power_in;
use super::weights::{Fragments, Packing};

/// The most steps of 16 terms that one tile may unroll into, and the most copies that a thread makes for it.
const MOST_STEPS: usize = 49;
const MOST_COPIES: usize = 24;

/// The ways in which a block's four or eight warps may split its pixels, filters and terms.
#[rustfmt::skip]
const WARPS: [[usize; 3]; 11] = [
    [4, 1, 1], [2, 2, 1], [1, 4, 1], [8, 1, 1], [4, 2, 1], [2, 4, 1],
    [1, 2, 2], [2, 2, 2], [1, 4, 2], [1, 2, 4], [1, 1, 4],
];

/// One way to divide the work. Triples are pixels, filters, terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Patch {
    /// The rows and columns of a block's results.
    size: [usize; 2],
    /// A warp's pixels and filters, in sixteens.
    fragments: [usize; 2],
    warps: [usize; 3],
    /// The terms of one tap in a tile.
    terms: usize,
    /// Whether the weights go through shared memory.
    staged: bool,
}

impl fmt::Display for Patch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { size: [rows, columns], warps: [a, b, c], terms, staged, .. } = self;
        let (filters, staged) = (self.filters(), if *staged { ", staged" } else { "" });
        write!(f, "{rows}x{columns}x{filters}x{terms}, warps {a}x{b}x{c}{staged}")
    }
}

/// A convolution as the kernel sees it.
pub(super) struct Layer {
    step: Step,
    window: Window,
    groups: usize,
    depth: usize,
    filters: usize,
    chunk: usize,
    /// Whether a whole row of the window counts as one tap.
    thin: bool,
    int8: bool,
}

impl Layer {
    /// With `int8`, each term of `step` stands for two. Gives `None` where the channels cannot move in pairs.
    pub fn new(step: &Step, conv: &Conv, int8: bool) -> Option<Self> {
        let (mut step, mut window) = (step.clone(), conv.window);
        if window.kernel == [1, 1] && window == window.unpadded() {
            let (x, out) = (&step.inputs[0], &step.out.shape);
            let steps = [1, 1, window.strides[0], window.strides[1]];
            step.inputs[0] = x.sliced(&[0; 4], &steps, &[out[0], x.shape[1], out[2], out[3]]);
            (step, window) = (in_one_row(&step).unwrap_or(step), Window::dense([1, 1]));
        }
        let Gemm { filters, chunk, .. } = Gemm::of(&step, conv);
        let depth = step.inputs[0].shape[1] / conv.groups;
        let thin = depth < 16 && (window.strides[1] * depth).is_multiple_of(8) && window.dilations[1] == 1;
        (chunk > 1).then_some(Self { step, window, groups: conv.groups, depth, filters, chunk, thin, int8 })
    }

    fn taps(&self) -> usize {
        self.window.kernel[0] * if self.thin { 1 } else { self.window.kernel[1] }
    }

    /// The terms of one tap.
    fn terms(&self) -> usize {
        self.depth * if self.thin { self.window.kernel[1] } else { 1 }
    }

    /// The rows and columns of the input that results of `size` read.
    fn reach(&self, size: [usize; 2]) -> [usize; 2] {
        let Window { mut kernel, strides, dilations, .. } = self.window;
        if self.thin {
            kernel[1] = self.terms().next_multiple_of(16).div_ceil(self.depth);
        }
        [0, 1].map(|axis| (size[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1)
    }

    fn patches(&self, [rows, columns]: [usize; 2]) -> usize {
        let shape = &self.step.out.shape;
        shape[0] * shape[2].div_ceil(rows) * shape[3].div_ceil(columns)
    }

    /// The size of at most `pixels` that covers the result in the fewest patches, and then reads least.
    fn best_size(&self, pixels: usize) -> [usize; 2] {
        let (height, width) = (self.step.out.shape[2], self.step.out.shape[3]);
        let sizes = (1..=pixels.min(height)).map(|rows| [rows, (pixels / rows).min(width)]);
        let read = |size: [usize; 2]| self.reach(size).iter().product::<usize>();
        sizes
            .min_by_key(|&size| (self.patches(size), !size[1].is_multiple_of(8), read(size)))
            .unwrap_or([1, 1])
    }
}

/// `step` with all pixels of each tensor in one row, if they all lie evenly. A fully connected layer has
/// its tokens in the batch.
fn in_one_row(step: &Step) -> Option<Step> {
    let (mut step, &[batch, _, height, width]) = (step.clone(), &step.out.shape[..]) else { return None };
    for view in step.views_mut() {
        let by_channel = view.expanded(&[batch, view.shape[1], height, width]).transposed(&[1, 0, 2, 3]);
        *view = by_channel.reshaped(&[1, view.shape[1], 1, batch * height * width])?;
    }
    Some(step)
}

impl Patch {
    fn filters(&self) -> usize {
        16 * self.fragments[1] * self.warps[1]
    }

    fn threads(&self) -> usize {
        32 * self.warps.iter().product::<usize>()
    }

    fn blocks(&self, layer: &Layer) -> usize {
        layer.patches(self.size) * layer.groups * layer.filters.div_ceil(self.filters())
    }

    fn tiles(&self, layer: &Layer) -> usize {
        layer.terms().div_ceil(self.terms)
    }

    /// A warp's steps of 16 terms in each tile.
    fn steps(&self, layer: &Layer) -> usize {
        layer.taps() * self.terms / 16 / self.warps[2]
    }

    /// The steps whose weights a warp holds. Each tile must start at the same place in that ring.
    fn ring(&self, layer: &Layer) -> usize {
        let (steps, most) = (self.steps(layer), if self.fragments[1] > 2 { 3 } else { 4 });
        let fits = |ring: &usize| steps.is_multiple_of(*ring) || self.tiles(layer) == 1 && *ring < steps;
        (1..=most).rfind(fits).filter(|_| !self.staged).unwrap_or(1)
    }

    fn stages(&self, layer: &Layer) -> usize {
        if layer.taps() == 1 { 3 } else { 2 }
    }

    /// The bytes from one row of the patch to the next, and from one pixel to the next.
    fn pitches(&self, layer: &Layer) -> [usize; 2] {
        let ([down, across], width) = (layer.window.strides, layer.reach(self.size)[1]);
        if layer.thin {
            return [(2 * layer.depth * width).next_multiple_of(16), 2 * layer.depth];
        }
        let swizzled = layer.window.kernel == [1, 1] && self.terms.is_power_of_two();
        let (pixel, least) = (2 * self.terms + if swizzled { 0 } else { 16 }, width.next_multiple_of(across));
        // Eight results that pass from one row to the next must still meet different banks.
        let wraps = self.size[0] > 1 && !self.size[1].is_multiple_of(8);
        let line = (least..least + 8).find(|line| wraps && line * down % 8 == self.size[1] % 8);
        [line.unwrap_or(least) * pixel, pixel]
    }

    /// The bytes of a block's weights for one tile.
    fn weight_bytes(&self, layer: &Layer) -> usize {
        2 * layer.taps() * self.terms * self.filters()
    }

    /// The stages, whose space then holds the sums of all slices but the first.
    fn shared_memory(&self, layer: &Layer) -> usize {
        let patch = (layer.reach(self.size)[0] * self.pitches(layer)[0]).next_multiple_of(128);
        let stage = patch + if self.staged { self.weight_bytes(layer) } else { 0 };
        let sums = 4 * 16 * self.fragments[0] * self.warps[0] * self.filters() * (self.warps[2] - 1);
        (stage * self.stages(layer).min(self.tiles(layer))).max(sums)
    }

    /// The blocks that fit on one multiprocessor. The compiler is told to leave registers for so many.
    fn resident(&self, layer: &Layer, target: &Target) -> usize {
        let [pixels, filters] = self.fragments;
        let registers = 8 * pixels * filters + 5 * pixels + 4 * filters * self.ring(layer).max(2) + 28;
        let by_registers = target.registers / (registers.clamp(80, 256).next_multiple_of(8) * self.threads());
        by_registers.min((target.shared_memory + 1024) / (self.shared_memory(layer) + 1024))
    }

    fn patch_bytes(&self, layer: &Layer) -> usize {
        2 * layer.reach(self.size).iter().product::<usize>()
            * if layer.thin { layer.depth } else { self.terms }
    }

    /// Clock cycles, roughly: it only has to bring good ways near the top.
    fn cost(&self, layer: &Layer, target: &Target) -> f64 {
        let [pixels, filters] = self.fragments.map(|count| count as f64);
        let (tiles, warps) = (self.tiles(layer) as f64, self.threads() as f64 / 32.0);
        let steps = tiles * warps * self.steps(layer) as f64;
        let (patch, weights) =
            (tiles * self.patch_bytes(layer) as f64, tiles * self.weight_bytes(layer) as f64);
        let results = 16.0 * pixels * (self.warps[0] * self.filters()) as f64;
        let multiplying = 3.2 * pixels * filters * steps;
        let reading =
            4.0 * (pixels + filters) * steps + (patch + if self.staged { weights } else { 0.0 }) / 64.0;
        let cached = !self.staged && weights * (layer.filters as f64 / self.filters() as f64) < 64e3;
        let loading = (patch * (8.0 / layer.chunk as f64).sqrt() + if cached { 0.0 } else { weights }) / 45.0;
        let busiest = multiplying.max(reading).max(loading);
        let busy =
            0.75 * busiest + 0.25 * (multiplying + reading + loading) + results * self.warps[2] as f64 / 16.0;
        let turns = self.blocks(layer).div_ceil(target.multiprocessors) as f64;
        let together = turns.min(self.resident(layer, target) as f64);
        turns * (busy * (1.0 + 1.0 / (together * warps)) + (2000.0 + 150.0 * tiles) / together)
    }

    fn fits(&self, layer: &Layer, target: &Target) -> bool {
        let (whole, one_pass) = (layer.terms().next_multiple_of(16), layer.chunk * self.threads());
        let divides = self.terms == whole || !layer.thin && whole.is_multiple_of(self.terms);
        divides
            && self.terms.is_multiple_of(16 * self.warps[2])
            && self.steps(layer) <= MOST_STEPS
            && self.patch_bytes(layer) <= 2 * one_pass * MOST_COPIES
            && (layer.thin || self.terms * layer.window.strides[1] <= one_pass)
            && self.resident(layer, target) > 0
            && self.filters() < 2 * layer.filters.max(9)
    }

    /// The ways that fit the GPU, the likeliest first.
    pub fn ranked(layer: &Layer, target: &Target) -> Vec<Self> {
        let mut all = Vec::new();
        for (warps, pixels) in WARPS.into_iter().flat_map(|warps| (1..=8).map(move |count| (warps, count))) {
            let size = layer.best_size(16 * pixels * warps[0]);
            if size[0] * size[1] <= 16 * (pixels - 1) * warps[0] {
                continue;
            }
            for filters in 1..=(16 / pixels).min(5) {
                for staged in [false, true] {
                    let with = |terms| Self { size, fragments: [pixels, filters], warps, terms, staged };
                    let fitting = (16..=128).step_by(16).map(with).filter(|own| own.fits(layer, target));
                    let costs = fitting.map(|patch| (patch.cost(layer, target), patch));
                    all.extend(costs.min_by(|a, b| a.0.total_cmp(&b.0)));
                }
            }
        }
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        // The guess cannot tell like ways apart, so unlike ones come first.
        let kind = |patch: &Self| {
            (patch.staged, patch.threads(), patch.fragments[0] * patch.fragments[1] / 5, patch.warps[2] > 1)
        };
        let mut ranked: Vec<(f64, Self)> = Vec::new();
        for (cost, patch) in all {
            let alike = ranked.iter().filter(|(_, other)| kind(other) == kind(&patch)).count();
            ranked.push((cost * (1.0 + 0.08 * alike as f64), patch));
        }
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        ranked.into_iter().map(|(_, patch)| patch).collect()
    }

    pub fn action(&self, layer: &Layer, target: &Target) -> Action {
        let (mut writer, [pixels, filters]) = (Writer::new(&layer.step), self.fragments);
        let fragments = Fragments {
            groups: layer.groups,
            filters: 16 * filters,
            columns: layer.filters.div_ceil(self.filters()) * self.warps[1],
            taps: layer.taps(),
            terms: self.terms,
            int8: layer.int8,
        };
        let ([height, width], [line, pixel]) = (layer.reach(self.size), self.pitches(layer));
        writer.window(&layer.window);
        writer.pointer("WEIGHTS", Operand::Packed(Packing::Fragments(fragments)));
        writer
            .text
            .ints(&[("GROUPS", layer.groups), ("DEPTH", layer.depth), ("FILTERS", layer.filters)])
            .ints(&[
                ("TH", self.size[0]),
                ("TW", self.size[1]),
                ("TM", pixels),
                ("TN", filters),
                ("BK", self.terms),
            ])
            .ints(&[("WM", self.warps[0]), ("WN", self.warps[1]), ("WK", self.warps[2])])
            .ints(&[("PH", height), ("PW", width), ("LINE", line), ("PIXEL", pixel), ("CHUNK", layer.chunk)])
            .ints(&[
                ("THIN", layer.thin.into()),
                ("STAGED", self.staged.into()),
                ("STAGES", self.stages(layer)),
            ])
            .ints(&[("RING", self.ring(layer)), ("RESIDENT", self.resident(layer, target))])
            .ints(&[("V", fragments.width()), ("STORED", power_in(layer.filters, fragments.width()))])
            .ints(&[("AHEAD", if layer.step.epilogue.sides.len() > 3 { 1 } else { power_in(2 * pixels, 4) })])
            .line(if layer.int8 { "typedef int Sum;" } else { "typedef float Sum;" });
        let blocks = [self.blocks(layer), 1, 1];
        writer.finish(
            include_str!("../../kernels/conv_patch.cu"),
            blocks,
            self.threads(),
            self.shared_memory(layer),
        )
    }
}

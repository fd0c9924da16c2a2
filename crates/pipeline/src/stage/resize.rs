//! Resizes a whole frame on the GPU: the constants and the table of `resize.cu`.

use engine::device::KernelSource;
use vision::Preprocess;
use vision::card::{Channels, Resample, Size};
use vision::geometry::{Filter, WEIGHT_BITS, spans};

use crate::surface::Layout;

/// The largest downscaling factor for the kernel, in which one thread sums all source pixels of an output value.
/// Beyond it, the table grows out of proportion to the picture, and the kernel could outlast a Nano's watchdog.
const MOST_SHRINKING: usize = 128;
/// The longest side of a frame that the kernel resizes, in pixels.
const LONGEST_SIDE: usize = 1 << 16;

/// The height of a block's output tile. The tile is 32 pixels wide, and each thread computes four pixels.
const BAND: usize = 32;

/// How many pixels of a filter the kernel loads at once.
const TAPS_PER_LOAD: usize = 3;

/// Whether the kernel should resize a frame of this `size`.
/// Each side may have up to 8192 pixels, or more within [`MOST_SHRINKING`] and [`LONGEST_SIDE`].
pub fn suits(input: &Preprocess, size: Size) -> bool {
    let fits = |side: usize, model: usize| side <= (MOST_SHRINKING * model).clamp(1 << 13, LONGEST_SIDE);
    fits(size.width, input.size.width) && fits(size.height, input.size.height)
}

/// The source of a preprocessing kernel: `text`, with the constants that describe the network's `input`.
pub fn preprocessing_kernel(input: &Preprocess, text: &'static str) -> KernelSource {
    let (channel_step, pixel_step) = input.steps();
    let channels = |numbers: &[f64]| numbers.iter().cycle().take(3).map(|&number| number as f32).collect();
    let floats: [Vec<f32>; 2] = [channels(&input.mean), channels(&input.std)];
    KernelSource {
        text,
        integers: vec![
            ("WIDTH", input.size.width),
            ("HEIGHT", input.size.height),
            ("CHANNELS", input.mean.len()),
            ("CHANNEL_STRIDE", channel_step),
            ("PIXEL_STRIDE", pixel_step),
            ("FILL", input.fill.into()),
            ("BGR", (input.channels == Channels::Bgr).into()),
        ],
        floats: ["MEAN0", "MEAN1", "MEAN2", "STD0", "STD1", "STD2"]
            .into_iter()
            .zip(floats.concat())
            .collect(),
        threads: None,
    }
}

/// The source of `resize.cu`, with its constants and its thread count for the network's `input`.
pub fn kernel(input: &Preprocess) -> KernelSource {
    let mut kernel = preprocessing_kernel(input, include_str!("../../kernels/resize.cu"));
    kernel.integers.extend([
        ("BAND", BAND),
        ("TAPS_PER_LOAD", TAPS_PER_LOAD),
        ("WEIGHT_BITS", WEIGHT_BITS as usize),
        ("OPENCV", (input.resample == Resample::Opencv).into()),
        ("BICUBIC", (input.resample == Resample::Bicubic).into()),
    ]);
    kernel.threads =
        Some(input.size.width.next_multiple_of(32) * input.size.height.next_multiple_of(BAND) / 4);
    kernel
}

/// The table that `resize.cu` reads for a frame that [`suits`] the kernel.
///
/// It holds a header, each output column's filter, each output row's filter, and each band's range of source rows.
/// A filter is stored as its first source pixel, its number of weights, and the weights padded with zeros.
pub fn table(input: &Preprocess, frame: Layout) -> Vec<i32> {
    let axes = spans(input, frame.size).map(|span| span.filters());
    let longest = |filters: &Vec<Filter>| filters.iter().map(|filter| filter.weights.len()).max();
    let lengths =
        axes.each_ref().map(|filters| 2 + longest(filters).unwrap_or(0).next_multiple_of(TAPS_PER_LOAD));
    let [red, _, blue] = frame.format.offsets().expect("the frame suits the kernel");
    let header = [frame.stride, frame.format.bytes(), (blue < red).into(), lengths[0], lengths[1]];
    let mut table = header.map(|n| n as i32).to_vec();
    let number = |filter: &Filter, at: usize| match at {
        0 => filter.start as i32,
        1 => filter.weights.len() as i32,
        _ => filter.weights.get(at - 2).copied().unwrap_or(0),
    };
    let [across, down] = &axes;
    table.extend((0..lengths[0]).flat_map(|at| across.iter().map(move |filter| number(filter, at))));
    table.extend(down.iter().flat_map(|filter| (0..lengths[1]).map(move |at| number(filter, at))));
    for band in down.chunks(BAND) {
        let used = || band.iter().filter(|filter| !filter.weights.is_empty());
        let first = used().map(|filter| filter.start).min();
        let end = used().map(|filter| filter.start + filter.weights.len()).max();
        table.extend([first, end].map(|row| row.unwrap_or(0) as i32));
    }
    table
}

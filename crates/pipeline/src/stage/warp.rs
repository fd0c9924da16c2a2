//! Cuts a batch of regions out of their frames on the GPU: the constants and the table of `warp.cu`.

use engine::device::{Buffer, KernelSource};
use vision::{Preprocess, Region, Warp};

use crate::surface::Layout;

/// The source of `warp.cu`, with its constants for the network's `input`.
pub fn kernel(input: &Preprocess) -> KernelSource {
    super::resize::preprocessing_kernel(input, include_str!("../../kernels/warp.cu"))
}

/// One region, as the 32-bit words of the struct `Region` in `warp.cu`.
pub struct Entry(Vec<u32>);

impl Entry {
    /// The entry that fills this `slot` of the batch with `region` of `frame`, whose bytes are in `pixels`.
    pub fn new(input: &Preprocess, frame: Layout, pixels: &Buffer, region: &Region, slot: usize) -> Self {
        let Warp { matrix, window, samples } = Warp::new(input, region);
        let [red, _, blue] = frame.format.offsets().expect("the frame suits the kernel");
        let address = pixels.address();
        let mut words = vec![address as u32, (address >> 32) as u32];
        let size = frame.size;
        words.extend(
            [size.width, size.height, frame.stride, frame.format.bytes(), (blue < red).into(), slot]
                .map(|n| n as u32),
        );
        words.extend(window.into_iter().chain(samples).chain(matrix.map(f32::to_bits)).chain([0]));
        Self(words)
    }
}

/// The table that `warp.cu` reads: the number of `entries`, one word of padding for alignment, and the entries.
pub fn table(entries: &[Entry]) -> Vec<u32> {
    [entries.len() as u32, 0]
        .into_iter()
        .chain(entries.iter().flat_map(|entry| entry.0.iter().copied()))
        .collect()
}

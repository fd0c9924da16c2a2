//! Pre- and postprocessing on the GPU, so that only 8-bit pixels go in and only the mask comes back.

use nvidia::driver::{Address, Arguments, Buffer, Device, Function, Gpu, Mapped};
use report::Result;
use vision::card::{Channels, Scores, Size};
use vision::geometry::{WEIGHT_BITS, spans};
use vision::{Picture, Recipe, Task};

use crate::Transfer;
use crate::kernel::{Compiler, Kernel, Text};
use crate::shuttle::Shuttle;

const THREADS: usize = 256;

/// The preprocessing kernel for `recipe` and, for a segmenter, the postprocessing one.
pub fn kernels(recipe: &Recipe, device: &Device) -> Vec<Kernel> {
    let Recipe { input, output, .. } = recipe;
    let shape = |size: Size, depth, (channel_step, pixel_step)| {
        let mut text = Text::default();
        text.ints(&[("WIDTH", size.width), ("HEIGHT", size.height), ("DEPTH", depth)]);
        text.ints(&[("CHANNEL_STEP", channel_step), ("PIXEL_STEP", pixel_step)]);
        text
    };
    let mut before = shape(input.size, input.mean.len(), input.steps());
    before.ints(&[("WEIGHT_BITS", WEIGHT_BITS as usize), ("BGR", (input.channels == Channels::Bgr).into())]);
    for (channel, (mean, std)) in input.mean.iter().zip(&input.std).cycle().take(3).enumerate() {
        before.float(&format!("MEAN{channel}"), *mean as f32).float(&format!("STD{channel}"), *std as f32);
    }
    let blocks = (input.size.width * input.size.height).div_ceil(THREADS);
    let mut kernels =
        vec![before.line(include_str!("../kernels/preprocess.cu")).kernel([blocks, 1, 1], THREADS, 0)];
    if output.task() == Task::Segment {
        let mut after = shape(output.size, output.depth, output.steps());
        after.ints(&[
            ("IDS", (output.scores == Scores::Ids).into()),
            ("CLASSES", recipe.labels.len()),
            ("WIDE", recipe.wide_masks().into()),
        ]);
        after
            .float("THRESHOLD", output.threshold().unwrap_or(0.0))
            .line(include_str!("../kernels/postprocess.cu"));
        kernels.push(after.kernel([16 * device.multiprocessors, 1, 1], THREADS, 0));
    }
    kernels
}

/// The memory for pictures up to some size.
struct Room {
    largest: Size,
    /// The size that the tables are for.
    current: Option<Size>,
    picture: Shuttle,
    mask: Shuttle,
    filters: Buffer,
    way_back: Buffer,
}

pub(crate) struct Frames {
    gpu: Gpu,
    functions: Vec<Function>,
    transfer: Transfer,
    room: Option<Room>,
    /// Set by the postprocessing when a score is not usable.
    fault: Mapped,
}

fn arguments(addresses: &[Address]) -> Arguments {
    std::array::from_fn(|slot| addresses.get(slot).copied().unwrap_or(0))
}

impl Frames {
    pub fn new(gpu: &Gpu, recipe: &Recipe, compiler: &mut Compiler, transfer: Transfer) -> Result<Self> {
        let kernels = kernels(recipe, gpu.device());
        compiler.compile(&kernels)?;
        let functions =
            kernels.iter().map(|kernel| compiler.function(kernel, true)).collect::<Result<_>>()?;
        Ok(Self { gpu: gpu.clone(), functions, transfer, room: None, fault: gpu.map(4, "a status flag")? })
    }

    /// Whether a picture of `size` leaves every address as it is.
    pub fn fits(&self, size: Size) -> bool {
        self.room
            .as_ref()
            .is_some_and(|room| size.width <= room.largest.width && size.height <= room.largest.height)
    }

    fn make_room(&mut self, recipe: &Recipe, size: Size) -> Result<Room> {
        // Growing in both directions keeps a folder of mixed sizes from allocating again and again.
        let both = self.room.take().map(|room| Size {
            width: size.width.max(room.largest.width),
            height: size.height.max(room.largest.height),
        });
        let largest = both
            .filter(|both| both.width * both.height <= (4 * size.width * size.height).max(1 << 22))
            .unwrap_or(size);
        let shuttle = |len, what| Shuttle::new(&self.gpu, self.transfer, len, what);
        let (area, model) = (largest.width * largest.height, recipe.input.size);
        let mask_bytes = if self.functions.len() > 1 { area << usize::from(recipe.wide_masks()) } else { 0 };
        // A filter has at most two taps for each step of the scale, and three more for rounding.
        let scale = largest.width.div_ceil(model.width).max(largest.height.div_ceil(model.height));
        Ok(Room {
            largest,
            current: None,
            picture: shuttle(3 * area, "the picture")?,
            mask: shuttle(mask_bytes, "the mask")?,
            filters: self
                .gpu
                .allocate(4 * (4 + (model.width + model.height) * (4 * scale + 5)), "the resize tables")?,
            way_back: self
                .gpu
                .allocate(4 * (2 + 3 * (largest.width + largest.height)), "the resize tables")?,
        })
    }

    /// Puts `picture` where [`Self::preprocess`] reads it.
    pub fn send(&mut self, recipe: &Recipe, picture: &Picture) -> Result<()> {
        let size = picture.size();
        if !self.fits(size) {
            self.room = Some(self.make_room(recipe, size)?);
        }
        let room = self.room.as_mut().expect("there is room now");
        if room.current != Some(size) {
            for (buffer, table) in
                [(&room.filters, filter_table(recipe, size)), (&room.way_back, way_back_table(recipe, size))]
            {
                assert!(4 * table.len() <= buffer.size(), "`make_room` allows for the largest table");
                self.gpu.upload(
                    buffer.address(),
                    &table.into_iter().flat_map(i32::to_le_bytes).collect::<Vec<_>>(),
                )?;
            }
            room.current = Some(size);
        }
        room.picture.send(picture.pixels())
    }

    fn room(&self) -> &Room {
        self.room.as_ref().expect("a picture was sent first")
    }

    /// Queues filling the network's `input` from the picture.
    pub fn preprocess(&self, input: Address) -> Result<()> {
        self.functions[0].launch(&arguments(&[
            self.room().picture.address(),
            self.room().filters.address(),
            input,
        ]))
    }

    /// Queues making the mask from the network's `scores`.
    pub fn postprocess(&self, scores: Address) -> Result<()> {
        let Room { way_back, mask, .. } = self.room();
        self.functions[1].launch(&arguments(&[
            scores,
            way_back.address(),
            mask.address(),
            self.fault.address(),
        ]))
    }

    /// Waits for the mask and copies it into `bytes`. `false` if the scores were not usable.
    pub fn receive(&mut self, bytes: &mut [u8]) -> Result<bool> {
        self.room.as_mut().expect("a picture was sent first").mask.receive(bytes)?;
        self.fault.with(|flag| std::mem::take(&mut flag[0]) == 0)
    }
}

/// The tables that `preprocess.cu` describes.
fn filter_table(recipe: &Recipe, size: Size) -> Vec<i32> {
    let axes = spans(recipe.input.fit, size, recipe.input.size).map(|span| span.filters());
    let lengths = axes
        .each_ref()
        .map(|filters| 2 + filters.iter().map(|filter| filter.weights.len()).max().unwrap_or(0));
    let mut table = [size.width, size.height, lengths[0], lengths[1]].map(|n| n as i32).to_vec();
    for (filters, length) in axes.iter().zip(lengths) {
        for filter in filters {
            let end = table.len() + length;
            table.extend([filter.start as i32, filter.weights.len() as i32].iter().chain(&filter.weights));
            table.resize(end, 0);
        }
    }
    table
}

/// The tables that `postprocess.cu` describes.
fn way_back_table(recipe: &Recipe, size: Size) -> Vec<i32> {
    let entries = recipe.way_back(size).into_iter().flatten().flat_map(|entry| {
        entry.map_or([-1; 3], |between| {
            [between.low as i32, between.high as i32, between.fraction.to_bits().cast_signed()]
        })
    });
    [size.width as i32, size.height as i32].into_iter().chain(entries).collect()
}

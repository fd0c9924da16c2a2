//! A copy of some steps with synthetic data in separate GPU buffers, on which the tuner checks and times methods.

use graph::Element;
use nvidia::driver::{Address, Buffer, Gpu};
use report::Result;

use super::ir::{Memory, Step};
use super::view::{Place, View};
use super::weights::encode;

/// The length of the pattern that fills the inputs: a prime, so that no stride repeats it.
const PERIOD: usize = 8191;

/// A view's offset is kept modulo this many elements, which preserves its alignment.
const ALIGNMENT: usize = 16;

/// What the tensors of a schedule hold while it is tuned.
pub(super) struct Contents<'a> {
    memory: &'a [Memory],
    /// The pattern for float activations, from -1 to 1.
    floats: Vec<f32>,
    /// The pattern for INT8 tensors, from -32 to 32.
    integers: Vec<f32>,
}

impl<'a> Contents<'a> {
    pub fn new(memory: &'a [Memory]) -> Self {
        let mut random = fastrand::Rng::with_seed(7);
        let floats: Vec<f32> = (0..PERIOD).map(|_| f32::from(random.i16(-1024..=1024)) / 1024.0).collect();
        // With larger integers, most INT8 results would saturate, and so would hide errors.
        let integers = floats.iter().map(|x| (32.0 * x).round()).collect();
        Self { memory, floats, integers }
    }

    /// The numbers that repeat through the buffer behind `view`.
    fn pattern(&self, view: &View) -> &[f32] {
        if view.element == Element::Int8 {
            return &self.integers;
        }
        match view.place {
            Place::Buffer(index) => match &self.memory[index] {
                Memory::Constant(data, _) => data,
                _ => &self.floats,
            },
            Place::Staging => &self.floats,
        }
    }

    /// The synthetic value of the element at `index` of `view`.
    pub fn element(&self, view: &View, index: &[usize]) -> f32 {
        let pattern = self.pattern(view);
        pattern[(view.offset + view.position(index)) % pattern.len()]
    }

    /// The bytes of `count` elements of the buffer behind `view`, from the element `first` on.
    fn bytes(&self, view: &View, first: usize, count: usize) -> Vec<u8> {
        let mut period = encode(self.pattern(view), view.element);
        let skipped = first * view.element_size() % period.len();
        period.rotate_left(skipped);
        let len = count * view.element_size();
        let mut bytes = period.repeat(len.div_ceil(period.len()));
        bytes.truncate(len);
        bytes
    }
}

/// A copy of a chain of steps, with GPU buffers of its own that hold synthetic data.
pub(super) struct Specimen {
    /// The steps, with a buffer for each place and offset that they use.
    pub steps: Vec<Step>,
    pub addresses: Vec<Address>,
    buffers: Vec<Buffer>,
}

impl Specimen {
    /// Copies the steps of `chain`, and gives their tensors new buffers that are filled from `contents`.
    pub fn new(gpu: &Gpu, chain: &[&Step], contents: &Contents) -> Result<Self> {
        // Views with the same place and offset share one buffer.
        let start = |view: &View| (view.place, view.offset);
        let mut steps: Vec<Step> = chain.iter().copied().cloned().collect();
        let mut starts = Vec::new();
        let mut buffers = Vec::new();
        for view in steps.iter_mut().flat_map(Step::views_mut) {
            let misalignment = view.offset % ALIGNMENT;
            let known = starts.iter().position(|known| *known == start(view));
            if known.is_none() {
                let sharing =
                    chain.iter().flat_map(|step| step.views()).filter(|other| start(other) == start(view));
                let span = sharing.map(View::span).max().unwrap_or(0);
                buffers.push(gpu.store(
                    &contents.bytes(view, view.offset - misalignment, misalignment + span),
                    "tuning",
                )?);
                starts.push(start(view));
            }
            view.place = Place::Buffer(known.unwrap_or(buffers.len() - 1));
            view.offset = misalignment;
        }
        Ok(Self { steps, addresses: buffers.iter().map(Buffer::address).collect(), buffers })
    }

    pub fn chain(&self) -> Vec<&Step> {
        self.steps.iter().collect()
    }

    /// The last step's result.
    pub fn out(&self) -> &View {
        &self.steps[self.steps.len() - 1].out
    }

    /// Runs `work`, and returns the bytes of the buffer behind [`Self::out`].
    /// Every step's result is filled with NaN first: in a real frame it holds garbage, so no kernel may rely on it.
    pub fn run(&self, gpu: &Gpu, work: impl Fn() -> Result<()>) -> Result<Vec<u8>> {
        let buffer = |view: &View| match view.place {
            Place::Buffer(index) => &self.buffers[index],
            Place::Staging => unreachable!("each view was given a buffer"),
        };
        for step in &self.steps {
            gpu.fill(buffer(&step.out).address(), 0xff, buffer(&step.out).size())?;
        }
        work()?;
        let out = buffer(self.out());
        let mut bytes = vec![0; out.size()];
        gpu.download(out.address(), &mut bytes)?;
        Ok(bytes)
    }
}

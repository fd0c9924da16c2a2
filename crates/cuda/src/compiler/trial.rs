//! A convolution on made-up data, with some of its results worked out on the host.
//!
//! cuDNN has shipped algorithms that give wrong results, and does not promise to honour every
//! stride, so no method is timed before it has been seen to be right.

use graph::Element;
use half::f16;
use nvidia::driver::{Address, Buffer, Gpu};
use report::Result;

use super::ir::{Conv, Memory, Step};
use super::view::{Place, View};
use super::weights::encode;

const SAMPLES: usize = 96;

/// The length of the pattern that fills the inputs: a prime, so that no stride repeats it.
const PERIOD: usize = 8191;

pub(super) struct Trial {
    /// The step, with a buffer of its own for each view.
    pub step: Step,
    pub addresses: Vec<Address>,
    buffers: Vec<Buffer>,
    /// Positions in the result, and the range that the value there must be in.
    expected: Vec<(usize, f32, f32)>,
}

impl Trial {
    pub fn new(gpu: &Gpu, step: &Step, conv: &Conv, memory: &[Memory]) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(7);
        let pattern: Vec<f32> = (0..PERIOD).map(|_| f32::from(random.i16(-1024..=1024)) / 1024.0).collect();
        // Larger steps would leave most results at the ends of their own range.
        let steps: Vec<f32> = pattern.iter().map(|x| (32.0 * x).round()).collect();
        let content = |view: &View| match view.place {
            _ if view.element == Element::Int8 => &steps[..],
            Place::Buffer(index) => {
                if let Memory::Constant(data) = &memory[index] {
                    &data[..]
                } else {
                    &pattern[..]
                }
            }
            Place::Staging => &pattern[..],
        };
        let (mut own, mut buffers) = (step.clone(), Vec::new());
        for view in own.views_mut() {
            // Sixteen elements keep the alignment, without the rest of a large shared buffer.
            let (data, size) = (encode(content(view), view.element), view.element_size());
            let (skipped, len) =
                ((view.offset - view.offset % 16) * size, (view.offset % 16 + view.span()) * size);
            buffers.push(gpu.store(
                &data.repeat((skipped % data.len() + len).div_ceil(data.len()))[skipped % data.len()..]
                    [..len],
                "tuning",
            )?);
            (view.place, view.offset) = (Place::Buffer(buffers.len() - 1), view.offset % 16);
        }

        let read = |view: &View, index: &[usize]| {
            content(view)[(view.offset + view.position(index)) % content(view).len()]
        };
        let (x, shape, half) = (&step.inputs[0], &step.out.shape, step.inputs[0].element != Element::Float32);
        let (depth, [height, width]) = (x.shape[1] / conv.groups, conv.window.kernel);
        let sample = |number: usize| {
            // The first sixteen are the corners, where padding and partial tiles go wrong.
            let mut pick = |axis: usize| {
                if number < 16 {
                    (number >> axis & 1) * (shape[axis] - 1)
                } else {
                    random.usize(..shape[axis])
                }
            };
            let at = [0, 1, 2, 3].map(&mut pick);
            let (mut sum, mut energy) = (0.0_f32, 0.0_f32);
            for (term, &weight) in
                conv.weights[at[1] * depth * height * width..][..depth * height * width].iter().enumerate()
            {
                let weight = if half { f16::from_f32(weight).to_f32() } else { weight };
                let row = conv.window.source(0, at[2], term / width % height, x.shape[2]);
                if let Some((row, column)) = row.zip(conv.window.source(1, at[3], term % width, x.shape[3])) {
                    sum += weight
                        * read(
                            x,
                            &[
                                at[0],
                                at[1] / (shape[1] / conv.groups) * depth + term / (height * width),
                                row,
                                column,
                            ],
                        );
                }
                energy += weight * weight;
            }
            let sides: Vec<f32> = step.epilogue.sides.iter().map(|side| read(side, &at)).collect();
            let tolerance = if half { 6e-3 } else { 1e-4 };
            let slack =
                tolerance * (energy.sqrt() + sum.abs() + sides[0].abs() + f32::from(sides.len() > 1)) + 1e-6;
            let results =
                [-1.0, -0.5, 0.0, 0.5, 1.0].map(|part| step.epilogue.apply(sum + part * slack, &sides));
            let (low, high) =
                (results.into_iter().fold(f32::MAX, f32::min), results.into_iter().fold(f32::MIN, f32::max));
            // The approximate SiLU errs by a share of its input, even where it is flat.
            let least = if half && step.epilogue.has_silu() { 0.1 * slack } else { 1e-6 };
            let margin = tolerance * low.abs().max(high.abs()) + least;
            // Only cuDNN may hold the sum itself in fp16.
            let held = Some(&sum).filter(|_| x.element != Element::Int8);
            let comparable = results.iter().chain(held).all(|result| result.abs() < 6e4);
            comparable.then(|| (own.out.offset + step.out.position(&at), low - margin, high + margin))
        };
        let expected = (0..SAMPLES).filter_map(sample).collect();
        Ok(Self { addresses: buffers.iter().map(Buffer::address).collect(), step: own, buffers, expected })
    }

    /// Whether `work` gives the expected results. The output starts as NaN, and its first run may
    /// not lean on that either: a frame finds anything there.
    pub fn passes(&self, gpu: &Gpu, work: impl Fn() -> Result<()>) -> Result<bool> {
        let out = &self.buffers[self.buffers.len() - 1];
        gpu.fill(out.address(), 0xff, out.size())?;
        work()?;
        let element = self.step.out.element;
        let mut bytes = vec![0; out.size()];
        gpu.download(out.address(), &mut bytes)?;
        let value = |at: usize| element.floats(&bytes[at * element.size()..][..element.size()])[0];
        Ok(self.expected.iter().all(|&(at, low, high)| (low..=high).contains(&value(at))))
    }
}

//! The padding of a picture's channels and the convolution after it in one kernel, `conv_padding.cu`.

use graph::Op;

use super::Target;
use super::ir::{Head, Step};
use super::patch::{Layer, Patch};
use super::produce::producer;
use super::view::power_of_two_factor;
use super::writer::{Action, Writer, has_pointers_for};

/// The channels that a padded picture may have.
const CHANNELS: [usize; 2] = [4, 8];

/// The most pixels that a thread holds on their way to shared memory.
const MOST_PIXELS: usize = 14;

/// The convolution of `chain`, if `chain` pads at most four channels with zeros and then convolves them.
fn layer(chain: &[&Step], target: &Target) -> Option<Layer> {
    let &[pad, second] = chain else { return None };
    let conv = second.conv()?;
    let suits = target.has_mma()
        && matches!(pad.head, Head::Other(Op::Pad { value: 0.0, .. }))
        && pad.epilogue.ops.is_empty()
        && pad.can_stay_in_shared_memory()
        && pad.out == second.inputs[0]
        && CHANNELS.contains(&pad.out.shape[1])
        && pad.inputs[0].shape[1] <= 4
        && conv.groups == 1
        && conv.window.kernel != [1, 1]
        && has_pointers_for(chain);
    if !suits {
        return None;
    }
    Layer::keeping_rows(second, conv).filter(Layer::folds_row)
}

/// How many adjacent pixels of a plane one load takes. Either all of them are padding, or none is.
fn pixels_per_load(pad: &Step) -> usize {
    let x = &pad.inputs[0];
    let Head::Other(Op::Pad { before, .. }) = &pad.head else {
        unreachable!("the chain starts with padding")
    };
    // The width must divide both the row's length and the left padding, so it divides their bitwise OR.
    if x.strides[3] == 1 { power_of_two_factor(x.shape[3] | before[3], 4) } else { 1 }
}

/// The configurations for `chain`, in the order in which they are worth timing. Empty if the kernel cannot compute it.
pub(super) fn candidates(chain: &[&Step], target: &Target) -> Vec<Patch> {
    let Some(layer) = layer(chain, target) else { return Vec::new() };
    let fits =
        |patch: &Patch| layer.reach(patch.size).iter().product::<usize>() <= MOST_PIXELS * patch.threads();
    Patch::ranked(&layer, target).into_iter().filter(fits).collect()
}

/// Writes the kernel that computes the padding and the convolution of `chain` in the configuration `patch`.
pub(super) fn action(chain: &[&Step], patch: Patch, target: &Target) -> Action {
    let layer = layer(chain, target).expect("it was offered for this chain");
    let mut writer = Writer::for_chain("source", chain[0]);
    producer(&mut writer, 1);
    writer.next_step("dense", layer.step());
    patch.describe(&mut writer, &layer, patch.resident(&layer, target));
    writer.end_chain();
    writer.text.ints(&[("LOAD_WIDTH", pixels_per_load(chain[0]))]);
    patch.finish(writer, &layer, include_str!("../../kernels/conv_padding.cu"))
}

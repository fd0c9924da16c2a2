//! An element-wise step and the convolution after it in one kernel, `conv_prologue.cu`.
//!
//! That serves a normalisation in front of a layer, and the gate of a squeeze-and-excitation.

use super::Target;
use super::ir::{Head, Step};
use super::patch::{Layer, Patch};
use super::writer::{Action, Writer, has_pointers_for};

/// The convolution, reading the element-wise step's input in place of its own.
/// `None` unless `chain` is an element-wise step and a dense convolution that this kernel can compute together.
fn layer(chain: &[&Step], target: &Target) -> Option<Layer> {
    let &[first, second] = chain else { return None };
    let extras = &first.epilogue.extras;
    let suits = target.has_mma()
        && matches!(first.head, Head::Copy)
        && first.out == second.inputs[0]
        && first.inputs[0].element == target.float()
        && first.out.element == target.float()
        && first.epilogue.copies.is_empty()
        && extras.len() <= 4
        && has_pointers_for(chain);
    if !suits {
        return None;
    }
    let conv = second.conv().filter(|conv| conv.groups == 1)?;
    // The extra inputs may vary by image and by channel, but not by pixel.
    if extras.iter().any(|extra| extra.strides[2..] != [0, 0]) {
        return None;
    }
    let step = Step { inputs: first.inputs.clone(), ..second.clone() };
    // A block reads the extra inputs of one image only.
    let varies_by_image = extras.iter().any(|extra| extra.strides[0] != 0);
    let layer =
        if varies_by_image { Layer::keeping_rows(&step, conv) } else { Layer::new(&step, conv, false) };
    layer.map(Layer::with_prologue)
}

/// The configurations for `chain`, in the order in which they are worth timing. Empty if the kernel cannot compute it.
pub(super) fn candidates(chain: &[&Step], target: &Target) -> Vec<Patch> {
    layer(chain, target).map_or_else(Vec::new, |layer| Patch::ranked(&layer, target))
}

/// Writes the kernel that computes both steps of `chain` in the configuration `patch`.
pub(super) fn action(chain: &[&Step], patch: Patch, target: &Target) -> Action {
    let layer = layer(chain, target).expect("it was offered for this chain");
    let mut writer = Writer::for_chain("prologue", chain[0]);
    writer.next_step("dense", layer.step());
    patch.describe(&mut writer, &layer, patch.resident(&layer, target));
    writer.end_chain();
    patch.finish(writer, &layer, include_str!("../../kernels/conv_prologue.cu"))
}

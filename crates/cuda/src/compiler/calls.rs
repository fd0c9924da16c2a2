//! The kernel launches and cuDNN calls of a chain of steps, loaded on the GPU and given their addresses.

use std::collections::HashMap;
use std::rc::Rc;

use nvidia::cudnn::{Convolution, Handle};
use nvidia::driver::{Address, Arguments, Buffer, Function, Gpu};
use report::{Result, error};

use super::ir::Step;
use super::packed::PackedWeights;
use super::view::Place;
use super::weights;
use super::writer::{Action, Operand, Work};
use crate::kernel::{Compiler, Kernel};

/// The kernels among `actions`.
pub(super) fn kernels(actions: &[Action]) -> impl Iterator<Item = &Kernel> {
    actions
        .iter()
        .filter_map(|action| if let Work::Kernel(kernel) = &action.work { Some(kernel) } else { None })
}

/// What one call runs: a kernel of ours, or a cuDNN convolution.
enum Callee {
    Kernel(Function),
    Cudnn(Convolution),
}

/// A chain's packed weights and tables on the GPU. Methods with the same packing share them.
pub(super) type Constants = HashMap<Operand, Buffer>;

/// The GPU, the compiler and the cuDNN handle with which actions are loaded.
pub(super) struct Loader<'a> {
    pub gpu: &'a Gpu,
    pub compiler: &'a mut Compiler,
    pub cudnn: Option<Rc<Handle>>,
}

/// The kernel launches and cuDNN calls of one chain, in order.
pub(super) struct Calls {
    /// For each call: what it runs, its operands, and their addresses once [`Loader::bind`] has resolved them.
    calls: Vec<(Callee, Vec<Operand>, Arguments)>,
    /// The bytes for `Place::Staging`, at the start of the scratch memory.
    staging: usize,
    /// The bytes of workspace for the kernels and cuDNN, after the staging bytes.
    workspace: usize,
    /// The address of the workspace.
    scratch_at: Address,
}

impl Loader<'_> {
    /// Compiles the kernels of `actions` and describes their cuDNN calls. With `keep`, compiled kernels are cached.
    pub fn load(&mut self, chain: &[&Step], actions: Vec<Action>, keep: bool) -> Result<Calls> {
        let mut calls = Calls { calls: Vec::new(), staging: 0, workspace: 0, scratch_at: 0 };
        for Action { work, operands } in actions {
            for operand in &operands {
                match operand {
                    Operand::At(Place::Staging, _) => {
                        calls.staging =
                            (chain[0].out.elements() * chain[0].float().size()).next_multiple_of(256)
                    }
                    Operand::Scratch(bytes) => calls.workspace = calls.workspace.max(*bytes),
                    _ => {}
                }
            }
            let callee = match work {
                Work::Kernel(kernel) => Callee::Kernel(self.compiler.function(&kernel, keep)?),
                Work::Cudnn(problem) => {
                    let convolution = self
                        .cudnn
                        .as_ref()
                        .ok_or_else(|| error!(Failed, "cuDNN is not loaded"))?
                        .describe(&problem)?;
                    calls.workspace = calls.workspace.max(convolution.workspace());
                    Callee::Cudnn(convolution)
                }
            };
            calls.calls.push((callee, operands, Arguments::default()));
        }
        Ok(calls)
    }

    /// Resolves every operand of `calls` to a GPU address.
    /// `buffers` has an address for each `Place::Buffer`, and `scratch` points to [`Calls::scratch`] bytes.
    /// Weights and tables that `constants` lacks are uploaded and added to it.
    /// `packed` supplies the packed weights, from its cache where it has them.
    pub fn bind(
        &self,
        calls: &mut Calls,
        chain: &[&Step],
        buffers: &[Address],
        scratch: Address,
        constants: &mut Constants,
        packed: &mut PackedWeights,
    ) -> Result<()> {
        calls.scratch_at = scratch + calls.staging as Address;
        for (_, operands, arguments) in &mut calls.calls {
            assert!(operands.len() <= arguments.len(), "fusion leaves a pointer for each operand");
            for (operand, argument) in operands.iter().zip(arguments) {
                // The bytes to upload. They are empty if the operand is no constant, or is uploaded already.
                let bytes = match operand {
                    _ if constants.contains_key(operand) => Vec::new(),
                    Operand::Packed(position, packing) => {
                        let conv = chain[*position].conv().expect("only convolutions have weights");
                        packed.next(|| weights::pack(conv, *packing, chain[*position].float()))
                    }
                    Operand::Own(bytes) => bytes.clone(),
                    _ => Vec::new(),
                };
                if !bytes.is_empty() {
                    constants.insert(operand.clone(), self.gpu.store(&bytes, "its weights")?);
                }
                *argument = match *operand {
                    Operand::At(Place::Buffer(index), offset) => buffers[index] + offset as Address,
                    Operand::At(Place::Staging, offset) => scratch + offset as Address,
                    Operand::Scratch(_) => calls.scratch_at,
                    Operand::Packed(..) | Operand::Own(_) => {
                        constants.get(operand).map_or(0, Buffer::address)
                    }
                };
            }
        }
        Ok(())
    }
}

impl Calls {
    /// The bytes of scratch memory that the calls need.
    pub fn scratch(&self) -> usize {
        self.staging + self.workspace
    }

    pub fn uses_cudnn(&self) -> bool {
        self.calls.iter().any(|(callee, ..)| matches!(callee, Callee::Cudnn(_)))
    }

    pub fn enqueue(&self) -> Result<()> {
        self.calls.iter().try_for_each(|(callee, _, arguments)| match callee {
            Callee::Kernel(function) => function.launch(arguments),
            Callee::Cudnn(convolution) => {
                convolution.run(std::array::from_fn(|slot| arguments[slot]), self.scratch_at, self.workspace)
            }
        })
    }
}

/// The milliseconds of `work` when it runs back to back, as it would within a frame.
/// Small kernels end faster than the host can launch them, so with `graphs` they are timed from a CUDA graph.
pub(super) fn time(gpu: &Gpu, graphs: bool, work: impl Fn() -> Result<()>) -> Result<f32> {
    let once = gpu.time(&work)?;
    // Each timed burst repeats the work for about half a millisecond.
    let repeats = ((0.5 / once) as usize).clamp(1, 16);
    let burst = || (0..repeats).try_for_each(|_| work());
    let replay = (graphs && once < 2.0).then(|| gpu.capture(burst).ok()).flatten();
    let mut best = f32::MAX;
    // Take the best of three bursts, or time only one if the work is slow.
    for _ in 0..if once < 20.0 { 3 } else { 1 } {
        best = best.min(gpu.time(|| replay.as_ref().map_or_else(burst, |replay| replay.launch()))?);
    }
    Ok(best / repeats as f32)
}

//! Runs a stage whose network takes and gives tensors in the host's memory.

use engine::Engine;
use graph::Tensor;
use report::Result;
use tasks::with_zeros;

use super::{Decoding, Feed, Job, Outcome, RunContext, preprocess};
use crate::stream::States;

/// Runs a stage on the CPU, and keeps the recurrent state of each stream.
#[derive(Default)]
pub(super) struct Host {
    states: States<Vec<Tensor>>,
}

impl Host {
    /// Runs the only job in `jobs` on `engine`. `batch` must be 1, since batching saves no time on a CPU.
    pub fn run(
        &mut self,
        decoding: &Decoding,
        engine: &mut dyn Engine,
        batch: usize,
        jobs: &mut [Job],
        context: &mut RunContext,
    ) -> Result<Vec<Outcome>> {
        let ([job], 1) = (jobs, batch) else { unreachable!("only a GPU is given batches") };
        let model = &decoding.interface.model;
        let stream = job.stream_with_state(model);
        // Reuse the last frame's input buffers. Freeing such large blocks for each frame would fragment the heap.
        let mut memories = engine.take_inputs().into_iter().map(|tensor| tensor.data);
        let inputs = match job.feed {
            Feed::Tensors(tensors) => tensors.to_vec(),
            Feed::Pictures { views, region } => {
                let input = &model.pictures()?.input;
                let tensor = |source| {
                    let mut data = memories.next().unwrap_or_default();
                    data.resize(input.shape().iter().product(), 0.0);
                    preprocess(input, source, region.as_ref(), &mut data);
                    Tensor::new(input.shape(), data)
                };
                let pictures = views[..model.roles.views].iter().map(tensor);
                with_zeros(
                    &model.inputs,
                    pictures.chain(self.states.take(stream).into_iter().flatten()).collect(),
                )
            }
        };
        engine.set_inputs(inputs)?;
        context.lap("preprocess")?;
        engine.run()?;
        context.lap("network")?;

        let wanted =
            if context.keeps_outputs || stream.is_some() { usize::MAX } else { model.decoder.outputs() };
        let outputs = engine.outputs(wanted)?;
        let kept = if context.keeps_outputs { outputs.clone() } else { Vec::new() };
        let state = stream.map(|stream| (stream, outputs[outputs.len() - model.roles.states..].to_vec()));
        let outcome = Outcome { answer: decoding.decode(outputs, job), outputs: kept };
        if outcome.is_sound()
            && let Some((stream, state)) = state
        {
            self.states.put(stream, state);
        }
        context.lap("postprocess").map(|()| vec![outcome])
    }
}

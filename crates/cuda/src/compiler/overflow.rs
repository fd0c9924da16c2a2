//! Finds the values that outgrow fp16 on some inputs, so that a plan can keep just those in fp32.

use engine::{Cpu, Engine};
use graph::{Builder, DType, Element, Graph, Port, Reduction, Tensor, Unary, ValueId};
use report::Result;

/// A quarter of fp16's largest number. Other inputs may give larger values than the samples do.
const MOST_IN_FP16: f32 = 16384.0;

/// A sample's tensor in the shape of `port`, repeated for each item of the batch.
fn filled((port, tensor): (&Port, &Tensor)) -> Tensor {
    Tensor::new(port.shape.clone(), tensor.data.iter().copied().cycle().take(port.elements()).collect())
}

/// The floats of `graph` that come near the end of fp16's range on any of `samples`, as the CPU computes them.
pub(super) fn large_values(graph: &Graph, samples: &[Vec<Tensor>]) -> Result<Vec<ValueId>> {
    let computed = graph.nodes().iter().flat_map(|node| &node.outputs);
    let all = graph.input_values().iter().chain(computed).copied();
    let floats: Vec<ValueId> = all.filter(|&id| graph.dtype(id) == DType::Float).collect();
    let mut b = Builder::extending(graph);
    for &id in &floats {
        let magnitudes = b.unary(Unary::Abs, id)?;
        let magnitudes = b.reshape(magnitudes, [graph.shape(id).iter().product()])?;
        let peak = b.reduce(Reduction::Max, magnitudes, &[0])?;
        b.output(&format!("peak of value {}", id.0), Element::Float32, peak);
    }

    let mut cpu = Cpu::new(&b.finish())?;
    let mut large = Vec::new();
    for sample in samples {
        let peaks = cpu.infer(graph.inputs().iter().zip(sample).map(filled).collect())?;
        large.extend(
            floats.iter().zip(peaks).filter(|(_, peak)| peak.data[0] > MOST_IN_FP16).map(|(id, _)| *id),
        );
    }
    large.sort_unstable();
    large.dedup();
    Ok(large)
}

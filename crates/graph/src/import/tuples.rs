//! The shapes of the index tuples that GatherND and ScatterND take.

use report::{Result, ensure};

use super::call::Call;

/// How the indices of a `GatherND` or a `ScatterND` divide the axes of its data.
/// The indices' last axis holds tuples. Each tuple indexes the data's leading axes, and so names a block of the others.
pub(super) struct Tuples {
    /// How many leading batch axes the data and the indices share.
    pub batch: usize,
    /// The data's lengths along the batch axes, and along the axes that a tuple indexes.
    pub named: Vec<usize>,
    /// The data's other lengths.
    pub block: Vec<usize>,
    /// The shape of the indices, less their last axis.
    pub rows: Vec<usize>,
}

impl Tuples {
    /// Reads the shapes of the node's data and indices, and checks that they fit each other.
    pub fn read(call: &Call) -> Result<Self> {
        let data = call.shape(0)?;
        let shape = call.shape(1)?;
        let batch = if call.node.op_type == "GatherND" { call.int("batch_dims", 0) } else { 0 };
        let batch = usize::try_from(batch).unwrap_or(usize::MAX);
        let (&depth, rows) = shape.split_last().unwrap_or((&0, &[]));
        let fits =
            depth > 0 && batch <= rows.len() && batch + depth <= data.len() && rows[..batch] == data[..batch];
        ensure!(fits, Input, "indices of shape {shape:?} do not fit shape {data:?}");
        let (named, block) = data.split_at(batch + depth);
        Ok(Self { batch, named: named.to_vec(), block: block.to_vec(), rows: rows.to_vec() })
    }

    /// Checks that the updates of a `ScatterND` have one block for each tuple.
    pub fn check_updates(&self, call: &Call) -> Result<()> {
        let shape = [&self.rows[..], &self.block].concat();
        ensure!(call.shape(2)? == shape, Input, "its updates must have shape {shape:?}");
        Ok(())
    }
}

//! GatherND and the scatters, where their indices depend on the model's input.

use report::{Result, ensure};

use super::call::{Call, Item};
use super::tuples::Tuples;
use crate::Binary::{Add, Equal, Max, Min, Mul};
use crate::bounds::Bounds;
use crate::rewrite::indices::{clamped, from_start};
use crate::{Builder, DType, EXACT_IN_FP32, Op, Reduction, Tensor, ValueId};

/// The most comparisons of an update's index with a position in the data that one scatter may make.
const MOST_PAIRS: usize = 1 << 26;

/// As [`from_start`], but the indices are clamped first, so that the sum has known bounds.
/// The bounds matter because a release's stored graph is imported again, and import refuses unbounded integers.
/// An index outside the axis stays outside.
fn counted_from_start(b: &mut Builder, mut indices: ValueId, len: usize) -> Result<ValueId> {
    if !b.whole(indices).is_some_and(|bounds| bounds.magnitude() <= len as f64) {
        indices = b.with_number(Max, indices, -1.0 - len as f32)?;
        indices = b.with_number(Min, indices, len as f32)?;
    }
    from_start(b, indices, len)
}

/// Flattens each tuple of `indices` into one row-major position among the indexed axes, whose lengths are `named`.
/// Returns a vector of positions.
/// A tuple with an index outside its axis gets a position that is out of range too.
fn positions(b: &mut Builder, indices: ValueId, named: &[usize]) -> Result<ValueId> {
    let count = b.shape(indices).iter().product::<usize>() / named.len();
    if named.len() == 1 {
        return b.reshape(indices, [count]);
    }
    let total: usize = named.iter().product();
    ensure!(total as f64 <= EXACT_IN_FP32, Unsupported, "it indexes {total} places, and the limit is 2^24");
    let tuples = b.reshape(indices, [count, named.len()])?;
    let mut position = None;
    let mut tests = Vec::new();
    for (axis, &len) in named.iter().enumerate() {
        let index = b.slice(tuples, 1, axis..axis + 1)?;
        let index = counted_from_start(b, index, len)?;
        let safe = clamped(b, index, len)?;
        if !b.whole(index).is_some_and(|bounds| bounds.is_within(Bounds::new(0.0, len as f64 - 1.0))) {
            tests.push(b.binary(Equal, safe, index)?);
        }
        position = Some(match position {
            Some(outer) => {
                let start = b.with_number(Mul, outer, len as f32)?;
                b.binary(Add, start, safe)?
            }
            None => safe,
        });
    }
    let mut position = position.expect("a tuple has an index");
    if let Some((&first, rest)) = tests.split_first() {
        let is_inside = rest.iter().try_fold(first, |all, &test| b.binary(Min, all, test))?;
        let outside = b.integer(total);
        position = b.pointwise(Op::Select, &[is_inside, position, outside])?;
    }
    b.reshape(position, [count])
}

/// Gathers from `x` at `positions` along the middle axis.
/// Both have three axes, and the outer axes of `positions` broadcast.
fn pick(b: &mut Builder, x: ValueId, positions: ValueId) -> Result<ValueId> {
    if let [1, count, 1] = *b.shape(positions) {
        let vector = b.reshape(positions, [count])?;
        return b.push(Op::Gather { axis: 1 }, &[x, vector]);
    }
    let shape = vec![b.shape(x)[0], b.shape(positions)[1], b.shape(x)[2]];
    let expanded = b.push(Op::Expand { shape }, &[positions])?;
    b.push(Op::GatherElements { axis: 1 }, &[x, expanded])
}

/// Translates a `GatherND` whose `indices` are computed.
pub(super) fn gather_tuples(call: &mut Call, indices: ValueId) -> Result<Vec<Item>> {
    let Tuples { batch, named, block, rows } = Tuples::read(call)?;
    let data = call.value(0)?;
    let b = &mut *call.b;
    let outer: usize = named[..batch].iter().product();
    let data = b.reshape(data, [outer, named[batch..].iter().product(), block.iter().product()])?;
    let positions = positions(b, indices, &named[batch..])?;
    let positions = b.reshape(positions, [outer, rows[batch..].iter().product(), 1])?;
    let picked = pick(b, data, positions)?;
    let y = b.reshape(picked, [rows, block].concat())?;
    call.done(y)
}

/// Translates a `ScatterND` whose `indices` are computed.
pub(super) fn scatter_tuples(call: &mut Call, indices: ValueId) -> Result<Vec<Item>> {
    let tuples = Tuples::read(call)?;
    tuples.check_updates(call)?;
    let positions = positions(call.b, indices, &tuples.named)?;
    let positions = call.b.reshape(positions, [1, tuples.rows.iter().product(), 1])?;
    scatter(call, [1, tuples.named.iter().product(), tuples.block.iter().product()], positions)
}

/// Translates a `ScatterElements` whose `indices` are computed.
pub(super) fn scatter_elements(call: &mut Call, indices: ValueId) -> Result<Vec<Item>> {
    let data = call.shape(0)?;
    let shape = call.shape(1)?;
    let axis = call.axis(0, data.len())?;
    ensure!(call.shape(2)? == shape, Input, "its updates must have shape {shape:?}");
    let covers = shape.len() == data.len() && (0..data.len()).all(|at| at == axis || shape[at] == data[at]);
    ensure!(covers, Unsupported, "computed indices must have the data's length along its other axes");
    let outer = data[..axis].iter().product();
    let inner = data[axis + 1..].iter().product();
    let positions = call.b.reshape(indices, [outer, shape[axis], inner])?;
    scatter(call, [outer, data[axis], inner], positions)
}

/// Writes the node's updates into its data at `positions`.
/// The data is reshaped to `view`, and its middle axis is indexed.
///
/// Not every backend has a scatter. So each output position is compared with every index, and gathers its update.
fn scatter(call: &mut Call, view: [usize; 3], positions: ValueId) -> Result<Vec<Item>> {
    let [outer, len, inner] = view;
    let [index_outer, count, index_inner] = call.b.shape(positions).try_into().expect("they have three axes");
    let updates = index_outer * count * index_inner;
    ensure!(
        updates * len <= MOST_PAIRS,
        Unsupported,
        "it has {updates} computed indices with {len} places each, and the limit on their product is 2^26"
    );
    let shape = call.shape(0)?;
    let data = call.value(0)?;
    let updates = call.value(2)?;
    let b = &mut *call.b;
    b.spend(2 * (len + count) as u64)?;
    let data = b.reshape(data, view)?;
    let updates = b.reshape(updates, [outer, count, inner])?;
    // Of several updates to one position the last must win, but ArgMax finds the first. So they are reversed.
    let updates = b.gather(updates, 1, (0..count).rev())?;
    let positions = b.gather(positions, 1, (0..count).rev())?;
    let positions = counted_from_start(b, positions, len)?;
    let positions = b.reshape(positions, [index_outer, 1, count, index_inner])?;
    let places = b.typed(Tensor::new([1, len, 1, 1], (0..len).map(|at| at as f32).collect()), DType::Int);
    let hits = b.binary(Equal, positions, places)?;

    let is_hit = b.reduce(Reduction::Max, hits, &[2])?;
    let is_hit = b.reshape(is_hit, [index_outer, len, index_inner])?;
    let source = b.push(Op::ArgMax { axis: 2 }, &[hits])?;
    let source = b.reshape(source, [index_outer, len, index_inner])?;
    let picked = pick(b, updates, source)?;
    let y = b.push(Op::Select, &[is_hit, picked, data])?;
    let y = b.reshape(y, shape)?;
    call.done(y)
}

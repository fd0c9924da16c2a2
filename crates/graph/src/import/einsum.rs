//! `Einsum`, as transposes, sums and matrix products.

use report::{Result, ensure, error};

use super::call::{Call, Handler, Item};
use super::conv::matmul;
use crate::{Builder, MAX_RANK, Reduction, ValueId};

/// The handler of the ONNX `operator`, if this file translates it.
pub(super) fn find(operator: &str) -> Option<Handler> {
    (operator == "Einsum").then_some(einsum)
}

/// An operand of the equation: a value with a letter for each axis.
/// The axes of an ellipsis get the numbers from 0 up in place of letters, counted from the last of them.
struct Term {
    id: ValueId,
    letters: Vec<u8>,
}

/// The letters of `text`, whose ellipsis stands for `batch` axes.
fn letters(text: &str, batch: usize) -> Result<Vec<u8>> {
    let (head, tail) = text.split_once("...").unwrap_or((text, ""));
    let plain = [head, tail].concat().bytes().all(|letter| letter.is_ascii_alphabetic());
    ensure!(plain && text.len() <= MAX_RANK + 3, Input, "`{text}` is no term of an equation");
    let batch = if text.contains("...") { batch.min(MAX_RANK) as u8 } else { 0 };
    let all: Vec<u8> = head.bytes().chain((0..batch).rev()).chain(tail.bytes()).collect();
    let repeats = (0..all.len()).any(|at| all[..at].contains(&all[at]));
    ensure!(!repeats, Unsupported, "the diagonal in `{text}` is not supported");
    Ok(all)
}

/// Translates `Einsum` by multiplying its operands two at a time, from left to right.
fn einsum(call: &mut Call) -> Result<Vec<Item>> {
    let equation = call.text("equation", "").replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(l, r)| (l, Some(r)));
    ensure!(left.split(',').count() == call.arity(), Input, "`{equation}` does not fit its inputs");
    ensure!(call.arity() <= 16, Unsupported, "it has {} inputs", call.arity());
    let mut terms = Vec::new();
    for (index, text) in left.split(',').enumerate() {
        let id = call.float(index)?;
        let rank = call.shape(index)?.len();
        // The ellipsis, whose three dots are no letters, stands for the axes that have no letter.
        let letters = letters(text, (rank + 3).saturating_sub(text.len()))?;
        ensure!(letters.len() == rank, Input, "`{text}` does not fit an input of {rank} axes");
        terms.push(Term { id, letters });
    }
    let all: Vec<u8> = terms.iter().flat_map(|term| term.letters.clone()).collect();
    let batch = (0..MAX_RANK as u8).filter(|axis| all.contains(axis)).count();
    // Without `->`, the result has the ellipsis and then the letters that occur once, in alphabetical order.
    let once = (b'A'..=b'z').filter(|letter| all.iter().filter(|&other| other == letter).count() == 1);
    let implied = format!("...{}", once.map(char::from).collect::<String>());
    let wanted = letters(right.unwrap_or(&implied), batch)?;

    let mut result = terms.remove(0);
    while !terms.is_empty() {
        let next = terms.remove(0);
        let needed: Vec<u8> = terms.iter().flat_map(|term| &term.letters).chain(&wanted).copied().collect();
        result = product(call.b, &result, &next, &needed)?;
    }
    let y = arrange(call.b, &result, &wanted)?;
    call.done(y)
}

/// `term` transposed to the axes `order`, and summed along its other axes.
fn arrange(b: &mut Builder, term: &Term, order: &[u8]) -> Result<ValueId> {
    let axis = |letter: &u8| term.letters.iter().position(|candidate| candidate == letter);
    let kept: Option<Vec<usize>> = order.iter().map(axis).collect();
    let kept = kept.ok_or_else(|| error!(Input, "its result has a letter that no input has"))?;
    let summed: Vec<usize> = (0..term.letters.len()).filter(|axis| !kept.contains(axis)).collect();
    let shape: Vec<usize> = kept.iter().map(|&axis| b.shape(term.id)[axis]).collect();
    let sum = b.reduce(Reduction::Sum, term.id, &summed)?;
    let moved = b.transpose(sum, [kept, summed].concat())?;
    b.reshape(moved, shape)
}

/// The product of two terms, summed along every letter but the `needed` ones.
fn product(b: &mut Builder, x: &Term, y: &Term, needed: &[u8]) -> Result<Term> {
    // The letters of `term` that `other` has too or lacks (`shared`), and that the result keeps or sums (`kept`).
    let pick = |term: &Term, other: &Term, shared: bool, kept: bool| -> Vec<u8> {
        let is = |letter: &u8| other.letters.contains(letter) == shared && needed.contains(letter) == kept;
        term.letters.iter().copied().filter(is).collect()
    };
    let batch = pick(x, y, true, true);
    let contracted = pick(x, y, true, false);
    let rows = pick(x, y, false, true);
    let columns = pick(y, x, false, true);
    // Reshapes a term to a batch of matrices.
    // Also returns the lengths of the axes that were merged into the rows, and of those merged into the columns.
    let mut matrices = |term: &Term, first: &[u8], second: &[u8]| -> Result<_> {
        let id = arrange(b, term, &[&batch, first, second].concat())?;
        let (outer, sides) = b.shape(id).split_at(batch.len());
        let sides = [sides[..first.len()].to_vec(), sides[first.len()..].to_vec()];
        let shape = [outer, &sides.each_ref().map(|side| side.iter().product())].concat();
        Ok((b.reshape(id, shape)?, sides))
    };
    let (left, [height, inner]) = matrices(x, &rows, &contracted)?;
    let (right, [other, width]) = matrices(y, &contracted, &columns)?;
    ensure!(inner == other, Unsupported, "it sums along axes of lengths {inner:?} and {other:?}");
    let id = matmul(b, left, right)?;
    let shape = [&b.shape(id)[..batch.len()], &height, &width].concat();
    Ok(Term { id: b.reshape(id, shape)?, letters: [batch, rows, columns].concat() })
}

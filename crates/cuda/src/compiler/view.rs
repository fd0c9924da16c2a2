//! Strided windows into GPU memory. Transposes, slices, broadcasts and most reshapes are only views.

use graph::Element;

/// The memory behind a view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Place {
    /// One of the schedule's buffers.
    Buffer(usize),
    /// One step's scratch memory, for an intermediate result.
    Staging,
}

/// Where each element of a tensor is. Offsets and strides count elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct View {
    pub place: Place,
    /// INT8, fp16 or fp32.
    pub element: Element,
    pub offset: usize,
    pub shape: Vec<usize>,
    /// 0 for an axis of length 1, so that it broadcasts.
    pub strides: Vec<usize>,
}

/// The dense strides of `shape`. With `channels_last`, a 4-D tensor is NHWC.
pub(super) fn dense_strides(shape: &[usize], channels_last: bool) -> Vec<usize> {
    match *shape {
        [_, c, h, w] if channels_last => vec![h * w * c, 1, w * c, c],
        _ => graph::strides(shape),
    }
}

/// The largest power of two, up to `max`, that divides `n`.
pub(super) fn power_of_two_factor(n: usize, max: usize) -> usize {
    1 << n.trailing_zeros().min(max.ilog2())
}

impl View {
    /// A view of a whole tensor of `shape`, without gaps. With `channels_last`, a 4-D tensor is NHWC.
    pub fn dense(place: Place, element: Element, shape: &[usize], channels_last: bool) -> Self {
        Self { place, element, offset: 0, shape: Vec::new(), strides: Vec::new() }
            .with(shape.to_vec(), dense_strides(shape, channels_last))
    }

    /// A view of the same memory with another shape and strides. Axes of length 1 get stride 0.
    fn with(&self, shape: Vec<usize>, mut strides: Vec<usize>) -> Self {
        strides.iter_mut().zip(&shape).filter(|(_, len)| **len == 1).for_each(|(stride, _)| *stride = 0);
        Self { place: self.place, element: self.element, offset: self.offset, shape, strides }
    }

    /// A dense tensor of this shape whose `axis` changes fastest, with the others in their order.
    pub fn dense_along(&self, axis: usize) -> Self {
        let mut shape = self.shape.clone();
        let len = shape.remove(axis);
        let mut strides: Vec<usize> = graph::strides(&shape).iter().map(|stride| stride * len).collect();
        strides.insert(axis, 1);
        self.with(self.shape.clone(), strides)
    }

    pub fn element_size(&self) -> usize {
        self.element.size()
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The elements, less the repeats of a broadcast.
    pub fn distinct_elements(&self) -> usize {
        self.shape.iter().zip(&self.strides).filter(|(_, stride)| **stride > 0).map(|(len, _)| len).product()
    }

    /// The offset of the element at `index` from the view's first element.
    pub fn position(&self, index: &[usize]) -> usize {
        index.iter().zip(&self.strides).map(|(i, stride)| i * stride).sum()
    }

    /// The number of elements in memory from the view's first to its last, gaps included.
    pub fn span(&self) -> usize {
        self.position(&self.shape.iter().map(|len| len - 1).collect::<Vec<_>>()) + 1
    }

    /// How many elements along the dense axis one load or store can take. Buffers start on 256 bytes.
    pub fn alignment(&self) -> usize {
        // The width must divide the offset and every other stride, so it divides their bitwise OR.
        power_of_two_factor(
            self.strides.iter().filter(|&&stride| stride != 1).fold(self.offset, |all, stride| all | stride),
            if self.element == Element::Int8 { 16 } else { 8 },
        )
    }

    /// The axes longer than 1, from the one that changes fastest in memory to the slowest.
    pub fn axes_by_speed(&self) -> Vec<usize> {
        let mut axes: Vec<usize> = (0..self.shape.len()).filter(|&axis| self.shape[axis] > 1).collect();
        // Subtracting 1 wraps the stride 0 of a broadcast axis around, so that it sorts last.
        axes.sort_by_key(|&axis| self.strides[axis].wrapping_sub(1));
        axes
    }

    /// The view whose axis `i` is this view's axis `perm[i]`.
    pub fn transposed(&self, perm: &[usize]) -> Self {
        let pick = |values: &[usize]| perm.iter().map(|&axis| values[axis]).collect();
        self.with(pick(&self.shape), pick(&self.strides))
    }

    /// The permutation that turns this view into `other`, if `other` is a transpose of it.
    pub fn order_of(&self, other: &Self) -> Option<Vec<usize>> {
        let mut order = Vec::new();
        for form in other.shape.iter().zip(&other.strides) {
            let fits =
                |axis: &usize| (&self.shape[*axis], &self.strides[*axis]) == form && !order.contains(axis);
            order.push((0..self.shape.len()).find(fits)?);
        }
        (order.len() == self.shape.len() && self.transposed(&order) == *other).then_some(order)
    }

    /// The slice of `shape` that begins at the index `starts`, and takes every `steps[axis]`-th element of each axis.
    pub fn sliced(&self, starts: &[usize], steps: &[usize], shape: &[usize]) -> Self {
        let strides = self.strides.iter().zip(steps).map(|(stride, step)| stride * step).collect();
        Self { offset: self.offset + self.position(starts), ..self.with(shape.to_vec(), strides) }
    }

    /// The part of this view that has `shape`, and starts at the index `start` along `axis`.
    pub fn part(&self, axis: usize, start: usize, shape: &[usize]) -> Self {
        Self {
            offset: self.offset + start * self.strides[axis],
            ..self.with(shape.to_vec(), self.strides.clone())
        }
    }

    /// Views an INT8 tensor whose channels are dense as an fp16 tensor with half as many channels.
    pub fn paired(&self) -> Self {
        let mut shape = self.shape.clone();
        shape[1] /= 2;
        let strides = self.strides.iter().map(|stride| stride.div_ceil(2)).collect();
        Self { element: Element::Float16, offset: self.offset / 2, ..self.with(shape, strides) }
    }

    /// The view with the same strides and the larger `shape`. Axes of length 1 are broadcast.
    pub fn expanded(&self, shape: &[usize]) -> Self {
        self.with(shape.to_vec(), self.strides.clone())
    }

    /// Merges adjacent axes that one stride can walk.
    /// Returns each merged axis's length and stride, the innermost first.
    pub fn runs(&self) -> Vec<(usize, usize)> {
        let mut runs: Vec<(usize, usize)> = Vec::new();
        for (&len, &stride) in self.shape.iter().zip(&self.strides).rev().filter(|(len, _)| **len > 1) {
            match runs.last_mut() {
                Some((run, step)) if *run * *step == stride => *run *= len,
                _ => runs.push((len, stride)),
            }
        }
        runs
    }

    /// The same elements under `shape`, unless that needs a copy.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut runs = self.runs().into_iter();
        // What is left of the current run, as its length and its stride.
        let mut left = (1, 0);
        let mut strides = vec![0; shape.len()];
        for (axis, &len) in shape.iter().enumerate().rev().filter(|(_, len)| **len > 1) {
            if left.0 == 1 {
                left = runs.next()?;
            }
            if !left.0.is_multiple_of(len) {
                return None;
            }
            strides[axis] = left.1;
            left = (left.0 / len, left.1 * len);
        }
        Some(self.with(shape.to_vec(), strides))
    }

    /// The four strides, if the view is a dense tensor in the given layout, or a slice of its channels.
    /// The view must also start on 16 bytes. Convolutions need both.
    pub fn regular(&self, channels_last: bool) -> Option<[usize; 4]> {
        let &[n, c, h, w] = &self.shape[..] else { return None };
        // In NHWC, `pitch` is the distance between pixels. It exceeds `c` in a slice of the channels.
        let pitch =
            [3, 2, 0].into_iter().find(|&axis| self.shape[axis] > 1).map_or(c, |axis| self.strides[axis]);
        let mut strides =
            dense_strides(&[n, if channels_last { pitch.max(c) } else { c }, h, w], channels_last);
        if n > 1 {
            strides[0] = self.strides[0].max(strides[0]);
        }
        let same = self.with(self.shape.clone(), strides.clone()) == *self;
        (same && (self.offset * self.element_size()).is_multiple_of(16))
            .then(|| [strides[0], strides[1], strides[2], strides[3]])
    }
}

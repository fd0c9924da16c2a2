//! The elements of a constant, which may be worked out only when something reads them.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

/// The elements of a constant. Clones share them.
///
/// When a model is loaded and its packed weights are in the cache, only the graph's shapes are needed.
/// Deferred weights are then never read, which saves time and memory.
#[derive(Clone)]
pub struct Constant(Arc<Shared>);

/// The state that all clones of a [`Constant`] share.
struct Shared {
    len: usize,
    /// Unset until a deferred constant is first dereferenced.
    elements: OnceLock<Vec<f32>>,
    /// Computes the elements of a deferred constant. `None` if the elements were given from the start.
    make: Option<Box<dyn Fn() -> Vec<f32> + Send + Sync>>,
}

impl Constant {
    /// The `len` elements that `make` gives when they are first read.
    pub fn deferred(len: usize, make: impl Fn() -> Vec<f32> + Send + Sync + 'static) -> Self {
        Self(Arc::new(Shared { len, elements: OnceLock::new(), make: Some(Box::new(make)) }))
    }

    /// The number of elements. Asking for it does not compute deferred elements.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// Whether the constant was made by [`Self::deferred`], even if its elements have been computed since.
    pub fn is_deferred(&self) -> bool {
        self.0.make.is_some()
    }

    /// The elements. Unlike dereferencing, this does not keep deferred ones in memory.
    pub fn peek(&self) -> Cow<'_, [f32]> {
        self.0.elements.get().map_or_else(|| self.make().into(), Cow::from)
    }

    /// Computes the elements of a deferred constant afresh.
    fn make(&self) -> Vec<f32> {
        self.0.make.as_ref().expect("a constant has its elements or a way to them")()
    }
}

impl From<Vec<f32>> for Constant {
    fn from(elements: Vec<f32>) -> Self {
        Self(Arc::new(Shared { len: elements.len(), elements: elements.into(), make: None }))
    }
}

impl Deref for Constant {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        self.0.elements.get_or_init(|| self.make())
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_deferred() { write!(f, "{} deferred elements", self.len()) } else { self[..].fmt(f) }
    }
}

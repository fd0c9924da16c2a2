//! The trait that each task's answer implements: its JSON, its arrays, its files and its drawing.

use std::any::Any;

use report::{Result, error};
use serde_json::Value;
use vision::card::Size;
use vision::{Canvas, Region};

use crate::Array;

/// One model's answer for one picture. Only `json` must be implemented.
pub trait Answer: Any + Send + Sync {
    /// The answer as a JSON object. With `page`, it has more fields for the web page, such as colours.
    fn json(&self, page: bool) -> Value;

    /// The answer as plain arrays, for the Python and C clients.
    fn arrays(&self) -> Vec<Array<'_>> {
        Vec::new()
    }

    /// The content of the answer's output file that has this [`index`](crate::files::File::index).
    fn file(&self, index: usize) -> Result<Vec<u8>> {
        Err(error!(Usage, "the task writes no file {index}"))
    }

    /// Draws the answer on its picture, and with `legend` its key or caption.
    fn draw(&self, _canvas: &mut Canvas, _legend: bool) {}

    /// Why this answer is too degenerate to tell a wrong engine from a right one, such as "one class everywhere".
    fn degeneracy(&self) -> Option<&'static str> {
        None
    }

    /// The answer's single best class or text, with its score. `None` if the task has no such label.
    /// A detection's caption shows it, and a tracked object votes on it over its frames.
    fn label(&self) -> Option<(&str, f32)> {
        None
    }

    /// Maps the answer's coordinates from `region` to the `frame` that the region was cut from.
    /// Returns false if the answer has no coordinates that can be mapped.
    fn place(&mut self, _region: &Region, _frame: Size) -> bool {
        false
    }
}

impl dyn Answer {
    /// The answer, if it is an `A`.
    pub fn get<A: Answer>(&self) -> Option<&A> {
        (self as &dyn Any).downcast_ref()
    }

    /// The answer to change, if it is an `A`.
    pub fn get_mut<A: Answer>(&mut self) -> Option<&mut A> {
        (self as &mut dyn Any).downcast_mut()
    }

    /// Downcasts the answer to `A`, and panics for any other type. A task's code calls this on its own answers.
    pub fn downcast<A: Answer>(&self) -> &A {
        self.get().expect("a task is given answers of its own type")
    }
}

/// An earlier answer that is no longer needed. A decoder may take its memory, so that a stream allocates little.
pub type Spare<'a> = Option<&'a mut dyn Answer>;

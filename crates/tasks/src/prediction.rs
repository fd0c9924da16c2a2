//! One answer of any task.

use report::{Error, Result};
use serde_json::Value;
use vision::Picture;

use crate::decoding::AnyAnswer;
use crate::files::{File, OVERLAY};
use crate::{Array, Decoding, Floats, Interface, Task};

/// A model's answer for one input. Each task has a method that gives its own kind of answer.
pub struct Prediction {
    pub(crate) task: Task,
    pub(crate) decoding: Decoding,
    pub(crate) answer: Box<AnyAnswer>,
    pub(crate) fault: Option<Error>,
}

impl Prediction {
    /// One that is not filled yet.
    pub(crate) fn blank(interface: &Interface) -> Self {
        let decoding = interface.decoding.clone();
        Self { task: interface.task, answer: decoding.0.blank(), decoding, fault: None }
    }

    /// The name of the model's task.
    pub fn task(&self) -> &'static str {
        self.task.name
    }

    /// The answer as `jrun` prints it, less the names of the input, the model and the files.
    pub fn json(&self) -> Value {
        self.decoding.0.json(&*self.answer, false)
    }

    /// `picture`, which must be the one that was asked about, with the answer and its legend drawn on
    /// it. A task that draws nothing gives it back as it is.
    pub fn overlay(&self, picture: Picture) -> Picture {
        self.decoding.0.draw(&*self.answer, picture, true)
    }

    /// Why the answer should not be trusted: raw tensors may hold NaN, which other tasks refuse.
    pub fn fault(&self) -> Option<&Error> {
        self.fault.as_ref()
    }

    /// Whether it holds no object, or one class everywhere.
    #[doc(hidden)]
    pub fn holds_nothing(&self) -> bool {
        self.decoding.0.blindness(&*self.answer).is_some()
    }

    /// Whether it holds something that the model takes to be likelier there than not.
    #[doc(hidden)]
    pub fn is_sure_of_something(&self) -> bool {
        let classes: Vec<usize> =
            (0..self.decoding.0.recipe().map_or(0, |recipe| recipe.labels.len())).collect();
        !self.holds_nothing() && self.task.presence.is_some_and(|presence| presence(self, &classes) >= 0.5)
    }

    /// The answer, if it is an `A`.
    #[doc(hidden)]
    pub fn get<A: 'static>(&self) -> Option<&A> {
        self.answer.downcast_ref()
    }

    /// Its array with a number for each pixel, for Python and C.
    #[doc(hidden)]
    pub fn map(&self) -> Option<Array<'_>> {
        self.decoding.0.map(&*self.answer)
    }

    /// The numbers of that array, if the next answer's can be made in a client's memory.
    #[doc(hidden)]
    pub fn map_memory(&mut self) -> Option<&mut Floats> {
        self.decoding.0.map_memory(&mut *self.answer)
    }

    /// Its other numbers.
    #[doc(hidden)]
    pub fn arrays(&self) -> Vec<Array<'_>> {
        self.decoding.0.arrays(&*self.answer)
    }

    /// What the page shows: the answer's keys with a `legend`, and the drawing without one.
    #[doc(hidden)]
    pub fn view(&self, picture: Option<Picture>) -> (Value, Option<Picture>) {
        let mut json = self.decoding.0.json(&*self.answer, true);
        json["legend"] = serde_json::json!((self.task.rows)(&json));
        (json, picture.map(|picture| self.decoding.0.draw(&*self.answer, picture, false)))
    }

    /// The content of one of its files. Only the overlay needs the `picture`.
    #[doc(hidden)]
    pub fn file(&self, file: File, picture: Option<&Picture>) -> Result<Vec<u8>> {
        match picture.filter(|_| file.kind == OVERLAY) {
            Some(picture) => self.overlay(picture.clone()).png(),
            None => self.decoding.0.file(&*self.answer, file.index),
        }
    }
}

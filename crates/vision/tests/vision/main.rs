//! Cards, pictures, labels and masks, through the public interface.

mod answers;
mod cards;
mod fuzz;
mod labels;
mod models;
mod pictures;
mod support;

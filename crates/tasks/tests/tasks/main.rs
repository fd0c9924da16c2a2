//! Cards, pictures, labels and every task's answers, through the public interface.

mod answers;
mod cards;
mod detections;
mod export_folders;
mod families;
mod frames;
mod fuzz;
mod labels;
mod models;
mod overlays;
mod pictures;
mod points;
mod recognition;
mod text;

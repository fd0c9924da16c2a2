//! Pipeline files, stages and the check, on the CPU.

mod checks;

//! Runs the models that `jdeploy push` put on this board.
//!
//! ```no_run
//! use jrun::{Mask, Picture, Session};
//!
//! let mut session = Session::deployed("deeplabv3")?;
//! let frame = Picture::new(1280, 720, vec![0; 1280 * 720 * 3])?;
//! let mut mask = Mask::default();
//! session.segment(&frame, &mut mask)?;
//! for class in mask.shares(session.recipe()?) {
//!     println!("{} {:.1}%", class.label, 100.0 * class.share);
//! }
//! # Ok::<(), jrun::Error>(())
//! ```

mod answer;
mod batch;
mod board;
#[doc(hidden)]
pub mod cli;
mod commands;
mod interrupt;
mod output;
mod serve;
mod session;
mod stream;
mod subject;
mod watch;

pub use backend::{Kind as Backend, Precision};
pub use graph::Tensor;
pub use report::{Error, Kind as ErrorKind, Result};
pub use session::Session;
pub use vision::{Mask, Picture, Ranked, Recipe, Share};

/// Locks `mutex`, whose data stays sound even if a thread panicked while it held it.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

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
//!
//! The names that `docs/library.md` shows keep working in every later version.
//! The crate's default feature `cli` is the program `jrun`; a library needs none of that.

mod backend;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "streams")]
mod frames;
mod open;
mod session;
mod watch;

pub use backend::{Backend, Precision};
#[cfg(feature = "streams")]
pub use frames::SourceFrame;
pub use graph::Tensor;
pub use report::{Error, Kind as ErrorKind, Result};
pub use session::Session;
pub use tasks::Stages;
pub use tasks::classify::Ranked;
pub use tasks::depth::DepthMap;
pub use tasks::detect::{Detection, InstanceMask};
pub use tasks::segment::{Mask, Share};
pub use tasks::text::Text;
pub use tasks::{Prediction, Recipe};
pub use vision::{Colorimetry, Frame, Picture, PixelFormat, YuvMatrix};

//! Model cards, pictures, labels, masks and overlays: everything around the network.

pub mod card;
pub mod catalog;
mod classes;
pub mod geometry;
pub mod labels;
mod mask;
mod metadata;
mod model;
mod overlay;
mod picture;
mod preprocess;
mod shapes;

pub use card::{Card, Settings};
pub use classes::{Ranked, top};
pub use mask::{Mask, Share};
pub use model::{Model, Recipe, Spec};
pub use overlay::overlay;
pub use picture::Picture;
pub use preprocess::Input;
pub use shapes::{Output, Task};

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    use sha2::Digest;
    sha2::Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

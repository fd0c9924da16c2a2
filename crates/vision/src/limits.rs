//! The largest pictures that we take, and the errors for those that we do not.

use image::ImageError;
use report::{Error, Result, error};

/// The most pixels of a picture. GPU kernels index its bytes with 32-bit integers.
const MOST_PIXELS: usize = 1 << 28;

/// Fails if a decoded picture of this many `bytes` is too large.
pub(crate) fn admit(bytes: u64) -> Result<()> {
    image::Limits::default().reserve(bytes).map_err(unreadable)
}

/// The number of pixels of a picture of this size. Fails if it is zero or above [`MOST_PIXELS`].
pub(crate) fn checked_area(width: usize, height: usize) -> Result<usize> {
    match width.saturating_mul(height) {
        area @ 1..=MOST_PIXELS => Ok(area),
        0 => Err(error!(Input, "a picture of {width}x{height} has no pixels")),
        _ => Err(error!(Input, "the picture is {width}x{height}, and the limit is {MOST_PIXELS} pixels")
            .hint("scale it down first")),
    }
}

/// Rewords an error of the `image` crate for the user, with a hint.
pub(crate) fn unreadable(cause: ImageError) -> Error {
    match cause {
        ImageError::Limits(_) => {
            error!(Input, "it takes more than 512 MiB decoded").hint("scale it down first")
        }
        ImageError::Unsupported(_) => error!(Input, "{cause}").hint("save it as a plain PNG or JPEG"),
        _ => error!(Input, "it is damaged or cut short: {cause}").hint("copy it again"),
    }
}

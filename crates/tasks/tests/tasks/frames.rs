//! Borrowed frames, in each pixel format and with padded rows.

use vision::{Frame, Picture, PixelFormat};

use testkit::folder::refused;

#[test]
fn every_format_and_stride_gives_the_same_pixels() {
    let picture = Picture::new(2, 2, (1..=12).collect()).unwrap();
    for (format, order) in [
        (PixelFormat::Rgb, &[0, 1, 2][..]),
        (PixelFormat::Bgr, &[2, 1, 0]),
        (PixelFormat::Rgba, &[0, 1, 2, 0]),
        (PixelFormat::Bgra, &[2, 1, 0, 0]),
    ] {
        let row = |y: usize| {
            picture.pixels()[6 * y..][..6].chunks(3).flat_map(|pixel| order.iter().map(|&at| pixel[at]))
        };
        // The last row needs no padding.
        let bytes: Vec<u8> = row(0).chain([99; 5]).chain(row(1)).collect();
        assert_eq!(
            Frame::new(format, 2, 2, &bytes, 2 * order.len() + 5).unwrap().to_picture(),
            picture,
            "{format:?}"
        );
    }
    assert_eq!(
        Frame::new(PixelFormat::Gray, 1, 2, &[7, 0, 9], 2).unwrap().to_picture().pixels(),
        [7, 7, 7, 9, 9, 9]
    );
}

#[test]
fn nv12_is_limited_bt601() {
    // Black, white and the standard's red, with the last column's U and V on their own.
    let bytes = [16, 235, 81, 0, 128, 128, 90, 240];
    let picture = Frame::new(PixelFormat::Nv12, 3, 1, &bytes, 4).unwrap().to_picture();
    assert_eq!(picture.pixels(), [0, 0, 0, 255, 255, 255, 254, 0, 0]);
    assert_eq!(Frame::nv12(3, 1, &bytes[..3], 3, &bytes[4..], 4).unwrap().to_picture(), picture);
}

#[test]
fn a_buffer_that_does_not_fit_is_refused() {
    refused(Frame::new(PixelFormat::Rgb, 4, 2, &[0; 24], 4), "a row takes 12 bytes, but the stride is 4");
    refused(Frame::new(PixelFormat::Bgra, 4, 2, &[0; 24], 16), "take 32 bytes, but there are 24");
    refused(Frame::new(PixelFormat::Nv12, 4, 2, &[0; 8], 4), "but there are 0");
    refused(Frame::new(PixelFormat::Gray, 1, 3, &[0; 8], usize::MAX), "but there are 8");
    refused(Frame::new(PixelFormat::Gray, 0, 2, &[], 0), "has no pixels");
}

//! A depth map in colours, with its scale.

use vision::labels::Color;
use vision::{Canvas, Legend, blend};

use super::DepthMap;
use crate::Row;

/// The RGB stops of the colour scale, from the least depth to the greatest.
/// Brightness rises all the way, so the order shows in grey too.
const STOPS: [[f32; 3]; 5] = [
    [10.0, 5.0, 50.0],
    [90.0, 25.0, 130.0],
    [200.0, 55.0, 100.0],
    [250.0, 145.0, 45.0],
    [250.0, 250.0, 170.0],
];
/// The opacity of the colours, out of 255. Enough of the picture shows through to tell its objects apart.
const OPACITY: u8 = 225;

/// The colour at `level`, from 0 to 1.
pub fn color(level: f32) -> Color {
    let at = level.clamp(0.0, 1.0) * (STOPS.len() - 1) as f32;
    let low = STOPS[at as usize];
    let high = STOPS[at.ceil() as usize];
    let [red, green, blue] =
        [0, 1, 2].map(|channel| (low[channel] + (high[channel] - low[channel]) * at.fract()) as u8);
    [red, green, blue, OPACITY]
}

/// Colours the picture by `map`, from its least depth to its greatest. With `scale`, a labelled colour bar is added.
pub fn draw(canvas: &mut Canvas, map: &DepthMap, scale: bool) {
    let [min, max] = map.range();
    let palette: Vec<Color> = (0..=255_u8).map(|level| color(f32::from(level) / 255.0)).collect();
    let step = 255.0 / (max - min).max(f32::MIN_POSITIVE);
    let pixels = canvas.pixels_mut().iter_mut();
    for (pixel, value) in pixels.zip(map.values()).filter(|(_, value)| !value.is_nan()) {
        blend(pixel, palette[usize::from(((value - min) * step) as u8)]);
    }
    if scale {
        canvas.legend(Legend::Scale { color, ends: [min, max].map(|end| Row::figure(&end.into())) });
    }
}

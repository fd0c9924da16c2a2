//! Blends one colour into many pixels.

use crate::labels::Color;

/// The bytes that are blended in one step, which lets the compiler use vector instructions. They are 16 pixels.
const BLOCK: usize = 48;

/// A colour, laid out for a block of pixels. It gives the same levels as [`blend`](super::blend).
pub(super) struct Paint {
    levels: [u8; BLOCK],
    /// The weight of a pixel's own level, out of 255.
    transparency: u16,
    /// Each of `levels` times the opacity, plus the half that rounds the quotient.
    weighted: [u16; BLOCK],
}

impl Paint {
    pub fn new(color: Color) -> Self {
        let opacity = u16::from(color[3]);
        let levels: [u8; BLOCK] = std::array::from_fn(|at| color[at % 3]);
        let weighted = levels.map(|level| u16::from(level) * opacity + 127);
        Self { levels, transparency: 255 - opacity, weighted }
    }

    pub fn fill(&self, span: &mut [[u8; 3]]) {
        let (blocks, rest) = span.as_flattened_mut().as_chunks_mut::<BLOCK>();
        if self.transparency == 0 {
            blocks.fill(self.levels);
            rest.copy_from_slice(&self.levels[..rest.len()]);
        } else {
            blocks.iter_mut().for_each(|block| self.blend(block));
            self.blend(rest);
        }
    }

    #[inline(always)]
    fn blend(&self, levels: &mut [u8]) {
        for (level, weighted) in levels.iter_mut().zip(&self.weighted) {
            *level = ((u16::from(*level) * self.transparency + weighted) / 255) as u8;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::blend;

    #[test]
    fn a_span_of_any_length_gets_the_levels_of_single_pixels() {
        for opacity in 0..=255 {
            let color = [255, 3, 140, opacity];
            let length = 200 + usize::from(opacity) % 56;
            let mut span: Vec<[u8; 3]> = (0..length as u8).map(|at| [255 - at, at, at ^ 85]).collect();
            let mut expected = span.clone();
            expected.iter_mut().for_each(|pixel| blend(pixel, color));
            Paint::new(color).fill(&mut span);
            assert_eq!(span, expected);
        }
    }
}

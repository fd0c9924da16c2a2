//! Reads a line of text that is too long for the model's input in overlapping windows, so that it is not squeezed.
//!
//! A step is one position of the network's output along the line.
//! The windows start at whole steps, so that two of them see the same steps where they overlap.

use report::{Result, error};
use vision::Region;
use vision::card::Size;
use vision::region::Matrix;

use super::{Reader, Step, Text};
use crate::{Answer, InParts, Part, Query};

const MOST_WINDOWS: usize = 256;

impl Reader {
    /// For a line of this `size`: its length in steps, and the step at which each window starts.
    /// The windows are spread evenly, and the last ends with the line, since readers lose spaces next to padding.
    fn windows(&self, size: Size) -> Result<(usize, Vec<usize>)> {
        let input = self.recipe.input.size;
        // The line's length in widths of the input, once it is scaled to the input's height.
        let inputs = (size.width * input.height) as f64 / (size.height * input.width) as f64;
        let length = (inputs * self.steps as f64).round() as usize;
        let excess = length.saturating_sub(self.steps);
        // Neighbouring windows share 2/5 of their steps, so a character that one cuts at its end is whole in the other.
        let gaps = excess.div_ceil(self.steps - 2 * self.steps / 5);
        if gaps >= MOST_WINDOWS {
            return Err(error!(
                Input,
                "a line of {size} takes {} windows, and the limit is {MOST_WINDOWS}",
                gaps + 1
            )
            .hint("cut it into shorter lines"));
        }
        Ok((length, (0..=gaps).map(|index| index * excess / gaps.max(1)).collect()))
    }
}

/// The step at which to switch from the window `before` to the window `after`, which cover the same stretch of a line.
/// It is where both agree for longest on either side, so that no character is lost or doubled.
/// Only the middle half of the stretch is searched.
fn seam(before: &[Step], after: &[Step]) -> usize {
    let agree = |at: &usize| before[*at].class == after[*at].class;
    let reach =
        |at: usize| (0..at).rev().take_while(agree).count().min((at..after.len()).take_while(agree).count());
    let middle = after.len() / 2;
    let places = after.len() / 4..=after.len() - after.len() / 4;
    places.max_by_key(|&at| (reach(at), std::cmp::Reverse(at.abs_diff(middle)))).unwrap_or(middle)
}

impl InParts for Reader {
    fn split(&self, size: Size) -> Result<Vec<Option<Region>>> {
        let (length, starts) = self.windows(size)?;
        if starts.len() == 1 {
            return Ok(vec![None]);
        }
        let input = self.recipe.input.size;
        let step = size.width as f64 / length as f64;
        let scale = [step * self.steps as f64 / input.width as f64, size.height as f64 / input.height as f64];
        let window = |start: usize| {
            Some(Region { size: input, matrix: Matrix::scaling(scale, [start as f64 * step, 0.0]) })
        };
        Ok(starts.into_iter().map(window).collect())
    }

    fn join(&self, parts: Vec<Part>, query: Query) -> Result<Box<dyn Answer>> {
        let mut line: Vec<Step> = Vec::new();
        for (part, start) in parts.into_iter().zip(self.windows(query.size)?.1) {
            let window = &part.answer.downcast::<Text>().steps;
            let seam = seam(&line[start..], &window[..line.len() - start]);
            line.truncate(start + seam);
            line.extend(&window[seam..]);
        }
        Ok(self.text(line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seam_avoids_a_character_that_the_windows_place_differently() {
        let steps = |text: &str| {
            Vec::from_iter(text.bytes().map(|class| Step { class: class.into(), probability: 1.0 }))
        };
        // In the middle, the first window has given the `c` and the second is yet to.
        assert_eq!(seam(&steps("-a-b-c--d-e?"), &steps("?a-b--c-d-e-")), 9);
    }
}

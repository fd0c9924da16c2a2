//! A line that is too long for the input is read at its own width, in overlapping windows.
//!
//! The windows start at whole steps, so that two of them see the same steps where they overlap.

use report::{Result, error};
use vision::Region;
use vision::card::Size;
use vision::region::Matrix;

use super::{Reader, Step, Text};
use crate::{Answer, InParts, Part, Query};

const MOST_WINDOWS: usize = 256;

impl Reader {
    /// The steps that two windows share. A character near a window's end is cut, and the other window reads it.
    fn shared_steps(&self) -> usize {
        2 * self.steps / 5
    }
}

/// Where to change from the steps `before` to the steps `after`, which cover the same stretch of a line.
/// That is where both agree the furthest to either side, so no character is lost or doubled.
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
        let input = self.recipe.input.size;
        let scale = size.height as f64 / input.height as f64;
        let width = size.width as f64 / scale;
        let excess = width - input.width as f64;
        if excess < 1.0 {
            return Ok(vec![None]);
        }
        let hop = (self.steps - self.shared_steps()) as f64 * input.width as f64 / self.steps as f64;
        let count = (excess / hop).ceil() as usize + 1;
        if count > MOST_WINDOWS {
            return Err(error!(
                Input,
                "a line of {size} takes {count} windows, and the limit is {MOST_WINDOWS}"
            )
            .hint("cut it into shorter lines"));
        }
        let window = |index: usize| {
            let start = index as f64 * hop;
            let size = Size { width: ((width - start).round() as usize).clamp(1, input.width), ..input };
            Some(Region { size, matrix: Matrix::scaling([scale; 2], [start * scale, 0.0]) })
        };
        Ok((0..count).map(window).collect())
    }

    fn join(&self, parts: Vec<Part>, _: Query) -> Result<Box<dyn Answer>> {
        let mut line: Vec<Step> = Vec::new();
        for part in parts {
            let window = &part.answer.own::<Text>().steps;
            let shared = self.shared_steps().min(line.len());
            let start = line.len() - shared;
            let seam = seam(&line[start..], &window[..shared]);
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

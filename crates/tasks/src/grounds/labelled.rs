//! Chooses a model's preprocessing by scoring each possible one on the user's own labelled pictures.

use std::path::Path;

use report::Result;
use vision::Picture;

use super::recipes::Candidate;
use super::runner::Runner;
use crate::Interface;
use crate::folder::{self, PictureFile};
use crate::parameters::Parameters;
use crate::truth::Known;

/// The least and the most pictures in each of the two disjoint samples.
const SAMPLE: [usize; 2] = [8, 32];
/// One preprocessing is clearly better than another if its score is higher by this share.
const CLEAR_LEAD: f64 = 0.1;

/// Pictures whose answers are known.
#[derive(Clone, Copy)]
pub struct Labelled<'a> {
    /// The pictures.
    pub pictures: &'a [Known],
    /// The pictures' right answers, as `--truth` takes them.
    pub truth: &'a Path,
}

impl Labelled<'_> {
    /// The picture at `path` or, if that is a folder, the pictures in it and its subfolders.
    pub fn pictures_at(path: &Path) -> Result<Vec<Known>> {
        let (files, problems) = folder::expand(&[path.to_owned()], true);
        if let Some(problem) = problems.into_iter().next() {
            return Err(problem);
        }
        let known = |PictureFile { path, relative }| Known {
            path,
            output_name: relative.with_extension(""),
            relative,
            output_folder: None,
        };
        Ok(files.into_iter().map(known).collect())
    }

    /// The one of the preprocessing `candidates` that scores clearly best.
    /// It must win on two disjoint samples, so that luck cannot decide.
    /// `None` if no candidate does, or if there are too few pictures.
    pub(super) fn winner<'c>(
        &self,
        runner: &mut Runner,
        interface: &Interface,
        candidates: &'c [Candidate],
    ) -> Result<Option<&'c Candidate>> {
        let [least, most] = SAMPLE;
        if self.pictures.len() < 2 * least {
            return Ok(None);
        }
        let step = self.pictures.len().div_ceil(most).max(2);
        let mut winners = Vec::new();
        for first in [0, step / 2] {
            let sample: Vec<usize> = (first..self.pictures.len()).step_by(step).collect();
            let mut merits = Vec::new();
            for (index, candidate) in candidates.iter().enumerate() {
                merits.push((index, self.merit(runner, interface, candidate, &sample)?));
            }
            merits.sort_by(|a, b| b.1.total_cmp(&a.1));
            match merits[..] {
                [(index, best), (_, next), ..] if best > next * (1.0 + CLEAR_LEAD) => winners.push(index),
                _ => return Ok(None),
            }
        }
        Ok((winners[0] == winners[1]).then(|| &candidates[winners[0]]))
    }

    /// The task's headline metric for `candidate` on the pictures of `sample`, inverted if lower is better.
    fn merit(
        &self,
        runner: &mut Runner,
        interface: &Interface,
        candidate: &Candidate,
        sample: &[usize],
    ) -> Result<f64> {
        let parameters = Parameters::for_scoring();
        let scorer = interface.scorer(self.truth, self.pictures, &parameters)?;
        for &index in sample {
            let (picture, _) = Picture::open(&self.pictures[index].path, true)?;
            candidate.input.admit(&picture.frame())?;
            // Pixels of the wrong scale can overflow.
            let Ok(answer) = runner.answer(interface, &candidate.input, &picture, &parameters) else {
                return Ok(0.0);
            };
            scorer.add(index, answer.answer())?;
        }
        let headline = scorer.headline()?;
        let merit = if headline.higher_is_better { headline.value } else { 1.0 / headline.value };
        // A sample that holds nothing to score gives NaN, which `max` turns into 0.
        Ok(merit.max(0.0))
    }
}

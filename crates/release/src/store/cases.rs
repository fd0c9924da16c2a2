//! A release's checks, read back from its files.

use graph::{Tensor, npy};
use pipeline::check::Case;
use report::Result;
use tasks::Sample;
use vision::Picture;

use super::Release;
use crate::manifest::{CheckFiles, StageFiles};

impl Release {
    /// Reads the release's .npy `file`, after checking it against the manifest.
    fn tensor(&self, file: &str) -> Result<Tensor> {
        self.check(file).and_then(|()| npy::read(&self.path(file)))
    }

    /// Reads the tensors in the files `name(0)`, `name(1)` and so on, for as long as the release has them.
    fn tensors(&self, name: impl Fn(usize) -> String) -> Result<Vec<Tensor>> {
        self.manifest.series(name).iter().map(|file| self.tensor(file)).collect()
    }

    /// Reads the check's input number `index`: a picture, or else a tensor for each of the network's inputs.
    fn sample(&self, index: usize) -> Result<Sample> {
        let Some(picture) = self.manifest.check_picture(index) else {
            return self.tensors(|input| CheckFiles(index).input(input)).map(Sample::Tensors);
        };
        self.check(&picture)?;
        Ok(Sample::Picture(Picture::open(&self.path(&picture), false)?.0))
    }

    /// The pictures or tensors that it is checked on.
    pub fn samples(&self) -> Result<Vec<Sample>> {
        (0..self.manifest.checks).map(|index| self.sample(index)).collect()
    }

    /// Each input of the check of the stage number `stage`, with the outputs that the host got for it.
    /// An unchecked release has no such outputs.
    pub fn cases(&self, stage: usize) -> Result<Vec<Case>> {
        let files = StageFiles(stage);
        let case = |(index, &input)| {
            let scores = Some(files.scores(index)).filter(|name| self.manifest.files.contains_key(name));
            Ok(Case {
                input,
                outputs: self.tensors(|output| files.expected(index, output))?,
                scores: scores.map(|name| self.tensor(&name)).transpose()?,
            })
        };
        self.manifest.stages()[stage].cases.iter().enumerate().map(case).collect()
    }
}

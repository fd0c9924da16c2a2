//! A [`Decoder`] with its answer's type erased, so that one pipeline serves every task.

use std::any::Any;
use std::path::Path;
use std::sync::Arc;

use engine::accelerator::{AfterBuffers, KernelSource};
use graph::Tensor;
use report::Result;
use serde_json::Value;
use vision::{Picture, Settings};

use crate::check::Agreement;
use crate::files::{Report, ReportKind};
use crate::parameters::Parameters;
use crate::truth::{Known, Scorer};
use crate::{Array, Comparison, Decoder, Floats, Follow, GpuDecoder, Query, Receive, Recipe, TrackNumbers};

/// An answer of any task.
pub(crate) type AnyAnswer = dyn Any + Send + Sync;

/// [`Decoder`] and [`GpuDecoder`], for any answer.
pub(crate) trait AnyDecoder: Send + Sync {
    fn blank(&self) -> Box<AnyAnswer>;
    fn decode(&self, outputs: Vec<Tensor>, query: Query, answer: &mut AnyAnswer) -> Result<()>;
    fn json(&self, answer: &AnyAnswer, page: bool) -> Value;
    fn map<'a>(&self, answer: &'a AnyAnswer) -> Option<Array<'a>>;
    fn map_memory<'a>(&self, answer: &'a mut AnyAnswer) -> Option<&'a mut Floats>;
    fn arrays<'a>(&self, answer: &'a AnyAnswer) -> Vec<Array<'a>>;
    fn outputs(&self) -> usize;
    fn recipe(&self) -> Option<&Recipe>;
    fn summary(&self) -> Option<String>;
    fn settings(&self) -> Settings;
    fn admit(&self, parameters: &Parameters) -> Result<()>;
    fn follower(&self, parameters: &Parameters, numbers: TrackNumbers) -> Option<Follow<AnyAnswer>>;
    fn kernels(&self) -> Vec<KernelSource>;
    fn buffers(&self, query: Query) -> Result<AfterBuffers>;
    fn receive(&self, query: Query, result: Receive, answer: &mut AnyAnswer) -> Result<()>;
    fn keeps_order(&self) -> bool;
    fn parameters_for_check(&self, outputs: &[Tensor]) -> Parameters;
    fn compare(&self, answers: Comparison<AnyAnswer>, agreement: &mut Agreement) -> Result<bool>;
    fn report(
        &self,
        kind: ReportKind,
        path: &Path,
        pictures: &[Known],
        truth: Option<&Path>,
    ) -> Result<Box<dyn Report>>;
    fn blindness(&self, answer: &AnyAnswer) -> Option<&'static str>;
    fn file(&self, answer: &AnyAnswer, index: usize) -> Result<Vec<u8>>;
    fn draw(&self, answer: &AnyAnswer, picture: Picture, legend: bool) -> Picture;
    fn scorer(&self, path: &Path, pictures: &[Known], parameters: &Parameters) -> Result<Box<dyn Scorer>>;
}

const OWN: &str = "a decoder is given answers of its own type";
const HAS_KERNELS: &str = "only a decoder that has kernels is asked about them";

fn own<A: 'static>(answer: &AnyAnswer) -> &A {
    answer.downcast_ref().expect(OWN)
}

impl<D: Decoder> AnyDecoder for D {
    fn blank(&self) -> Box<AnyAnswer> {
        Box::<D::Answer>::default()
    }

    fn decode(&self, outputs: Vec<Tensor>, query: Query, answer: &mut AnyAnswer) -> Result<()> {
        Decoder::decode(self, outputs, query, answer.downcast_mut().expect(OWN))
    }

    fn json(&self, answer: &AnyAnswer, page: bool) -> Value {
        Decoder::json(self, own(answer), page)
    }

    fn map<'a>(&self, answer: &'a AnyAnswer) -> Option<Array<'a>> {
        Decoder::map(self, own(answer))
    }

    fn map_memory<'a>(&self, answer: &'a mut AnyAnswer) -> Option<&'a mut Floats> {
        Decoder::map_memory(self, answer.downcast_mut().expect(OWN))
    }

    fn arrays<'a>(&self, answer: &'a AnyAnswer) -> Vec<Array<'a>> {
        Decoder::arrays(self, own(answer))
    }

    fn outputs(&self) -> usize {
        Decoder::outputs(self)
    }

    fn recipe(&self) -> Option<&Recipe> {
        Decoder::recipe(self)
    }

    fn summary(&self) -> Option<String> {
        Decoder::summary(self)
    }

    fn settings(&self) -> Settings {
        Decoder::settings(self)
    }

    fn admit(&self, parameters: &Parameters) -> Result<()> {
        Decoder::admit(self, parameters)
    }

    fn follower(&self, parameters: &Parameters, numbers: TrackNumbers) -> Option<Follow<AnyAnswer>> {
        let mut follow = Decoder::follower(self, parameters, numbers)?;
        Some(Box::new(move |moment, answer| follow(moment, answer.downcast_mut().expect(OWN))))
    }

    fn kernels(&self) -> Vec<KernelSource> {
        self.on_gpu().map(GpuDecoder::kernels).unwrap_or_default()
    }

    fn buffers(&self, query: Query) -> Result<AfterBuffers> {
        self.on_gpu().expect(HAS_KERNELS).buffers(query)
    }

    fn receive(&self, query: Query, result: Receive, answer: &mut AnyAnswer) -> Result<()> {
        self.on_gpu().expect(HAS_KERNELS).receive(query, result, answer.downcast_mut().expect(OWN))
    }

    fn keeps_order(&self) -> bool {
        Decoder::keeps_order(self)
    }

    fn parameters_for_check(&self, outputs: &[Tensor]) -> Parameters {
        Decoder::parameters_for_check(self, outputs)
    }

    fn compare(&self, answers: Comparison<AnyAnswer>, agreement: &mut Agreement) -> Result<bool> {
        let Comparison { actual, expected, outputs, query, limits } = answers;
        Decoder::compare(
            self,
            Comparison { actual: own(actual), expected: own(expected), outputs, query, limits },
            agreement,
        )
    }

    fn report(
        &self,
        kind: ReportKind,
        path: &Path,
        pictures: &[Known],
        truth: Option<&Path>,
    ) -> Result<Box<dyn Report>> {
        Decoder::report(self, kind, path, pictures, truth)
    }

    fn blindness(&self, answer: &AnyAnswer) -> Option<&'static str> {
        Decoder::blindness(self, own(answer))
    }

    fn file(&self, answer: &AnyAnswer, index: usize) -> Result<Vec<u8>> {
        Decoder::file(self, own(answer), index)
    }

    fn draw(&self, answer: &AnyAnswer, picture: Picture, legend: bool) -> Picture {
        Decoder::draw(self, own(answer), picture, legend)
    }

    fn scorer(&self, path: &Path, pictures: &[Known], parameters: &Parameters) -> Result<Box<dyn Scorer>> {
        Decoder::scorer(self, path, pictures, parameters)
    }
}

/// A model's decoder, whatever its task.
#[derive(Clone)]
pub struct Decoding(pub(crate) Arc<dyn AnyDecoder>);

impl Decoding {
    /// Decoding by `decoder`.
    pub fn by(decoder: impl Decoder) -> Self {
        Self(Arc::new(decoder))
    }
}

//! Finds a ground, that is evidence, for each setting that changes an answer.
//! The user states the setting, the graph shows it, or a trial on photos does.
//!
//! Reading a model always gives an [`Interface`], with the likeliest value for whatever has no ground, and
//! lists those settings in [`Interface::open`]. That is enough to describe or to time a model. Whatever
//! gives answers reads it through [`Grounds`], which settles them or stops.

mod class_sets;
mod dialogue;
mod labelled;
mod photos;
mod question;
mod recipes;
mod runner;

use graph::Graph;
use report::{Note, Result, error};
use vision::{Origin, Settings, Spec};

use crate::evidence::{PictureInput, built_in_normalisation};
use crate::{Interface, Model, Task, Translated};
use class_sets::Photo;
use dialogue::{ask, preview};
pub use labelled::Labelled;
pub use question::{Choice, Question, Subject, refusal};
use recipes::{CONCEIVABLE, FirstLayer, TRAINED};
use runner::Runner;

/// The built-in photos: a cat, a cup of coffee, a cameraman and an astronaut.
pub fn built_in_photos() -> impl Iterator<Item = vision::Picture> {
    Photo::ALL.into_iter().map(Photo::picture)
}

/// How to find grounds for a model's settings.
#[derive(Clone, Copy, Default)]
pub struct Grounds<'a> {
    /// The task of the command that was typed, which states it for a model that could do that task.
    pub wanted: Option<Task>,
    /// The user's own pictures with their answers.
    pub labelled: Option<Labelled<'a>>,
    /// Whether a setting with no ground stays open. Otherwise a terminal is asked, and a script is stopped.
    pub leaves_open: bool,
    /// Whether a model that gives raw tensors will be given tensors too, and so needs no pixel values.
    pub gives_tensors: bool,
}

impl Grounds<'_> {
    /// Reads the model of `spec` with `translate`. What is shown or answered on the way is added to `spec`.
    pub fn read(
        &self,
        spec: &mut Spec,
        translate: impl FnMut(&mut Spec) -> Result<Translated>,
    ) -> Result<Model> {
        let Translated { network, mut notes, questions } = self.translate_with_head(spec, translate)?;
        let mut runner = network.graph().map(Runner::new);
        // The trial's findings are reused until the user or the labelled pictures settle another setting.
        let mut trial = None;
        let interface = loop {
            let mut interface_notes = Vec::new();
            let mut interface = Interface::new(spec, &network, self.wanted, &mut interface_notes)?;
            if self.gives_tensors && interface.task.takes_tensors && interface.is_open(Subject::Pixels) {
                break Interface::for_tensors(&network);
            }
            if let (false, Some(runner)) = (self.leaves_open, &runner) {
                refuse_double_normalisation(spec, &interface, runner.graph)?;
            }
            let findings = trial.get_or_insert_with(|| photos::trial(spec, &interface, runner.as_mut()));
            if findings.settings != Settings::default() {
                spec.add(Origin::Trial, std::mem::take(&mut findings.settings));
                notes.extend(findings.note.take().map(Note::new));
                continue;
            }
            if let (Some(labelled), Some(runner), Some(candidates)) =
                (self.labelled, &mut runner, &findings.pixels)
                && interface.open.is_empty()
                && let Some(winner) = labelled.winner(runner, &interface, candidates)?
            {
                notes.push(Note::new(format!(
                    "`{}` scores clearly best on your labelled pictures",
                    winner.choice.flags
                )));
                spec.add(Origin::Trial, winner.choice.settings.clone());
                trial = None;
                continue;
            }
            if findings.pixels.is_none()
                && let Some(shown) = runner.as_mut().and_then(|runner| photos::decoding(&interface, runner))
            {
                notes.push(Note::new(format!(
                    "its outputs for the built-in photos show `{}`",
                    shown.as_flags()
                )));
                spec.add(Origin::Trial, shown);
                continue;
            }
            interface.open.extend(findings.question(spec));
            if interface.open.is_empty() || self.leaves_open {
                interface.open.splice(0..0, questions);
                notes.extend(interface_notes);
                break interface;
            }
            let mut preview =
                |choice: &Choice| preview(spec, &network, self.wanted, choice, runner.as_mut()?);
            let answer = ask(spec, &interface.open, &mut preview)?;
            spec.add(Origin::Card, answer);
            trial = None;
        };
        Ok(Model { network, interface, notes })
    }

    /// Translates the model, and again after each answer that chooses a detector's family or head.
    fn translate_with_head(
        &self,
        spec: &mut Spec,
        mut translate: impl FnMut(&mut Spec) -> Result<Translated>,
    ) -> Result<Translated> {
        loop {
            let mut attempt = spec.clone();
            let translated = translate(&mut attempt)?;
            if translated.questions.is_empty() || self.leaves_open {
                *spec = attempt;
                return Ok(translated);
            }
            let answer = ask(spec, &translated.questions, &mut |_| None)?;
            spec.add(Origin::Card, answer);
        }
    }
}

/// Fails if the stated pixel values normalise a picture that the graph then normalises again.
fn refuse_double_normalisation(spec: &Spec, interface: &Interface, graph: &Graph) -> Result<()> {
    let origin = spec.origin_of_pixels().filter(|&origin| origin < Origin::Graph);
    let (Some(origin), Some(recipe), Some(built_in)) =
        (origin, &interface.recipe, built_in_normalisation(graph))
    else {
        return Ok(());
    };
    let plain = Settings { preset: Some(built_in.takes), ..Settings::default() };
    let expected =
        PictureInput::new(&plain.clone().over(spec.settings.clone()), &interface.inputs[..1])?.preprocess;
    let is_shifted_twice = built_in.subtracts_a_mean && recipe.input.mean.iter().any(|&mean| mean != 0.0);
    // Some models were really trained with two divisions, and their first layer shows that.
    let is_scaled_twice = || {
        recipe.input.std != expected.std
            && FirstLayer::of(graph).is_some_and(|mut layer| {
                !layer.gives(CONCEIVABLE, &recipe.input) && layer.gives(TRAINED, &expected)
            })
    };
    if is_shifted_twice || is_scaled_twice() {
        return Err(error!(
            Usage,
            "the model normalises its own input, so the pixel values from {origin} would be normalised twice"
        )
        .hint(format!("use `{}`", plain.as_flags())));
    }
    Ok(())
}

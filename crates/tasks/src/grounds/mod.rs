//! Makes sure that each setting that changes an answer has a ground, which is evidence that it is right.
//!
//! A setting has a ground if the user states it, if the graph shows it, or if a trial shows it.
//! A trial runs the model on the host's CPU, on built-in photos or on the user's labelled pictures.
//!
//! Reading a model always gives an [`Interface`], with the likeliest value for each setting that has no ground.
//! Such settings are open, and [`Interface::open`] lists them. That is enough to describe or to time a model.
//! A command that gives answers reads the model through [`Grounds`], which settles the open settings or fails.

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

/// The options for reading a model while finding evidence for each of its settings.
#[derive(Clone, Copy, Default)]
pub struct Grounds<'a> {
    /// The task of the command that the user typed. If the model could do that task, this counts as stating it.
    pub wanted: Option<Task>,
    /// The user's own pictures with their answers.
    pub labelled: Option<Labelled<'a>>,
    /// Whether a setting with no evidence may stay undecided.
    /// Otherwise the user is asked about it or, with no terminal, reading fails.
    pub leaves_open: bool,
    /// Whether the caller will feed tensors to a model of the `raw` task, which then needs no pixel values.
    pub gives_tensors: bool,
}

impl Grounds<'_> {
    /// Reads the model of `spec` with `translate`, and settles its undecided settings one after another.
    /// It tries the built-in photos, then the user's labelled pictures, and then asks the user.
    /// Each setting that is found is added to `spec`.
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
            if !self.leaves_open
                && let Some(runner) = &runner
            {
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

    /// Translates the model. If a detector's architecture or output is in doubt, asks the user and translates again.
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
    // Origins are ordered by precedence. Those before `Graph` are the ones where something states the values.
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
    // Some models really were trained with two divisions. The scale of the first layer's output tells them apart.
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

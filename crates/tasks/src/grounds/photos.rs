//! The trial: runs a model on the built-in photos to find out its classes, its kind of scores and its pixel values.

use vision::card::{Listing, Scores};
use vision::{Origin, Preprocess, Settings, Spec};

use super::class_sets::{ClassSet, Photo};
use super::recipes::{self, CONCEIVABLE, Candidate, FirstLayer, TRAINED};
use super::runner::Runner;
use super::{Question, Subject};
use crate::check::Tolerance;
use crate::parameters::Parameters;
use crate::{Interface, Output, Recipe};

/// A photo's content is found if the answer holds it with at least this certainty.
const FOUND: f32 = 0.3;
/// One preprocessing is clearly better than another if its mean certainty is higher by this much.
/// The right mean and a similar one differ by less on the classifiers that we have measured, and either may win.
const CLEAR_LEAD: f32 = 0.2;
/// A score below this must be a logit, since no probability or class ID is so low.
const SURELY_A_LOGIT: f32 = -1.0;

/// What a trial has shown.
#[derive(Default)]
pub struct Findings {
    /// The settings that the photos have decided.
    pub settings: Settings,
    /// A sentence for the user on how the trial found those settings.
    pub note: Option<String>,
    /// If nothing decides the pixel values: the preprocessings that remain possible, the likeliest first.
    pub pixels: Option<Vec<Candidate>>,
}

impl Findings {
    /// The question that asks the user to choose among the remaining pixel values. `None` if those are decided.
    pub fn question(&self, spec: &Spec) -> Option<Question> {
        let doubt = match spec.origin_of_pixels() {
            Some(_) => "the model does not take the pixel values that are usual for its family",
            None => "nothing shows which pixel values the model takes",
        };
        let choices = self.pixels.as_ref()?.iter().map(|candidate| candidate.choice.clone()).collect();
        Some(Question { subject: Subject::Pixels, doubt: doubt.into(), choices })
    }
}

/// Tries out the model of `spec`, which `interface` reads with the settings known so far.
/// A model that only TensorRT can run has no `runner`.
pub fn trial(spec: &Spec, interface: &Interface, runner: Option<&mut Runner>) -> Findings {
    let run = |recipe: &Recipe| Trial { spec, interface, current: &recipe.input, runner }.run();
    interface.recipe.as_ref().map(run).unwrap_or_default()
}

/// The task's own decoding settings, such as a text reader's blank, if the outputs for the photos show them.
/// `None` also if any other setting is still undecided.
pub fn decoding(interface: &Interface, runner: &mut Runner) -> Option<Settings> {
    let [Question { subject: Subject::Decoding, .. }] = interface.open[..] else { return None };
    let input = &interface.recipe.as_ref()?.input;
    let outputs = Photo::ALL.map(|photo| runner.outputs(input, &input.in_own_units(photo.picture())).ok());
    (interface.task.trial)(&*interface.decoder, &outputs.into_iter().collect::<Option<Vec<_>>>()?)
}

/// One trial of a model on the built-in photos.
struct Trial<'a, 'b> {
    spec: &'a Spec,
    interface: &'a Interface,
    /// The preprocessing that the settings give so far.
    current: &'a Preprocess,
    runner: Option<&'a mut Runner<'b>>,
}

impl Trial<'_, '_> {
    /// Runs the trial.
    /// If the pixel values are known, it only looks for the model's classes and its kind of scores.
    /// Otherwise it narrows down the preprocessings by the scale of the first layer's output, and then by the photos.
    fn run(mut self) -> Findings {
        let origin = self.spec.origin_of_pixels();
        // The first layer is consulted only if the pixel values are unknown, or are just usual for the architecture.
        let mut first_layer = match (origin, &self.runner) {
            (None | Some(Origin::Usual), Some(runner)) => FirstLayer::of(runner.graph),
            _ => None,
        };
        let mut suits =
            |range, input: &Preprocess| first_layer.as_mut().is_none_or(|layer| layer.gives(range, input));
        let is_unnamed = self.spec.settings.labels.is_none();
        let has_known_pixels = origin.is_some() && suits(CONCEIVABLE, self.current);
        let mut findings = Findings::default();

        let has_something_to_find = !has_known_pixels || is_unnamed || !self.interface.open.is_empty();
        let set = if has_something_to_find { self.class_set() } else { None };
        if has_known_pixels
            && let Some(set) = set.as_ref().filter(|set| self.certainty(set, self.current).is_some())
        {
            findings.settings = self.classes_of(set);
            return findings;
        }
        // Known pixel values are kept, with one exception: those that are just usual for the architecture,
        // if they have found nothing in the photos. Other values are then tried, and may prove to be the right ones.
        if has_known_pixels && (origin != Some(Origin::Usual) || set.is_none()) {
            findings.settings.scores = self.scores_by_range();
            return findings;
        }

        let mut candidates = recipes::candidates(self.spec, self.interface, self.current);
        let suited: Vec<Candidate> =
            candidates.iter().filter(|candidate| suits(TRAINED, &candidate.input)).cloned().collect();
        // If the first layer suits no candidate, it rules none out.
        let is_contradicted = !has_known_pixels && !suited.is_empty();
        if !suited.is_empty() {
            candidates = suited;
        }
        match set {
            Some(set) if self.compare(&set, &candidates, &mut findings) => {}
            _ if origin.is_none() || is_contradicted => findings.pixels = Some(candidates),
            _ => {}
        }
        findings
    }

    /// The public dataset that has as many classes as the model. `None` if there is none, or the task has no classes.
    fn class_set(&self) -> Option<ClassSet> {
        self.interface.task.presence?;
        ClassSet::of_size(self.interface.recipe.as_ref()?.labels.len())
    }

    /// How surely the model finds what the photos hold with the preprocessing `input`, on average.
    /// `None` unless it finds two different things.
    fn certainty(&mut self, set: &ClassSet, input: &Preprocess) -> Option<f32> {
        let presence = self.interface.task.presence?;
        let parameters =
            self.interface.task.measure.map_or_else(Parameters::default, |measure| (measure.parameters)());
        let mut total = 0.0;
        let mut found: Vec<&[usize]> = Vec::new();
        for (index, (photo, classes)) in set.known.iter().enumerate() {
            // If the first two photos gave nothing, the third cannot make it two things.
            if index == 2 && found.is_empty() {
                return None;
            }
            let answer =
                self.runner.as_mut()?.answer(self.interface, input, &photo.picture(), &parameters).ok()?;
            let certainty = presence(answer.answer(), classes);
            total += certainty;
            if certainty >= FOUND && !found.contains(&&classes[..]) {
                found.push(classes);
            }
        }
        (found.len() >= 2).then_some(total / set.known.len() as f32)
    }

    /// Tries each preprocessing in `candidates` on the photos of `set`, and returns whether any finds what they show.
    /// If so, `findings` gets the set's labels, and either the winning preprocessing or those that remain possible.
    /// Where several are about equally good, the convention of the model's framework decides.
    fn compare(&mut self, set: &ClassSet, candidates: &[Candidate], findings: &mut Findings) -> bool {
        let mut finders: Vec<(&Candidate, f32)> = candidates
            .iter()
            .filter_map(|candidate| Some((candidate, self.certainty(set, &candidate.input)?)))
            .collect();
        let Some(best) = finders.iter().map(|(_, certainty)| *certainty).reduce(f32::max) else {
            return false;
        };
        finders.retain(|(_, certainty)| best - certainty < CLEAR_LEAD);
        findings.settings = self.classes_of(set);

        let graph = self.runner.as_ref().map(|runner| runner.graph);
        let convention =
            graph.and_then(|graph| recipes::convention(self.spec, graph, self.interface.task, self.current));
        let conventional = convention.and_then(|(preset, kind)| {
            let plain = Settings { preset: Some(preset), ..Settings::default() };
            let (candidate, _) = finders.iter().find(|(candidate, _)| candidate.choice.settings == plain)?;
            Some((*candidate, format!("is the convention of {kind}")))
        });
        let winner = match finders[..] {
            [(only, _)] => Some((only, "does that clearly better than any other".to_owned())),
            _ => conventional,
        };
        match winner {
            Some((Candidate { choice, .. }, why)) => {
                findings.settings = choice.settings.clone().over(std::mem::take(&mut findings.settings));
                findings.note = Some(format!(
                    "`{}` finds {}'s classes in the built-in photos, and {why}",
                    choice.flags, set.name
                ));
            }
            None => {
                findings.pixels = Some(finders.into_iter().map(|(candidate, _)| candidate.clone()).collect())
            }
        }
        true
    }

    /// The settings for a model that has been shown to give the classes of `set`.
    /// They are the set's labels and, where still undecided, the task and that the scores are logits for a softmax.
    fn classes_of(&self, set: &ClassSet) -> Settings {
        Settings {
            task: self.interface.is_open(Subject::Task).then(|| self.interface.task.name.to_owned()),
            scores: self.interface.is_open(Subject::Scores).then_some(Scores::Logits),
            labels: Some(Listing::Inline(set.labels.clone())),
            ..Settings::default()
        }
    }

    /// Returns `Logits` if the kind of the model's scores is undecided, and their range on the photos shows logits.
    /// It cannot tell that for a classifier of several classes.
    fn scores_by_range(&mut self) -> Option<Scores> {
        let output = &self.interface.recipe.as_ref()?.output;
        let is_asked = self.interface.is_open(Subject::Scores) && !self.interface.is_open(Subject::Task);
        let is_row = output.depth > 1 && output.size == Output::POINT;
        if !is_asked || is_row {
            return None;
        }
        let (channel_step, position_step) = output.steps();
        // The highest score at each position of the output, for all photos.
        let mut best = Vec::new();
        for photo in Photo::ALL {
            let picture = self.current.in_own_units(photo.picture());
            let scores = self.runner.as_mut()?.outputs(self.current, &picture).ok()?.swap_remove(0).data;
            let at = |position: usize| {
                (0..output.depth)
                    .map(|class| scores[class * channel_step + position * position_step])
                    .fold(f32::MIN, f32::max)
            };
            best.extend((0..output.size.width * output.size.height).map(at));
        }
        let are_logits = match output.depth {
            1 => best.iter().any(|&score| score < SURELY_A_LOGIT),
            // A multi-label model gives most pixels of an unrelated photo no class.
            // If nearly every pixel has a score of at least 0, a softmax and sigmoids give the same masks.
            _ => {
                best.iter().filter(|&&score| score >= 0.0).count() as f64
                    >= Tolerance::EQUAL * best.len() as f64
            }
        };
        are_logits.then_some(Scores::Logits)
    }
}

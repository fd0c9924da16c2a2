//! What classifiers and segmenters share: finding out what kind of scores a model gives, and its labels.

use graph::Graph;
use report::{Result, ensure, error};
use vision::card::Scores;
use vision::{Settings, labels};

use crate::evidence::Evidence;
use crate::grounds::{Choice, Question, Subject};
use crate::{Claim, Output, Recipe};

/// The kind of scores in the first output, if the settings, the output's type or the last operators tell.
/// `depth` is the output's number of channels.
pub fn known_scores(evidence: &Evidence, depth: usize) -> Option<Scores> {
    let whole_numbers = !evidence.outputs[0].element.is_float() && depth == 1;
    // An output of several channels cannot hold class IDs.
    let by_operators = evidence.ending.scores.filter(|&scores| depth == 1 || scores != Scores::Ids);
    // A comparison that is scaled, as to 0 and 255, is read as a probability on that scale.
    let is_decision = depth == 1 && evidence.scaled_decision().is_some();
    let shown = if is_decision {
        Some(Scores::Probabilities)
    } else if whole_numbers {
        Some(Scores::Ids)
    } else {
        by_operators
    };
    evidence.settings.scores.or(shown).or_else(|| evidence.full_scale().map(|_| Scores::Probabilities))
}

/// Asks the user whether the model's scores are logits, probabilities, class numbers or multi-label scores.
/// `None` if the settings state that, or the model shows it.
pub fn question(evidence: &Evidence, recipe: &Recipe) -> Option<Question> {
    let depth = recipe.output.depth;
    // A multi-label model has no background class.
    let has_background = evidence.settings.labels.is_some() && labels::is_background(recipe.labels.first()?);
    let are_exclusive = depth > 1 && has_background || evidence.has_exclusive_classes;
    if recipe.labels.is_empty()
        || recipe.output.scores != Scores::Logits
        || evidence.settings.scores.is_some()
        || are_exclusive
    {
        return None;
    }
    let (doubt, choices): (_, &[_]) = match depth {
        1 => (
            "nothing shows what kind of number the model's one score is",
            &[
                (Scores::Logits, "yes above 0"),
                (Scores::Probabilities, "yes above 0.5"),
                (Scores::Ids, "a class's number"),
            ],
        ),
        _ => (
            "nothing shows whether the model's classes exclude each other",
            &[
                (Scores::Logits, "one class applies: a softmax"),
                (Scores::Multilabel, "several or none may apply: a sigmoid each"),
            ],
        ),
    };
    let choice = |&(scores, about): &(Scores, &str)| {
        Choice::new(Settings { scores: Some(scores), ..Settings::default() }, about)
    };
    Some(Question {
        subject: Subject::Scores,
        doubt: doubt.into(),
        choices: choices.iter().map(choice).collect(),
    })
}

/// Judges whether a model whose output has the right shape, with `depth` channels, is one for a task with classes.
/// `refutation` is the task's reason against the model, if it has one. `shape` describes the output in words.
pub fn claim(evidence: &Evidence, depth: usize, refutation: Option<String>, shape: &str) -> Claim {
    if evidence.settings.scores.is_some() {
        return Claim::Shown("its settings say what its scores are".into());
    }
    if evidence.joins_unlike_heads() {
        return Claim::Refuted("its output joins heads of different ranges".into());
    }
    match (known_scores(evidence, depth), refutation) {
        (Some(Scores::Ids), _) => Claim::Shown("it gives class IDs".into()),
        (None, Some(why)) => Claim::Refuted(why),
        _ if evidence.names_classes() => Claim::Shown("its classes have names or colours".into()),
        (Some(_), _) if depth > 1 => Claim::Shown("it gives probabilities".into()),
        _ if evidence.is_called(&["logits", "mask", "masks", "seg", "segmentation"]) => {
            Claim::Shown("its output's name says so".into())
        }
        _ => Claim::Likely(shape.into()),
    }
}

/// The recipe of a model whose first output holds class scores or IDs. Fails if it has `most` classes or more.
pub fn recipe(evidence: &Evidence, most: usize) -> Result<Recipe> {
    let settings = evidence.settings;
    let port = &evidence.outputs[0];
    let mut output: Output = evidence.first_output()?.plain();
    let depth = output.depth;
    let looks_like_ids = !port.element.is_float() && depth == 1;
    let may_be_a_score = settings.scores.is_none() && evidence.ending.scores != Some(Scores::Ids);
    if looks_like_ids && may_be_a_score && evidence.graph.is_some_and(Graph::is_quantised) {
        return Err(error!(Unsupported, "the output `{}` is a quantised score", port.name)
            .hint("end the model with its DequantizeLinear"));
    }
    output.scores = known_scores(evidence, depth).unwrap_or(Scores::Logits);
    // The number that stands for certainty, if the graph shows one.
    let shown = || match evidence.ending.scores {
        Some(Scores::Probabilities) => Some(1.0),
        _ => evidence.scaled_decision().or_else(|| evidence.full_scale()),
    };
    output.full_scale = match output.scores {
        Scores::Probabilities => shown().or(Some(1.0)),
        Scores::Multilabel => shown(),
        _ => None,
    };
    let holds_ids = output.scores == Scores::Ids;
    ensure!(!holds_ids || depth == 1, Input, "the output has {depth} channels, so it cannot hold class IDs");
    let classes = if holds_ids { evidence.ending.classes } else { Some(depth.max(2)) };
    ensure!(classes.unwrap_or(0) < most, Unsupported, "the model has too many classes");
    if classes == Some(1) {
        return Err(error!(Unsupported, "the model ends in an ArgMax over one class, which is always 0")
            .hint("export it without the ArgMax, or stop before that with `--output NAME`"));
    }
    // A binary model may be given a single label, which then names class 1.
    let is_binary = output.threshold().is_some()
        || holds_ids && settings.labels.is_some() && classes.is_none_or(|classes| classes == 2);
    let labels = labels::names(settings.labels.as_ref(), classes, is_binary)?;
    ensure!(labels.len() < most, Unsupported, "{} labels are too many", labels.len());
    // With sigmoids and no background class, an argmax would give every pixel a class. So the model is multi-label.
    let is_map = output.size != Output::POINT;
    if is_map
        && depth > 1
        && settings.scores.is_none()
        && evidence.ending.is_sigmoid
        && !labels::is_background(&labels[0])
    {
        output.scores = Scores::Multilabel;
    }
    let colors = labels::colors(settings.colors.as_ref(), &labels)?;
    Ok(Recipe { labels, colors, ..evidence.recipe(output)? })
}

impl Recipe {
    /// The class that the number `id` in an output of class IDs stands for. Fails if no label has that ID.
    pub(crate) fn class_of(&self, id: f32) -> Result<usize> {
        let known = id >= 0.0 && (id.round() as usize) < self.labels.len();
        ensure!(
            known,
            Input,
            "the model gave class {id}, but {} are known; check `--labels` and `--scores`",
            self.labels.len()
        );
        Ok(id.round() as usize)
    }
}

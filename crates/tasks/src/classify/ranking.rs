//! A classifier's answer.

use report::Result;
use serde::Serialize;
use vision::card::Scores;

use crate::Recipe;

/// One class of a classifier's answer.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ranked {
    /// Its position in the model's output.
    pub id: usize,
    /// Its name.
    pub label: String,
    /// How sure the model is; `None` for a model that gives only the class.
    pub probability: Option<f32>,
}

/// The `count` likeliest classes in a classifier's output, best first.
pub fn top(recipe: &Recipe, scores: &[f32], count: usize) -> Result<Vec<Ranked>> {
    if !scores.iter().all(|score| score.is_finite()) {
        return Err(Recipe::not_finite());
    }
    let ranked = |id: usize, probability| Ranked { id, label: recipe.labels[id].clone(), probability };
    // The probability of a class by its own score: a logit's sigmoid, or a share of the full scale.
    let independent_probability = |score: &f32| {
        recipe.output.full_scale.map_or_else(|| 1.0 / (1.0 + (-score).exp()), |certain| score / certain)
    };
    let probabilities = match (recipe.output.scores, scores) {
        (Scores::Ids, _) => return Ok(vec![ranked(recipe.class_of(scores[0])?, None)]),
        (Scores::Logits, &[yes]) => softmax(&[0.0, yes]),
        (Scores::Logits, _) if is_distribution(scores) => scores.to_vec(),
        (Scores::Logits, _) => softmax(scores),
        (_, [yes]) => vec![1.0 - independent_probability(yes), independent_probability(yes)],
        _ => scores.iter().map(independent_probability).collect(),
    };
    let mut ids: Vec<usize> = (0..probabilities.len()).collect();
    let better = |a: &usize, b: &usize| probabilities[*b].total_cmp(&probabilities[*a]).then(a.cmp(b));
    if count < ids.len() {
        ids.select_nth_unstable_by(count, better);
        ids.truncate(count);
    }
    ids.sort_unstable_by(better);
    Ok(ids.into_iter().map(|id| ranked(id, Some(probabilities[id]))).collect())
}

/// Whether `scores` are probabilities already, from a softmax that the importer did not recognise.
/// Fewer than 8 logits could sum to 1 by chance.
fn is_distribution(scores: &[f32]) -> bool {
    scores.len() >= 8
        && scores.iter().all(|&score| score >= 0.0)
        && (scores.iter().sum::<f32>() - 1.0).abs() < 2e-3
}

fn softmax(logits: &[f32]) -> Vec<f32> {
    let peak = logits.iter().copied().fold(f32::MIN, f32::max);
    let powers: Vec<f32> = logits.iter().map(|logit| (logit - peak).exp()).collect();
    let total: f32 = powers.iter().sum();
    powers.into_iter().map(|power| power / total).collect()
}

//! How a landmark model gives its points: which forms its shapes allow, and which one its numbers show.
//!
//! A point is either the peak of a heatmap or of SimCC's bins along x and y, or it is regressed as a row of numbers.

use graph::Tensor;
use report::{Result, error, word};
use vision::Settings;
use vision::card::PointForm::{self, Heatmap, Simcc, Xy, Xys, Xyz, Yxs};
use vision::card::{PointUnits, Size};

use crate::evidence::Evidence;
use crate::grounds::{Choice, Question, Subject};

/// An output with more numbers than this is not taken for a list of points.
const MOST_NUMBERS: usize = 3 * 2048;

/// Whether each point is the peak of some scores, and not a row of numbers.
pub fn is_peaked(form: PointForm) -> bool {
    matches!(form, Heatmap | Simcc)
}

/// How many numbers one regressed point has in this `form`.
pub fn numbers(form: PointForm) -> usize {
    if form == Xy { 2 } else { 3 }
}

/// The forms that the model's shapes allow.
pub fn possible(evidence: &Evidence) -> Vec<PointForm> {
    let Ok(input) = evidence.preprocess().map(|picture| picture.preprocess.size) else { return Vec::new() };
    let shapes: Vec<&[usize]> = evidence.outputs.iter().map(|port| &port.shape[..]).collect();
    if let [&[1, points, across], &[1, y_points, down]] = shapes[..]
        && points == y_points
        && across >= input.width
        && across * input.height == down * input.width
    {
        return vec![Simcc];
    }
    // Regressed points are one flat vector, or a matrix with a row for each point.
    let lengths: Vec<usize> = shapes[0].iter().copied().filter(|&len| len > 1).collect();
    let fits = |form: &PointForm| match lengths[..] {
        [all] => all.is_multiple_of(numbers(*form)) && all <= MOST_NUMBERS,
        [points, each] => each == numbers(*form) && points * each <= MOST_NUMBERS,
        _ => false,
    };
    let mut forms: Vec<PointForm> = [Xy, Xyz, Xys, Yxs].into_iter().filter(fits).collect();
    if forms.is_empty() && evidence.first_output().is_ok_and(|output| output.is_map()) {
        forms.push(Heatmap);
    }
    forms
}

/// The forms that both the model's shapes and its settings allow. Fails if there is none.
pub fn admitted(evidence: &Evidence) -> Result<Vec<PointForm>> {
    evidence.preprocess()?;
    let mut forms = possible(evidence);
    let stated = evidence.settings.points;
    forms.retain(|form| stated.is_none_or(|stated| stated == *form));
    if forms.is_empty() {
        let port = &evidence.outputs[0];
        let how = stated.map_or(String::new(), |form| format!(" as `{}`", word(form)));
        return Err(error!(Input, "`{}` has shape {:?}, which holds no points{how}", port.name, port.shape)
            .hint("name the output that holds them with `--output NAME`"));
    }
    Ok(forms)
}

/// The settings that state this `form` and these `units`.
fn settings(form: PointForm, units: PointUnits) -> Settings {
    Settings { points: Some(form), point_units: Some(units), ..Settings::default() }
}

/// The question that asks the user for the form and the units of regressed points. `None` if only one reading is left.
pub fn doubt(evidence: &Evidence) -> Option<Question> {
    let forms = admitted(evidence).ok().filter(|forms| !is_peaked(forms[0]))?;
    let all = [
        (PointUnits::Pixels, "in the input's pixels"),
        (PointUnits::Shares, "from 0 to 1"),
        (PointUnits::Centred, "from -1 to 1"),
    ];
    let stated = evidence.settings.point_units;
    let mut choices = Vec::new();
    for (units, range) in all.into_iter().filter(|(units, _)| stated.is_none_or(|stated| stated == *units)) {
        for &form in &forms {
            let order = match form {
                Xyz => "x, y and a depth",
                Xys => "x, y and a score",
                Yxs => "y, x and a score",
                _ => "x and y",
            };
            choices.push(Choice::new(settings(form, units), format!("{order}, {range}")));
        }
    }
    let doubt = "nothing shows how the model's numbers make points".into();
    (choices.len() > 1).then_some(Question { subject: Subject::Decoding, doubt, choices })
}

/// Infers the units of `coordinates` from their range and their mean. `None` if they fit no units.
/// `side` is the input's longer side. The ranges are generous, since points may lie outside the picture.
fn units_of(coordinates: &[f32], side: f32) -> Option<PointUnits> {
    let lie_in = |low: f32, high: f32| coordinates.iter().all(|at| (low..=high).contains(at));
    let mean = coordinates.iter().sum::<f32>() / coordinates.len() as f32;
    if lie_in(-0.25, 1.5) && mean > 0.3 {
        Some(PointUnits::Shares)
    } else if lie_in(-1.5, 1.5) && !lie_in(-0.25, 1.5) && mean < 0.3 {
        Some(PointUnits::Centred)
    } else {
        (lie_in(-0.5 * side, 1.5 * side) && mean > 2.0 && mean > 0.1 * side).then_some(PointUnits::Pixels)
    }
}

/// Infers the form and the units of regressed points from the model's `outputs` for some photos.
/// `None` unless just one of `forms` fits. `stated` are the units that the user gave, if any.
/// A landmark model spreads its points over the picture, whatever the picture shows.
/// So x and y lie around the middle of their range, while a depth or a score is near 0 compared with pixels.
pub fn trial(
    forms: &[PointForm],
    stated: Option<PointUnits>,
    input: Size,
    outputs: &[Vec<Tensor>],
) -> Option<Settings> {
    let all: Vec<f32> = outputs.iter().flat_map(|photo_outputs| &photo_outputs[0].data).copied().collect();
    let side = input.width.max(input.height) as f32;
    // Read the numbers as triples, and see whether the third of each is unlike the first two.
    let column = |at: usize| all.iter().skip(at).step_by(3).copied().collect::<Vec<_>>();
    let mean = |numbers: &[f32]| numbers.iter().sum::<f32>() / numbers.len() as f32;
    let [pairs, thirds] = [[column(0), column(1)].concat(), column(2)];
    let third_stands_out = mean(&thirds).abs() < 0.3 * mean(&pairs);
    let third_is_a_share = thirds.iter().all(|number| (0.0..=1.0).contains(number));
    let reading = |&form: &PointForm| {
        let units = stated.or(units_of(if form == Xy { &all } else { &pairs }, side))?;
        let in_pixels = units == PointUnits::Pixels;
        let fits = match form {
            _ if forms.len() == 1 => true,
            Xy => !third_stands_out,
            Xyz => !third_is_a_share && (third_stands_out || !forms.contains(&Xy)),
            // The models that put y first give coordinates from 0 to 1.
            Yxs => third_is_a_share && !in_pixels,
            _ => third_is_a_share,
        };
        fits.then(|| settings(form, units))
    };
    let mut readings = forms.iter().filter_map(reading);
    let first = readings.next()?;
    if readings.next().is_none() { Some(first) } else { None }
}

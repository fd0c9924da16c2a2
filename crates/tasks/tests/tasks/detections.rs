//! Picking, tracking and checking detections, from outputs that hold whatever candidates a test names.

use std::fs;
use std::path::Path;
use std::time::Duration;

use engine::Precision;
use graph::export::{self, Format};
use graph::{Builder, Element, Tensor};
use jdeploy_tasks::check::{Agreement, Tolerance};
use jdeploy_tasks::detect::{Detection, Detector};
use jdeploy_tasks::parameters::{Parameter, Parameters};
use jdeploy_tasks::truth::{Headline, Known};
use jdeploy_tasks::{Comparison, Model, Moment, Prediction, Query, TrackNumbers};
use report::Result;
use vision::card::Size;

use testkit::folder::{Folder, port, refused};

const SLOTS: usize = 4;
pub const SIZE: Size = Size { width: 640, height: 64 };
/// A class, a score, and the left edge of a box of 40x40 pixels.
type Candidate = (usize, f32, f32);

fn outputs(candidates: &[Candidate]) -> Vec<Tensor> {
    let (mut scores, mut boxes) = (vec![0.0; 2 * SLOTS], vec![0.0; 4 * SLOTS]);
    for (slot, &(class, score, left)) in candidates.iter().enumerate() {
        scores[class * SLOTS + slot] = score;
        (0..4).for_each(|side| boxes[side * SLOTS + slot] = [left, 10.0, left + 40.0, 50.0][side]);
    }
    vec![Tensor::new([1, 2, SLOTS], scores), Tensor::new([1, 4, SLOTS], boxes)]
}

/// A detector as a release stores it, which suppresses at an IoU of 0.45 and keeps scores over 0.25.
fn model() -> Model {
    model_with("")
}

/// The same with more `keys` in its card.
pub fn model_with(keys: &str) -> Model {
    let mut b = Builder::default();
    b.input(port("x", &[1, 3, 64, 640]));
    for (name, tensor) in ["class_scores", "boxes_xyxy"].into_iter().zip(outputs(&[])) {
        let value = b.tensor(tensor);
        b.output(name, Element::Float32, value);
    }
    let folder = Folder::shaped(&[1], &[1]);
    folder.write("m.onnx", export::write(&b.finish(), Format::STORED).bytes);
    folder.load(&format!("task = 'detect'\nhead = 'yolox'\nlabels = ['cat', 'big dog']\n{keys}")).unwrap()
}

pub fn parameters(pairs: &[(&str, &str)]) -> Parameters {
    let mut parameters = Parameters::default();
    for (name, value) in pairs {
        parameters.set(Parameter::all().iter().find(|own| own.name == *name).unwrap(), value).unwrap();
    }
    parameters
}

pub fn predict(model: &Model, candidates: &[Candidate], parameters: &Parameters) -> Result<Prediction> {
    model.interface.decode(outputs(candidates), Query { size: SIZE, parameters }, None)
}

#[test]
fn each_parameter_changes_what_is_kept() {
    let candidates = [(0, 0.8, 105.0), (0, 0.9, 100.0), (1, 0.7, 100.0), (0, 0.25, 620.0)];
    let kept = |pairs: &[(&str, &str)]| {
        let prediction = predict(&model(), &candidates, &parameters(pairs))?;
        Ok(prediction.detections().unwrap().iter().map(|own| (own.score, own.bounds[2])).collect::<Vec<_>>())
    };
    assert_eq!(kept(&[]), Ok(vec![(0.9, 140.0), (0.7, 140.0)]));
    assert_eq!(kept(&[("threshold", "0.2")]), Ok(vec![(0.9, 140.0), (0.7, 140.0), (0.25, 640.0)]));
    assert_eq!(kept(&[("iou", "0.8")]), Ok(vec![(0.9, 140.0), (0.8, 145.0), (0.7, 140.0)]));
    assert_eq!(kept(&[("max-detections", "1")]), Ok(vec![(0.9, 140.0)]));
    for classes in ["1", "Big Dog"] {
        assert_eq!(kept(&[("classes", classes)]), Ok(vec![(0.7, 140.0)]));
    }
    refused(kept(&[("classes", "cat, 2")]), "no class `2`");
    refused(predict(&model(), &[(0, 37.0, 0.0)], &Parameters::default()), "a score of 37");
}

/// The tracks in each of the frames with these numbers, of which `scene` gives the candidates.
fn tracks(numbers: impl Iterator<Item = u64>, scene: impl Fn(f32) -> Vec<Candidate>) -> Vec<Vec<Detection>> {
    tracks_at(Duration::from_secs(1) / 30, numbers, scene)
}

/// The same, in a stream that has a frame each `interval`.
fn tracks_at(
    interval: Duration,
    numbers: impl Iterator<Item = u64>,
    scene: impl Fn(f32) -> Vec<Candidate>,
) -> Vec<Vec<Detection>> {
    let model = model();
    let parameters = parameters(&[("track", "on")]);
    let mut tracker =
        model.interface.decoder.downcast::<Detector>().tracker(&parameters, TrackNumbers::default()).unwrap();
    let follow = |number: u64| {
        let mut all =
            predict(&model, &scene(number as f32), &parameters).unwrap().detections().unwrap().to_vec();
        tracker.update(
            Moment { number, time: interval * number as u32 },
            [SIZE.width, SIZE.height],
            &mut all,
        );
        all
    };
    numbers.map(follow).collect()
}

#[test]
fn tracks_cross_and_hide_each_other_with_and_without_dropped_frames() {
    // Both are of one class, so suppression hides the weaker while they overlap.
    let scene = |time: f32| vec![(0, 0.9, 100.0 + 5.0 * time), (0, 0.8, 500.0 - 5.0 * time)];
    for dropped in [0..0, 36..52] {
        let frames = tracks((0..80).filter(|number| !dropped.contains(number)), scene);
        assert_eq!(frames.iter().any(|frame| frame.len() == 1), dropped.is_empty());
        for detection in frames.iter().flatten() {
            assert_eq!(
                detection.track,
                Some(if detection.score == 0.9 { 1 } else { 2 }),
                "{dropped:?}: {detection:?}"
            );
        }
    }
}

#[test]
fn weak_detections_carry_a_track_but_start_none_and_a_long_absence_ends_it() {
    let scene = |time: f32| match time as u64 {
        0..3 | 50.. => vec![(0, 0.9, 100.0), (1, 0.15, 300.0)],
        3..6 => vec![(0, 0.15, 101.0)],
        _ => Vec::new(),
    };
    let ids: Vec<Vec<_>> =
        tracks(0..52, scene).iter().map(|frame| frame.iter().map(|own| own.track).collect()).collect();
    assert_eq!(ids[..6], [[Some(1)]; 6]);
    assert_eq!(ids[49..], [vec![], vec![None], vec![Some(2)]]);
}

#[test]
fn a_track_ends_by_the_time_that_has_passed_and_a_slow_stream_still_has_tracks() {
    let ids = |seconds: u64, numbers: &[u64]| -> Vec<Option<u64>> {
        let frames =
            tracks_at(Duration::from_secs(seconds), numbers.iter().copied(), |_| vec![(0, 0.9, 100.0)]);
        frames.iter().map(|frame| frame[0].track).collect()
    };
    assert_eq!(ids(1, &[0, 1, 2, 6, 7]), [Some(1); 5]);
    assert_eq!(ids(1, &[0, 1, 2, 42, 43]), [Some(1), Some(1), Some(1), None, Some(2)]);
    // One outage does not make the next look like the stream's pace.
    assert_eq!(ids(1, &[0, 1, 41, 81, 82]), [Some(1), Some(1), None, None, Some(2)]);
    assert_eq!(ids(60, &[0, 1, 2, 3, 4]), [Some(1), None, Some(2), Some(2), Some(2)]);
}

#[test]
fn a_copy_of_a_scorers_sources_has_the_same_headline() {
    let parameters = Parameters::default();
    let prediction = predict(&model(), &[(1, 0.9, 300.0)], &parameters).unwrap();
    let score = |root: &Path| {
        let path = root.join("valid/images/a.png");
        let known = [Known { path, relative: "a.png".into(), output_name: "a".into(), output_folder: None }];
        let scorer = model().interface.scorer(&root.join("valid/labels"), &known, &parameters).unwrap();
        scorer.add(0, prediction.answer()).unwrap();
        (scorer.headline().unwrap(), scorer.sources())
    };
    let [original, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    [&original, &copy].iter().for_each(|root| fs::create_dir_all(root.path().join("valid/labels")).unwrap());
    fs::write(original.path().join("data.yaml"), "names: [big dog, cat]").unwrap();
    fs::write(original.path().join("valid/labels/a.txt"), "0 0.5 0.46875 0.0625 0.625").unwrap();
    let (headline, sources) = score(original.path());
    assert_eq!(headline, Headline { name: "mAP", value: 1.0, higher_is_better: true });
    for file in sources {
        fs::copy(&file, copy.path().join(file.strip_prefix(original.path()).unwrap())).unwrap();
    }
    assert_eq!(score(copy.path()).0, headline);
}

#[test]
fn the_check_forgives_rounding_and_stops_a_wrong_decoding() {
    let host = [(0, 0.9, 100.0), (0, 0.895, 108.0), (1, 0.251, 300.0), (1, 0.6, 400.0)];
    let (model, limits) = (model(), Tolerance::new(Precision::Fp16, false));
    let known = outputs(&host);
    let decoder = &model.interface.decoder;
    let parameters = &decoder.parameters_for_check(&known);
    // The outputs are the host's, and only the decoded answer differs.
    let check = |answered: &[Candidate]| {
        let [actual, expected] = [answered, &host].map(|own| predict(&model, own, parameters).unwrap());
        let query = Query { size: SIZE, parameters };
        let answers = Comparison {
            actual: actual.answer(),
            expected: expected.answer(),
            outputs: [&known; 2],
            query,
            limits,
        };
        let mut agreement = Agreement::default();
        if decoder.compare(answers, &mut agreement)? {
            Ok(agreement)
        } else {
            Err(report::error!(Failed, "{agreement}"))
        }
    };
    let rounded = check(&[(0, 0.894, 100.0), (0, 0.896, 108.5), (1, 0.249, 300.0), (1, 0.6, 400.0)]).unwrap();
    assert_eq!(rounded.answer.as_deref(), Some("2 detections where the host has 3"));
    refused(check(&host[..3]), "1 of its own missing");
    for wrong in [(0, 0.6, 400.0), (1, 0.7, 400.0), (1, 0.6, 406.0)] {
        refused(check(&[host[0], wrong]), "1 of them unlike any of its candidates");
    }
}

#[test]
fn a_cards_rules_say_what_is_suppressed_and_how_many_stay() {
    let kept = |keys: &str, parameters: Parameters| {
        let frame = [(0, 0.9, 0.0), (1, 0.8, 2.0), (0, 0.7, 100.0), (0, 0.6, 200.0)];
        let answer = predict(&model_with(keys), &frame, &parameters).unwrap();
        let scores: Vec<f32> = answer.detections().unwrap().iter().map(|one| one.score).collect();
        (scores, answer.json()["truncated"] == true)
    };
    let across = "suppress = 'across-classes'";
    assert_eq!(kept("", Parameters::default()), (vec![0.9, 0.8, 0.7, 0.6], false));
    assert_eq!(kept(across, Parameters::default()), (vec![0.9, 0.7, 0.6], false));
    // YOLOX's makers score it with suppression by class.
    assert_eq!(kept(across, Parameters::for_scoring()).0.len(), 4);
    assert_eq!(kept("max_per_class = 2", Parameters::default()), (vec![0.9, 0.8, 0.7], false));
    assert_eq!(kept("max_detections = 4", Parameters::default()), (vec![0.9, 0.8, 0.7, 0.6], false));
    assert_eq!(kept("max_detections = 3", Parameters::default()), (vec![0.9, 0.8, 0.7], true));
}

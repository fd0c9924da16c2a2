//! What goes from one frame of a stream to the next: tracks, votes and recurrent state.

use std::time::Duration;

use jdeploy_pipeline::{Pipeline, Request, Skip, Stream};
use serde_json::{Value, json};
use tasks::parameters::{Parameters, Value as Given};
use tasks::{Input, Moment, Prediction, detect};
use testkit::squares::{PINK, PIPELINE, RED, picture};
use vision::Picture;

use crate::{load, on_the_cpu, read, with_squares};

fn tracking() -> Parameters {
    Parameters::default().with(&detect::TRACK, Given::On)
}

fn next(
    pipeline: &mut Pipeline,
    stream: &mut Stream,
    number: u64,
    picture: &Picture,
    parameters: &Parameters,
) -> Prediction {
    let request =
        Request::new(Input::Frame(picture.frame()), parameters, pipeline.interface().default_view());
    pipeline
        .answer(Request { stream: Some((stream, Moment { number, time: Duration::ZERO })), ..request })
        .unwrap()
}

/// The shade, the votes and whether it is settled, for one square that has each of `colors` in turn.
fn votes(pipeline: &mut Pipeline, colors: &[[u8; 3]]) -> Value {
    let mut stream = Stream::default();
    let each = |(number, &color): (u64, &[u8; 3])| {
        let answer = next(pipeline, &mut stream, number, &picture(8, &[([1, 1], color)]), &tracking()).json();
        let shade = &answer["stages"]["squares"]["detections"][0]["stages"]["shade"];
        json!([shade["top"][0]["label"], shade["votes"], shade["settled"]])
    };
    (0..).zip(colors).map(each).collect()
}

#[test]
fn a_tracks_class_is_the_one_that_most_frames_gave() {
    let expected = json!([
        ["light", 1, false],
        ["dark", 1, false],
        ["dark", 2, false],
        ["dark", 3, true],
        ["dark", 3, true],
        ["dark", 3, false],
    ]);
    assert_eq!(votes(&mut load(PIPELINE).unwrap(), &[PINK, RED, RED, RED, PINK, PINK]), expected);
}

#[test]
fn a_stage_can_stop_running_on_a_settled_track() {
    let mut pipeline = load(format!("{PIPELINE}until_settled = true")).unwrap();
    let all = votes(&mut pipeline, &[RED, RED, RED, PINK, PINK, PINK, PINK]);
    assert_eq!([&all[2], &all[6]], [&json!(["dark", 3, true]); 2]);
    let counts = &pipeline.counts()[1];
    assert_eq!([counts.inputs(), counts.skipped(Skip::Settled)], [3, 4]);
}

#[test]
fn another_model_or_other_parameters_never_get_a_used_track_number() {
    let mut stream = Stream::default();
    let mut models = [0, 1].map(|_| on_the_cpu(read(&with_squares(), "finder.onnx", "").unwrap()));
    let mut track = |number: u64, model: usize, threshold: f32| {
        let parameters = tracking().with(&detect::THRESHOLD, Given::Share(threshold));
        next(&mut models[model], &mut stream, number, &picture(8, &[([1, 1], RED)]), &parameters)
            .detections()
            .unwrap()[0]
            .track
    };
    let numbers = [track(0, 0, 0.5), track(1, 0, 0.5), track(2, 1, 0.5), track(3, 1, 0.6)];
    assert_eq!(numbers, [Some(1), Some(1), Some(2), Some(3)]);
}

#[test]
fn each_stream_has_its_own_state_until_it_is_reset_or_changes_its_size() {
    let mut pipeline = on_the_cpu(read(&with_squares(), "counter.onnx", "").unwrap());
    let mut streams = [Stream::default(), Stream::default()];
    let red = |side: usize, level: u8| Picture::new(side, side, [level, 0, 0].repeat(side * side)).unwrap();
    let usual = Parameters::default();
    let sums = |answer: Prediction| {
        answer.tensors().unwrap()[0].data.iter().map(|sum| (10.0 * sum).round()).collect::<Vec<_>>()
    };
    for (number, (camera, side, expected)) in (0..).zip([
        (0, 8, [10.0, 10.0]),
        (1, 8, [2.0, 10.0]),
        (0, 8, [20.0, 20.0]),
        (1, 8, [4.0, 20.0]),
        (1, 12, [2.0, 10.0]),
        (0, 8, [30.0, 30.0]),
    ]) {
        assert_eq!(
            sums(next(&mut pipeline, &mut streams[camera], number, &red(side, [255, 51][camera]), &usual)),
            expected
        );
    }
    assert_eq!(sums(pipeline.predict(Input::Frame(red(8, 255).frame()), &usual).unwrap()), [10.0, 10.0]);
    streams[0].reset();
    assert_eq!(sums(next(&mut pipeline, &mut streams[0], 9, &red(8, 255), &usual)), [10.0, 10.0]);
}

//! Which stage runs on what, and where its answer goes.

use jdeploy_pipeline::{Pipeline, Request, Skip, View};
use serde_json::{Value, json};
use tasks::parameters::{Parameters, Value as Given};
use tasks::{Input, Task, classify, detect};
use testkit::folder::refused;
use testkit::squares::{GREEN, PINK, PIPELINE, RED, picture};
use vision::Picture;

use crate::{load, on_the_cpu, read, with_squares};

fn three() -> Picture {
    picture(20, &[([0, 0], RED), ([2, 1], PINK), ([1, 3], GREEN)])
}

fn predict(pipeline: &mut Pipeline, picture: &Picture) -> Value {
    pipeline.predict(Input::Frame(picture.frame()), &Parameters::default()).unwrap().json()
}

/// The shade of each square in a pipeline's `answer`; `null` where that stage did not run.
fn shades(answer: &Value) -> Value {
    let squares = answer["stages"]["squares"]["detections"].as_array().unwrap();
    squares.iter().map(|square| square["stages"]["shade"]["top"][0]["label"].clone()).collect()
}

#[test]
fn a_later_stage_runs_on_the_detections_that_its_keys_let_through_and_counts_the_rest() {
    for (keys, expected, skipped) in [
        ("", json!(["dark", "light", "dark"]), None),
        ("classes = ['Red']", json!(["dark", "light", null]), Some((Skip::Class, 1))),
        ("max_crops = 1", json!(["dark", null, null]), Some((Skip::Limit, 2))),
        ("min_size = 20", json!(["dark", "light", "dark"]), None),
        ("min_size = 21", json!([null, null, null]), Some((Skip::Size, 3))),
        ("scale = 3", json!(["dark", "dark", "dark"]), None),
    ] {
        let mut pipeline = load(format!("{PIPELINE}{keys}")).unwrap();
        let answer = predict(&mut pipeline, &three());
        assert_eq!((shades(&answer), &answer["width"]), (expected, &json!(80)), "{keys}");
        let counts = &pipeline.counts()[1];
        for (reason, _) in Skip::ALL {
            assert_eq!(
                counts.skipped(reason),
                skipped.filter(|(own, _)| *own == reason).map_or(0, |(_, count)| count)
            );
        }
        assert_eq!(counts.inputs(), 3 - skipped.map_or(0, |(_, count)| count));
    }
}

#[test]
fn a_detector_on_crops_gives_the_pictures_pixels_to_the_stage_after_it() {
    // The crop is twice the square, which then fills the inner detector's four middle cells.
    let inner = "[[stage]]\nname = 'parts'\nmodel = 'finder.onnx'\nfrom = 'squares'\nscale = 2\n";
    let mut pipeline =
        load(format!("{}{inner}", PIPELINE.replace("from = 'squares'", "from = 'parts'"))).unwrap();
    let answer = predict(&mut pipeline, &picture(40, &[([2, 1], PINK)]));
    let parts = &answer["stages"]["squares"]["detections"][0]["stages"]["parts"];
    assert_eq!([&parts["width"], &parts["task"]], [&json!(160), &json!("detect")]);
    let each = |part: &Value| format!("{} {}", part["box"], part["stages"]["shade"]["top"][0]["label"]);
    let mut found: Vec<String> = parts["detections"].as_array().unwrap().iter().map(each).collect();
    found.sort();
    let corners = [(100, 40), (100, 60), (80, 40), (80, 60)];
    assert_eq!(found, corners.map(|(x, y)| format!("[{x}.0,{y}.0,{}.0,{}.0] \"light\"", x + 20, y + 20)));
}

#[test]
fn a_view_runs_only_its_own_stages_and_parameters_go_to_the_first_that_takes_them() {
    let mut pipeline = load(format!("{PIPELINE}[[stage]]\nname = 'scene'\nmodel = 'shade.onnx'")).unwrap();
    let interface = pipeline.interface().clone();
    let picture = three();
    let parameters = Parameters::default().with(&classify::TOP, Given::Count(1));
    let mut ask = |view| {
        pipeline.answer(Request::new(Input::Frame(picture.frame()), &parameters, view)).unwrap().json()
    };
    let ranks = |answer: &Value| answer["top"].as_array().unwrap().len();

    let all = ask(View::All);
    assert_eq!(
        [&all["stages"]["scene"], &all["stages"]["squares"]["detections"][0]["stages"]["shade"]].map(ranks),
        [1, 2]
    );
    let detections = ask(interface.view(Task::new(&detect::TASK), "p").unwrap());
    assert_eq!(ranks(&detections["detections"][0]["stages"]["shade"]), 1);
    assert_eq!(pipeline.counts().iter().map(|counts| counts.inputs()).collect::<Vec<_>>(), [2, 6, 1]);
    refused(interface.view(Task::named("depth").unwrap(), "p"), "use `jrun predict`");
    let threshold = Parameters::default().with(&detect::THRESHOLD, Given::Share(0.5));
    refused(interface.admit(View::Stage(2), &threshold), "`threshold` does not apply");
}

#[test]
fn one_bad_request_fails_alone() {
    let mut pipeline = load(PIPELINE).unwrap();
    let picture = three();
    let parameters = Parameters::default();
    let inputs = [
        Input::Frame(picture.frame()),
        Input::Pair([picture.frame(); 2]),
        Input::Tensors(&[]),
        Input::Frame(picture.frame()),
    ];
    let [first, pair, tensors, last] = <[_; 4]>::try_from(
        pipeline.answer_all(inputs.map(|input| Request::new(input, &parameters, View::All)).into()),
    )
    .unwrap();
    refused(pair, "no stereo pair");
    refused(tensors, "no tensors");
    assert_eq!(
        [first, last].map(|answer| shades(&answer.unwrap().json())),
        [(); 2].map(|()| json!(["dark", "light", "dark"]))
    );
}

#[test]
fn a_stereo_pair_comes_as_two_frames_or_side_by_side_and_other_stages_get_the_left() {
    let mut pipeline = load(format!("{PIPELINE}[[stage]]\nname = 'far'\nmodel = 'stereo.onnx'")).unwrap();
    let [left, right] = [[0, 0], [3, 3]].map(|place| picture(8, &[(place, [255, 0, 0])]));
    let rows = left.pixels().chunks(96).zip(right.pixels().chunks(96));
    let joined =
        Picture::new(64, 32, rows.flat_map(|(left, right)| [left, right].concat()).collect()).unwrap();
    let usual = Parameters::default();
    for input in [Input::Pair([left.frame(), right.frame()]), Input::Frame(joined.frame())] {
        let answer = pipeline.predict(input, &usual).unwrap();
        let depth = answer.stage("far").unwrap().depth().unwrap().values();
        assert_eq!((depth.len(), depth[0].round(), depth[1023].round()), (1024, 1.0, -2.0));
        let squares = answer.stage("squares").unwrap().detections().unwrap();
        assert_eq!(squares.iter().map(|square| square.bounds).collect::<Vec<_>>(), [[0.0, 0.0, 8.0, 8.0]]);
    }
    refused(
        pipeline.predict(Input::Pair([left.frame(), joined.frame()]), &usual),
        "a stereo pair has one size",
    );
    let odd = Picture::new(3, 1, vec![0; 9]).unwrap();
    refused(pipeline.predict(Input::Frame(odd.frame()), &usual), "no two equal halves");
}

#[test]
fn tiles_find_a_small_square_once_though_several_see_it() {
    let is_red = |at: usize| (48..56).contains(&(at % 80)) && (24..32).contains(&(at / 80));
    let picture =
        Picture::new(80, 56, (0..80 * 56).flat_map(|at| if is_red(at) { RED } else { [0; 3] }).collect())
            .unwrap();
    let boxes = |flags| {
        let answer = predict(&mut on_the_cpu(read(&with_squares(), "both.toml", flags).unwrap()), &picture);
        let squares = answer["stages"]["squares"]["detections"].as_array().unwrap().clone();
        (squares.iter().map(|square| square["box"].clone()).collect::<Value>(), shades(&answer))
    };
    assert_eq!(boxes(""), (json!([]), json!([])));
    // The tiles start at 0, 24 and 48 across, and at 0 and 24 down, so four of them hold the square.
    assert_eq!(boxes("tiles = true"), (json!([[48.0, 24.0, 56.0, 32.0]]), json!(["dark"])));
}

//! Regions and batches on the GPU, against the CPU's.

use std::time::Duration;

use engine::Precision::Fp32;
use engine::{Cpu, Network};
use graph::Graph;
use graph::rewrite::with_batch;
use jdeploy_cuda::{Convolutions, Runtime, Transfer};
use pipeline::check::{CaseInput, Checks, Reference};
use pipeline::{Pipeline, PipelineInterface, PipelineModel, PipelineSpec, Prepared, Request, Stage, Stream};
use tasks::check::Tolerance;
use tasks::parameters::Parameters;
use tasks::{Input, Model, Moment, Sample};
use testkit::emulator::{NANO, XAVIER};
use testkit::folder::{refused, settings};
use testkit::squares::{self, GREEN, PINK, RED};
use vision::{Frame, PixelFormat, catalog};

use crate::pictures::{picture, pipelines};
use crate::{Opener, ledger, on, recipes};

/// A stage for each of `graphs`, at each of its batch sizes, on one GPU.
fn load(opener: &Opener, interface: PipelineInterface, graphs: &[&Graph]) -> Pipeline {
    let mut runtime = Runtime::default();
    let mut stages = Vec::new();
    for (stage, graph) in interface.stages.iter().zip(graphs) {
        let prepare = |batch| Prepared {
            batch,
            engine: opener.prepare(&mut runtime, &with_batch(graph, batch).unwrap()).unwrap().0,
        };
        let networks = [1].into_iter().chain(stage.batch_sizes()).map(prepare).collect();
        stages.push(Stage::new(stage.clone(), networks, Fp32, &|note| panic!("{note}")).unwrap());
    }
    Pipeline::new(interface, stages)
}

/// The squares' model or pipeline `name` on the GPU, with a card's `keys` as its flags.
fn of_squares(opener: &Opener, name: &str, keys: &str) -> Pipeline {
    let folder = tempfile::tempdir().unwrap();
    squares::write_all(folder.path());
    let mut spec = PipelineSpec::find(&folder.path().join(name), &settings(keys), &catalog::offline).unwrap();
    let PipelineModel { networks, interface, .. } =
        spec.read(|_, stage| Model::read(stage.model.clone())).unwrap();
    load(opener, interface, &networks.iter().filter_map(Network::graph).collect::<Vec<_>>())
}

#[test]
fn turned_regions_and_those_beyond_the_frame_get_the_levels_of_the_cpu_at_every_batch_size() {
    on(NANO, || {
        for (name, graph, model) in recipes::readers() {
            let interface = PipelineInterface::of_model(name, model);
            let mut gpu = load(&Opener::new(Fp32, Convolutions::Own), interface.clone(), &[&graph]);
            let mut checks = Checks::new(&interface, vec![Sample::Picture(picture(70, 45))], Reference::Cpu);
            checks.add_stage(Some(&graph)).unwrap();
            let limits = Tolerance { error: 1e-4, ..Tolerance::new(Fp32, false) };
            let mut run = |checks: &Checks| {
                checks
                    .of(0)
                    .run(&mut gpu.stages()[0], &graph, limits, &|graph| Ok(Box::new(Cpu::new(&graph)?)))
            };
            assert_eq!(run(&checks).unwrap().len(), 3, "{name}");
            checks.stages[0][2].input =
                CaseInput { region: checks.stages[0][1].input.region, ..CaseInput::whole(0) };
            refused(run(&checks), "its answer differs");
        }
    });
}

#[test]
fn windows_are_cut_from_frames_of_each_format_and_stride() {
    on(XAVIER, || {
        let (_, graph, interface) = recipes::readers().swap_remove(0);
        let [mut gpu, mut cpu] = pipelines(&Opener::new(Fp32, Convolutions::Own), &graph, &interface);
        let noise = picture(60, 40);
        use PixelFormat::{Bgr, Bgra, Gray, Nv12, Rgb};
        for (format, stride) in [(Rgb, 187), (Bgr, 186), (Bgra, 251), (Gray, 62), (Nv12, 64)] {
            let input = Input::Frame(Frame::new(format, 62, 7, noise.pixels(), stride).unwrap());
            let [actual, expected] =
                [&mut gpu, &mut cpu].map(|own| own.predict(input, &Parameters::default()).unwrap());
            let [actual, expected] = [&actual, &expected].map(|answer| answer.text().unwrap());
            assert!(expected.text.len() > 72 && actual.text == expected.text, "{format:?}: {actual:?}");
            assert!((actual.score - expected.score).abs() < 1e-4, "{format:?}");
        }
    });
}

/// The heights need one, two and three groups of taps, and the last more than a separable filter has.
#[test]
fn windows_are_cut_from_frames_that_are_enlarged_or_shrunk() {
    on(XAVIER, || {
        for (name, graph, interface) in recipes::readers() {
            let [mut gpu, mut cpu] = pipelines(&Opener::new(Fp32, Convolutions::Own), &graph, &interface);
            for height in [3, 17, 31, 50, 63, 80] {
                let noise = picture(9 * height + 1, height);
                let [actual, expected] = [&mut gpu, &mut cpu]
                    .map(|own| own.predict(Input::Frame(noise.frame()), &Parameters::default()).unwrap());
                let [actual, expected] = [&actual, &expected].map(|answer| answer.text().unwrap());
                assert!(
                    !expected.text.is_empty() && actual.text == expected.text,
                    "{name}, {height}: {actual:?}"
                );
                assert!((actual.score - expected.score).abs() < 1e-4, "{name}, {height}");
            }
        }
    });
}

#[test]
fn cameras_of_two_sizes_and_their_crops_share_batches_and_then_allocate_nothing() {
    on(XAVIER, || {
        let mut gpu = of_squares(&Opener::new(Fp32, Convolutions::Own), "both.toml", "batch = 2");
        let pictures = [
            squares::picture(8, &[([0, 0], RED), ([2, 1], PINK)]),
            squares::picture(13, &[([3, 3], PINK), ([1, 2], GREEN)]),
        ];
        let usual = Parameters::default();
        let mut shades = || {
            let requests = pictures
                .iter()
                .map(|own| Request::new(Input::Frame(own.frame()), &usual, pipeline::View::All));
            let mut all = Vec::new();
            for answer in gpu.answer_all(requests.collect()) {
                let answer = answer.unwrap();
                for square in answer.stage("squares").unwrap().detections().unwrap() {
                    all.push(format!(
                        "{} {}",
                        square.bounds[0],
                        square.stages.get("shade").unwrap().top().unwrap()[0].label
                    ));
                }
            }
            all
        };
        assert_eq!(shades(), ["0 dark", "16 light", "39 light", "13 dark"]);
        let before = ledger();
        assert_eq!(shades().len(), 4);
        assert_eq!(ledger()["allocations"], before["allocations"]);
        assert_eq!(ledger()["replays"].made, before["replays"].made + 2);
    });
}

#[test]
fn state_stays_with_its_stream_whatever_place_of_a_batch_that_gets() {
    on(XAVIER, || {
        for transfer in [Transfer::Copy, Transfer::Mapped] {
            let mut opener = Opener::new(Fp32, Convolutions::Own);
            opener.tuning.transfer = transfer;
            let mut gpu = of_squares(&opener, "counter.onnx", "batch = 2");
            let usual = Parameters::default();
            let mut cameras = [255, 51].map(|level| {
                (Stream::default(), vision::Picture::new(8, 8, [level, 0, 0].repeat(64)).unwrap())
            });
            let mut sums = Vec::new();
            for (number, asking) in (0..).zip([2, 2, 1, 2]) {
                let moment = Moment { number, time: Duration::ZERO };
                let mut requests = Vec::new();
                for (stream, picture) in &mut cameras[..asking] {
                    let request =
                        Request::new(Input::Frame(picture.frame()), &usual, pipeline::View::Stage(0));
                    requests.push(Request { stream: Some((stream, moment)), ..request });
                }
                let answers = gpu.answer_all(requests).into_iter();
                sums.extend(
                    answers.map(|answer| (10.0 * answer.unwrap().tensors().unwrap()[0].data[0]).round()),
                );
                cameras.reverse();
            }
            assert_eq!(sums, [10.0, 2.0, 4.0, 20.0, 30.0, 6.0, 40.0]);
        }
    });
}

//! Pre- and postprocessing on the GPU, against the CPU's.

use engine::Cpu;
use engine::Precision::Fp32;
use graph::{Binary, Builder, Element, Graph, Op, Port, Tensor, Unary};
use jdeploy_cuda::{Convolutions, Transfer};
use pipeline::{Pipeline, Request, View};
use report::Kind;
use tasks::check::relative_error;
use tasks::parameters::Parameters;
use tasks::segment::Mask;
use tasks::{Input, Interface};
use testkit::cases;
use testkit::emulator::{NANO, OLD_NANO, XAVIER};
use vision::card::{Fit, Preset, Resample};
use vision::{Frame, Picture, PixelFormat, Settings};

use crate::{Opener, ledger, on, recipes};

const SIZES: [(usize, usize); 9] =
    [(14, 10), (61, 37), (5, 3), (1, 1), (700, 2), (3, 500), (61, 37), (1, 2100), (144, 97)];

pub fn picture(width: usize, height: usize) -> Picture {
    let mut random = fastrand::Rng::with_seed(width as u64);
    Picture::new(width, height, (0..3 * width * height).map(|_| random.u8(..)).collect()).unwrap()
}

pub fn pipelines(opener: &Opener, graph: &Graph, interface: &Interface) -> [Pipeline; 2] {
    let both = [opener.open(graph).unwrap().0, Box::new(Cpu::new(graph).unwrap())]
        .map(|engine| Pipeline::of_model(interface.clone(), engine, Fp32).unwrap());
    assert!(both[0].preprocesses_on_a_gpu());
    both
}

/// The network's outputs for `input`, as `pipeline` preprocesses it.
pub fn outputs(pipeline: &mut Pipeline, input: Input) -> Vec<Tensor> {
    pipeline.predict(input, &Parameters::default()).unwrap();
    let engine = pipeline.engine().unwrap();
    // The CPU has handed its outputs over already.
    if engine.plan().is_none() {
        engine.run().unwrap();
    }
    engine.outputs(usize::MAX).unwrap()
}

fn agree(transfer: Transfer, no_cuda_graph: bool) -> Opener {
    let mut opener = Opener::new(Fp32, Convolutions::Own);
    (opener.tuning.transfer, opener.tuning.no_cuda_graph) = (transfer, no_cuda_graph);
    let usual = &Parameters::default();
    for (name, graph, interface) in recipes::all() {
        let [mut gpu, mut cpu] = pipelines(&opener, &graph, &interface);
        for (width, height) in SIZES {
            let (picture, place) = (picture(width, height), format!("{name}, {width}x{height}"));
            let input = Input::Frame(picture.frame());
            // The answer comes first, so that it cannot lean on what the other call leaves.
            let actual = gpu.predict(input, usual).unwrap();
            let (scores, reference) = (outputs(&mut gpu, input), outputs(&mut cpu, input));
            assert_eq!(cases::compare(graph.outputs(), &scores, &reference, 1e-5), Ok(()), "{place}");
            if let Some(map) = actual.depth() {
                let expected = cpu.predict(input, usual).unwrap();
                assert!(relative_error(map.values(), expected.depth().unwrap().values()) < 1e-5, "{place}");
            } else {
                let mut expected = Mask::default();
                expected.fill(interface.pictures().unwrap(), &scores[0].data, picture.size()).unwrap();
                assert!(actual.mask() == Some(&expected), "{place}");
            }
            assert_eq!(gpu.profile(Request::new(input, usual, View::Stage(0))).unwrap().1.len(), 4);
        }
    }
    opener
}

#[test]
fn frames_of_each_format_and_stride_are_read_where_they_lie() {
    on(NANO, || {
        let (_, graph, interface) = recipes::all().swap_remove(1);
        let [mut gpu, mut cpu] = pipelines(&Opener::new(Fp32, Convolutions::Own), &graph, &interface);
        let noise = picture(40, 40);
        use PixelFormat::{Bgr, Bgra, Gray, Nv12, Rgb, Rgba};
        for (format, stride) in
            [(Rgb, 70), (Bgr, 70), (Bgr, 63), (Rgba, 84), (Bgra, 97), (Gray, 25), (Nv12, 32)]
        {
            let frame = Frame::new(format, 21, 17, noise.pixels(), stride).unwrap();
            let actual = outputs(&mut gpu, Input::Frame(frame));
            let expected = outputs(&mut cpu, Input::Frame(frame.to_picture().frame()));
            assert_eq!(cases::compare(graph.outputs(), &actual, &expected, 1e-5), Ok(()), "{format:?}");
        }
    });
}

/// An input of several bands of rows and strips of columns, from frames that are larger and smaller.
#[test]
fn each_filter_gives_the_grey_levels_of_the_cpu() {
    on(NANO, || {
        for (resample, fit, shape) in [
            (Resample::Bilinear, Fit::Letterbox, [1, 3, 75, 41]),
            (Resample::Bicubic, Fit::Crop, [1, 3, 75, 41]),
            (Resample::Bicubic, Fit::Letterbox, [1, 3, 75, 44]),
            (Resample::Nearest, Fit::Stretch, [1, 75, 44, 3]),
            (Resample::Opencv, Fit::Letterbox, [1, 3, 75, 41]),
        ] {
            let mut b = Builder::default();
            let x = b.input(Port { name: "x".into(), element: Element::Float32, shape: shape.into() });
            let y = b.unary(Unary::Neg, x).unwrap();
            b.output("y", Element::Float32, y);
            let graph = b.finish();
            let (resample, fit, preset) = (Some(resample), Some(fit), Some(Preset::Raw));
            let settings = Settings { resample, fit, preset, fill: Some(255), ..Settings::default() };
            let interface = recipes::interface(&graph, settings);
            let mut both = pipelines(&Opener::new(Fp32, Convolutions::Own), &graph, &interface);
            for (width, height) in [(41, 75), (300, 20), (97, 410), (5, 9)] {
                let picture = picture(width, height);
                let [gpu, cpu] = both.each_mut().map(|own| outputs(own, Input::Frame(picture.frame())));
                assert!(gpu[0].data == cpu[0].data, "{resample:?}, {width}x{height}");
            }
        }
    });
}

/// Outputs of so many scores that no cell is split. They take few values, so that many classes tie.
#[test]
fn a_large_output_with_ties_gives_the_mask_of_the_cpu() {
    on(NANO, || {
        for classes in [27, 41] {
            let (mut b, mut random) = (Builder::default(), fastrand::Rng::with_seed(classes as u64));
            let x = b.input(Port { name: "x".into(), element: Element::Float32, shape: vec![1, 1, 96, 128] });
            let scores = (0..classes * 96 * 128).map(|_| f32::from(random.i8(-8..8))).collect();
            let scores = b.tensor(Tensor::new([1, classes, 96, 128], scores));
            let y = b.push(Op::Binary(Binary::Add), &[x, scores]).unwrap();
            b.output("y", Element::Float32, y);
            let graph = b.finish();
            let settings = Settings { mean: Some(vec![0.0]), std: Some(vec![1.0]), ..Settings::default() };
            let interface = recipes::interface(&graph, settings);
            let mut both = pipelines(&Opener::new(Fp32, Convolutions::Own), &graph, &interface);
            // At twice the size, no score is rounded.
            let black = Picture::new(256, 192, vec![0; 3 * 256 * 192]).unwrap();
            let [gpu, cpu] = both
                .each_mut()
                .map(|own| own.predict(Input::Frame(black.frame()), &Parameters::default()).unwrap());
            assert!(gpu.mask().is_some() && gpu.mask() == cpu.mask(), "{classes} classes");
        }
    });
}

#[test]
fn a_stream_gives_each_frame_its_own_answer_whether_it_was_sent_ahead_or_not() {
    on(XAVIER, || {
        let (_, graph, interface) = recipes::all().swap_remove(0);
        let (noise, usual) = (picture(40, 40), &Parameters::default());
        let frames: Vec<Frame> = (0..)
            .zip([21, 21, 21, 30, 30, 30, 21])
            .map(|(at, width)| {
                Frame::new(PixelFormat::Rgb, width, 17, &noise.pixels()[99 * at..], 120).unwrap()
            })
            .collect();
        for transfer in [Transfer::Copy, Transfer::Staged, Transfer::Mapped] {
            let mut opener = Opener::new(Fp32, Convolutions::Own);
            opener.tuning.transfer = transfer;
            let ([mut stream, _], [mut single, _]) =
                [(); 2].map(|()| pipelines(&opener, &graph, &interface)).into();
            let (mut ahead, mut sent) = (None, Vec::new());
            for (at, &frame) in frames.iter().enumerate() {
                // The last but one of the larger frames is late.
                let next = || frames.get(at + 1).copied().filter(|_| at != 3);
                let request = Request {
                    surface: ahead.take(),
                    ..Request::new(Input::Frame(frame), usual, View::Stage(0))
                };
                let (answer, surface) = stream.answer_and_upload(request, next).unwrap();
                ahead = surface;
                assert!(answer.mask() == single.predict(Input::Frame(frame), usual).unwrap().mask(), "{at}");
                sent.push(ahead.is_some());
            }
            assert_eq!(sent, [true, true, true, false, true, true, false]);
        }
    });
}

#[test]
fn copied_pictures_with_graphs() {
    on(NANO, || {
        agree(Transfer::Copy, false);
        agree(Transfer::Staged, false);
        assert!(ledger()["replays"].made > 0);
    });
}

#[test]
fn mapped_pictures_with_graphs() {
    on(XAVIER, || assert!(!agree(Transfer::Mapped, false).noted("one by one")));
}

#[test]
fn mapped_pictures_without_graphs() {
    on(XAVIER, || {
        agree(Transfer::Mapped, true);
        assert!(!ledger().contains_key("graphs"));
    });
}

#[test]
fn copied_pictures_on_a_driver_that_has_no_graphs() {
    on(OLD_NANO, || assert!(agree(Transfer::Auto, false).noted("one by one")));
}

#[test]
fn scores_that_are_not_numbers_are_an_error_for_that_picture_only() {
    on(NANO, || {
        // A black pixel gives 0 / 0.
        let mut b = Builder::default();
        let x = b.input(Port { name: "x".into(), element: Element::Float32, shape: vec![1, 3, 10, 14] });
        let y = b.push(Op::Binary(Binary::Div), &[x, x]).unwrap();
        b.output("y", Element::Float32, y);
        let graph = b.finish();
        let interface =
            recipes::interface(&graph, Settings { preset: Some(Preset::Unit), ..Settings::default() });
        let [mut gpu, _] = pipelines(&Opener::new(Fp32, Convolutions::Own), &graph, &interface);
        let mut segment = |level| {
            let picture = Picture::new(4, 4, vec![level; 48]).unwrap();
            gpu.predict(Input::Frame(picture.frame()), &Parameters::default()).map(drop)
        };
        assert_eq!(segment(0).unwrap_err().kind, Kind::NotFinite);
        segment(200).unwrap();
    });
}

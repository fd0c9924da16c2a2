//! The plan cache, the tuner's choices, and what a model holds on the GPU.

use std::fs;

use engine::Precision::{Fp16, Fp32};
use jdeploy_cuda::Convolutions::{Auto, Cudnn, Fastest, Own};
use report::Kind;
use tasks::Input;
use tasks::parameters::Parameters;
use testkit::emulator::{Model, NANO, OLD_NANO, ORIN, XAVIER};

use crate::pictures::{picture, pipelines};
use crate::{Opener, cache, fire, ledger, on, recipes, stages};

fn assert_stale(opener: Opener, why: &str) {
    let (graph, reader) = (fire(8, 16, 6), Opener { build: false, ..opener });
    let error = reader.open(&graph).err().unwrap();
    assert!(error.kind == Kind::Stale && error.message.contains(why), "{error}");
    assert!(Opener { build: true, ..reader }.check(&graph).1.built);
}

#[test]
fn a_second_start_needs_neither_nvrtc_nor_an_unused_cudnn() {
    let bare = Model { nvrtc: false, cudnn: 0, ..ORIN };
    stages(&[("first", ORIN, &[("EMULATOR_CUDNN_MS", "5")]), ("second", bare, &[])], |stage| {
        let (methods, artefact) = Opener::new(Fp16, Auto).check(&fire(8, 16, 6));
        assert!(!methods.contains("cuDNN"), "{methods}");
        assert_eq!([artefact.built, ledger().contains_key("cudnn")], [stage == "first"; 2]);
    });
}

#[test]
fn cudnn_is_chosen_where_it_is_faster() {
    stages(&[("", ORIN, &[("EMULATOR_CUDNN_MS", "0.05")])], |_| {
        let methods = Opener::new(Fp16, Auto).check(&fire(8, 16, 6)).0;
        assert_eq!(methods.matches("cuDNN").count(), 2, "{methods}");
    });
}

#[test]
fn a_small_saving_is_told_and_taken_only_on_request() {
    stages(&[("", ORIN, &[("EMULATOR_CUDNN_MS", "0.25")])], |_| {
        for (convolutions, taken) in [(Auto, false), (Fastest, true)] {
            let opener = Opener::new(Fp16, convolutions);
            let methods = opener.check(&fire(8, 16, 6)).0;
            assert_eq!(methods.contains("cuDNN"), taken, "{methods}");
            assert_eq!(opener.noted("`--convolutions fastest` takes it"), !taken);
        }
    });
}

#[test]
fn a_board_with_memory_to_spare_takes_that_saving() {
    stages(&[("", ORIN, &[("EMULATOR_CUDNN_MS", "0.25"), ("EMULATOR_MEMORY_MIB", "7600")])], |_| {
        assert!(Opener::new(Fp16, Auto).check(&fire(8, 16, 6)).0.contains("cuDNN"));
    });
}

#[test]
fn a_plan_says_why_it_is_stale() {
    let newer = Model { cudnn: 8401, ..NANO };
    let list: [crate::Stage; 4] = [
        ("not been prepared", NANO, &[]),
        ("cuDNN changed from 8.2.1 to 8.4.1", newer, &[]),
        ("GPU changed from NVIDIA Tegra X1", Model { name: "Other", ..newer }, &[]),
        ("CUDA changed from 10.2.0 to 11.4.0", Model { name: "Other", cuda: 11040, ..newer }, &[]),
    ];
    stages(&list, |why| assert_stale(Opener::new(Fp16, Cudnn), why));
}

#[test]
fn damaged_files_are_made_again() {
    on(NANO, || {
        let plan = cache().join(Opener::new(Fp16, Own).check(&fire(8, 16, 6)).1.file);
        let kernels = cache().join("kernels").read_dir().unwrap().map(|entry| entry.unwrap().path());
        for file in kernels.chain([plan]) {
            let bytes = fs::read(&file).unwrap();
            fs::write(&file, &bytes[..bytes.len() - 2]).unwrap();
        }
        assert_stale(Opener::new(Fp16, Own), "damaged");
    });
}

#[test]
fn a_wrong_cudnn_algorithm_is_dropped() {
    let wrong: &[_] = &[("EMULATOR_CUDNN_WRONG", "1")];
    stages(&[("", OLD_NANO, wrong), ("", XAVIER, wrong), ("", ORIN, wrong)], |_| {
        let methods = Opener::new(Fp16, Cudnn).check(&fire(8, 16, 6)).0;
        assert!(methods.contains("cuDNN") && !methods.contains("PRECOMP"), "{methods}");
    });
}

#[test]
fn a_frame_is_one_replay_between_its_kernels_and_allocates_nothing() {
    on(XAVIER, || {
        let (_, graph, interface) = recipes::all().swap_remove(0);
        let [mut gpu, _] = pipelines(&Opener::new(Fp32, Cudnn), &graph, &interface);
        let mut segment = |width, height| {
            gpu.predict(Input::Frame(picture(width, height).frame()), &Parameters::default()).unwrap()
        };
        // Each size gets its tables once.
        let sizes = [(40, 30), (20, 30), (40, 7)];
        sizes.into_iter().for_each(|(width, height)| _ = segment(width, height));
        let mut expected = ledger();
        sizes.into_iter().for_each(|(width, height)| _ = segment(width, height));
        expected.get_mut("replays").unwrap().made += 3;
        // The kernel for YUV has nothing to do in these frames.
        expected.get_mut("launches").unwrap().made +=
            3 * (pipeline::kernels(&gpu.interface().stages[0]).len() as i64 - 1);
        assert_eq!(ledger(), expected);
    });
}

#[test]
fn a_dropped_model_leaves_nothing() {
    on(XAVIER, || {
        let (_, graph, interface) = recipes::all().swap_remove(0);
        for round in 0..10 {
            let [mut gpu, _] = pipelines(&Opener::new(Fp32, Cudnn), &graph, &interface);
            gpu.predict(Input::Frame(picture(40 + round, 30).frame()), &Parameters::default()).unwrap();
            Opener::new(Fp16, Cudnn).check(&fire(8, 16, 6));
        }
        let ledger = ledger();
        for kind in ["allocations", "modules", "streams", "events", "graphs", "cudnn"] {
            assert!(ledger[kind].made >= 10 && ledger[kind].live == 0, "{ledger:?}");
        }
        assert_eq!(ledger["handles"].made, 2, "two models are open at a time, and reuse cuDNN's handles");
    });
}

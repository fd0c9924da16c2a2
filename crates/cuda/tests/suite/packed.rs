//! The packed weights that the cache keeps for a large network.

use std::fs;
use std::path::PathBuf;

use engine::Precision::Fp16;
use graph::{Graph, Op, Window, reference};
use jdeploy_cuda::Convolutions::Own;
use testkit::cases;
use testkit::emulator::ORIN;

use crate::graphs::network;
use crate::{Opener, cache, noise, on};

const SHAPE: [usize; 4] = [1, 1024, 1, 1];

/// A layer of so many `filters`. The suite's hash of a graph leaves its constants out.
fn scaled_layer(filters: usize, weight_scale: f32, bias_scale: f32) -> Graph {
    network(&SHAPE, |b, x| {
        let weights = b.tensor(noise(&[filters, SHAPE[1], 1, 1], weight_scale / 32.0));
        let bias = b.tensor(noise(&[filters], bias_scale));
        b.push(Op::Conv { window: Window::dense([1, 1]), groups: 1 }, &[x, weights, bias]).unwrap()
    })
}

fn layer(filters: usize) -> Graph {
    scaled_layer(filters, 1.0, 1.0)
}

fn files() -> Vec<PathBuf> {
    let all = cache().read_dir().unwrap().map(|entry| entry.unwrap().path());
    all.filter(|path| path.extension().is_some_and(|ending| ending == "weights" || ending == "partial"))
        .collect()
}

#[test]
fn a_later_start_reads_no_weights_of_the_graph() {
    on(ORIN, || {
        Opener::new(Fp16, Own).check(&layer(2048));
        let inputs = [noise(&SHAPE, 1.0)];
        let later = Opener { build: false, ..Opener::new(Fp16, Own) };
        let actual = later.infer(&scaled_layer(2048, 5.0, 1.0), &inputs).unwrap();
        let first = layer(2048);
        cases::compare(first.outputs(), &actual, &reference::run(&first, &inputs).unwrap(), cases::FP16)
            .unwrap();
        // What is about to be checked is packed anew.
        Opener::new(Fp16, Own).check(&scaled_layer(2048, 5.0, 1.0));
        // A setting may change a small constant.
        later.check(&scaled_layer(2048, 5.0, 9.0));
    });
}

#[test]
fn a_damaged_file_is_passed_over_and_then_written_again() {
    on(ORIN, || {
        let graph = layer(2048);
        Opener::new(Fp16, Own).check(&graph);
        let [file] = &files()[..] else { panic!("{:?}", files()) };
        let whole = fs::read(file).unwrap();
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 0x40;
        let mut zeroed = whole.clone();
        let first_piece = 8 + usize::from(whole[0]);
        zeroed[first_piece..].fill(0);
        let later = Opener { build: false, ..Opener::new(Fp16, Own) };
        for damaged in [&flipped[..], &zeroed, &whole[..whole.len() - 1], &[]] {
            fs::write(file, damaged).unwrap();
            later.check(&graph);
            later.check(&graph);
            assert!(files().len() == 1 && fs::read(file).unwrap() == whole);
        }
    });
}

#[test]
fn a_small_network_has_no_such_file() {
    on(ORIN, || {
        Opener::new(Fp16, Own).check(&layer(64));
        assert_eq!(files(), [] as [PathBuf; 0]);
    });
}

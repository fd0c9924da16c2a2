//! Pre- and postprocessing on the GPU, against the CPU's.

use backend::Precision::Fp32;
use backend::{Backend, Cpu};
use graph::{Binary, Builder, Element, Op, Port};
use jdeploy_runtime::{Convolutions, Transfer};
use report::Kind;
use testkit::cases;
use testkit::emulator::{NANO, OLD_NANO, XAVIER};
use vision::{Mask, Picture};

use crate::{Opener, ledger, on, recipes};

const SIZES: [(usize, usize); 9] =
    [(14, 10), (61, 37), (5, 3), (1, 1), (700, 2), (3, 500), (61, 37), (1, 2100), (130, 97)];

pub fn picture(width: usize, height: usize) -> Picture {
    let mut random = fastrand::Rng::with_seed(width as u64);
    Picture::new(width, height, (0..3 * width * height).map(|_| random.u8(..)).collect()).unwrap()
}

fn agree(transfer: Transfer, no_cuda_graph: bool) -> Opener {
    let mut opener = Opener::new(Fp32, Convolutions::Own);
    (opener.tuning.transfer, opener.tuning.no_cuda_graph) = (transfer, no_cuda_graph);
    for (name, graph, recipe) in recipes::all() {
        opener.recipe = Some(recipe.clone());
        let (mut gpu, mut cpu) = (opener.open(&graph).unwrap().0, Cpu::new(&graph).unwrap());
        let (mut actual, mut expected) = (Mask::default(), Mask::default());
        for (width, height) in SIZES {
            let (picture, place) = (picture(width, height), format!("{name}, {width}x{height}"));
            // The mask comes first, so that it cannot lean on what the other call leaves.
            gpu.segment(&recipe, &picture, &mut actual).unwrap();
            let scores = [gpu.scores(&recipe, &picture).unwrap()];
            let reference = [cpu.scores(&recipe, &picture).unwrap()];
            assert_eq!(cases::compare(graph.outputs(), &scores, &reference, 1e-5), Ok(()), "{place}");
            expected.fill(&recipe, &scores[0].data, picture.size()).unwrap();
            assert!(actual == expected, "{place}");
        }
        assert_eq!(gpu.stages(&recipe, &picture(20, 20)).unwrap().len(), 4);
    }
    assert!(!opener.noted("on the CPU"));
    opener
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
        let (_, _, mut recipe) = recipes::all().swap_remove(0);
        (recipe.input.mean, recipe.output.size, recipe.output.depth) = (vec![0.0; 3], recipe.input.size, 3);
        // A black pixel gives 0 / 0.
        let mut b = Builder::default();
        let x = b.input(Port { name: "x".into(), element: Element::Float32, shape: vec![1, 3, 10, 14] });
        let y = b.push(Op::Binary(Binary::Div), &[x, x]).unwrap();
        b.output("y", Element::Float32, y);
        let opener = Opener { recipe: Some(recipe.clone()), ..Opener::new(Fp32, Convolutions::Own) };
        let mut gpu = opener.open(&b.finish()).unwrap().0;
        let mut segment =
            |level| gpu.segment(&recipe, &Picture::new(4, 4, vec![level; 48]).unwrap(), &mut Mask::default());
        assert_eq!(segment(0).unwrap_err().kind, Kind::NotFinite);
        segment(200).unwrap();
    });
}

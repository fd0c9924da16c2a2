//! What is inferred from a model's shapes and operators.

use engine::Network;
use graph::{Binary, Op, Port, Reduction, Tensor, Unary};
use jdeploy_tasks::Interface;
use jdeploy_tasks::grounds::Subject;
use vision::card::{Layout, Scores};
use vision::{Settings, Spec, catalog};

use testkit::folder::{Folder, HasRecipe, port, refused};

#[test]
fn input_and_output_layouts_are_inferred_apart() {
    for (input, input_layout) in [([1, 3, 8, 12], Layout::Nchw), ([1, 8, 12, 3], Layout::Nhwc)] {
        for (output, output_layout) in [([1, 21, 4, 6], Layout::Nchw), ([1, 8, 12, 21], Layout::Nhwc)] {
            let recipe = Folder::shaped(&input, &output).load("").unwrap().recipe();
            assert_eq!((recipe.input.layout, recipe.output.layout), (input_layout, output_layout));
            assert_eq!(recipe.labels.len(), 21);
        }
    }
}

#[test]
fn an_ambiguous_shape_asks() {
    let folder = Folder::shaped(&[1, 3, 3, 3], &[1, 3, 3, 3]);
    refused(folder.load(""), "--layout nchw");
    refused(folder.load("layout = 'nhwc'"), "--output-layout nchw");
    assert_eq!(
        folder.load("layout = 'nhwc'\noutput_layout = 'nchw'").unwrap().recipe().output.layout,
        Layout::Nchw
    );
}

#[test]
fn what_fits_no_task_is_refused_by_name() {
    let mut spec = Spec::find("sample".as_ref(), &Settings::default(), &catalog::offline).unwrap();
    spec.settings = Settings::default();
    let recipe = |input: &[usize], outputs: &[Port]| {
        let network =
            Network::Foreign { onnx: Vec::new(), inputs: vec![port("x", input)], outputs: outputs.to_vec() };
        Interface::new(&spec, &network, None, &mut Vec::new())
    };
    for outputs in [
        vec![port("y", &[1, 84, 8400])],
        vec![port("y", &[1, 25200, 85])],
        vec![port("scores", &[1, 100]), port("boxes", &[1, 100, 4])],
        vec![port("a", &[12800, 1]), port("b", &[12800, 4]), port("c", &[12800, 10])],
        vec![port("a", &[1, 80, 160, 160]), port("b", &[1, 2, 160, 160])],
        vec![port("a", &[1, 80, 80, 65]), port("b", &[1, 40, 40, 65])],
        vec![port("a", &[1, 255, 20, 20]), port("b", &[1, 255, 40, 40])],
    ] {
        refused(recipe(&[1, 3, 640, 640], &outputs), "object detector");
    }
    refused(recipe(&[1, 3, 64, 64], &[port("y", &[2, 4, 4, 4, 4])]), "--task raw");
    refused(recipe(&[8, 3, 64, 64], &[port("y", &[8, 4])]), "batch of 1");
    refused(recipe(&[1, 3, 64, 64], &[]), "no output");
}

#[test]
fn the_last_operators_tell_what_the_scores_are() {
    let read = |op: Op| {
        let recipe = Folder::with(&[1, 3, 4, 6], |b, x| b.push(op, &[x])).load("").unwrap().recipe();
        (recipe.output.scores, recipe.labels.len())
    };
    assert_eq!(read(Op::Softmax { axis: 1 }), (Scores::Probabilities, 3));
    assert_eq!(read(Op::Unary(Unary::Sigmoid)), (Scores::Multilabel, 3));
    assert_eq!(read(Op::ArgMax { axis: 1 }), (Scores::Ids, 3));
    assert_eq!(read(Op::Reduce { axes: vec![1], reduction: Reduction::Mean }), (Scores::Logits, 2));
}

#[test]
fn a_graph_shows_its_pixel_values_only_by_a_normalisation_that_one_range_suits() {
    use Binary::{Add, Div, Mul, Sub};
    let pixels = |steps: &[(Binary, [f32; 3])]| {
        let folder = Folder::with(&[1, 3, 4, 6], |b, x| {
            steps.iter().try_fold(x, |x, (function, numbers)| {
                let numbers = b.tensor(Tensor::new([1, 3, 1, 1], numbers.to_vec()));
                b.binary(*function, x, numbers)
            })
        });
        let model = folder.load("").unwrap();
        let input = model.recipe().input;
        (!model.interface.is_open(Subject::Pixels)).then(|| format!("{} {:?}", input.std[0], input.channels))
    };
    let imagenet = [(Sub, [0.485, 0.456, 0.406]), (Div, [0.229, 0.224, 0.225])];
    assert_eq!(pixels(&[(Div, [255.0; 3])]).unwrap(), "1 Rgb");
    assert_eq!(pixels(&[(Sub, [104.0, 117.0, 123.0])]).unwrap(), "1 Bgr");
    assert_eq!(pixels(&imagenet).unwrap(), "255 Rgb");
    assert_eq!(pixels(&[(Mul, [1.0 / 255.0; 3]), imagenet[0], imagenet[1]]).unwrap(), "1 Rgb");
    assert_eq!(pixels(&[(Mul, [2.0; 3]), (Sub, [1.0; 3])]).unwrap(), "255 Rgb");
    // GoogLeNet's own step turns ImageNet's normalisation into another, and says nothing of pixels.
    assert_eq!(pixels(&[(Mul, [0.458; 3]), (Add, [-0.03; 3])]), None);
    assert_eq!(pixels(&[(Mul, [8.0; 3])]), None);
}

#[test]
fn logits_need_a_ground_to_exclude_each_other() {
    let is_open = |flags| {
        Folder::shaped(&[1, 3, 4, 6], &[1, 2]).load(flags).unwrap().interface.is_open(Subject::Scores)
    };
    assert!(is_open("") && is_open("labels = ['hat', 'vest']"));
    assert!(!is_open("labels = ['background', 'vest']") && !is_open("scores = 'logits'"));
}

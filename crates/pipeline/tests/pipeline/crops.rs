//! Each kind of crop, and the way of a later stage's points back to the picture.

use graph::export::{self, Format};
use graph::{Builder, Element, Tensor};
use tasks::Input;
use tasks::parameters::Parameters;
use testkit::folder::{Folder, port, refused};
use vision::Picture;

use crate::{on_the_cpu, read};

/// A model with an input of `[width, height]`, whose outputs are these constants.
fn constant([width, height]: [usize; 2], outputs: Vec<(&str, Tensor)>) -> Vec<u8> {
    let mut b = Builder::default();
    b.input(port("x", &[1, 3, height, width]));
    for (name, tensor) in outputs {
        let value = b.tensor(tensor);
        b.output(name, Element::Float32, value);
    }
    export::write(&b.finish(), Format::STORED).bytes
}

/// Where the corners of the crop lie that `keys` take from a box of 40x20 around (50, 50) with `more` numbers.
fn corners(more: (&str, Tensor), keys: &str) -> report::Result<Vec<[f32; 2]>> {
    let folder = Folder::shaped(&[1], &[1]);
    let found = [
        ("class_scores", Tensor::new([1, 1, 1], vec![0.9])),
        ("boxes_cxcywh", Tensor::new([1, 4, 1], vec![50.0, 50.0, 40.0, 20.0])),
        more,
    ];
    folder.write("finder.onnx", constant([100, 100], found.into()));
    // The later model gives the corners of its own input.
    folder.write(
        "corners.onnx",
        constant([112, 112], vec![("y", Tensor::new([1, 8], vec![0.0, 0.0, 1.0, 0.0, 1.0, 1.0, 0.0, 1.0]))]),
    );
    let first = "name = 'a'\nmodel = 'finder.onnx'\ntask = 'detect'\nhead = 'ultralytics'\npreset = 'unit'";
    let second = "name = 'b'\nmodel = 'corners.onnx'\nfrom = 'a'\npreset = 'unit'\npoints = 'xy'\npoint_units = 'shares'";
    folder.write("p.toml", format!("[[stage]]\n{first}\n[[stage]]\n{second}\n{keys}"));
    let black = Picture::new(100, 100, vec![0; 30_000]).unwrap();
    let answer = on_the_cpu(read(&folder, "p.toml", "")?)
        .predict(Input::Frame(black.frame()), &Parameters::default())?;
    let points =
        answer.stage("a").unwrap().detections().unwrap()[0].stages.get("b").unwrap().points().unwrap();
    Ok(points.iter().map(|point| [point[0], point[1]].map(|at| (100.0 * at).round() / 100.0)).collect())
}

fn keypoints(all: &[[f32; 2]]) -> (&'static str, Tensor) {
    ("keypoints", Tensor::new([1, all.len(), 2, 1], all.as_flattened().to_vec()))
}

#[test]
fn a_box_is_scaled_and_widened_about_its_centre() {
    let any = || keypoints(&[[0.0; 2]]);
    assert_eq!(corners(any(), "").unwrap(), [[30.0, 40.0], [70.0, 40.0], [70.0, 60.0], [30.0, 60.0]]);
    assert_eq!(
        corners(any(), "scale = 1.5\nwiden = true").unwrap(),
        [[20.0, 20.0], [80.0, 20.0], [80.0, 80.0], [20.0, 80.0]]
    );
}

#[test]
fn a_square_is_turned_by_two_keypoints_and_shifted_along_its_own_axes() {
    // The line between the points runs down the picture.
    let down = || keypoints(&[[50.0, 45.0], [50.0, 55.0]]);
    let turned = |keys: &str| corners(down(), &format!("crop = 'turn'\n{keys}"));
    assert_eq!(turned("turn_by = [0, 1]").unwrap(), [[70.0, 30.0], [70.0, 70.0], [30.0, 70.0], [30.0, 30.0]]);
    let upwards = turned("turn_by = [0, 1]\ndirection = 'up'\nshift = [0, -0.5]");
    assert_eq!(upwards.unwrap(), [[70.0, 80.0], [30.0, 80.0], [30.0, 40.0], [70.0, 40.0]]);
    refused(turned(""), "nothing says which keypoints");
    refused(turned("turn_by = [0, 2]"), "from 0 to 1");
}

#[test]
fn four_corners_and_an_oriented_box_are_met_exactly() {
    let four = [[31.0, 44.0], [68.5, 38.0], [70.0, 61.0], [35.0, 57.25]];
    assert_eq!(corners(keypoints(&four), "crop = 'corners'").unwrap(), four);
    let quarter = ("angles", Tensor::new([1, 1, 1], vec![std::f32::consts::FRAC_PI_2]));
    assert_eq!(
        corners(quarter, "crop = 'turn'").unwrap(),
        [[60.0, 30.0], [60.0, 70.0], [40.0, 70.0], [40.0, 30.0]]
    );
}

#[test]
fn a_face_is_aligned_to_the_usual_template() {
    let template =
        [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]];
    let halved = template.map(|[x, y]: [f32; 2]| [20.0 + (x + 0.5) / 2.0, 10.0 + (y + 0.5) / 2.0]);
    assert_eq!(
        corners(keypoints(&halved), "crop = 'align'").unwrap(),
        [[20.0, 10.0], [76.0, 10.0], [76.0, 66.0], [20.0, 66.0]]
    );
}

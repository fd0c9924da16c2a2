//! Landmarks in each form, in the picture's pixels.

use graph::export::{self, Format};
use graph::{Builder, Element, Tensor};
use jdeploy_tasks::Query;
use jdeploy_tasks::parameters::Parameters;
use report::Result;
use testkit::folder::{Folder, port, refused};
use vision::card::Size;

/// The points in the `outputs` of a model with an input of 16x8, for a picture ten times that size.
fn points(outputs: &[Tensor], keys: &str) -> Result<Vec<[f32; 3]>> {
    let mut b = Builder::default();
    b.input(port("x", &[1, 3, 8, 16]));
    for (index, tensor) in outputs.iter().enumerate() {
        let value = b.tensor(tensor.clone());
        b.output(&format!("y{index}"), Element::Float32, value);
    }
    let folder = Folder::shaped(&[1], &[1]);
    folder.write("m.onnx", export::write(&b.finish(), Format::STORED).bytes);
    let interface = folder.load(&format!("task = 'points'\npreset = 'unit'\n{keys}"))?.interface;
    if !interface.open.is_empty() {
        return Err(jdeploy_tasks::grounds::refusal(&interface.open));
    }
    let query = Query { size: Size { width: 160, height: 80 }, parameters: &Parameters::default() };
    let answer = interface.decode(outputs.to_vec(), query, None)?;
    Ok(answer
        .points()
        .unwrap()
        .iter()
        .map(|point| point.map(|number| (100.0 * number).round() / 100.0))
        .collect())
}

#[test]
fn regressed_points_are_read_in_the_form_and_units_that_are_stated() {
    let row = |numbers: &[f32]| [Tensor::new([1, numbers.len()], numbers.to_vec())];
    for (numbers, keys, score) in [
        (&[4.0, 6.0][..], "points = 'xy'\npoint_units = 'pixels'", 1.0),
        (&[-0.5, 0.5], "points = 'xy'\npoint_units = 'centred'", 1.0),
        (&[0.25, 0.75, 0.4], "points = 'xys'\npoint_units = 'shares'", 0.4),
        (&[0.75, 0.25, 0.4], "points = 'yxs'\npoint_units = 'shares'", 0.4),
    ] {
        assert_eq!(points(&row(numbers), keys).unwrap(), [[40.0, 60.0, score]], "{keys}");
    }
    let with_presence = [Tensor::new([1, 3], vec![4.0, 6.0, -2.0]), Tensor::new([1, 1], vec![-2.0])];
    assert_eq!(
        points(&with_presence, "points = 'xyz'\npoint_units = 'pixels'").unwrap(),
        [[40.0, 60.0, 0.12]]
    );
    refused(points(&row(&[0.5; 6]), ""), "nothing shows how the model's numbers make points");
    refused(points(&row(&[0.5; 5]), "points = 'xy'"), "holds no points as `xy`");
}

#[test]
fn a_heat_maps_peak_leans_to_its_higher_neighbour() {
    let mut maps = vec![0.0; 2 * 4 * 8];
    maps[8 + 2] = 0.8;
    maps[8 + 3] = 0.5;
    maps[32 + 2 * 8 + 5] = 0.6;
    maps[32 + 8 + 5] = 0.1;
    let found = points(&[Tensor::new([1, 2, 4, 8], maps)], "output_layout = 'nchw'").unwrap();
    // Cell 2.25 is pixel 4.5 of the input, whose centre lies at 5.
    assert_eq!(found, [[50.0, 25.0, 0.8], [105.0, 40.0, 0.6]]);
}

#[test]
fn simcc_takes_the_best_bin_of_each_axis_and_the_lower_score() {
    let bins = |count: usize, best: usize, score: f32| {
        Tensor::new([1, 1, count], (0..count).map(|bin| if bin == best { score } else { 0.0 }).collect())
    };
    assert_eq!(points(&[bins(32, 9, 0.9), bins(16, 12, 0.7)], "").unwrap(), [[50.0, 65.0, 0.7]]);
}

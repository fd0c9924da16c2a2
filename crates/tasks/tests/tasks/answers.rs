//! From a model's output to masks, overlays and ranked classes.

use graph::Tensor;
use jdeploy_tasks::classify::top;
use jdeploy_tasks::parameters::Parameters;
use jdeploy_tasks::segment::{Mask, overlay};
use jdeploy_tasks::{Query, Recipe};
use report::Result;
use vision::card::Size;
use vision::{Canvas, Picture};

use testkit::folder::{Folder, HasRecipe, refused};

fn recipe(output: &[usize], flags: &str) -> Recipe {
    Folder::shaped(&[1, 3, 2, 2], output).load(flags).unwrap().recipe()
}

fn mask(recipe: &Recipe, scores: &[f32], width: usize, height: usize) -> Result<Mask> {
    let mut mask = Mask::default();
    mask.fill(recipe, scores, Size { width, height }).map(|()| mask)
}

fn ids(recipe: &Recipe, scores: &[f32], width: usize, height: usize) -> Vec<usize> {
    mask(recipe, scores, width, height).unwrap().ids().collect()
}

#[test]
fn a_mask_maps_back_through_each_fit() {
    let scores: Vec<f32> = (0..16_u8).map(f32::from).collect();
    let folder = Folder::shaped(&[1, 3, 4, 4], &[1, 4, 4]);
    for (fit, expected) in [
        ("stretch", [4, 5, 6, 7, 12, 13, 14, 15]),
        ("crop", [255, 5, 7, 255, 255, 13, 15, 255]),
        ("letterbox", [4, 5, 6, 7, 8, 9, 10, 11]),
    ] {
        let recipe = folder.load(&format!("fit = '{fit}'\nscores = 'ids'")).unwrap().recipe();
        assert_eq!(ids(&recipe, &scores, 4, 2), expected, "{fit}");
    }
}

#[test]
fn scores_are_enlarged_before_the_best_is_taken() {
    // Class 2 wins at no position of the output, but does between them.
    let planar = [[1.0, 0.0, 1.0, 0.0], [0.0, 1.0, 0.0, 1.0], [0.7; 4]].concat();
    let interleaved: Vec<f32> = (0..12).map(|at| planar[at % 3 * 4 + at / 3]).collect();
    assert_eq!(ids(&recipe(&[1, 3, 2, 2], ""), &planar, 8, 1), [0, 0, 0, 2, 2, 1, 1, 1]);
    assert_eq!(ids(&recipe(&[1, 2, 2, 3], ""), &interleaved, 8, 1), [0, 0, 0, 2, 2, 1, 1, 1]);
}

#[test]
fn a_cell_with_one_leader_gives_what_comparing_every_class_would() {
    let (recipe, mut random) = (recipe(&[1, 3, 6, 8], "output_layout = 'nchw'"), fastrand::Rng::with_seed(1));
    // Class 0 leads at about half of the positions, so cells have it at any number of their corners.
    let scores: Vec<f32> = (0..3 * 48).map(|at| random.f32() + if at < 48 { 0.3 } else { 0.0 }).collect();
    let [across, down] = vision::geometry::spans(&recipe.input, Size { width: 61, height: 47 });
    let columns: Vec<_> = (0..61).map(|pixel| across.inverse(pixel, 8, false)).collect();
    let rows: Vec<_> = (0..47).map(|pixel| down.inverse(pixel, 6, false)).collect();
    let mut expected = Vec::new();
    for (row, column) in rows.iter().flatten().flat_map(|row| columns.iter().flatten().map(move |x| (row, x)))
    {
        let score = |class: &usize| {
            let mix = |a: f32, b: f32, share: f32| a + (b - a) * share;
            let at = |y: usize, x: usize| scores[class * 48 + y * 8 + x];
            let down = |x| mix(at(row.low, x), at(row.high, x), row.fraction);
            mix(down(column.low), down(column.high), column.fraction)
        };
        expected.extend((0..3).max_by(|a, b| score(a).total_cmp(&score(b))));
    }
    assert_eq!(ids(&recipe, &scores, 61, 47), expected);
}

#[test]
fn one_channel_is_a_threshold_or_an_id() {
    let read = |scores: &str| {
        ids(&recipe(&[1, 1, 2, 2], &format!("scores = '{scores}'")), &[0.0, 0.2, 0.9, 7.0], 2, 2)
    };
    assert_eq!(
        [read("logits"), read("probabilities"), read("ids")],
        [[0, 1, 1, 1], [0, 0, 1, 1], [0, 0, 1, 7]]
    );
    let two = recipe(&[1, 1, 2, 2], "scores = 'ids'\nlabels = ['a', 'b']");
    refused(mask(&two, &[0.0, 0.0, 0.0, 2.0], 2, 2), "gave class 2, but 2 are known");
    let model = Folder::shaped(&[1, 3, 2, 2], &[1, 1, 2, 2]).load("scores = 'ids'").unwrap();
    let spoilt = vec![Tensor::new([1, 1, 2, 2], vec![0.0, f32::NAN, 0.0, 0.0])];
    let query = Query { size: Size { width: 2, height: 2 }, parameters: &Parameters::default() };
    refused(model.interface.decode(spoilt, query, None), "NaN");
}

#[test]
fn a_mask_file_holds_ids_in_8_or_16_bits() {
    for (classes, expected) in [(256, &[0, 0, 0, 255][..]), (300, &[0, 0, 0, 0, 0, 0, 1, 43])] {
        let recipe = recipe(&[1, classes, 2, 2], "");
        let mut scores = vec![0.0; 4 * classes];
        scores[4 * classes - 1] = 1.0;
        let mask = mask(&recipe, &scores, 2, 2).unwrap();
        let shares: Vec<_> = mask.shares(&recipe).iter().map(|share| (share.id, share.share)).collect();
        assert_eq!(shares, [(0, 0.75), (classes - 1, 0.25)]);
        let mut reader =
            png::Decoder::new(std::io::Cursor::new(mask.png(&recipe).unwrap())).read_info().unwrap();
        let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
        reader.next_frame(&mut bytes).unwrap();
        assert_eq!(bytes, expected);
    }
}

#[test]
fn an_overlay_tints_and_outlines_classes_and_spares_the_background() {
    let recipe = recipe(&[1, 1, 2, 2], "colors = ['0 0 0 0', '200 0 0 51']");
    let draw = |width, height| {
        let mask = mask(&recipe, &[-1.0, 1.0, -1.0, 1.0], width, height).unwrap();
        let grey = Picture::new(width, height, vec![100; 3 * width * height]).unwrap();
        let mut canvas = Canvas::new(grey);
        overlay(&mut canvas, &mask, &recipe, &mask.shares(&recipe));
        canvas.finish()
    };
    assert_eq!(draw(4, 1).pixels(), [100, 100, 100, 100, 100, 100, 200, 0, 0, 120, 80, 80]);
    assert!(draw(40, 100).pixels().contains(&255), "the legend is white, and wider than the picture");
}

#[test]
fn classes_are_ranked_by_probability() {
    let ranked = |output: &[usize], flags, scores: &[f32], count| -> Vec<(usize, Option<f32>)> {
        let best = top(&recipe(output, flags), scores, count).unwrap();
        best.iter().map(|class| (class.id, class.probability.map(|p| (p * 100.0).round()))).collect()
    };
    let logits = [1000.0, 1000.0 + 2_f32.ln(), 1000.0];
    assert_eq!(ranked(&[1, 3], "", &logits, 2), [(1, Some(50.0)), (0, Some(25.0))]);
    assert_eq!(
        ranked(&[1, 2, 1, 1], "scores = 'probabilities'", &[0.1, 0.9], 5),
        [(1, Some(90.0)), (0, Some(10.0))]
    );
    assert_eq!(ranked(&[1, 1], "", &[3_f32.ln()], 1), [(1, Some(75.0))]);
    assert_eq!(ranked(&[1], "scores = 'ids'", &[7.0], 5), [(7, None)]);
    refused(top(&recipe(&[1, 2], ""), &[0.0, f32::INFINITY], 1), "--precision fp32");
}

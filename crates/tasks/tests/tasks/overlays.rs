//! What is drawn: shapes, labels and legends on a canvas, and a detector's colours and trails.

use std::collections::HashSet;
use std::time::Duration;

use graph::Tensor;
use jdeploy_tasks::detect::{Detections, Detector};
use jdeploy_tasks::parameters::Parameters;
use jdeploy_tasks::{Moment, Prediction, Query, TrackNumbers};
use vision::card::Size;
use vision::{Canvas, Label, Legend, LegendRow, Picture};

use crate::detections::{SIZE, model_with, parameters, predict};
use testkit::folder::Folder;

const GREY: [u8; 3] = [100; 3];
const RED: [u8; 4] = [255, 0, 0, 255];

fn grey(Size { width, height }: Size) -> Picture {
    Picture::new(width, height, GREY.repeat(width * height)).unwrap()
}

fn drawn(width: usize, height: usize, draw: impl Fn(&mut Canvas)) -> Picture {
    let mut canvas = Canvas::new(grey(Size { width, height }));
    draw(&mut canvas);
    canvas.finish()
}

fn pixel(picture: &Picture, x: usize, y: usize) -> [u8; 3] {
    picture.pixels().as_chunks().0[y * picture.size().width + x]
}

fn count(picture: &Picture, is_counted: impl Fn([u8; 3]) -> bool) -> usize {
    picture.pixels().as_chunks().0.iter().filter(|&&pixel| is_counted(pixel)).count()
}

fn label(text: &str, beside: [f32; 4]) -> Label {
    Label { texts: vec![text.to_owned()], beside, color: RED }
}

fn legend() -> Legend {
    let row = |name: &str| LegendRow { swatch: Some(RED), name: name.to_owned(), value: "50.0%".to_owned() };
    Legend::Rows(vec![row("road"), row("sky")])
}

#[test]
fn each_letter_has_its_own_shape_and_text_grows_with_the_picture() {
    let written =
        |text: &str, width, height| drawn(width, height, |canvas| canvas.label(label(text, [50.0; 4])));
    let shapes: HashSet<Vec<u8>> =
        ["?", "u", "ü", "λ", "ж", "щ"].iter().map(|text| written(text, 99, 99).pixels().to_vec()).collect();
    assert_eq!(shapes.len(), 6);
    let [small, large] = [(640, 480), (3840, 2160)]
        .map(|(width, height)| count(&written("пончик", width, height), |pixel| pixel != GREY));
    assert!((14 * small..18 * small).contains(&large), "four times as high and as wide: {small}, {large}");
}

#[test]
fn labels_cover_neither_each_other_nor_legends_and_no_shape_covers_them() {
    // Only a label has pixels that are red and have some of the white of its text.
    let text = |picture: &Picture| {
        count(picture, |[red, green, blue]| red == 255 && green == blue && (1..255).contains(&green))
    };
    let corner = [0.0, 0.0, 200.0, 200.0];
    let alone = drawn(640, 480, |canvas| canvas.label(label("person 90%", corner)));
    let legends = drawn(640, 480, |canvas| (0..2).for_each(|_| canvas.legend(legend())));
    let crowded = drawn(640, 480, |canvas| {
        (0..3).for_each(|_| canvas.label(label("person 90%", corner)));
        (0..2).for_each(|_| canvas.legend(legend()));
        canvas.fill([0.0, 0.0, 640.0, 480.0], [100, 100, 100, 255]);
    });
    assert!(text(&alone) > 100 && text(&crowded) == 3 * text(&alone));
    let one_legend = drawn(640, 480, |canvas| canvas.legend(legend()));
    assert_eq!(count(&legends, |pixel| pixel != GREY), 2 * count(&one_legend, |pixel| pixel != GREY));
    let mut pairs = legends.pixels().chunks(3).zip(crowded.pixels().chunks(3));
    assert!(pairs.all(|(legend, crowded)| legend == GREY || legend == crowded));
}

#[test]
fn shapes_cover_their_true_area() {
    let area = |draw: fn(&mut Canvas)| {
        let picture = drawn(200, 200, draw);
        picture.pixels().iter().step_by(3).map(|&red| f32::from(red - 100) / 155.0).sum::<f32>()
    };
    let disc = std::f32::consts::PI * 4.0;
    for (found, expected) in [
        (area(|canvas| canvas.line([20.0, 20.0], [80.0, 100.0], 4.0, RED)), 400.0 + disc),
        (area(|canvas| canvas.line([120.0, 50.3], [20.0, 50.3], 4.0, RED)), 400.0 + disc),
        (area(|canvas| canvas.disc([0.0, 200.0], 20.0, RED)), 25.0 * disc),
        (area(|canvas| canvas.fill_polygon(&[[0.0, 0.0], [100.0, 0.0], [0.0, 60.0]], RED)), 3000.0),
        (area(|canvas| canvas.outline_box([0.0, 0.0, 200.0, 200.0], RED)), 8.0 * 198.0),
    ] {
        assert!((found / expected - 1.0).abs() < 0.01, "{found}, not {expected}");
    }
}

#[test]
fn any_coordinates_and_text_are_clipped_to_any_picture() {
    let places = [f32::NAN, f32::NEG_INFINITY, -1e30, -3.0, 0.5, 1e9, f32::INFINITY];
    for (width, height) in [(1, 1), (3, 90), (90, 3)] {
        let picture = drawn(width, height, |canvas| {
            canvas.legend(legend());
            for (a, b) in places.iter().flat_map(|&a| places.map(|b| (a, b))) {
                canvas.line([a, b], [b, a], 3.0, RED);
                canvas.outline_box([a, a, b, b], RED);
                canvas.fill_polygon(&[[a, a], [b, a], [b, b]], RED);
                canvas.label(label("a\n\u{301}\0 long label", [a, b, b, a]));
            }
        });
        assert_eq!(picture.size(), Size { width, height });
        assert!(count(&picture, |pixel| pixel != GREY) > 0);
    }
}

fn detections(prediction: &mut Prediction) -> &mut Detections {
    prediction.answer_mut().unwrap().get_mut().unwrap()
}

#[test]
fn each_instance_has_a_colour_unless_the_card_has_colours_or_a_stream_has_no_tracks() {
    let edges = |card: &str, is_of_stream: bool| {
        let cats = [(0, 0.9, 100.0), (0, 0.8, 300.0)];
        let mut prediction = predict(&model_with(card), &cats, &Parameters::default()).unwrap();
        detections(&mut prediction).is_of_stream = is_of_stream;
        let picture = prediction.overlay(grey(SIZE));
        assert_eq!(pixel(&picture, 120, 40), GREY);
        let edges = [100, 300].map(|left| pixel(&picture, left, 40));
        for (index, edge) in edges.iter().enumerate() {
            let on_the_page = &prediction.view()["detections"][index]["color"];
            assert!((0..3).all(|channel| on_the_page[channel] == edge[channel]));
        }
        edges
    };
    let [first, second] = edges("", false);
    assert!(first != second && first != GREY && second != GREY);
    assert_eq!(edges("colors = ['1 2 3', '4 5 6']", false), [[1, 2, 3]; 2]);
    let usual = model_with("").interface.decoder.recipe().unwrap().colors.clone();
    assert_eq!(edges("", true), [[usual[0][0], usual[0][1], usual[0][2]]; 2]);
    // A release's card lists the usual colours.
    let listed: Vec<String> =
        usual.iter().map(|color| color.map(|part| part.to_string()).join(" ")).collect();
    assert_eq!(edges(&format!("colors = {listed:?}"), false), [first, second]);
}

#[test]
fn a_track_keeps_its_colour_and_has_a_trail_of_its_last_frames() {
    let model = model_with("");
    let parameters = parameters(&[("track", "on")]);
    let detector = model.interface.decoder.downcast::<Detector>();
    let mut tracker = detector.tracker(&parameters, TrackNumbers::default()).unwrap();
    let mut colors = HashSet::new();
    let mut picture = grey(SIZE);
    for number in 0..50 {
        // The moving object is the better one in every other frame.
        let left = 5 * number as usize + 10;
        let scene = [(0, [0.7, 0.9][number as usize % 2], left as f32), (0, 0.8, 550.0)];
        let mut prediction = predict(&model, &scene, &parameters).unwrap();
        let moment = Moment { number, time: Duration::from_millis(33 * number) };
        tracker.update(moment, [SIZE.width, SIZE.height], &mut detections(&mut prediction).all);
        picture = prediction.overlay(grey(SIZE));
        colors.insert([pixel(&picture, left, 45), pixel(&picture, 550, 45)]);
    }
    let [[moving, still]] = Vec::from_iter(colors)[..] else { panic!("a track changed its colour") };
    assert_ne!(moving, still);
    // The centre went from x = 30 to 275, and was at 130 thirty frames ago.
    assert_eq!([pixel(&picture, 240, 30), pixel(&picture, 120, 30)], [moving, GREY]);
    assert_ne!(pixel(&picture, 140, 30), GREY);
}

#[test]
fn a_classifier_has_a_caption_in_the_corner() {
    let size = Size { width: 320, height: 240 };
    let model = Folder::shaped(&[1, 3, 2, 2], &[1, 2]).load("labels = ['cat', 'dog']").unwrap();
    let [cat, dog] = [[2.0, 0.0], [0.0, 2.0]].map(|scores| {
        let query = Query { size, parameters: &Parameters::default() };
        let prediction = model.interface.decode(vec![Tensor::new([1, 2], scores.to_vec())], query, None);
        prediction.unwrap().overlay(grey(size))
    });
    assert!(cat.pixels() != dog.pixels() && pixel(&cat, 8, 20) != GREY && pixel(&cat, 160, 120) == GREY);
}

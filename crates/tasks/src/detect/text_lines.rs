//! DBNet: a map of how likely each pixel is to lie in the core of a line of text.
//!
//! Each blob of that map is a line. Its smallest turned rectangle, grown by a margin, gives the four corners.

use graph::import::Imported;
use graph::{Builder, Element, Port, Tensor};
use report::{Result, count, error};
use vision::Settings;
use vision::card::{Anchor, Preset, Size};

use super::Detections;
use super::detection::{around, corners};
use super::families::dbnet::{CANDIDATES, FAMILY};
use super::families::{in_bgr, labelled, letterboxed};
use super::outputs::{Extra, Outputs};
use crate::Comparison;
use crate::check::Agreement;
use crate::task::Adopted;

/// The name of the one output. Deployed models are stored with it, so it must not change.
const MAP: &str = "text_map";
/// A pixel with a higher probability belongs to a blob.
const IN_BLOB: f32 = 0.3;
/// A blob that is thinner than this many pixels of the map is noise.
const LEAST_SIDE: f32 = 3.0;
/// DBNet's unclip ratio. Training shrinks the lines, so a rectangle grows by this times its area over its perimeter.
const GROWTH: f32 = 1.6;
/// A blob that is this many times as high as wide is a line that runs down the page.
const UPRIGHT: f32 = 1.5;

/// Rewrites DBNet's graph to give only its map, as 1 x 1 x height x width, and supplies its usual settings.
/// Fails unless the first output is a one-channel map of probabilities.
pub fn adopt(Imported { graph, notes }: Imported) -> Result<Adopted> {
    let port = &graph.outputs()[0];
    let value = graph.output_values()[0];
    let bounds = graph::bounds::of(&graph)[value.0];
    let (&[1, 1, height, width] | &[1, height, width, 1], true) =
        (&port.shape[..], bounds.is_within(super::export::PROBABILITY))
    else {
        return Err(error!(Input, "`{}` is no map of probabilities, as DBNet gives", port.name)
            .hint("name that map with `--output NAME`, or leave `--head` out"));
    };
    let mut b = Builder::extending(&graph);
    let map = b.reshape(value, [1, 1, height, width])?;
    b.output(MAP, Element::Float32, map);
    let usual = labelled(&["text"], in_bgr(letterboxed(Preset::Tf, Anchor::TopLeft, 128)));
    let settings = Settings { head: Some(FAMILY.name.into()), ..usual };
    Ok(Adopted { imported: Imported { graph: b.finish(), notes }, settings, questions: Vec::new() })
}

/// The shapes of the tensors that [`candidates`] makes. `None` unless `ports` are a rewritten DBNet's outputs.
pub fn outputs(ports: &[Port]) -> Option<Outputs> {
    let extra = Extra::Keypoints { points: 4, numbers: 2 };
    matches!(ports, [Port { name, shape, .. }] if name == MAP && shape.len() == 4).then_some(Outputs {
        classes: 1,
        candidates: CANDIDATES,
        has_corners: true,
        extra,
    })
}

/// Connected pixels of the map.
#[derive(Default)]
struct Blob {
    /// The corners of the pixels at both ends of each of its runs along a row.
    outline: Vec<[f32; 2]>,
    pixels: usize,
    /// The sum of its pixels' probabilities.
    total: f32,
}

/// The blobs of a `map` with rows of `width`. Pixels that touch at a corner are connected.
fn blobs(map: &[f32], width: usize) -> Vec<Blob> {
    // A scanline flood fill. A pixel is free if it is text and no blob has taken it yet.
    let mut is_free: Vec<bool> = map.iter().map(|&probability| probability > IN_BLOB).collect();
    let mut all = Vec::new();
    for start in 0..map.len() {
        if !is_free[start] {
            continue;
        }
        let mut blob = Blob::default();
        let mut seeds = vec![start];
        while let Some(seed) = seeds.pop() {
            if !is_free[seed] {
                continue;
            }
            let y = seed / width;
            let row = y * width;
            let left = (0..seed - row).rev().take_while(|x| is_free[row + x]).last().unwrap_or(seed - row);
            let right = (seed - row..width).find(|x| !is_free[row + x]).unwrap_or(width);
            is_free[row + left..row + right].fill(false);
            blob.pixels += right - left;
            blob.total += map[row + left..row + right].iter().sum::<f32>();
            blob.outline.extend(
                [[left, y], [right, y], [left, y + 1], [right, y + 1]].map(|at| at.map(|n| n as f32)),
            );
            // Seed the rows above and below, one pixel further out on each side.
            for other in
                row.checked_sub(width).into_iter().chain(Some(row + width).filter(|&at| at < map.len()))
            {
                seeds.extend(
                    (other + left.saturating_sub(1)..other + width.min(right + 1)).filter(|&at| is_free[at]),
                );
            }
        }
        all.push(blob);
    }
    all
}

/// The convex hull of `points`, by Andrew's monotone chain.
fn hull(mut points: Vec<[f32; 2]>) -> Vec<[f32; 2]> {
    points.sort_by(|a, b| a[0].total_cmp(&b[0]).then(a[1].total_cmp(&b[1])));
    let mut hull = Vec::new();
    for _ in 0..2 {
        let mut chain: Vec<[f32; 2]> = Vec::new();
        for &c in &points {
            while let [.., a, b] = chain[..]
                && (b[0] - a[0]) * (c[1] - a[1]) <= (b[1] - a[1]) * (c[0] - a[0])
            {
                chain.pop();
            }
            chain.push(c);
        }
        chain.pop();
        hull.extend(chain);
        points.reverse();
    }
    hull
}

/// The smallest oriented box around a convex `hull`: its centre's x and y, its width, its height and its angle.
/// One of its sides lies along an edge of the hull, and its angle is within 45 degrees of upright.
fn smallest_box(hull: &[[f32; 2]]) -> [f32; 5] {
    use std::f32::consts::{FRAC_PI_2, FRAC_PI_4};
    let along_edge = |(a, b): (&[f32; 2], &[f32; 2])| {
        let angle = ((b[1] - a[1]).atan2(b[0] - a[0]) + FRAC_PI_4).rem_euclid(FRAC_PI_2) - FRAC_PI_4;
        let (sin, cos) = angle.sin_cos();
        let turned: Vec<[f32; 2]> =
            hull.iter().map(|[x, y]| [x * cos + y * sin, y * cos - x * sin]).collect();
        let [left, top, right, bottom] = around(&turned);
        let [u, v] = [0.5 * (left + right), 0.5 * (top + bottom)];
        [u * cos - v * sin, u * sin + v * cos, right - left, bottom - top, angle]
    };
    let boxes = hull.iter().zip(hull.iter().cycle().skip(1)).map(along_edge);
    boxes.min_by(|a, b| (a[2] * a[3]).total_cmp(&(b[2] * b[3]))).unwrap_or_default()
}

/// Finds the lines of text in `map`, and returns them as a detector's outputs: scores, boxes and four keypoints.
/// The keypoints are a line's corners. All coordinates are in the pixels of the model's `input`.
pub fn candidates(map: &Tensor, input: Size) -> Vec<Tensor> {
    let scale = [input.width as f32 / map.shape[3] as f32, input.height as f32 / map.shape[2] as f32];
    let mut blobs = blobs(&map.data, map.shape[3]);
    blobs.sort_by_key(|blob| std::cmp::Reverse(blob.pixels));
    let mut tables = [1, 4, 8].map(|rows| Tensor::new([1, rows, CANDIDATES], vec![0.0; rows * CANDIDATES]));
    for (candidate, blob) in blobs.into_iter().take(CANDIDATES).enumerate() {
        let [x, y, width, height, angle] = smallest_box(&hull(blob.outline));
        if width.min(height) < LEAST_SIDE {
            continue;
        }
        let growth = GROWTH * width * height / (width + height);
        let mut corners = corners([x, y, width + growth, height + growth, angle])
            .map(|[x, y]| [x * scale[0], y * scale[1]]);
        // The corners of a line that runs down the page start at its top right, so that its crop comes out level.
        if height + growth >= UPRIGHT * (width + growth) {
            corners.rotate_left(1);
        }
        let numbers: [&[f32]; 3] =
            [&[blob.total / blob.pixels as f32], &around(&corners), corners.as_flattened()];
        for (table, numbers) in tables.iter_mut().zip(numbers) {
            table.data[candidate..]
                .iter_mut()
                .step_by(CANDIDATES)
                .zip(numbers)
                .for_each(|(to, from)| *to = *from);
        }
    }
    tables.into()
}

/// Whether the board's map of text is near enough to the host's. The details are written to `agreement`.
/// The maps are compared and not the lines, since one pixel can join two blobs.
/// If the host's map is nearly empty, the error is relative to a faint uniform map.
pub fn compare(answers: Comparison, agreement: &mut Agreement) -> bool {
    const FAINT: f64 = 0.02;
    let [actual, expected] = answers.outputs.map(|outputs| outputs[0].data.iter().map(|&x| f64::from(x)));
    let size = expected.clone().map(|x| x * x).sum::<f64>().max(FAINT * FAINT * expected.len() as f64);
    let error = (actual.zip(expected).map(|(a, b)| (a - b).powi(2)).sum::<f64>() / size).sqrt();
    let [lines, known] =
        [answers.actual, answers.expected].map(|answer| answer.downcast::<Detections>().all.len());
    agreement.error = Some(error);
    agreement.answer = Some(format!("{} of text where the host has {known}", count(lines, "line")));
    error <= answers.limits.error
}

//! Each family of detectors as a made graph, at several sizes and class counts, with its outputs in any order.
//!
//! Each graph finds one object of its last class, where a white cell lies in a black picture.

use engine::{Cpu, Engine};
use graph::export::{self, Format};
use graph::{Binary, Builder, Element, Op, Port, Reduction, Tensor, Unary, ValueId, Window};
use jdeploy_tasks::detect::Detection;
use jdeploy_tasks::grounds::{self, Grounds};
use jdeploy_tasks::parameters::Parameters;
use jdeploy_tasks::{Model, Query};
use vision::{Picture, Spec, catalog};

use testkit::folder::{Folder, port, refused};

const STRIDES: [usize; 3] = [8, 16, 32];
/// The white cell's column and row at a stride of 16, and the box around it that each graph gives.
const CELL: [usize; 2] = [3, 2];
const BOX: [f32; 4] = [24.0, 24.0, 88.0, 56.0];
/// A logit for a score of 0.88, and one for next to none.
const SURE: f32 = 2.0;
const NOT: f32 = -9.0;

/// A detector that is being made.
struct Made {
    b: Builder,
    x: ValueId,
    size: [usize; 2],
    classes: usize,
}

impl Made {
    /// A map that is `found` in the white cell at a stride of 16, and else has logits of `NOT` from row `from` on.
    fn level(&mut self, stride: usize, found: &[f32], from: usize) -> ValueId {
        let idle: Vec<f32> = (0..found.len()).map(|row| if row < from { found[row] } else { NOT }).collect();
        let gain = |row: usize| if stride == 16 { (found[row] - idle[row]) / 768.0 } else { 0.0 };
        let taps = 3 * stride * stride;
        let weights = Tensor::new(
            [found.len(), 3, stride, stride],
            (0..found.len() * taps).map(|at| gain(at / taps)).collect(),
        );
        let [weights, bias] = [weights, Tensor::new([found.len()], idle)].map(|tensor| self.b.tensor(tensor));
        let window = Window { strides: [stride; 2], ..Window::dense([stride; 2]) };
        self.op(Op::Conv { window, groups: 1 }, &[self.x, weights, bias])
    }

    fn op(&mut self, op: Op, inputs: &[ValueId]) -> ValueId {
        self.b.push(op, inputs).unwrap()
    }

    fn sigmoid(&mut self, x: ValueId) -> ValueId {
        self.op(Op::Unary(Unary::Sigmoid), &[x])
    }

    fn logits(&self, before: &[f32], after: &[f32]) -> Vec<f32> {
        [before, &vec![NOT; self.classes - 1], &[SURE], after].concat()
    }

    /// A map as 1 x rows x cells.
    fn flat(&mut self, map: ValueId) -> ValueId {
        let shape = self.b.shape(map).to_vec();
        self.b.reshape(map, [1, shape[1], shape[2] * shape[3]]).unwrap()
    }

    fn turned(&mut self, table: ValueId) -> ValueId {
        self.b.transpose(table, [0, 2, 1]).unwrap()
    }

    /// The maps of `strides` side by side, 1 x rows x candidates.
    fn table(&mut self, strides: &[usize], found: &[f32], from: usize) -> ValueId {
        let levels: Vec<_> = strides.iter().map(|&stride| self.level(stride, found, from)).collect();
        let levels: Vec<_> = levels.into_iter().map(|level| self.flat(level)).collect();
        self.op(Op::Concat { axis: 2 }, &levels)
    }

    /// The middle of each cell of `strides` in pixels, as so many `rows` of x and y in turn.
    fn grid(&mut self, strides: &[usize], rows: usize) -> ValueId {
        let [width, height] = self.size;
        let row = |row: usize| {
            strides.iter().flat_map(move |&stride| {
                let columns = width / stride;
                (0..columns * (height / stride))
                    .map(move |at| ([at % columns, at / columns][row % 2] as f32 + 0.5) * stride as f32)
            })
        };
        let data: Vec<f32> = (0..rows).flat_map(row).collect();
        self.b.tensor(Tensor::new([1, rows, data.len() / rows], data))
    }

    fn scores(&mut self, strides: &[usize]) -> ValueId {
        let logits = self.table(strides, &self.logits(&[], &[]), 0);
        self.sigmoid(logits)
    }

    /// `BOX` from 0 to 1, as corners or as a centre and a size.
    fn shares(&self, corners: bool) -> [f32; 4] {
        let numbers = if corners { BOX } else { [56.0, 40.0, 64.0, 32.0] };
        [0, 1, 2, 3].map(|at| numbers[at] / self.size[at % 2] as f32)
    }

    /// What a tail reads: the positions of the best three scores, and their boxes.
    fn top_k(&mut self, boxes: ValueId, scores: ValueId) -> Vec<ValueId> {
        let best = self.b.reduce(Reduction::Max, scores, &[2]).unwrap();
        let top = self.b.push_all(Op::TopK { axis: 1, k: 3 }, &[best]).unwrap();
        let places = self.op(Op::Expand { shape: vec![1, 3, 4] }, &[top[1]]);
        vec![self.op(Op::GatherElements { axis: 1 }, &[boxes, places]), top[0]]
    }

    /// Queries at a stride of 16 that have been through an attention, as 1 x queries x rows.
    fn queries(&mut self, found: &[f32], from: usize, samples: bool, chooses: bool) -> ValueId {
        let mut map = self.level(16, found, from);
        let [rows, columns] = [self.size[1] / 16, self.size[0] / 16];
        let mut zero = self.op(Op::Softmax { axis: 1 }, &[map]);
        if chooses {
            let best = self.b.push_all(Op::TopK { axis: 1, k: 1 }, &[zero]).unwrap()[0];
            zero = self.op(Op::Softmax { axis: 2 }, &[best]);
        }
        if samples {
            let points = self.b.reduce(Reduction::Mean, zero, &[1]).unwrap();
            let points = self.b.reshape(points, [1, rows, columns, 1]).unwrap();
            let grid = self.op(Op::Expand { shape: vec![1, rows, columns, 2] }, &[points]);
            zero = self.op(Op::GridSample { align_corners: false }, &[map, grid]);
        }
        let zero = self.b.with_number(Binary::Mul, zero, 1e-9).unwrap();
        map = self.b.binary(Binary::Add, map, zero).unwrap();
        let flat = self.flat(map);
        self.turned(flat)
    }

    fn query_boxes(&mut self) -> ValueId {
        let logits =
            self.queries(&self.shares(false).map(|share| (share / (1.0 - share)).ln()), 4, false, false);
        self.sigmoid(logits)
    }
}

type Outputs = Vec<(&'static str, ValueId)>;

fn unnamed(values: Vec<ValueId>) -> Outputs {
    values.into_iter().map(|value| ("", value)).collect()
}

/// Boxes as a head makes them from four distances to the cell's middle: a centre and a size, or two corners.
fn ultralytics(m: &mut Made, corners: bool, extra: Option<ValueId>) -> ValueId {
    let middles = m.grid(&STRIDES, 2);
    let [near, far] = [Binary::Sub, Binary::Add].map(|function| {
        let distances = m.table(&STRIDES, &[32.0, 16.0], 2);
        m.b.binary(function, middles, distances).unwrap()
    });
    let [sum, size] = [Binary::Add, Binary::Sub].map(|function| m.b.binary(function, far, near).unwrap());
    let pairs = if corners { [near, far] } else { [m.b.with_number(Binary::Div, sum, 2.0).unwrap(), size] };
    let parts = [m.op(Op::Concat { axis: 1 }, &pairs), m.scores(&STRIDES)];
    m.op(Op::Concat { axis: 1 }, &parts.into_iter().chain(extra).collect::<Vec<_>>())
}

fn end_to_end(m: &mut Made) -> Outputs {
    let table = ultralytics(m, true, None);
    let (rows, candidates) = (m.turned(table), m.b.shape(table)[2]);
    let [boxes, scores] = [(0, 4), (4, m.classes)].map(|(start, len)| {
        m.op(
            Op::Slice { starts: vec![0, 0, start], steps: vec![1; 3], shape: vec![1, candidates, len] },
            &[rows],
        )
    });
    unnamed(m.top_k(boxes, scores))
}

fn segmenting(m: &mut Made) -> Outputs {
    let (weights, prototypes) = (m.table(&STRIDES, &[1.0, -1.0], 2), m.level(4, &[3.0, 1.0], 2));
    unnamed(vec![ultralytics(m, false, Some(weights)), prototypes])
}

/// Two points on the grids of `strides`, which lie at 30,31 and 70,50 for the white cell.
fn points(m: &mut Made, strides: &[usize]) -> ValueId {
    let offsets = m.table(strides, &[-26.0, -9.0, 14.0, 10.0], 4);
    let middles = m.grid(strides, 4);
    m.b.binary(Binary::Add, offsets, middles).unwrap()
}

fn posing(m: &mut Made) -> Outputs {
    let points = points(m, &STRIDES);
    unnamed(vec![ultralytics(m, false, Some(points))])
}

const ANCHORS: [usize; 9] = [8, 8, 8, 16, 16, 16, 32, 32, 32];

/// Centres and sizes for three anchors to a cell, the objectness, and the classes' scores.
fn yolov5_parts(m: &mut Made) -> [ValueId; 4] {
    let offsets = m.table(&ANCHORS, &[0.0; 2], 2);
    let middles = m.grid(&ANCHORS, 2);
    let centres = m.b.binary(Binary::Add, offsets, middles).unwrap();
    let objectness = m.table(&ANCHORS, &[SURE], 0);
    let classes = m.table(&ANCHORS, &[vec![NOT; m.classes - 1], vec![20.0]].concat(), 0);
    [centres, m.table(&ANCHORS, &[64.0, 32.0], 2), m.sigmoid(objectness), m.sigmoid(classes)]
}

fn rows(m: &mut Made, parts: &[ValueId]) -> Outputs {
    let table = m.op(Op::Concat { axis: 1 }, parts);
    unnamed(vec![m.turned(table)])
}

fn yolov5(m: &mut Made) -> Outputs {
    let parts = yolov5_parts(m);
    rows(m, &parts)
}

const OFFSETS: [f32; 4] = [0.5, 0.5, 2.0 * std::f32::consts::LN_2, std::f32::consts::LN_2];

fn yolox(m: &mut Made, decoded: bool) -> Outputs {
    let offsets = if decoded { [0.0, 0.0, 64_f32.ln(), 32_f32.ln()] } else { OFFSETS };
    let level = |stride| {
        let [objectness, scores] = [vec![20.0], m.logits(&[], &[])].map(|logits| m.level(stride, &logits, 0));
        let parts = [m.level(stride, &offsets, 4), m.sigmoid(objectness), m.sigmoid(scores)];
        let map = m.op(Op::Concat { axis: 1 }, &parts);
        m.flat(map)
    };
    let levels = STRIDES.map(level);
    let mut table = m.op(Op::Concat { axis: 2 }, &levels);
    if decoded {
        let candidates = m.b.shape(table)[2];
        let [offsets, sizes, rest] = [(0, 2), (2, 2), (4, 1 + m.classes)].map(|(start, len)| {
            m.op(
                Op::Slice { starts: vec![0, start, 0], steps: vec![1; 3], shape: vec![1, len, candidates] },
                &[table],
            )
        });
        let middles = m.grid(&STRIDES, 2);
        let offsets = m.b.with_number(Binary::Mul, offsets, 16.0).unwrap();
        let parts =
            [m.b.binary(Binary::Add, offsets, middles).unwrap(), m.op(Op::Unary(Unary::Exp), &[sizes]), rest];
        table = m.op(Op::Concat { axis: 1 }, &parts);
    }
    unnamed(vec![m.turned(table)])
}

/// Logits whose expected bins are `cells`, which are whole or half.
fn distributions(cells: [f32; 4]) -> Vec<f32> {
    cells
        .iter()
        .flat_map(|cells| (0..8).map(move |bin| if (bin as f32 - cells).abs() < 0.75 { 30.0 } else { 0.0 }))
        .collect()
}

fn nanodet(m: &mut Made, strides: &[usize]) -> Outputs {
    let pair = |&stride: &usize| {
        [m.scores(&[stride]), m.table(&[stride], &distributions([2.0, 1.0, 2.0, 1.0]), 32)]
            .map(|table| m.turned(table))
    };
    unnamed(strides.iter().flat_map(pair).collect())
}

fn nanodet_plus(m: &mut Made) -> Outputs {
    let parts =
        [m.scores(&[8, 16, 32, 64]), m.table(&[8, 16, 32, 64], &distributions([1.5, 0.5, 2.5, 1.5]), 32)];
    let table = m.op(Op::Concat { axis: 1 }, &parts);
    unnamed(vec![m.turned(table)])
}

fn yunet(m: &mut Made) -> Outputs {
    let level = |&stride: &usize| {
        [
            m.scores(&[stride]),
            m.scores(&[stride]),
            m.table(&[stride], &OFFSETS, 4),
            m.table(&[stride], &[0.5; 10], 10),
        ]
        .map(|table| m.turned(table))
    };
    unnamed(STRIDES.iter().flat_map(level).collect())
}

/// Each cell has two anchors, and the second finds the face. Distances count from the cell's corner.
fn scrfd(m: &mut Made) -> Outputs {
    let level = |&stride: &usize| {
        let logits = m.table(&[stride], &[NOT, SURE], 0);
        let scores = m.sigmoid(logits);
        let sides = m.table(&[stride], &[[9.0; 4], [1.5, 0.5, 2.5, 1.5]].concat(), 8);
        let points = m.table(&[stride], &[[9.0; 10], [0.5; 10]].concat(), 20);
        [scores, sides, points].map(|table| {
            let by_cell = m.turned(table);
            let shape = m.b.shape(by_cell).to_vec();
            m.b.reshape(by_cell, [2 * shape[1], shape[2] / 2]).unwrap()
        })
    };
    unnamed(STRIDES.iter().flat_map(level).collect())
}

fn ssd(m: &mut Made, strides: &[usize], corners: [f32; 4]) -> Outputs {
    let logits = m.table(strides, &m.logits(&[0.0], &[]), 1);
    let corners = m.table(strides, &corners.map(f32::ln), 4);
    let tables = [m.op(Op::Softmax { axis: 1 }, &[logits]), m.op(Op::Unary(Unary::Exp), &[corners])];
    unnamed(tables.map(|table| m.turned(table)).to_vec())
}

fn detr(m: &mut Made) -> Outputs {
    // The last slot is the one for no object.
    let logits = m.queries(&m.logits(&[], &[NOT]), 0, false, false);
    let shift = m.b.tensor(Tensor::new([1, 1, m.classes + 1], [vec![0.0; m.classes], vec![-NOT]].concat()));
    unnamed(vec![m.b.binary(Binary::Add, logits, shift).unwrap(), m.query_boxes()])
}

fn detr_with_hidden_states(m: &mut Made) -> Outputs {
    let mut outputs = detr(m);
    outputs.push(("", m.op(Op::Norm { axes: vec![2], centre: true, epsilon: 1e-5 }, &[outputs[0].1])));
    outputs
}

fn sigmoid_detr(m: &mut Made, chooses: bool, names: [&'static str; 2]) -> Outputs {
    vec![(names[0], m.queries(&m.logits(&[], &[]), 0, true, chooses)), (names[1], m.query_boxes())]
}

/// D-FINE and RF-DETR from Hugging Face, whose boxes are factors times each query's own box.
fn refining_detr(m: &mut Made, is_exponential: bool) -> Outputs {
    let mut factors = m.queries(&[f32::from(!is_exponential); 4], 4, false, false);
    if is_exponential {
        factors = m.op(Op::Unary(Unary::Exp), &[factors]);
    }
    let references = m.queries(&m.shares(false), 4, false, false);
    let boxes = m.op(Op::Binary(Binary::Mul), &[factors, references]);
    unnamed(vec![m.queries(&m.logits(&[], &[]), 0, true, true), boxes])
}

fn detr_with_a_tail(m: &mut Made) -> Outputs {
    let sizes =
        m.b.input(Port { name: "orig_target_sizes".into(), element: Element::Int64, shape: vec![1, 2] });
    let sizes = m.op(Op::Concat { axis: 1 }, &[sizes, sizes]);
    let (logits, corners) =
        (m.queries(&m.logits(&[], &[]), 0, true, true), m.queries(&m.shares(true), 4, false, false));
    let (scores, boxes) = (m.sigmoid(logits), m.b.binary(Binary::Mul, corners, sizes).unwrap());
    unnamed(m.top_k(boxes, scores))
}

fn detectnet(m: &mut Made) -> Outputs {
    let logits = m.level(16, &m.logits(&[], &[]), 0);
    let distances = [24.5, 8.5, 39.5, 23.5].map(|pixels| pixels / 35.0);
    let distances = [vec![9.0; 4 * (m.classes - 1)], distances.to_vec()].concat();
    unnamed(vec![m.sigmoid(logits), m.level(16, &distances, usize::MAX)])
}

fn make(size: [usize; 2], classes: usize, shuffled: bool, outputs: fn(&mut Made) -> Outputs) -> Folder {
    let mut b = Builder::default();
    let mut made = Made { x: b.input(port("x", &[1, 3, size[1], size[0]])), b, size, classes };
    let mut outputs = outputs(&mut made);
    if shuffled {
        outputs.reverse();
        let third = outputs.len() / 3;
        outputs.rotate_left(third);
    }
    for (index, (name, value)) in outputs.into_iter().enumerate() {
        made.b.output(
            &if name.is_empty() { format!("y{index}") } else { name.into() },
            Element::Float32,
            value,
        );
    }
    let folder = Folder::shaped(&[1], &[1]);
    folder.write("m.onnx", export::write(&made.b.finish(), Format { opset: 17, ..Format::STORED }).bytes);
    folder
}

/// What `model` finds in a picture of twice its size.
fn detect(model: Model, [width, height]: [usize; 2]) -> Vec<Detection> {
    let is_white = |at: usize| [at % (2 * width) / 32, at / (2 * width) / 32] == CELL;
    let pixels = (0..4 * width * height).flat_map(|at| [255 * u8::from(is_white(at)); 3]).collect();
    let picture = Picture::new(2 * width, 2 * height, pixels).unwrap();
    let inputs = model.interface.tensors(picture.frame()).unwrap();
    let outputs = Cpu::new(model.network.graph().unwrap()).unwrap().infer(inputs).unwrap();
    model
        .interface
        .decode(outputs, Query { size: picture.size(), parameters: &Parameters::default() }, None)
        .unwrap()
        .detections()
        .unwrap()
        .to_vec()
}

/// The made graphs read plain pixels.
const PLAIN: &str = "preset = 'unit'\nresample = 'nearest'";

#[test]
fn each_family_is_recognised_and_decoded_at_any_size_and_class_count() {
    type Make = fn(&mut Made) -> Outputs;
    let families: [(&str, Make); 23] = [
        ("ultralytics", |m| unnamed(vec![ultralytics(m, false, None)])),
        ("ultralytics", |m| unnamed(vec![ultralytics(m, true, None)])),
        ("ultralytics", segmenting),
        ("ultralytics", posing),
        ("ultralytics-end2end", end_to_end),
        ("yolov5", yolov5),
        ("yolox", |m| yolox(m, false)),
        ("yolox", |m| yolox(m, true)),
        ("nanodet", |m| nanodet(m, &STRIDES)),
        ("nanodet", nanodet_plus),
        ("yunet", yunet),
        ("ssd", |m| ssd(m, &[16, 32], m.shares(true))),
        ("detr", detr),
        ("detr", detr_with_hidden_states),
        ("deformable-detr", |m| sigmoid_detr(m, false, ["", ""])),
        ("rt-detr", |m| sigmoid_detr(m, true, ["logits", "pred_boxes"])),
        ("rt-detr", detr_with_a_tail),
        ("torchvision-ssd", |m| {
            let outputs = ssd(m, &[16, 32], BOX);
            unnamed(m.top_k(outputs[1].1, outputs[0].1))
        }),
        ("rf-detr", |m| sigmoid_detr(m, true, ["labels", "dets"])),
        ("detectnet", detectnet),
        ("scrfd", scrfd),
        ("rt-detr", |m| refining_detr(m, false)),
        ("rf-detr", |m| refining_detr(m, true)),
    ];
    for (index, (head, outputs)) in families.into_iter().enumerate() {
        for (size, classes, shuffled) in [
            ([128, 128], 1, false),
            ([192, 64], 2, true),
            ([128, 192], 3, true),
            ([128, 128], 4, false),
            ([192, 128], 32, true),
        ] {
            let classes = if ["yunet", "scrfd"].contains(&head) { 1 } else { classes };
            let place = format!("{head} ({index}) at {size:?} with {classes} classes");
            let model = make(size, classes, shuffled, outputs)
                .load(PLAIN)
                .unwrap_or_else(|error| panic!("{place}: {error}"));
            assert_eq!(model.interface.settings().head.as_deref(), Some(head), "{place}");
            let found = detect(model, size);
            let [Detection { id, score, bounds, mask, keypoints, .. }] = &found[..] else {
                panic!("{place}: {found:?}")
            };
            assert_eq!(*id, classes - usize::from(!head.ends_with("ssd")), "{place}");
            assert!(
                (score - 0.88).abs() < 0.005 && (0..4).all(|at| (bounds[at] - 2.0 * BOX[at]).abs() < 0.01),
                "{place}: {found:?}"
            );
            match index {
                2 => assert!(mask.as_ref().unwrap().area().abs_diff(128 * 64) < 200, "{place}"),
                3 => assert_eq!(keypoints, &[[60.0, 62.0, 1.0], [140.0, 100.0, 1.0]], "{place}"),
                10 | 20 => assert_eq!(keypoints, &[[112.0, 80.0, 1.0]; 5], "{place}"),
                _ => assert!(mask.is_none() && keypoints.is_empty(), "{place}"),
            }
        }
    }
}

#[test]
fn a_file_that_fits_two_families_asks_which() {
    let folder = make([128, 128], 2, false, |m| nanodet(m, &[8, 16, 32, 64]));
    let said = grounds::refusal(&folder.load(PLAIN).unwrap().interface.open).render();
    assert!(
        said.contains("--head nanodet  NanoDet and NanoDet-Plus") && said.contains("--head picodet"),
        "{said}"
    );
    let input = |head: &str| {
        folder.load(&format!("head = '{head}'")).unwrap().interface.recipe.unwrap().input.to_string()
    };
    assert!(input("PicoDet").contains("RGB, mean 123.675") && input("nanodet").contains("BGR, mean 103.53"));
    refused(folder.load("head = 'yolox'"), "are not those of YOLOX");
    refused(folder.load("head = 'yolo'"), "use one of: ultralytics,");
    refused(folder.load("head = 'nanodet'\nthreshold = 40"), "`threshold` must be from 0 to 1");
}

#[test]
fn ultralytics_rt_detr_is_read_with_its_tail_and_without() {
    fn parts(m: &mut Made) -> [ValueId; 2] {
        let logits = m.queries(&m.logits(&[], &[]), 0, true, true);
        [m.query_boxes(), m.sigmoid(logits)]
    }
    let with_tail = |m: &mut Made| {
        let [boxes, scores] = parts(m);
        unnamed(m.top_k(boxes, scores))
    };
    let in_one_row = |m: &mut Made| {
        let parts = parts(m);
        unnamed(vec![m.op(Op::Concat { axis: 2 }, &parts)])
    };
    for folder in [make([192, 64], 2, false, with_tail), make([192, 64], 2, false, in_one_row)] {
        folder.annotate("author", "Ultralytics");
        folder.annotate("task", "detect");
        let model = folder.load(PLAIN).unwrap();
        assert_eq!(model.interface.settings().head.as_deref(), Some("ultralytics-rtdetr"));
        let found = detect(model, [192, 64]);
        assert_eq!(
            (found.len(), found[0].id, found[0].bounds.map(f32::round)),
            (1, 1, BOX.map(|side| 2.0 * side))
        );
    }
}

#[test]
fn picodet_is_read_with_its_postprocessing() {
    let folder = make([128, 128], 2, true, |m| {
        let factors = m.b.input(port("scale_factor", &[1, 2]));
        let factors = m.op(Op::Concat { axis: 1 }, &[factors, factors]);
        let [boxes, scores] =
            [m.table(&[8, 16, 32, 64], &BOX, 4), m.scores(&[8, 16, 32, 64])].map(|table| m.turned(table));
        let boxes = m.b.binary(Binary::Div, boxes, factors).unwrap();
        unnamed(m.top_k(boxes, scores))
    });
    let model = folder.load(PLAIN).unwrap();
    assert_eq!(model.interface.settings().head.as_deref(), Some("picodet"));
    let found = detect(model, [128, 128]);
    assert_eq!((found.len(), found[0].id, found[0].bounds), (1, 1, BOX.map(|side| 2.0 * side)));
}

#[test]
fn ultraface_is_told_from_other_ssds_by_its_anchors() {
    let model = make([128, 64], 1, true, |m| ssd(m, &[8, 8, 8, 16, 16, 32, 32, 64, 64, 64], m.shares(true)))
        .load(PLAIN)
        .unwrap();
    assert_eq!(
        model.interface.summary(),
        "detect, 2 classes, head `ultraface`, scores over 0.7, NMS at IoU 0.3"
    );
    assert_eq!(detect(model, [128, 64])[0].label, "face");
}

#[test]
fn a_detector_of_no_family_is_refused_and_can_be_raw() {
    // It has YOLOX's shape, but its boxes have been decoded in some other way.
    let folder = make([128, 128], 3, false, |m| {
        let logits = m.table(&STRIDES, &m.logits(&[0.0; 5], &[]), 4);
        let table = m.sigmoid(logits);
        unnamed(vec![m.turned(table)])
    });
    for flags in ["", "task = 'detect'"] {
        refused(folder.load(flags), "family that we know");
        refused(folder.load(flags), "--task raw");
    }
    assert_eq!(folder.load("task = 'raw'").unwrap().interface.task.name, "raw");
}

#[test]
fn eighty_classes_get_cocos_names_only_where_a_trial_shows_them() {
    let folder = make([128, 128], 80, false, yolov5);
    let mut spec =
        Spec::find(&folder.path("m.onnx"), &testkit::folder::settings(PLAIN), &catalog::offline).unwrap();
    let translate = |spec: &mut Spec| Ok(jdeploy_tasks::translate(spec, &Default::default())?);
    let model = Grounds::default().read(&mut spec, translate).unwrap();
    assert_eq!(detect(model, [128, 128])[0].label, "class 79");
    refused(folder.load("labels = ['a', 'b']"), "2 labels, but the model has 80 classes");
}

#[test]
fn a_yolov5s_points_are_read_before_or_after_its_classes_and_with_their_scores() {
    type Make = fn(&mut Made) -> Outputs;
    let before: Make = |m| {
        let [centres, sizes, objectness, classes] = yolov5_parts(m);
        let points = points(m, &ANCHORS);
        rows(m, &[centres, sizes, objectness, points, classes])
    };
    let after: Make = |m| {
        let parts = [&yolov5_parts(m)[..], &[points(m, &ANCHORS)]].concat();
        rows(m, &parts)
    };
    let scored: Make = |m| {
        let logits = m.table(&ANCHORS, &[20.0; 2], 2);
        let parts = [points(m, &ANCHORS), m.sigmoid(logits)];
        let apart = m.op(Op::Concat { axis: 1 }, &parts);
        let parts = [&yolov5_parts(m)[..], &[m.b.gather(apart, 1, [0, 1, 4, 2, 3, 5]).unwrap()]].concat();
        rows(m, &parts)
    };
    for outputs in [before, after, scored] {
        let found = detect(make([192, 128], 2, false, outputs).load(PLAIN).unwrap(), [192, 128]);
        assert_eq!((found.len(), found[0].id), (1, 1));
        assert_eq!(found[0].keypoints, [[60.0, 62.0, 1.0], [140.0, 100.0, 1.0]]);
    }
}

#[test]
fn columns_that_are_neither_scores_nor_points_fit_no_family() {
    let folder = make([128, 128], 2, false, |m| {
        let parts = [&yolov5_parts(m)[..], &[m.table(&ANCHORS, &[3.0; 4], 4)]].concat();
        rows(m, &parts)
    });
    refused(folder.load(PLAIN), "no family that we know");
    refused(folder.load("head = 'yolov5'"), "are not those of YOLOv5");
}

#[test]
fn boxes_and_points_from_0_to_1_become_pixels() {
    let folder = make([192, 64], 2, false, |m| {
        let table = posing(m)[0].1;
        let sides = [192.0, 64.0, 192.0, 64.0, 1.0, 1.0, 192.0, 64.0, 192.0, 64.0];
        let sides = m.b.tensor(Tensor::new([1, 10, 1], sides.to_vec()));
        unnamed(vec![m.b.binary(Binary::Div, table, sides).unwrap()])
    });
    let found = detect(folder.load(PLAIN).unwrap(), [192, 64]);
    assert_eq!(found[0].bounds.map(f32::round), BOX.map(|side| 2.0 * side));
    assert_eq!(found[0].keypoints[1].map(f32::round), [140.0, 100.0, 1.0]);
}

#[test]
fn an_output_that_no_family_reads_is_named() {
    let folder = make([128, 128], 2, false, |m| vec![yolov5(m)[0], ("lanes", m.level(16, &[1.0; 2], 2))]);
    let notes: String = folder.load(PLAIN).unwrap().notes.into_iter().map(|note| note.text).collect();
    assert!(notes.contains("its output `lanes` is not read") && !notes.contains("`y0`"), "{notes}");
}

#[test]
fn rf_detrs_metadata_names_its_slots_and_its_pixel_values() {
    let folder = make([128, 128], 3, false, |m| sigmoid_detr(m, true, ["labels", "dets"]));
    let said =
        r#"{"means":[0.5],"stds":[0.25],"resize_antialias":true,"class_id_to_name":{"0":"a","1":"b"}}"#;
    folder.annotate("rfdetr_inference", said);
    let recipe = folder.load("").unwrap().interface.recipe.unwrap();
    assert_eq!(recipe.labels, ["a", "b", "N/A"]);
    assert_eq!(
        recipe.input.to_string(),
        "stretch to 128x128, RGB, mean 127.5,127.5,127.5, std 63.75,63.75,63.75"
    );
}

#[test]
fn yolox_suppresses_across_classes() {
    let folder = make([128, 128], 2, false, |m| yolox(m, false));
    let settings = folder.load(PLAIN).unwrap().interface.settings();
    assert_eq!(settings.suppress, Some(vision::card::Suppress::AcrossClasses));
}

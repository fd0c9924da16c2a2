//! Reads ground-truth objects from YOLO's label files: one for each picture, with a line for each object.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use report::{Error, Result, error};
use vision::card::Size;
use vision::text::read_text;
use yaml_rust2::Yaml;

use super::classes::Category;
use super::left_out::LeftOut;
use super::yolo_line::{KeypointShape, Line, Shape};
use super::{Object, Truth};
use crate::detect::detection::around;
use crate::detect::outputs::Extra;
use crate::detect::overlap::area;
use crate::detect::polygon;
use crate::truth::Known;
use crate::truth::dataset::{self, ClassList, Dataset};

/// A person covers about this share of their box. Keypoint similarity needs an object's area, which YOLO's labels lack.
const FILLED: f64 = 0.53;

/// The labels of one run's pictures in a YOLO dataset.
pub struct YoloFolder {
    /// The label files and the class list that were read.
    sources: Vec<PathBuf>,
    /// The dataset's classes, if it has a list of their names.
    categories: Option<Vec<Category>>,
    /// The class number and the shape of each picture's objects.
    pictures: Vec<Vec<(i64, Shape)>>,
    left_out: LeftOut,
}

/// The lines of one label file, each with its number.
#[derive(Default)]
struct LabelFile {
    path: PathBuf,
    lines: Vec<(usize, Line)>,
    /// How many lines only repeat an earlier one.
    repeats: usize,
}

impl LabelFile {
    /// Parses the label file at `path`. Empty lines are skipped, and repeated ones are only counted.
    fn read(path: &Path) -> Result<Self> {
        let mut file = Self { path: path.to_owned(), ..Self::default() };
        let mut seen = HashSet::new();
        for (number, text) in (1..).zip(read_text(path)?.lines()) {
            if text.trim().is_empty() {
                continue;
            }
            let line = Line::parse(text).map_err(|error| file.in_line(number, error))?;
            let bits: Vec<u32> = line.numbers.iter().map(|number| number.to_bits()).collect();
            if seen.insert((line.class, bits)) {
                file.lines.push((number, line));
            } else {
                file.repeats += 1;
            }
        }
        Ok(file)
    }

    /// Adds this file's path and the line `number` to `error`.
    fn in_line(&self, number: usize, error: Error) -> Error {
        error.within(format!("line {number} of `{}`", self.path.display()))
    }

    /// The class number and the shape of each line. Fails if a class is not in the dataset's `list`.
    /// `keypoints` are those of the dataset, and `extra` is what the model gives besides boxes.
    fn shapes(
        &self,
        list: Option<&ClassList>,
        keypoints: Option<KeypointShape>,
        extra: Extra,
    ) -> Result<Vec<(i64, Shape)>> {
        let shape = |line: &Line| match list {
            Some(ClassList { path, names }) if line.class >= names.len() as i64 => {
                Err(error!(Input, "it has class {}, which `{}` does not name", line.class, path.display())
                    .hint("list every class there, from class 0 on"))
            }
            _ => Ok((line.class, line.shape(keypoints, extra)?)),
        };
        self.lines
            .iter()
            .map(|(number, line)| shape(line).map_err(|error| self.in_line(*number, error)))
            .collect()
    }
}

/// The `kpt_shape` of a dataset's YAML file, if it has one.
fn stated_keypoints(yaml: &Path) -> Result<Option<KeypointShape>> {
    let what = format!("cannot use `{}`", yaml.display());
    let document = vision::yaml::parse(&read_text(yaml)?).map_err(|error| error.within(&what))?;
    let shape = &document["kpt_shape"];
    match (shape, &shape[0], &shape[1]) {
        (Yaml::BadValue | Yaml::Null, ..) => Ok(None),
        (_, &Yaml::Integer(points @ 1..10_000), &Yaml::Integer(numbers @ (2 | 3))) => {
            Ok(Some(KeypointShape { points: points as usize, numbers: numbers as usize }))
        }
        _ => Err(error!(Input, "{what}: its `kpt_shape` is no number of points with 2 or 3 numbers each")
            .hint("write it as in `kpt_shape: [17, 3]`")),
    }
}

impl YoloFolder {
    /// Reads the labels of `pictures` in the dataset at `truth`, for a model that gives `extra`.
    pub fn open(truth: &Path, pictures: &[Known], extra: Extra) -> Result<Self> {
        let dataset = Dataset::find(truth, pictures)?;
        let read = |path: &Option<PathBuf>| path.as_deref().map_or(Ok(LabelFile::default()), LabelFile::read);
        let files = dataset.label_files.iter().map(read).collect::<Result<Vec<_>>>()?;

        let list = dataset.class_list.as_ref();
        let yaml = list.map(|list| list.path.as_path()).filter(|path| dataset::is_yaml(path));
        let keypoints = match yaml.map(stated_keypoints).transpose()?.flatten() {
            Some(stated) => Some(stated),
            None => {
                let lines: Vec<&Line> =
                    files.iter().flat_map(|file| &file.lines).map(|(_, line)| line).collect();
                KeypointShape::shown_by(&lines, extra, yaml.is_none())
                    .map_err(|error| error.within(format!("cannot use `{}`", truth.display())))?
            }
        };

        let unlabelled = pictures.iter().zip(&dataset.label_files).filter(|(_, file)| file.is_none());
        let category = |(id, name): (i64, &String)| Category { id, name: name.clone() };
        Ok(Self {
            sources: dataset.files(),
            categories: list.map(|list| (0..).zip(&list.names).map(category).collect()),
            pictures: files.iter().map(|file| file.shapes(list, keypoints, extra)).collect::<Result<_>>()?,
            left_out: LeftOut {
                unlabelled: unlabelled.map(|(picture, _)| picture.path.display().to_string()).collect(),
                unused: dataset.unused_files()?.iter().map(|file| file.display().to_string()).collect(),
                repeats: files.iter().map(|file| file.repeats).sum(),
                ..LeftOut::default()
            },
        })
    }
}

impl Truth for YoloFolder {
    fn sources(&self) -> Vec<PathBuf> {
        self.sources.clone()
    }

    fn categories(&self) -> Option<&[Category]> {
        self.categories.as_deref()
    }

    fn object_counts(&self) -> BTreeMap<i64, usize> {
        super::count_each(self.pictures.iter().flatten().map(|(category, _)| *category))
    }

    fn left_out(&self) -> LeftOut {
        self.left_out.clone()
    }

    fn objects(&self, index: usize, size: Size, with_masks: bool) -> Result<Vec<Object>> {
        let in_pixels = |[x, y]: [f32; 2]| [x * size.width as f32, y * size.height as f32];
        let object = |(category, shape): &(i64, Shape)| {
            let mut object = Object { category: *category, ..Object::default() };
            match shape {
                Shape::Box([x, y, width, height], keypoints) => {
                    let corners = [-0.5, 0.5].map(|side| in_pixels([x + side * width, y + side * height]));
                    object.bounds = around(&corners);
                    for &[x, y, visibility] in keypoints {
                        let [x, y] = in_pixels([x, y]);
                        object.keypoints.push([x, y, visibility]);
                    }
                }
                Shape::Polygon(corners) => {
                    let corners: Vec<[f32; 2]> = corners.iter().copied().map(in_pixels).collect();
                    object.bounds = around(&corners);
                    let outline = || corners.as_flattened().iter().map(|&at| at.into()).collect();
                    object.mask = with_masks.then(|| polygon::fill(&[outline()], size));
                }
            }
            Object { area: FILLED * f64::from(area(object.bounds)), ..object }
        };
        Ok(self.pictures[index].iter().map(object).collect())
    }
}

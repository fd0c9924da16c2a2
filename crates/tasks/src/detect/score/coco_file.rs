//! Reads ground-truth objects from an annotation file in COCO's JSON format.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use report::{Result, ensure, error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use vision::card::Size;

use super::classes::Category;
use super::left_out::LeftOut;
use super::{Object, Truth};
use crate::detect::{InstanceMask, polygon};
use crate::truth::{self, Known};

/// The parts of a COCO annotation file that scoring needs.
#[derive(Deserialize)]
#[serde(expecting = "an object with `images`, `annotations` and `categories`")]
struct File {
    images: Vec<Image>,
    annotations: Vec<Annotation>,
    categories: Vec<CategoryEntry>,
}

/// Reads an ID. A whole number that is written as `7.0` or `"7"`, as spreadsheet tools do, becomes the number 7.
fn id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    let id = Value::deserialize(deserializer)?;
    let written =
        id.as_str().and_then(|text| text.parse::<i64>().ok().filter(|number| number.to_string() == text));
    let whole = id.as_f64().filter(|number| id.is_f64() && number.fract() == 0.0).map(|number| number as i64);
    Ok(written.or(whole).map_or(id, Value::from))
}

/// Reads a category's ID as `id` does. Fails unless it is a whole number.
fn category_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    id(deserializer)?.as_i64().ok_or_else(|| serde::de::Error::custom("a category's ID is no whole number"))
}

#[derive(Clone, Deserialize)]
struct Image {
    #[serde(deserialize_with = "id")]
    id: Value,
    file_name: String,
    width: Option<f64>,
    height: Option<f64>,
}

#[derive(Deserialize)]
struct CategoryEntry {
    #[serde(deserialize_with = "category_id")]
    id: i64,
    name: String,
    #[serde(default)]
    supercategory: Value,
}

#[derive(Clone, Deserialize)]
struct Annotation {
    #[serde(deserialize_with = "id")]
    image_id: Value,
    #[serde(deserialize_with = "category_id")]
    category_id: i64,
    bbox: [f64; 4],
    area: Option<f64>,
    #[serde(default, deserialize_with = "id")]
    iscrowd: Value,
    segmentation: Option<Segmentation>,
    keypoints: Option<Vec<f32>>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "a `segmentation` that is polygons or run lengths")]
enum Segmentation {
    Polygons(Vec<Vec<f64>>),
    Counts { counts: Vec<usize> },
    Text { counts: String },
}

/// The part of a COCO annotation file that concerns the pictures of one run.
pub struct CocoFile {
    path: PathBuf,
    /// The dataset's categories, in the order of their IDs.
    pub categories: Vec<Category>,
    /// For each picture, its image entry and its annotations; `None` if the file lacks the picture.
    pictures: Vec<Option<(Image, Vec<Annotation>)>>,
    /// The names of the file's images that match none of the pictures.
    unused: Vec<String>,
}

impl File {
    /// Fails if an ID is ambiguous, or if an annotation names an image or a category that the file lacks.
    fn check_ids(&self) -> Result<()> {
        let mut images = HashSet::new();
        if let Some(twin) = self.images.iter().find(|image| !images.insert(&image.id)) {
            return Err(
                error!(Input, "two of its images have the `id` {}", twin.id).hint("give each its own")
            );
        }
        let mut names = HashMap::new();
        for CategoryEntry { id, name, .. } in &self.categories {
            if let Some(other) = names.insert(id, name).filter(|other| *other != name) {
                return Err(error!(Input, "its categories `{other}` and `{name}` both have the `id` {id}")
                    .hint("give each its own"));
            }
        }
        for Annotation { image_id, category_id, .. } in &self.annotations {
            if !names.contains_key(category_id) {
                return Err(error!(
                    Input,
                    "an annotation has the `category_id` {category_id}, which `categories` lacks"
                )
                .hint("declare it there, and check whether both count from 0 or both from 1"));
            }
            if !images.contains(image_id) {
                return Err(error!(
                    Input,
                    "an annotation has the `image_id` {image_id}, which `images` lacks"
                )
                .hint("declare it there, or take its annotations out"));
            }
        }
        Ok(())
    }

    /// The categories in the order of their IDs, without any that is only a supercategory, as Roboflow's first is.
    fn categories(&self) -> Vec<Category> {
        let used: HashSet<i64> = self.annotations.iter().map(|annotation| annotation.category_id).collect();
        let is_heading = |category: &CategoryEntry| {
            let heads =
                |other: &CategoryEntry| other.id != category.id && other.supercategory == category.name;
            !used.contains(&category.id)
                && category.supercategory != category.name
                && self.categories.iter().any(heads)
        };
        let kept = self.categories.iter().filter(|category| !is_heading(category));
        let by_id: BTreeMap<i64, &String> = kept.map(|category| (category.id, &category.name)).collect();
        by_id.into_iter().map(|(id, name)| Category { id, name: name.clone() }).collect()
    }

    /// The image entry of each picture, if it has one. Fails if a match is ambiguous.
    /// The file may name a picture with more or fewer folders than the command did, so the paths' ends are matched.
    fn images_of(&self, pictures: &[Known]) -> Result<Vec<Option<&Image>>> {
        let tails = |name: &str| truth::tails(Path::new(&truth::composed(name).replace('\\', "/")));
        let mut by_tail: HashMap<PathBuf, Vec<&Image>> = HashMap::new();
        for image in &self.images {
            tails(&image.file_name).for_each(|tail| by_tail.entry(tail).or_default().push(image));
        }
        let find = |picture: &Known| {
            let found = tails(&picture.path.to_string_lossy()).find_map(|tail| by_tail.get(&tail));
            match found.map(Vec::as_slice) {
                Some([image]) => Ok(Some(*image)),
                Some(_) => {
                    Err(error!(Input, "it has several images that could be `{}`", picture.path.display()))
                }
                None => Ok(None),
            }
        };
        let images = pictures.iter().map(find).collect::<Result<Vec<_>>>()?;
        let names: Vec<Option<PathBuf>> =
            images.iter().map(|image| image.map(|found_image| (&found_image.file_name).into())).collect();
        truth::refuse_shared_entries(pictures, names.iter().map(Option::as_ref))?;
        Ok(images)
    }
}

impl CocoFile {
    /// Reads the annotation file at `path`, and finds each of `pictures` in it.
    pub fn open(path: &Path, pictures: &[Known]) -> Result<Self> {
        let within =
            |error: report::Error| error.within(format!("cannot read `{}` as COCO's JSON", path.display()));
        let text = vision::text::decode_text(&report::read_file(path, "a file of known objects", 2 << 30)?)
            .map_err(|error| error.within(format!("cannot read `{}`", path.display())))?;
        let mut file: File = serde_json::from_str(&text).map_err(|cause| {
            within(
                error!(Input, "{cause}")
                    .hint("give a file such as instances_val.json, or a folder of YOLO labels"),
            )
        })?;
        file.check_ids().map_err(within)?;
        let categories = file.categories();
        let mut annotations: HashMap<Value, Vec<Annotation>> = HashMap::new();
        for annotation in std::mem::take(&mut file.annotations) {
            annotations.entry(annotation.image_id.clone()).or_default().push(annotation);
        }
        let images = file.images_of(pictures).map_err(within)?;
        let used: HashSet<&Value> = images.iter().flatten().map(|image| &image.id).collect();
        let unused = file.images.iter().filter(|image| !used.contains(&image.id));
        let annotated =
            |image: &Image| (image.clone(), annotations.get(&image.id).cloned().unwrap_or_default());
        Ok(Self {
            path: path.to_owned(),
            categories,
            pictures: images.iter().map(|image| image.map(annotated)).collect(),
            unused: unused.map(|image| image.file_name.clone()).collect(),
        })
    }

    /// The ID of picture `index`, if the file has it.
    pub fn image_id(&self, index: usize) -> Option<&Value> {
        self.pictures[index].as_ref().map(|(image, _)| &image.id)
    }
}

impl Truth for CocoFile {
    fn sources(&self) -> Vec<PathBuf> {
        vec![self.path.clone()]
    }

    fn categories(&self) -> Option<&[Category]> {
        Some(&self.categories)
    }

    fn object_counts(&self) -> BTreeMap<i64, usize> {
        let annotations = self.pictures.iter().flatten().flat_map(|(_, annotations)| annotations);
        super::count_each(annotations.map(|annotation| annotation.category_id))
    }

    fn left_out(&self) -> LeftOut {
        LeftOut { unused: self.unused.clone(), ..LeftOut::default() }
    }

    fn objects(&self, index: usize, size: Size, with_masks: bool) -> Result<Vec<Object>> {
        let (image, annotations) = self.pictures[index].as_ref().ok_or_else(|| {
            error!(Input, "`--truth` has no image of its name")
                .hint("add it under `images`, or leave the picture out")
        })?;
        if let Some((width, height)) =
            image.width.zip(image.height).filter(|&stated| stated != (size.width as f64, size.height as f64))
        {
            // Swapped sides suggest that the picture was labelled without its EXIF rotation.
            let hint = if width == size.height as f64 {
                "try `--no-rotate`"
            } else {
                "use the pictures that were labelled"
            };
            return Err(error!(Input, "it is {size}, but `--truth` has it at {width}x{height}").hint(hint));
        }
        let object = |annotation: &Annotation| {
            let [left, top, width, height] = annotation.bbox;
            let segmentation = if with_masks { annotation.segmentation.as_ref() } else { None };
            let mask = match segmentation {
                Some(Segmentation::Polygons(polygons)) if !polygons.is_empty() => {
                    Some(polygon::fill(polygons, size))
                }
                Some(Segmentation::Counts { counts }) => Some(InstanceMask::of_counts(size, counts)),
                Some(Segmentation::Text { counts }) => {
                    let mask = InstanceMask::of_text(size, counts);
                    ensure!(mask.is_some(), Input, "`--truth` has damaged run lengths for it");
                    mask
                }
                _ => None,
            };
            Ok(Object {
                category: annotation.category_id,
                bounds: [left, top, left + width, top + height].map(|side| side as f32),
                is_crowd: annotation.iscrowd == 1 || annotation.iscrowd == true,
                area: annotation.area.unwrap_or(width * height),
                mask,
                keypoints: annotation.keypoints.as_deref().unwrap_or_default().as_chunks().0.to_vec(),
            })
        };
        annotations.iter().map(object).collect()
    }
}

//! Finds the files of a dataset in YOLO's layout: each picture's labels, and the list of its classes.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use report::{Result, error, has_ending};
use vision::labels;

use super::{refuse_shared_entries, tails};

const YAML: [&str; 2] = ["yaml", "yml"];
/// The class lists of Label Studio, labelImg and Roboflow. Darknet's and CVAT's end in `.names`.
const CLASS_LISTS: [&str; 3] = ["classes.txt", "_classes.txt", "_darknet.labels"];
/// The prefixes of the names that folders have between a dataset's root and its label files.
const INNER_FOLDERS: [&str; 5] = ["labels", "train", "val", "test", "obj_"];

/// The names that a dataset gives its class numbers.
pub struct ClassList {
    /// The file that holds the names.
    pub path: PathBuf,
    /// The names, from class 0 on.
    pub names: Vec<String>,
}

/// The files of a dataset that concern some pictures.
pub struct Dataset {
    /// Each picture's label file. A picture that has none shows no object.
    pub label_files: Vec<Option<PathBuf>>,
    /// Its class list, if it has one.
    pub class_list: Option<ClassList>,
}

/// Whether `path` names a dataset's YAML file.
pub fn is_yaml(path: &Path) -> bool {
    has_ending(path, &YAML) && !path.is_dir()
}

/// The dataset's folder: `truth` itself, or the folder that holds it if it is a YAML file.
fn folder_of(truth: &Path) -> &Path {
    if is_yaml(truth) { truth.parent().unwrap_or(truth) } else { truth }
}

impl Dataset {
    /// Whether `truth` names a dataset that has labels for any of `pictures`.
    pub fn has_labels(truth: &Path, pictures: &[impl AsRef<Path>]) -> bool {
        pictures.iter().any(|picture| label_file(folder_of(truth), picture.as_ref()).is_some())
    }

    /// The dataset that `truth` names: a folder of label files, the folder above `images` and `labels`,
    /// or the `data.yaml` in that folder.
    pub fn find(truth: &Path, pictures: &[impl AsRef<Path>]) -> Result<Self> {
        let folder = folder_of(truth);
        let label_files: Vec<_> =
            pictures.iter().map(|picture| label_file(folder, picture.as_ref())).collect();
        let Some(first) = label_files.iter().flatten().next() else {
            return Err(error!(Input, "`{}` has no labels for any of the pictures", truth.display()).hint(
                "name the folder that holds NAME.txt for each picture, or the one above `images` and `labels`",
            ));
        };
        refuse_shared_entries(pictures, label_files.iter().map(Option::as_ref))?;
        let class_list =
            if is_yaml(truth) { Some(ClassList::read(truth)?) } else { ClassList::nearest(first, folder)? };
        Ok(Self { label_files, class_list })
    }

    /// The label files, and the class list.
    pub fn files(&self) -> Vec<PathBuf> {
        let class_list = self.class_list.iter().map(|list| &list.path);
        self.label_files.iter().flatten().chain(class_list).cloned().collect()
    }

    /// The label files that belong to no picture, though they are not empty and lie beside the pictures' label files.
    pub fn unused_files(&self) -> Result<Vec<PathBuf>> {
        let used: HashSet<&PathBuf> = self.label_files.iter().flatten().collect();
        let folders: BTreeSet<&Path> = used.iter().filter_map(|file| file.parent()).collect();
        let mut unused = Vec::new();
        for folder in folders {
            unused.extend(files_in(folder)?.into_iter().filter(|file| {
                has_ending(file, &["txt"])
                    && !used.contains(file)
                    && !is_class_list(file)
                    && file.metadata().is_ok_and(|file| file.len() > 0)
            }));
        }
        Ok(unused)
    }
}

/// Finds the label file of `picture` in `folder` or in its `labels` subfolder.
/// It tries ever shorter endings of the picture's path, with a folder `images` read as `labels`.
fn label_file(folder: &Path, picture: &Path) -> Option<PathBuf> {
    let whole = std::path::absolute(picture).ok()?;
    let among_labels = |tail: PathBuf| -> PathBuf {
        tail.iter().map(|part| if part == "images" { OsStr::new("labels") } else { part }).collect()
    };
    tails(&whole)
        .skip(1)
        // Darknet keeps the labels beside the pictures, also in a folder that is called `images`.
        .flat_map(|tail| [among_labels(tail.clone()), tail])
        .flat_map(|tail| [folder.join(&tail), folder.join("labels").join(&tail)])
        .map(|path| path.with_extension("txt"))
        .find(|path| path.is_file())
}

/// The files in `folder`, in name order. An empty path is the working folder.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs_err::read_dir(folder.join("."))? {
        let name = entry?.file_name();
        // macOS leaves a hidden `._` file beside each file that it copies.
        if !name.as_encoded_bytes().starts_with(b".") {
            files.push(folder.join(name));
        }
    }
    files.sort();
    Ok(files)
}

/// Whether `file` is a list of class names, by its name or, for a YAML file, also by a `names:` key.
fn is_class_list(file: &Path) -> bool {
    if is_yaml(file) {
        let has_names = |text: String| text.lines().any(|line| line.starts_with("names:"));
        return file.file_stem() == Some("data".as_ref())
            || vision::text::read_text(file).is_ok_and(has_names);
    }
    let name = file.file_name().unwrap_or_default();
    has_ending(file, &["names"]) || CLASS_LISTS.iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// The parent of `folder`, if the name of `folder` is one that a dataset's subfolders have, such as `labels` or `val`.
fn dataset_folder_above(folder: &Path) -> Option<PathBuf> {
    // A path such as `.` or `..` must be resolved to learn the folder's name.
    let (whole, above) = match folder.components().next_back() {
        Some(Component::Normal(_)) => (folder.to_owned(), folder.parent()?.to_owned()),
        _ => (folder.join(".").canonicalize().ok()?, folder.join("..")),
    };
    let name = whole.file_name()?.to_string_lossy().to_lowercase();
    INNER_FOLDERS.iter().any(|start| name.starts_with(start)).then_some(above)
}

impl ClassList {
    /// Reads the class names in the file at `path`.
    fn read(path: &Path) -> Result<Self> {
        let text = vision::text::read_text(path)?;
        let names = if is_yaml(path) && !text.lines().any(|line| line.starts_with("names:")) {
            Err(error!(Input, "it has no `names`").hint("write `names: [cat, dog]`, from class 0 on"))
        } else {
            labels::parse_names(&text)
        };
        let names = names.map_err(|error| error.within(format!("cannot use `{}`", path.display())))?;
        Ok(Self { path: path.to_owned(), names })
    }

    /// The class list in the nearest folder above `label_file`, if there is one.
    /// The search goes up to the folder `truth`, and up to two folders further if `truth` is a dataset's subfolder.
    fn nearest(label_file: &Path, truth: &Path) -> Result<Option<Self>> {
        let within = label_file.ancestors().skip(1).take_while(|folder| folder.starts_with(truth));
        let above = std::iter::successors(dataset_folder_above(truth), |folder| dataset_folder_above(folder));
        for folder in within.map(Path::to_owned).chain(above.take(2)) {
            if let Some(list) = Self::in_folder(&folder)? {
                return Ok(Some(list));
            }
        }
        Ok(None)
    }

    /// The class list in `folder`, if there is one.
    /// If there are several, they must agree. A YAML file is then preferred, since it can describe keypoints too.
    fn in_folder(folder: &Path) -> Result<Option<Self>> {
        let mut files = files_in(folder)?;
        files.retain(|file| is_class_list(file));
        files.sort_by_key(|file| !is_yaml(file));
        let mut lists = files.iter().map(|file| Self::read(file));
        let Some(first) = lists.next().transpose()? else { return Ok(None) };
        for other in lists {
            let other = other?;
            if other.names != first.names {
                return Err(error!(
                    Input,
                    "`{}` and `{}` name the classes differently",
                    first.path.display(),
                    other.path.display()
                )
                .hint("give the right YAML file to `--truth`, or move the other list away"));
            }
        }
        Ok(Some(first))
    }
}

//! The user's pictures, split into a calibration set and a held-out set.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use report::{Progress, Result, count, error};
use vision::Picture;

/// The fewest different pictures that are accepted. With fewer, both sets would be too small to rely on.
const FEWEST: usize = 16;
/// Half of the pictures are held out, but no more than this, which bounds both time and memory.
const MOST_HELD_OUT: usize = 32;
/// The side of the thumbnails by which scenes are told apart.
const SIDE: usize = 8;

/// The paths of the pictures that set the scales, and of the held-out ones that judge the quantised model.
pub struct Pictures {
    pub calibration: Vec<PathBuf>,
    pub held_out: Vec<PathBuf>,
}

/// Reads the picture at `path`, turned upright.
pub fn open(path: &Path) -> Result<Picture> {
    Ok(Picture::open(path, true)?.0)
}

impl Pictures {
    /// Splits the pictures in `folder` and its subfolders into the two sets.
    /// Duplicates and unreadable files are left out with a note. Fails if too few remain.
    pub fn find(folder: &Path, progress: &Progress) -> Result<Self> {
        if !folder.is_dir() {
            return Err(error!(Input, "`{}` is no folder", folder.display())
                .hint("give `--calibrate` a folder of pictures like those that the model will see"));
        }
        let (files, mut problems) = tasks::folder::expand(&[folder.to_owned()], true);
        if let Some(problem) = problems.pop() {
            return Err(problem);
        }
        progress.step(format!("reading {}", count(files.len(), "picture")));
        let mut paths = Vec::new();
        let mut seen = HashSet::new();
        let mut scenes = Scenes::default();
        let mut copies = 0;
        let hasher = RandomState::new();
        for file in files {
            match open(&file.path) {
                Err(error) => progress.note(format!("warning: left out: {}", error.message)),
                Ok(picture) if !seen.insert(hasher.hash_one(picture.frame().bytes())) => copies += 1,
                Ok(picture) => {
                    scenes.add(&picture);
                    paths.push(file.path);
                }
            }
        }
        if copies > 0 {
            progress.note(format!("left out {}", count(copies, "duplicate")));
        }
        if paths.len() < FEWEST {
            let found = count(paths.len(), "different picture");
            return Err(error!(Input, "`{}` holds {found}, and {FEWEST} are needed", folder.display()).hint(
                "a hundred or more, from all the places and lights that the model will meet, are best",
            ));
        }
        if scenes.are_one() {
            progress.note(
                "warning: the pictures all show one scene, so the result holds for that scene alone; \
                 unless the camera and the light never change, add others",
            );
        }
        // The held-out pictures are spread evenly, since neighbours in a folder tend to be alike.
        let all = paths.len();
        let held = (paths.len() / 2).min(MOST_HELD_OUT);
        let mut pictures = Self { calibration: Vec::new(), held_out: Vec::new() };
        for (index, path) in paths.into_iter().enumerate() {
            let is_held = (index + 1) * held / all > index * held / all;
            if is_held { &mut pictures.held_out } else { &mut pictures.calibration }.push(path);
        }
        Ok(pictures)
    }
}

/// Running sums over the pictures' grey thumbnails, which tell whether all the pictures show one scene.
#[derive(Default)]
struct Scenes {
    pictures: f64,
    /// For each cell of the thumbnail, the sum of its grey levels over the pictures.
    sums: [[f64; SIDE]; SIDE],
    /// The sum of the squared grey levels, over all cells and pictures.
    squares: f64,
}

impl Scenes {
    /// Shrinks `picture` to a grey thumbnail, and adds that to the sums.
    fn add(&mut self, picture: &Picture) {
        let size = picture.size();
        // Each cell holds the sum of its levels and the number of them.
        let mut cells = [[(0.0, 0.0); SIDE]; SIDE];
        for (y, row) in picture.pixels().chunks(3 * size.width).enumerate() {
            for (at, &level) in row.iter().enumerate() {
                let cell = &mut cells[y * SIDE / size.height][at * SIDE / row.len()];
                *cell = (cell.0 + f64::from(level), cell.1 + 1.0);
            }
        }
        for (sum, &(levels, samples)) in self.sums.as_flattened_mut().iter_mut().zip(cells.as_flattened()) {
            let grey = levels / f64::max(samples, 1.0);
            *sum += grey;
            self.squares += grey * grey;
        }
        self.pictures += 1.0;
    }

    /// Whether the pictures all show one scene: their mean thumbnail explains three quarters of their variance.
    fn are_one(&self) -> bool {
        let sums = self.sums.as_flattened();
        let around_mean = self.squares - sums.iter().map(|sum| sum * sum).sum::<f64>() / self.pictures;
        let around_grey =
            self.squares - sums.iter().sum::<f64>().powi(2) / (self.pictures * sums.len() as f64);
        around_mean <= 0.25 * around_grey
    }
}

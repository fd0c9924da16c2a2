//! Scores tracks against MOTChallenge's ground truth: CLEAR's MOTA, and IDF1.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use report::{Result, count, ensure, error, has_ending, locked, note_once};
use serde_json::{Value, json};

use super::matching::best_matches;
use crate::Answer;
use crate::detect::Detections;
use crate::detect::overlap::iou;
use crate::parameters::Parameters;
use crate::truth::{Headline, Scorer};

/// The path of the ground truth within a MOTChallenge sequence's folder.
const IN_A_SEQUENCE: &str = "gt/gt.txt";
/// A tracked box matches a true one if their IoU is at least this.
const LEAST_IOU: f32 = 0.5;

/// The boxes in each frame, with their identities. Frames count from 0.
type Frames = BTreeMap<usize, Vec<(u64, [f32; 4])>>;

/// Whether `truth` names tracks in MOT's format.
pub fn is_mot(truth: &Path) -> bool {
    has_ending(truth, &["txt"]) && !truth.is_dir() || truth.join(IN_A_SEQUENCE).is_file()
}

/// A line is split at the first of these separators that it contains, or else at spaces.
const SEPARATORS: [char; 3] = [';', ',', '\t'];

/// The numbers in a line's cells, or `None` if a cell is no number.
/// An empty cell between others also gives `None`, since skipping it would shift the later columns.
fn numbers(line: &str) -> Option<Vec<f64>> {
    let line = line.trim_end_matches(is_filler);
    let cells: Vec<&str> = match SEPARATORS.into_iter().find(|&separator| line.contains(separator)) {
        Some(separator) => line.split(separator).collect(),
        None => line.split_whitespace().collect(),
    };
    // Only a line that was split at semicolons has commas within its cells, and those are decimal marks.
    let number = |cell: &str| cell.trim().trim_matches('"').replace(',', ".").parse().ok();
    cells.into_iter().map(|cell| number(cell).filter(|value: &f64| value.is_finite())).collect()
}

/// Whether `character` is a space or a separator, which is all that a spreadsheet writes for empty cells.
fn is_filler(character: char) -> bool {
    character.is_whitespace() || SEPARATORS.contains(&character)
}

/// A line's frame, identity and box. `None` if it cannot be parsed, and `Some(None)` if its flag says to ignore it.
fn parse(line: &str) -> Option<Option<(usize, u64, [f32; 4])>> {
    let numbers = numbers(line)?;
    let (&[frame, identity, left, top, width, height], rest) = numbers.split_first_chunk()?;
    let is_whole = |number: f64, least| number.fract() == 0.0 && number >= least;
    // MOT counts frames and pixels from 1.
    let bounds = [left, top, left + width, top + height].map(|side| side as f32 - 1.0);
    (is_whole(frame, 1.0) && is_whole(identity, 0.0) && width >= 0.0 && height >= 0.0)
        .then(|| (rest.first() != Some(&0.0)).then_some((frame as usize - 1, identity as u64, bounds)))
}

/// Reads a ground-truth file in MOT's format. Fails if it is empty, or gives an identity two boxes in one frame.
fn read(path: &Path) -> Result<Frames> {
    let mut frames = Frames::new();
    let text = vision::text::read_text(path)?;
    for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.chars().all(is_filler)) {
        let place = || format!("line {} of `{}`", index + 1, path.display());
        let parsed = parse(line).ok_or_else(|| {
            error!(Input, "{} is no box in MOT's format", place()).hint(
                "write `frame,identity,left,top,width,height`, with frames from 1 and identities from 0",
            )
        })?;
        let Some((frame, identity, bounds)) = parsed else { continue };
        let boxes = frames.entry(frame).or_default();
        ensure!(
            boxes.iter().all(|(earlier, _)| *earlier != identity),
            Input,
            "{} gives identity {identity} a second box in its frame",
            place()
        );
        boxes.push((identity, bounds));
    }
    ensure!(!frames.is_empty(), Input, "`{}` holds no box", path.display());
    Ok(frames)
}

/// The counts from which MOTA and IDF1 are computed.
#[derive(Default)]
struct Tally {
    true_boxes: usize,
    /// The number of boxes that the tracker gave.
    boxes: usize,
    matches: usize,
    /// How often an identity was matched with another track than the last time.
    switches: usize,
    /// The track that last showed each identity.
    last_tracks: HashMap<u64, u64>,
    /// For each identity and track, the number of frames in which they overlap.
    overlaps: BTreeMap<(u64, u64), u32>,
}

impl Tally {
    /// Counts one frame's matches and identity switches.
    /// `objects` are the true boxes with their identities, and `tracks` are the tracker's boxes with their numbers.
    fn add(&mut self, objects: &[(u64, [f32; 4])], tracks: &[(u64, [f32; 4])]) {
        self.true_boxes += objects.len();
        self.boxes += tracks.len();
        let overlap = |object: usize, track: usize| {
            Some(iou(objects[object].1, tracks[track].1)).filter(|value| *value >= LEAST_IOU)
        };
        // An object keeps its track for as long as they overlap, whatever else comes nearer.
        let mut is_taken = vec![false; tracks.len()];
        let mut free_objects = Vec::new();
        for (object, &(identity, _)) in objects.iter().enumerate() {
            let near: Vec<usize> =
                (0..tracks.len()).filter(|&track| overlap(object, track).is_some()).collect();
            near.iter()
                .for_each(|&track| *self.overlaps.entry((identity, tracks[track].0)).or_default() += 1);
            match near
                .into_iter()
                .find(|&track| !is_taken[track] && self.last_tracks.get(&identity) == Some(&tracks[track].0))
            {
                Some(track) => is_taken[track] = true,
                None => free_objects.push(object),
            }
        }
        self.matches += objects.len() - free_objects.len();
        // The bonus makes one more match outweigh any gain in IoU.
        let bonus = free_objects.len() as f32;
        let matches = best_matches(free_objects.len(), tracks.len(), |free, candidates| {
            let free_tracks = (0..tracks.len()).filter(|&track| !is_taken[track]);
            candidates.extend(
                free_tracks.filter_map(|track| Some((track, bonus + overlap(free_objects[free], track)?))),
            );
        });
        for (object, track) in free_objects.into_iter().zip(matches) {
            let Some(track) = track.map(|track| tracks[track].0) else { continue };
            self.matches += 1;
            self.switches += usize::from(
                self.last_tracks.insert(objects[object].0, track).is_some_and(|last| last != track),
            );
        }
    }

    /// IDF1's true positives: the boxes that are right under the best one-to-one pairing of identities and tracks.
    fn identity_matches(&self) -> u32 {
        let mut rows: BTreeMap<u64, Vec<(usize, f32)>> = BTreeMap::new();
        let mut columns = HashMap::new();
        for (&(identity, track), &frames) in &self.overlaps {
            let next = columns.len();
            rows.entry(identity).or_default().push((*columns.entry(track).or_insert(next), frames as f32));
        }
        let rows: Vec<_> = rows.into_values().collect();
        let matches =
            best_matches(rows.len(), columns.len(), |row, candidates| candidates.extend(&rows[row]));
        let frames = |(row, column): (&Vec<(usize, f32)>, Option<usize>)| {
            Some(row.iter().find(|entry| Some(entry.0) == column)?.1 as u32)
        };
        rows.iter().zip(matches).filter_map(frames).sum()
    }
}

/// Scores a stream's tracks by MOTA and IDF1.
pub struct TrackScores {
    path: PathBuf,
    truth: Frames,
    answers: Mutex<Frames>,
}

impl TrackScores {
    /// Reads the ground truth at `path`, which is a file or a sequence's folder.
    /// Fails if the `parameters` are those for measuring mAP, since such a run makes no tracks.
    pub fn new(path: &Path, parameters: &Parameters) -> Result<Self> {
        if parameters.scoring {
            return Err(error!(
                Usage,
                "`{}` is taken for tracks in MOT's format, which only `jrun detect` scores",
                path.display()
            )
            .hint("for mAP, give a COCO JSON file, or a folder or data.yaml of YOLO labels"));
        }
        let path = if path.is_dir() { path.join(IN_A_SEQUENCE) } else { path.to_owned() };
        Ok(Self { truth: read(&path)?, path, answers: Mutex::default() })
    }
}

impl Scorer for TrackScores {
    fn sources(&self) -> Vec<PathBuf> {
        vec![self.path.clone()]
    }

    fn add(&self, index: usize, answer: &dyn Answer) -> Result<Value> {
        let all = &answer.downcast::<Detections>().all;
        if all.iter().any(|detection| detection.id != all[0].id) {
            note_once("the tracks of every class are scored; `--classes` names those that the truth marks");
        }
        let tracked = all.iter().filter_map(|detection| Some((detection.track?, detection.bounds)));
        locked(&self.answers).insert(index, tracked.collect());
        Ok(Value::Null)
    }

    fn summary(&self) -> Result<(Value, String)> {
        let answers = locked(&self.answers);
        let mut tally = Tally::default();
        for (frame, tracks) in answers.iter() {
            tally.add(self.truth.get(frame).map_or(&[], Vec::as_slice), tracks);
        }
        let Tally { true_boxes, boxes, matches, switches, .. } = tally;
        ensure!(
            true_boxes > 0,
            Input,
            "`{}` has no box in the {} answered",
            self.path.display(),
            count(answers.len(), "frame")
        );
        let unanswered = self.truth.keys().filter(|frame| !answers.contains_key(frame)).count();
        if unanswered > 0 {
            note_once(format!(
                "not scored, since the input lacks them: {} of the truth",
                count(unanswered, "frame")
            ));
        }
        let misses = true_boxes - matches;
        let false_boxes = boxes - matches;
        let mota = 1.0 - (misses + false_boxes + switches) as f64 / true_boxes as f64;
        let idf1 = 2.0 * f64::from(tally.identity_matches()) / (true_boxes + boxes) as f64;
        let json = json!({
            "frames": answers.len(), "objects": true_boxes, "mota": mota, "idf1": idf1,
            "misses": misses, "false_positives": false_boxes, "switches": switches,
        });
        let text = format!(
            "MOTA {mota:.3}, IDF1 {idf1:.3} on {}: {true_boxes} true boxes, {misses} missed, {false_boxes} false, {switches} switched",
            count(answers.len(), "frame")
        );
        Ok((json, text))
    }

    fn headline(&self) -> Result<Headline> {
        Ok(Headline::higher("MOTA", &self.summary()?.0["mota"]))
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn a_line_gives_its_box_however_it_was_saved_and_never_a_shifted_one() {
        for line in [
            "2,7,11.5,21,30,40,1,-1,-1,-1",
            "2, 7, 11.5, 21, 30, 40,,",
            "2;7;11,5;21,0;30,0;40,0;1",
            "2\t7\t11.5\t21\t30\t40",
            " 2  7 11.5 21 30 40",
            r#""2","7","11.5","21","30","40""#,
        ] {
            assert_eq!(parse(line), Some(Some((1, 7, [10.5, 20.0, 40.5, 60.0]))), "{line}");
        }
        for line in ["2,7,,21,30,40,1,-1", "2\t7\t\t21\t30\t40\t1", "2 7 11,5 21,0 30,0 40,0 1"] {
            assert_eq!(parse(line), None, "{line}");
        }
        assert_eq!(parse("2,7,11.5,21,30,40,0"), Some(None));
    }
}

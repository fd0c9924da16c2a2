//! What the tasks' scorers share. A scorer compares answers with the ground truth that `--truth` names.

pub mod dataset;
mod spreadsheet;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use report::{Result, count, ensure, error, note_once};
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use crate::parameters::Parameters;
use crate::{Answer, Decoder};

/// What a ground-truth file's name has before its extension, as in `NAME.truth.png`.
pub const TRUTH: &str = ".truth";

/// The most bytes in a line that gives a picture's name and its answer. A longer line is an error.
const LONGEST_LINE: usize = 4096;

/// A task's `--truth` flag: its help, and the function that starts a scorer.
#[derive(Clone, Copy, Debug)]
pub struct TruthFlag {
    /// What stands for the path in the help.
    pub value_name: &'static str,
    /// The flag's line of help.
    pub help: &'static str,
    /// Reads the ground truth, and makes the scorer.
    pub scorer: StartScorer,
}

/// Starts a scorer, given the decoder, the path of `--truth`, the pictures, and the parameters of their answers.
pub type StartScorer = fn(&dyn Decoder, &Path, &[Known], &Parameters) -> Result<Box<dyn Scorer>>;

/// A picture of a run, with the names by which its ground truth is looked up.
#[derive(Clone, Debug)]
pub struct Known {
    /// Its file.
    pub path: PathBuf,
    /// Its path within the folder that was named, or else its file name.
    pub relative: PathBuf,
    /// The name that a run gives this picture's output files, without their ending.
    pub output_name: PathBuf,
    /// The folder that this run writes its outputs to.
    pub output_folder: Option<PathBuf>,
}

impl AsRef<Path> for Known {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

/// The one figure by which two runs on the same pictures are compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Headline {
    /// What the figure is called, such as "mAP".
    pub name: &'static str,
    /// The figure, as the JSON of the summary has it. A share is from 0 to 1.
    pub value: f64,
    /// Whether a better run has a higher figure.
    pub higher_is_better: bool,
}

impl Headline {
    /// A `figure` of a summary, of which more is better.
    pub(crate) fn higher(name: &'static str, figure: &Value) -> Self {
        Self { name, value: figure.as_f64().unwrap_or(f64::NAN), higher_is_better: true }
    }

    /// A `figure` of a summary, of which less is better.
    pub(crate) fn lower(name: &'static str, figure: &Value) -> Self {
        Self { higher_is_better: false, ..Self::higher(name, figure) }
    }
}

/// Scores the answers of one run. Several threads add to it, in any order.
pub trait Scorer: Send + Sync {
    /// Every file that the scorer has read or will read. No output may replace one.
    /// A copy of these files and of the pictures, at the same relative paths, gives the same scores.
    /// A class list may lie up to two folders above the path of `--truth`.
    fn sources(&self) -> Vec<PathBuf>;

    /// Scores the answer for picture `index`, and gives any keys to add to its JSON.
    fn add(&self, index: usize, answer: &dyn Answer) -> Result<Value>;

    /// The scores, as JSON and as text.
    fn summary(&self) -> Result<(Value, String)>;

    /// The chief figure of the summary.
    fn headline(&self) -> Result<Headline>;
}

/// Finds each picture's ground-truth file in `folder`, or `None` for a picture that has none.
/// `ending` is that of the task's own output files, of the form `.KIND.EXT`.
/// `NAME.truth.EXT` is preferred, then `NAME.KIND.EXT`, then `NAME.EXT`.
/// A `NAME.KIND.EXT` that `is_ours` takes for an earlier run's output comes last.
/// Such a file is an error if this run writes to the same folder.
pub fn in_folder(
    folder: &Path,
    pictures: &[Known],
    ending: &str,
    is_ours: impl Fn(&Path) -> bool,
) -> Result<Vec<Option<PathBuf>>> {
    ensure!(folder.is_dir(), Input, "`--truth` takes a folder, and `{}` is none", folder.display());
    let extension = &ending[ending.rfind('.').unwrap_or(0)..];
    // The number of pictures whose truth is an earlier run's output.
    let mut earlier = 0;
    let find = |picture: &Known| {
        let file = |name: &Path, ending: &str| {
            let mut path = folder.join(name).into_os_string();
            path.push(ending);
            Some(PathBuf::from(path)).filter(|path| path.is_file())
        };
        let stem = picture.relative.with_extension("");
        let mut output = file(&picture.output_name, ending);
        let ours = output.take_if(|path| is_ours(path));
        // `NAME.EXT` may be the picture itself or a copy of it, which is no truth.
        let plain = || {
            file(&stem, extension).filter(|path| fs_err::read(path).ok() != fs_err::read(&picture.path).ok())
        };
        let found = file(&stem, &format!("{TRUTH}{extension}")).or(output).or_else(plain);
        let (None, Some(ours)) = (&found, ours) else { return Ok(found) };
        if picture.output_folder.as_ref().is_some_and(|output_folder| is_same_folder(output_folder, folder)) {
            return Err(own_output(&ours));
        }
        earlier += 1;
        Ok(Some(ours))
    };
    let found = pictures.iter().map(find).collect::<Result<_>>()?;
    if earlier > 0 {
        note_once(format!(
            "the truth for {} is named as an earlier run's output, so the score may show agreement with that run",
            count(earlier, "picture")
        ));
    }
    Ok(found)
}

/// Whether two paths lead to one folder. An empty one is the working folder.
pub fn is_same_folder(a: &Path, b: &Path) -> bool {
    let [a, b] = [a, b].map(|folder| folder.join(".").canonicalize().ok());
    a.is_some() && a == b
}

/// The error for a ground-truth file that lies where this run writes its outputs.
pub fn own_output(path: &Path) -> report::Error {
    error!(
        Input,
        "`{}` is where this run writes, so it would be scored against its own earlier output",
        path.display()
    )
    .hint("name the folder of the true answers; to compare two runs, give this one another `--out-dir`")
}

/// Finds each picture's known answer in a spreadsheet, or in a file of lines.
/// A line has a picture's name, then a space, tab or comma, then the answer, which `parse` reads.
/// For error messages, `what` names that answer and `form` says how to write it.
pub fn in_lines<T: Clone + PartialEq>(
    path: &Path,
    pictures: &[Known],
    [what, form]: [&str; 2],
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Vec<Option<T>>> {
    let text = composed(&vision::text::read_text(path)?);
    let in_file = |error: report::Error| error.within(format!("cannot use `{}`", path.display()));
    let rows = match spreadsheet::rows(&text, pictures, what, &parse).map_err(in_file)? {
        Some(rows) => rows,
        None => {
            let row = |(index, line): (usize, &str)| {
                // A name may hold spaces, so the line is split at the first separator whose rest is an answer.
                let split = |(at, _): (usize, &str)| {
                    let answer = parse(line[at + 1..].trim_start())?;
                    Some((index + 1, name_in(&line[..at]), answer))
                };
                let line = if line.len() > LONGEST_LINE { "" } else { line };
                line.match_indices([' ', '\t', ',']).find_map(split).ok_or_else(|| {
                    error!(Input, "line {} of `{}` names no {what}", index + 1, path.display())
                        .hint(format!("write a picture's name, then {form}"))
                })
            };
            text.lines()
                .map(str::trim)
                .enumerate()
                .filter(|(_, line)| !line.is_empty())
                .map(row)
                .collect::<Result<_>>()?
        }
    };
    let mut answers = HashMap::new();
    for (line, name, answer) in rows {
        ensure!(
            answers.insert(name.clone(), answer.clone()).is_none_or(|earlier| earlier == answer),
            Input,
            "line {line} of `{}` gives `{}` a second {what}",
            path.display(),
            name.display()
        );
    }
    let names: Vec<Option<PathBuf>> =
        pictures.iter().map(|picture| names_of(picture).find(|name| answers.contains_key(name))).collect();
    refuse_shared_entries(pictures, names.iter().map(Option::as_ref)).map_err(in_file)?;
    let used: HashSet<&PathBuf> = names.iter().flatten().collect();
    let unused = answers.keys().filter(|name| !used.contains(name));
    let mut unused: Vec<String> = unused.map(|name| format!("`{}`", name.display())).collect();
    unused.sort();
    if !unused.is_empty() {
        note_once(format!("not scored, since no picture goes with their lines: {}", some_of(&unused)));
    }
    Ok(names.iter().map(|name| answers.get(name.as_ref()?).cloned()).collect())
}

/// Fails if two pictures in different folders were matched with the same entry of the ground truth.
/// That happens when they have the same name. `entries` holds each picture's entry, if it has one.
pub(crate) fn refuse_shared_entries<'a>(
    pictures: &[impl AsRef<Path>],
    entries: impl Iterator<Item = Option<&'a PathBuf>>,
) -> Result<()> {
    let folder = |picture: &Path| std::path::absolute(picture).ok()?.parent().map(Path::to_owned);
    let mut owners = HashMap::new();
    for (picture, entry) in pictures.iter().map(AsRef::as_ref).zip(entries) {
        let Some(entry) = entry else { continue };
        let Some(owner) = owners.insert(entry, picture) else { continue };
        if folder(owner) != folder(picture) {
            let [entry, owner, picture] = [entry, owner, picture].map(Path::display);
            return Err(error!(Input, "`{entry}` could be the truth for `{owner}` or for `{picture}`")
                .hint("give the truth the same subfolders as the pictures"));
        }
    }
    Ok(())
}

/// The first five of `items` with commas between them, and how many more there are.
pub(crate) fn some_of(items: &[String]) -> String {
    const SHOWN: usize = 5;
    match items.split_at_checked(SHOWN) {
        Some((shown, more @ [_, ..])) => format!("{} and {} more", shown.join(", "), more.len()),
        _ => items.join(", "),
    }
}

/// `text` in Unicode's composed form (NFC), with each accent joined to its letter.
/// macOS keeps accents apart in the names of files and folders.
pub(crate) fn composed(text: &str) -> String {
    text.nfc().collect()
}

/// The path of a picture as `text` in a ground-truth file gives it, with forward slashes and no leading `./`.
fn name_in(text: &str) -> PathBuf {
    text.trim().replace('\\', "/").trim_start_matches("./").into()
}

/// The names by which a ground-truth file may refer to `picture`.
/// They are its path with ever fewer leading folders, each with and without the file's extension.
fn names_of(picture: &Known) -> impl Iterator<Item = PathBuf> {
    tails(composed(&picture.path.to_string_lossy()).as_ref())
        .flat_map(|tail| [tail.clone(), tail.with_extension("")])
}

/// `path`, and then `path` with one leading folder less each time, down to the file's name.
/// Bytes that are not UTF-8 are replaced, so that the paths can match those in a text file.
pub fn tails(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let path = PathBuf::from(&*path.to_string_lossy());
    (0..path.iter().count()).map(move |skipped| path.iter().skip(skipped).collect())
}

/// The error for a picture that [`in_lines`] found nothing for.
pub fn no_line() -> report::Error {
    error!(Input, "`--truth` has no line for it").hint("add one, or leave the picture out")
}

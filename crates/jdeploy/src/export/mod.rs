//! Exports a checkpoint with its own library, in the user's Python, and keeps the export in the cache.
//!
//! An export's folder is named by a hash of the weights, the input size, the `words` setting and the exporter's source.
//! It also holds the library's own answer for each picture that the export has been proved on,
//! and a record of each proof that it has passed.

mod comparison;
mod proof;
mod python;
mod record;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use report::{Context, Kind, Progress, Result, ensure, error, has_ending, sha256, sha256_of_file};
use serde_json::{Value, json};
use vision::checkpoint::Checkpoint;
use vision::{Picture, Settings};

pub use proof::prove;
use python::{Job, Library};

/// The files of a folder that a library reads: its settings, its weights and its tokenizer.
const READ_ENDINGS: [&str; 4] = ["json", "safetensors", "txt", "model"];

/// Each picture that an export is proved on, by a hash of its size and pixels.
fn proof_pictures(check_images: &[PathBuf]) -> Result<BTreeMap<String, Picture>> {
    let open = |path: &PathBuf| Ok(Picture::open(path, true)?.0);
    let mut pictures = check_images.iter().map(open).collect::<Result<Vec<_>>>()?;
    if pictures.is_empty() {
        pictures.push(Picture::built_in());
    }
    let hash =
        |picture: &Picture| sha256(format!("{} {}", picture.size(), sha256(picture.pixels())).as_bytes());
    Ok(pictures.into_iter().map(|picture| (hash(&picture), picture)).collect())
}

/// The hash of each file in `folder` that `is_wanted`, by the file's name.
fn file_hashes(folder: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<BTreeMap<String, String>> {
    let mut hashes = BTreeMap::new();
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        if is_wanted(&entry.path()) && entry.path().is_file() {
            hashes.insert(entry.file_name().to_string_lossy().into_owned(), sha256_of_file(&entry.path())?);
        }
    }
    Ok(hashes)
}

/// The folder of the library's answer for the picture with this `hash`.
fn answer_folder(export: &Path, hash: &str) -> PathBuf {
    export.join(format!("answer-{}", &hash[..16]))
}

/// Weights on this machine, and the library that reads them.
struct Weights {
    path: PathBuf,
    library: Library,
    /// The hash of each file that the library reads.
    content: Value,
}

impl Weights {
    fn find(checkpoint: &Checkpoint, progress: &Progress) -> Result<Self> {
        match checkpoint {
            Checkpoint::File(file) => Self::in_file(file),
            Checkpoint::Folder(folder) => Self::in_folder(folder),
            Checkpoint::Hub(name) => {
                let repository = name.split('@').next().unwrap_or_default();
                if !matches!(repository.split('/').collect::<Vec<_>>()[..], [owner, name] if !owner.is_empty() && !name.is_empty())
                {
                    return Err(error!(Usage, "it is no name on the hub")
                        .hint("write `hf:OWNER/NAME`, or `hf:OWNER/NAME@REVISION`"));
                }
                progress.step(format!("fetching {checkpoint}"));
                Self::in_folder(&python::download(name, progress)?)
            }
        }
    }

    /// Loading a pickle can run code, so a file of any other library's is refused unloaded.
    fn in_file(file: &Path) -> Result<Self> {
        let bytes = report::read_file(file, "a checkpoint", 4 << 30)?;
        let marker = b"ultralytics.nn.tasks";
        if !bytes.windows(marker.len()).any(|window| window == marker) {
            return Err(error!(Unsupported, "it is no checkpoint of Ultralytics' from YOLOv8 on, or it is damaged")
                .hint("only the code that trained it knows its network; there, call `torch.onnx.export(model.eval(), (example,), \"model.onnx\")`"));
        }
        Ok(Self {
            path: std::path::absolute(file)?,
            library: Library::Ultralytics,
            content: sha256(&bytes).into(),
        })
    }

    fn in_folder(folder: &Path) -> Result<Self> {
        let hashes = file_hashes(folder, |file| has_ending(file, &READ_ENDINGS))?;
        if !hashes.keys().any(|name| name.starts_with("model.safetensors")) {
            return Err(error!(
                Unsupported,
                "it has no `model.safetensors`, and other weights can hold code"
            )
            .hint("if you trust its `.pt` or `.onnx` file, download that and name it"));
        }
        if !hashes.contains_key("config.json") {
            return Err(error!(
                Input,
                "it has no `config.json`, so nothing says which network the weights are for"
            )
            .hint("name the folder that `save_pretrained` or timm's `save_for_hf` wrote"));
        }
        let config: Value = serde_json::from_str(&vision::text::read_text(&folder.join("config.json"))?)
            .context(Kind::Input, "cannot read its `config.json`")?;
        let library = if config["architecture"].is_string() { Library::Timm } else { Library::Transformers };
        Ok(Self { path: std::path::absolute(folder)?, library, content: json!(hashes) })
    }
}

/// The class names in the `words` setting of an open-vocabulary model, without the spaces around them.
fn words(settings: &Settings) -> Result<Option<Vec<String>>> {
    let Some(given) = &settings.words else { return Ok(None) };
    let words: Vec<String> = given.iter().map(|word| word.trim().to_owned()).collect();
    ensure!(!words.is_empty(), Usage, "`words` holds no word");
    for (index, word) in words.iter().enumerate() {
        let is_plain = !word.is_empty() && !word.contains(char::is_control);
        ensure!(is_plain, Usage, "word {} of `words` is empty, or is not one line", index + 1);
        ensure!(!words[..index].contains(word), Usage, "`words` holds `{word}` twice");
    }
    Ok(Some(words))
}

/// The folder of the export of `checkpoint`, with the library's answers for `check_images`.
pub fn export(
    checkpoint: &Checkpoint,
    settings: &Settings,
    check_images: &[PathBuf],
    progress: &Progress,
) -> Result<PathBuf> {
    let words = words(settings)?;
    let pictures = proof_pictures(check_images)?;
    let export = || {
        let weights = Weights::find(checkpoint, progress)?;
        let size = settings.size.map(|size| [size.width, size.height]);
        let key = sha256(json!([weights.content, size, words, python::SOURCES]).to_string().as_bytes());
        let folder = python::exports()?.join(&key[..32]);
        let job = Job { size, words, ..Job::new(weights.library, &weights.path.to_string_lossy())? };
        complete(&folder, job, pictures, checkpoint, progress).map(|()| folder)
    };
    export().map_err(|error: report::Error| error.within(format!("cannot export `{checkpoint}`")))
}

/// Runs `job` for whatever `folder` lacks: the export itself, and answers for `pictures`.
fn complete(
    folder: &Path,
    mut job: Job,
    mut pictures: BTreeMap<String, Picture>,
    checkpoint: &Checkpoint,
    progress: &Progress,
) -> Result<()> {
    pictures.retain(|hash, _| !answer_folder(folder, hash).is_dir());
    if pictures.is_empty() {
        return Ok(());
    }
    // Python writes elsewhere, so that the cache never holds a part of an export or of an answer.
    let work = tempfile::Builder::new().prefix("partial-").tempdir_in(python::exports()?)?;
    let mut moves = Vec::new();
    if !folder.is_dir() {
        let export = work.path().join("export");
        fs_err::create_dir(&export)?;
        job.export = Some(export.clone());
        moves.push((export, folder.to_owned()));
    }
    for (hash, picture) in pictures {
        let answer = answer_folder(work.path(), &hash);
        fs_err::create_dir(&answer)?;
        fs_err::write(answer.join(proof::PICTURE), picture.png()?)?;
        job.answers.push(answer.clone());
        moves.push((answer, answer_folder(folder, &hash)));
    }
    progress.step(format!("loading {checkpoint} in Python"));
    job.run(progress)?;
    for (from, to) in moves {
        // Another command may have got there first, with the same content.
        fs_err::rename(from, &to).or_else(|cause| if to.is_dir() { Ok(()) } else { Err(cause) })?;
    }
    Ok(())
}

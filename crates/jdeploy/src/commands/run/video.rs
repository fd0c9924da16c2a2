//! `jdeploy run` for a video: the file goes to the board, and its overlay video comes back.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use report::{Progress, Result, ensure, error, one_line};
use serde_json::{Value, json};
use tasks::written::{self, Replacing};
use tasks::{Row, Task};

use super::results::{ANSWERS, FILES, heading, with_scores};
use super::{Run, add_truth, on_the_board};
use crate::connection::Board;
use crate::fleet::{self, Answer};
use crate::remote_jrun::{Upload, command_line, json_lines};
use crate::{Common, output};

/// The board's answers for a video's frames.
struct Frames<'a> {
    task: Task,
    video: &'a Path,
    overlay: Option<&'a Path>,
    /// Whether every answer is kept, for `--json`, and not only the first.
    keeps_all: bool,
    results: Vec<Value>,
    scores: Option<Value>,
    /// A line for each frame.
    text: String,
}

impl Frames<'_> {
    /// Reads the board's JSON lines, and replaces the board's paths in them by the host's.
    fn read(&mut self, lines: &mut dyn Read) -> Result<()> {
        for line in BufReader::new(lines).split(b'\n') {
            let Some(mut result) = json_lines(&line?).pop() else { continue };
            if result.get("input").is_none() {
                self.scores = Some(result);
                continue;
            }
            self.text += &format!("\n{}: {}", result["frame"], Row::line(&(self.task.rows)(&result)));
            result["input"] = self.video.to_string_lossy().into();
            if let Some(overlay) = self.overlay {
                result["overlay"] = overlay.to_string_lossy().into();
            }
            if self.keeps_all || self.results.is_empty() {
                self.results.push(result);
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<Answer> {
        let video = one_line(&self.video.to_string_lossy());
        let first = self.results.first().ok_or_else(|| error!(Input, "`{video}` has no frames"))?;
        let arrow = self.overlay.map(|path| format!("\n{video} -> {}", one_line(&path.to_string_lossy())));
        let text = heading(first) + &self.text + &arrow.unwrap_or_default();
        Ok(with_scores(Answer { text, json: json!({"results": self.results}) }, self.scores))
    }
}

/// The board's script. The video's name and the overlay's come from a file, and so never meet the shell's parser.
///
/// `jrun` is silent on stderr while it works, and the host gives up on a silent board.
/// So a loop prints an empty line there, for as long as the answers grow.
fn script(words: &[String], draws: bool) -> String {
    let overlay = if draws { "--overlay=\"$overlay\"" } else { "" };
    format!(
        "{{ IFS= read -r video; IFS= read -r overlay; }} <arguments; : >{ANSWERS}\n\
         while size=$(wc -c <{ANSWERS}) && sleep 30 2>/dev/null; do \
         [ \"$size\" = \"$(wc -c <{ANSWERS})\" ] || echo >&2; done >/dev/null &\n\
         (cd video && \"$jrun\" {} {overlay} \"./$video\") >>{ANSWERS}; status=$?; kill $!\n\
         [ $status = 0 ] || exit $status\n\
         rm \"video/$video\" && mv video {FILES}",
        command_line(words)
    )
}

/// A video that is packed for a board.
struct Packed<'a> {
    video: &'a Path,
    /// The file name of its overlay, on the board and on the host.
    overlay_name: String,
    tar: File,
}

impl Run {
    pub(super) fn run_video(&self, video: &Path, common: &Common) -> Result<bool> {
        let name = one_line(&video.file_name().unwrap_or_default().to_string_lossy());
        let overlay_name = Path::new(&name).with_extension("overlay.mp4").to_string_lossy().into_owned();
        let mut upload = Upload::to(tempfile::tempfile()?);
        upload.add_file(format!("video/{name}"), video)?;
        upload.add("arguments", format!("{name}\n{overlay_name}\n").as_bytes())?;
        if let Some(truth) = &self.truth {
            add_truth(&mut upload, truth, &[])?;
        }
        let packed = Packed { video, overlay_name, tar: upload.finish()? };
        fleet::run(std::slice::from_ref(&self.board), common, |board, progress| {
            self.video_on_board(board, &packed, common, progress)
        })
    }

    fn video_on_board(
        &self,
        name: &str,
        packed: &Packed,
        common: &Common,
        progress: &Progress,
    ) -> Result<Answer> {
        let mut board = Board::connect(name, common, progress)?;
        let (model, task) = self.choose(&mut board)?;
        let draws = task.draws || self.draws_caption(&model, task);
        let overlay: Option<PathBuf> = draws.then(|| self.out_dir.join(&packed.overlay_name));
        overlay.iter().try_for_each(|path| Replacing::new(self.overwrite).check(path))?;
        let mut words = self.words(&model, task);
        words.extend(self.truth.iter().map(|path| format!("--truth=../{}", on_the_board("truth", path))));

        let mut frames = Frames {
            task,
            video: packed.video,
            overlay: overlay.as_deref(),
            keeps_all: common.json,
            results: Vec::new(),
            scores: None,
            text: String::new(),
        };
        let mut awaited = overlay.as_deref();
        let mut tar = &packed.tar;
        tar.rewind()?;
        let size = tar.metadata()?.len();
        board.through_scratch("running the video", &script(&words, draws), tar, size, |file, content| {
            if file == ANSWERS {
                return frames.read(content);
            }
            let is_overlay = file.strip_prefix(FILES) == Some(&packed.overlay_name);
            let Some(path) = awaited.take_if(|_| is_overlay) else { return Ok(()) };
            fs_err::create_dir_all(&self.out_dir)?;
            output::write(path, content)?;
            written::mark(path)
        })?;
        ensure!(awaited.is_none(), Failed, "the board did not send the overlay video");
        frames.finish()
    }
}

//! The live release of a model on a board, as far as a push needs it before it uploads anything.

use release::Manifest;
use release::manifest::{CARD, Content, MANIFEST, STATED};
use release::succession::Outline;
use report::{Result, shell_word};
use vision::Stated;

use crate::connection::{Board, SILENCE, STORE};

/// The live release's task and card, and the settings that were stated for it.
/// A part is `None` if its file is damaged or absent, or if the board has no such model.
#[derive(Default)]
pub struct Live {
    pub outline: Option<Outline>,
    pub stated: Option<Stated>,
}

impl Live {
    /// Reads the live release of the model `name`.
    /// It takes only a shell, since the board's runner may be of any version.
    pub fn read(board: &mut Board, name: &str) -> Result<Self> {
        let script = format!(
            "{STORE}cd \"$store\"/models/{}/current 2>/dev/null || exit 0\n\
             for file in {MANIFEST} {CARD} {STATED}; do cat $file 2>/dev/null; printf '\\0'; done",
            shell_word(name)
        );
        let output = board.output("reading the live release", &script, &[], SILENCE)?;
        let files: Vec<&[u8]> = output.split(|&byte| byte == 0).collect();
        let [manifest, card, stated, _] = files[..] else { return Ok(Self::default()) };
        let Ok(manifest) = Manifest::parse(manifest) else { return Ok(Self::default()) };
        let is_whole = |name: &str, bytes: &[u8]| manifest.files.get(name) == Some(&Content::of(bytes));
        let mut live = Self::default();
        if is_whole(CARD, card) {
            live.outline = Outline::new(&manifest, card).ok();
        }
        if is_whole(STATED, stated) {
            live.stated = Some(Stated::parse(&String::from_utf8_lossy(stated))?);
        }
        Ok(live)
    }
}

//! Reads the text files that users write.

use std::path::Path;

use report::{Result, error};

/// The text of a card, or of a file of labels or colours.
pub fn read_text(path: &Path) -> Result<String> {
    decode_text(&report::read_file(path, "a text file", 64 << 20)?)
        .map_err(|error| error.within(format!("cannot read `{}`", path.display())))
}

/// Text in UTF-8, or in the encoding that its byte order mark names, with any kind of line ending.
pub fn decode_text(bytes: &[u8]) -> Result<String> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.trim_end_matches('\u{1a}').replace("\r\n", "\n").replace('\r', "\n");
    match text.lines().position(|line| line.contains([char::REPLACEMENT_CHARACTER, '\0'])) {
        Some(index) => Err(error!(Input, "line {} is not UTF-8", index + 1)
            .hint("save the file as UTF-8, or convert it, as in `iconv -f GBK -t UTF-8 FILE`")),
        None => Ok(text),
    }
}

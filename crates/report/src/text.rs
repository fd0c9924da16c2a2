//! Printing, and the small pieces of wording that every message shares.

use std::io::Write;

use crate::foreign::{one_line, printable};
use crate::stderr::LINES;
use crate::{Result, error};

/// Prints a line of data on stdout. A closed pipe gives an error, where `println!` would panic.
pub fn say(line: impl AsRef<str>) -> Result<()> {
    LINES
        .suspend(|| writeln!(std::io::stdout().lock(), "{}", printable(line.as_ref())))
        .map_err(|cause| error!(Failed, "cannot write to stdout: {cause}"))
}

/// Quotes `word` for a POSIX shell. Every command that we run or print is built with this.
pub fn shell_word(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-./:@%+,".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// The serde name of the enum variant `choice`, which is also how flags and model cards spell it.
pub fn word(choice: impl serde::Serialize) -> String {
    serde_json::to_value(choice).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}

/// The enum variant that `word` names, ignoring case.
pub fn from_word<T: serde::de::DeserializeOwned>(word: &str) -> Option<T> {
    serde_json::from_value(word.to_lowercase().into()).ok()
}

/// `n` and the `noun`, in the plural unless `n` is 1: "1 file", "2 files".
pub fn count(n: usize, noun: &str) -> String {
    let ending = match n {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{n} {noun}{ending}")
}

/// A count of a million or more to three figures, such as "523 million" or "81.1 billion".
/// A smaller one is written whole.
pub fn large_number(number: f64) -> String {
    let units = [(1e12, "trillion"), (1e9, "billion"), (1e6, "million")];
    let Some((unit, name)) = units.into_iter().find(|(unit, _)| number >= *unit) else {
        return format!("{number:.0}");
    };
    let scaled = number / unit;
    let decimals = 2_usize.saturating_sub(scaled.log10() as usize);
    format!("{scaled:.decimals$} {name}")
}

/// A size in the largest binary unit that fits.
pub fn bytes(size: u64) -> String {
    match size.checked_ilog2().unwrap_or(0) / 10 {
        0 => format!("{size} B"),
        1 => format!("{:.0} KiB", size as f64 / 1024.0),
        2 => format!("{:.1} MiB", size as f64 / 1024_f64.powi(2)),
        _ => format!("{:.1} GiB", size as f64 / 1024_f64.powi(3)),
    }
}

/// Reads a size such as `512M`, `512MB` or `1.5GiB`. Units are binary. `None` if it is malformed or under one byte.
pub fn parse_bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let power = match unit {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 1,
        "m" | "mb" | "mib" => 2,
        "g" | "gb" | "gib" => 3,
        _ => return None,
    };
    let size = number.trim().parse::<f64>().ok()? * 1024_f64.powi(power);
    (size >= 1.0).then_some(size as u64)
}

/// Reads a number of seconds from the command line.
pub fn parse_seconds(text: &str) -> Result<std::time::Duration, String> {
    let seconds = text.trim_end_matches('s').parse().ok().filter(|seconds| (1e-3..1e7).contains(seconds));
    seconds.map(std::time::Duration::from_secs_f64).ok_or_else(|| "write a number of seconds above 0".into())
}

/// Lines up `rows` in columns, each row on one line.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<String> =
            row.iter().zip(&widths).map(|(cell, &width)| format!("{:width$}", one_line(cell))).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_words_reach_a_shell_unchanged() {
        for word in ["", "plain", "my model (v2)'s 模型.onnx", "$(id) `id` \\ \" *", "~", "a=b", "two\nlines"]
        {
            let script = format!("printf %s {}", shell_word(word));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), word);
        }
    }

    #[test]
    fn sizes_read_as_people_type_them() {
        assert_eq!(parse_bytes("256MiB"), Some(256 << 20));
        assert_eq!(parse_bytes("1.5 g"), Some(3 << 29));
        assert_eq!(parse_bytes("4096"), Some(4096));
        for bad in ["", "0", "-1M", "12 parsecs", "nan"] {
            assert_eq!(parse_bytes(bad), None, "{bad}");
        }
        assert_eq!([bytes(0), bytes(2048), bytes(3 << 29)], ["0 B", "2 KiB", "1.5 GiB"]);
    }

    #[test]
    fn large_numbers_have_three_figures() {
        let written = [4096.0, 1.404e6, 522.55e6, 81_129.34e6].map(large_number);
        assert_eq!(written, ["4096", "1.40 million", "523 million", "81.1 billion"]);
    }

    #[test]
    fn a_cell_cannot_start_a_row() {
        let rows = [["a\nb", "1"], ["c", "2"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(table(&rows), "a\u{fffd}b  1\nc    2");
    }
}

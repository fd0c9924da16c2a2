//! Known answers in a table, as a spreadsheet or pandas saves it.

use std::collections::HashSet;
use std::path::PathBuf;

use csv::{ReaderBuilder, StringRecord, Trim};
use report::{Result, error};

use super::{Known, name_in, names_of};

/// Headings that say which of several columns holds the answer.
const HEADINGS: [&str; 7] = ["label", "class", "truth", "target", "category", "identity", "class_id"];

/// Whether `cell` is one of the headings of an answer column, in any case.
fn is_heading(cell: &str) -> bool {
    HEADINGS.contains(&&*cell.to_lowercase())
}

/// Parses `text` as rows of cells, and drops any titles and notes above the table.
/// `None` unless some cell names a picture, and the rows all have the same number of cells, at least two.
fn table(text: &str, delimiter: u8, is_picture: impl Fn(&str) -> bool) -> Option<Vec<StringRecord>> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    let mut records: Vec<StringRecord> =
        builder.from_reader(text.as_bytes()).into_records().collect::<Result<_, _>>().ok()?;
    let filled = |record: &StringRecord| record.iter().filter(|cell| !cell.is_empty()).count();
    records.retain(|record| filled(record) > 0);
    let first = records.iter().position(|record| record.iter().any(&is_picture))?;
    let above = &records[..first];
    let width = records[first].len();
    let headed = above.iter().position(|record| record.len() == width && record.iter().any(is_heading));
    let start =
        headed.or_else(|| above.iter().position(|record| record.len() == width && filled(record) > 1));
    records.drain(..start.unwrap_or(first));
    (width > 1 && records.iter().all(|record| record.len() == width)).then_some(records)
}

/// Reads `text` as a table, and returns each row's line number, picture name and answer.
/// `None` unless one column names the `pictures`, and another holds answers that `parse` can read.
/// `what` names such an answer in errors, as "class" does.
pub fn rows<T: PartialEq>(
    text: &str,
    pictures: &[Known],
    what: &str,
    parse: &impl Fn(&str) -> Option<T>,
) -> Result<Option<Vec<(usize, PathBuf, T)>>> {
    let known: HashSet<PathBuf> = pictures.iter().flat_map(names_of).collect();
    let is_picture = |cell: &str| known.contains(&name_in(cell));
    let Some(records) =
        [b'\t', b';', b','].into_iter().find_map(|delimiter| table(text, delimiter, is_picture))
    else {
        return Ok(None);
    };
    let matches = |column: &usize| records.iter().filter(|record| is_picture(&record[*column])).count();
    let columns = 0..records[0].len();
    // The column that names the most pictures. Of equal ones, the first is taken.
    let names = columns.clone().rev().max_by_key(matches).expect("a table has columns");
    // pandas writes whole numbers as floats, such as `3.0`, if their column has an empty cell.
    let read = |cell: &str| parse(cell).or_else(|| parse(cell.strip_suffix(".0")?));
    let has_headings = !is_picture(&records[0][names]);
    let body = &records[usize::from(has_headings)..];
    let answers = |column: usize| -> Option<Vec<_>> {
        let row = |record: &StringRecord| {
            Some((record.position()?.line() as usize, name_in(&record[names]), read(&record[column])?))
        };
        let given = body.iter().filter(|record| !record[column].is_empty());
        given.map(row).collect::<Option<Vec<_>>>().filter(|rows| !rows.is_empty())
    };
    // A column with no heading is pandas' row index, and is skipped.
    let others =
        columns.filter(|&column| column != names && !(has_headings && records[0][column].is_empty()));
    let is_headed = |column: &usize| has_headings && is_heading(&records[0][*column]);
    let headed: Vec<usize> = others.clone().filter(is_headed).collect();
    let candidates: Vec<usize> = if headed.is_empty() { others.collect() } else { headed };
    let mut readings: Vec<_> = candidates.iter().filter_map(|&column| answers(column)).collect();
    readings.dedup();
    match (readings.len(), &candidates[..]) {
        (0, &[column]) if has_headings => {
            let wrong =
                body.iter().find(|record| !record[column].is_empty() && read(&record[column]).is_none());
            let wrong = wrong.ok_or_else(|| {
                error!(Input, "its column `{}` is empty", &records[0][column])
                    .hint(format!("give each picture its {what}"))
            })?;
            let line = wrong.position().map_or(0, csv::Position::line);
            Err(error!(Input, "line {line} has `{}`, which names no {what}", &wrong[column])
                .hint("spell it as the model's labels do"))
        }
        (0 | 1, _) => Ok(readings.pop()),
        _ => Err(error!(Input, "several of its columns could hold the {what}")
            .hint("give the right one the heading `label`")),
    }
}

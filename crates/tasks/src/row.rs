//! An answer for people: a few rows, for the terminal and for the page.

use serde::Serialize;
use serde_json::Value;
use vision::labels::Color;

/// One line about an answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Row {
    /// The class or the output that it is about.
    pub id: Option<u64>,
    /// What it is about, in words.
    pub label: String,
    /// Its figure, if it has one.
    pub value: String,
    /// The colour that stands for it in a drawing.
    pub color: Option<Color>,
}

impl Row {
    /// A row that is about no class.
    pub fn new(label: impl Into<String>, value: impl Into<String>) -> Self {
        Self { label: label.into(), value: value.into(), ..Self::default() }
    }

    /// A row for each of a JSON list of classes, whose key `share` runs from 0 to 1.
    pub fn of_classes(classes: &Value, share: &str) -> Vec<Self> {
        let row = |class: &Value| Self {
            id: class["id"].as_u64(),
            label: class["label"].as_str().unwrap_or_default().to_owned(),
            value: class[share].as_f64().map_or(String::new(), |share| format!("{:.1}%", 100.0 * share)),
            color: serde_json::from_value(class["color"].clone()).ok(),
        };
        classes.as_array().into_iter().flatten().map(row).collect()
    }

    /// A number of an answer to four significant digits or so, whatever its size.
    pub fn figure(number: &Value) -> String {
        match number.as_f64() {
            Some(number) if number == 0.0 || (0.01..1e5).contains(&number.abs()) => format!("{number:.3}"),
            Some(number) => format!("{number:.3e}"),
            None => "none".into(),
        }
    }

    fn id(&self) -> String {
        self.id.map_or(String::new(), |id| id.to_string())
    }

    /// All of `rows` on one line.
    pub fn line(rows: &[Self]) -> String {
        let words = |row: &Self| format!("{} {} {}", row.id(), row.label, row.value).trim().to_owned();
        report::one_line(&rows.iter().map(words).collect::<Vec<_>>().join("; "))
    }

    /// A line for each of `rows`, indented.
    pub fn table(rows: &[Self]) -> String {
        let has_ids = rows.iter().any(|row| row.id.is_some());
        let cells = |row: &Self| {
            let cells =
                [Some(format!("  {:>6}", row.value)), has_ids.then(|| row.id()), Some(row.label.clone())];
            cells.into_iter().flatten().collect()
        };
        report::table(&rows.iter().map(cells).collect::<Vec<_>>())
    }
}

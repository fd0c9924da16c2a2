//! An answer for people: a few rows, for the terminal and for the page.

use serde::Serialize;
use serde_json::Value;
use vision::labels::Color;

/// One line about an answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Row {
    /// The number of the class or the output that the row is about.
    pub id: Option<u64>,
    /// What the row is about, in words.
    pub label: String,
    /// The row's figure as text, such as "93.1%"; empty if it has none.
    pub value: String,
    /// The colour that stands for it in a drawing.
    pub color: Option<Color>,
}

impl Row {
    /// A row that is about no class.
    pub fn new(label: impl Into<String>, value: impl Into<String>) -> Self {
        Self { label: label.into(), value: value.into(), ..Self::default() }
    }

    /// A row for each entry of the JSON list `classes`.
    /// `share` is the key of each entry's figure, which runs from 0 to 1 and is shown as a percentage.
    pub fn of_classes(classes: &Value, share: &str) -> Vec<Self> {
        let row = |class: &Value| Self {
            id: class["id"].as_u64(),
            label: class["label"].as_str().unwrap_or_default().to_owned(),
            value: class[share].as_f64().map_or(String::new(), |share| format!("{:.1}%", 100.0 * share)),
            color: serde_json::from_value(class["color"].clone()).ok(),
        };
        classes.as_array().into_iter().flatten().map(row).collect()
    }

    /// Formats a JSON number with three decimals, in scientific notation if it is very small or very large.
    pub fn figure(number: &Value) -> String {
        match number.as_f64() {
            Some(number) if number == 0.0 || (0.01..1e5).contains(&number.abs()) => format!("{number:.3}"),
            Some(number) => format!("{number:.3e}"),
            None => "none".into(),
        }
    }

    /// The row's ID as text; empty if it has none.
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

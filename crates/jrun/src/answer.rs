//! Answers as JSON and as text, the same for a file, a frame and a request.

use report::table;
use serde_json::{Value, json};
use vision::card::Size;
use vision::{Ranked, Share};

use crate::Session;

/// Which model answered, and how it ran.
#[derive(Clone)]
pub struct Stamp(Value);

impl Stamp {
    pub fn of(session: &Session) -> Self {
        Self(json!({"model": session.name(), "backend": session.backend(), "precision": session.precision()}))
    }

    /// One object with the keys of `before`, of this stamp and of `after`.
    pub fn between(&self, before: Value, after: Value) -> Value {
        merged([before, self.0.clone(), after])
    }
}

/// One object with the keys of all `parts`.
pub fn merged(parts: impl IntoIterator<Item = Value>) -> Value {
    let entries = |part| if let Value::Object(entries) = part { Some(entries) } else { None };
    Value::Object(parts.into_iter().filter_map(entries).flatten().collect())
}

/// What a model found in one picture.
pub enum Finding {
    Shares(Size, Vec<Share>),
    Top(Vec<Ranked>),
}

impl Finding {
    pub fn json(&self) -> Value {
        match self {
            Self::Shares(size, shares) => {
                json!({"width": size.width, "height": size.height, "classes": shares})
            }
            Self::Top(top) => json!({"top": top}),
        }
    }

    fn rows(&self) -> Vec<(Option<f64>, usize, &str)> {
        match self {
            Self::Shares(_, shares) => {
                shares.iter().map(|class| (Some(class.share), class.id, &*class.label)).collect()
            }
            Self::Top(top) => {
                top.iter().map(|class| (class.probability.map(f64::from), class.id, &*class.label)).collect()
            }
        }
    }

    /// A line for each class, indented.
    pub fn table(&self) -> String {
        let row = |(part, id, label): (Option<f64>, usize, &str)| {
            vec![
                part.map_or(String::new(), |part| format!("  {:5.1}%", 100.0 * part)),
                id.to_string(),
                label.to_owned(),
            ]
        };
        table(&self.rows().into_iter().map(row).collect::<Vec<_>>())
    }
}

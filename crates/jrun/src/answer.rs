//! Answers as JSON and as text, the same for a file, a frame and a request.

use report::{Result, table};
use serde_json::{Value, json};
use vision::card::Size;
use vision::{Mask, Picture, Ranked, Recipe, Share, Task};

use crate::Session;

/// Which model answered, and how it ran.
#[derive(Clone)]
pub struct Stamp(Value);

impl Stamp {
    pub fn of(session: &Session) -> Self {
        Self(json!({"model": session.name(), "backend": session.backend(), "precision": session.precision()}))
    }

    /// The stamp with the keys of `more` too.
    pub fn with(self, more: Value) -> Self {
        Self(merged([self.0, more]))
    }

    pub fn json(&self) -> &Value {
        &self.0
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

/// What a model of either task gives for one picture.
pub enum Answer {
    Mask(Mask),
    Top(Vec<Ranked>),
}

impl Answer {
    /// Runs the model. A classifier gives its `top` classes.
    pub fn of(session: &mut Session, picture: &Picture, top: usize) -> Result<Self> {
        if session.recipe()?.output.task() == Task::Classify {
            return session.classify(picture, top).map(Self::Top);
        }
        let mut mask = Mask::default();
        session.segment(picture, &mut mask).map(|()| Self::Mask(mask))
    }

    pub fn finding(&self, recipe: &Recipe) -> Finding {
        match self {
            Self::Mask(mask) => Finding::Shares(mask.size(), mask.shares(recipe)),
            Self::Top(top) => Finding::Top(top.clone()),
        }
    }

    /// `picture` under the mask and its legend, if this is a mask.
    pub fn drawn(&self, picture: Picture, recipe: &Recipe, finding: &Finding) -> Picture {
        match (self, finding) {
            (Self::Mask(mask), Finding::Shares(_, shares)) => vision::overlay(picture, mask, recipe, shares),
            _ => picture,
        }
    }
}

/// The classes that a model found in one picture.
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

    /// All classes on one line.
    pub fn line(&self) -> String {
        let word = |(part, id, label): (Option<f64>, usize, &str)| {
            format!("{id} {label}{}", part.map_or(String::new(), |part| format!(" {:.1}%", 100.0 * part)))
        };
        self.rows().into_iter().map(word).collect::<Vec<_>>().join("; ")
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

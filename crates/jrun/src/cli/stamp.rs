//! The JSON fields that name the model, its backend and its precision in every answer.

use serde_json::{Value, json};

use crate::Session;

/// A JSON object with the model's name, backend and precision. For a pipeline, the last two are its first stage's.
#[derive(Clone)]
pub struct Stamp(Value);

impl Stamp {
    pub fn of(session: &Session) -> Self {
        Self(
            json!({"model": session.name(), "backend": session.backend(), "precision": session.verdicts[0].precision}),
        )
    }

    /// The stamp with the fields of the JSON object `more` added.
    pub fn with(self, more: Value) -> Self {
        Self(merged([self.0, more]))
    }

    pub fn json(&self) -> &Value {
        &self.0
    }

    /// Merges the JSON object `before`, this stamp and the object `after`, in that order.
    pub fn between(&self, before: Value, after: Value) -> Value {
        merged([before, self.0.clone(), after])
    }
}

/// Merges the JSON objects in `parts`. A part that is no object is ignored.
pub fn merged(parts: impl IntoIterator<Item = Value>) -> Value {
    let entries = |part| if let Value::Object(entries) = part { Some(entries) } else { None };
    Value::Object(parts.into_iter().filter_map(entries).flatten().collect())
}

//! The keys that every answer bears, the same for a file, a frame and a request.

use serde_json::{Value, json};

use crate::Session;

/// Which model answered, and how it ran: for a pipeline, how its first stage did.
#[derive(Clone)]
pub struct Stamp(Value);

impl Stamp {
    pub fn of(session: &Session) -> Self {
        Self(
            json!({"model": session.name(), "backend": session.backend(), "precision": session.verdicts[0].precision}),
        )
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

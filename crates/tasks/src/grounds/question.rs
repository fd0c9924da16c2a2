//! A setting that nothing states or shows, and the ways to settle it.

use report::{Error, error};
use serde::Serialize;
use vision::Settings;

/// The kind of setting that a question is about.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    /// Which family a detector is of, or which of its heads is read.
    Head,
    /// What the model does.
    Task,
    /// What the numbers of its classes are.
    Scores,
    /// What a pixel's values become.
    Pixels,
    /// How a task's decoder reads the outputs, such as where a reader's blank is.
    Decoding,
}

/// One answer to a question.
#[derive(Clone, Debug, Serialize)]
pub struct Choice {
    /// The settings that this answer stands for.
    #[serde(skip)]
    pub settings: Settings,
    /// The command-line flags that give those settings.
    pub flags: String,
    /// What it means, in a few words.
    pub about: String,
}

impl Choice {
    pub(crate) fn new(settings: Settings, about: impl Into<String>) -> Self {
        Self { flags: settings.as_flags(), settings, about: about.into() }
    }
}

/// A setting that changes the answers, and that nothing states or shows.
#[derive(Clone, Debug, Serialize)]
pub struct Question {
    /// The kind of setting.
    pub subject: Subject,
    /// What is not known, as a sentence.
    pub doubt: String,
    /// The answers, the likeliest first.
    pub choices: Vec<Choice>,
}

impl Question {
    /// A line for each choice, and one for the answers that no choice gives.
    pub fn lines(&self) -> String {
        let row = |choice: &Choice| vec![format!("  {}", choice.flags), choice.about.clone()];
        let mut rows: Vec<Vec<String>> = self.choices.iter().map(row).collect();
        if self.subject == Subject::Pixels {
            rows.push(vec![
                "  --mean A,B,C --std A,B,C".into(),
                "any other, as in your training code".into(),
            ]);
        }
        report::table(&rows)
    }
}

/// The error that stops a script at `questions`, of which there is at least one.
pub fn refusal(questions: &[Question]) -> Error {
    let doubts: Vec<&str> = questions.iter().map(|question| &*question.doubt).collect();
    let lists: Vec<String> = questions.iter().map(Question::lines).collect();
    error!(Usage, "{}", doubts.join(";\nand ")).hint(format!(
        "add what the model was trained with, as a flag or in a card:\n{}",
        lists.join("\nand:\n")
    ))
}

//! A question to the user about a setting that is neither stated nor shown by the model, with its possible answers.

use report::{Error, error};
use serde::Serialize;
use vision::Settings;

/// The kind of setting that a question is about.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    /// Which architecture a detector has, or which of its outputs is read.
    Head,
    /// What the model does.
    Task,
    /// What kind of numbers the classes' scores are, such as logits or probabilities.
    Scores,
    /// How pixel values are normalised, and in which order the channels come.
    Pixels,
    /// How a task's decoder reads the outputs, such as which class is a text reader's blank.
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
    /// What the choice means, in a few words.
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
    /// A table with a line for each choice: its flags and its meaning.
    /// For pixel values, a last line shows how to give any others.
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

/// The error for `questions` that the user has not answered. It lists the flags that would answer each.
pub fn refusal(questions: &[Question]) -> Error {
    let doubts: Vec<&str> = questions.iter().map(|question| &*question.doubt).collect();
    let lists: Vec<String> = questions.iter().map(Question::lines).collect();
    error!(Usage, "{}", doubts.join(";\nand ")).hint(format!(
        "add what the model was trained with, as a flag or in a card:\n{}",
        lists.join("\nand:\n")
    ))
}

//! Puts a question to the person at the terminal.

use engine::Network;
use report::{Result, prompt};
use vision::{Origin, Settings, Spec};

use super::class_sets::Photo;
use super::runner::Runner;
use super::{Choice, Question, refusal};
use crate::parameters::Parameters;
use crate::{Interface, Row, Task};

/// The model's answer for the built-in photo of a cat if `choice` were taken, in a few words.
/// `None` if the model cannot run that way. `wanted` is the task of the command that the user typed.
pub fn preview(
    spec: &Spec,
    network: &Network,
    wanted: Option<Task>,
    choice: &Choice,
    runner: &mut Runner,
) -> Option<String> {
    let mut supposed = spec.clone();
    supposed.add(Origin::Card, choice.settings.clone());
    let interface = Interface::new(&supposed, network, wanted, &mut Vec::new()).ok()?;
    let input = &interface.recipe.as_ref()?.input;
    let answer = runner.answer(&interface, input, &Photo::Cat.picture(), &Parameters::default()).ok()?;
    let mut rows = (interface.task.rows)(&answer.json());
    rows.truncate(2);
    for row in &mut rows {
        row.id = None;
        row.label = row.label.chars().take(24).collect();
    }
    Some(Row::line(&rows))
}

/// Asks the user the first of `questions`, saves the chosen settings in the model's card, and returns them.
/// `preview` shows what each choice would give. With no terminal, it fails with an error that lists all the questions.
pub fn ask(
    spec: &Spec,
    questions: &[Question],
    preview: &mut dyn FnMut(&Choice) -> Option<String>,
) -> Result<Settings> {
    if !prompt::has_terminal() {
        return Err(refusal(questions));
    }
    let Question { doubt, choices, .. } = &questions[0];
    let mut rows = vec![["", "", "", "on a photo of a cat"].map(String::from).to_vec()];
    for (choice, number) in choices.iter().zip(1..) {
        let cells = [format!("  {number}"), choice.flags.clone(), choice.about.clone()];
        rows.push(cells.into_iter().chain(preview(choice)).collect());
    }
    // The heading is that of the previews, so it is dropped if no choice has one.
    if rows[1..].iter().all(|row| row.len() < rows[0].len()) {
        rows.remove(0);
    }
    let mut text = format!("{}: {doubt}\n{}\n", spec.name, report::table(&rows));
    let choice = loop {
        let typed = prompt::line(&format!("{text}Which is it? Type its number, or nothing to stop: "));
        if typed.is_empty() {
            return Err(refusal(&questions[..1]));
        }
        match typed.parse::<usize>().ok().and_then(|number| choices.get(number.checked_sub(1)?)) {
            Some(choice) => break choice,
            None => text.clear(),
        }
    };
    report::note(match spec.save(&choice.settings) {
        Ok(card) => format!("{}: saved in `{}`", spec.name, card.display()),
        Err(error) => {
            format!("{}: the answer cannot be saved, so add `{}` next time: {error}", spec.name, choice.flags)
        }
    });
    Ok(choice.settings.clone())
}

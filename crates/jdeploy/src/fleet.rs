//! The same work on many boards: side by side, each with its own progress and its own result.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use report::{Progress, Result, ensure, say};
use serde_json::{Value, json};

use crate::Common;

/// What a command found or did on one board.
#[derive(Clone)]
pub struct Answer {
    /// The fields for the board's JSON object.
    pub json: Value,
    /// The answer as text for the terminal.
    pub text: String,
}

/// `boards` without repeats, in order.
pub fn distinct(boards: &[String]) -> Vec<&str> {
    let mut seen = std::collections::HashSet::new();
    boards.iter().map(String::as_str).filter(|board| seen.insert(*board)).collect()
}

/// Does `work` for each board, `jobs` at a time, and gives the results in the boards' order.
pub fn each<T: Send>(boards: &[&str], jobs: usize, work: impl Fn(&str, &Progress) -> T + Sync) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let results = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..jobs.min(boards.len()) {
            scope.spawn(|| {
                let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                for (index, board) in indices.map_while(|index| Some((index, boards.get(index)?))) {
                    let result = work(board, &Progress::new(board));
                    report::locked(&results).push((index, result));
                }
            });
        }
    });
    let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// [`each`] for work that changes boards. With `canary`, the first board goes alone, and no board is
/// started once one has failed.
pub fn roll_out(
    boards: &[&str],
    canary: bool,
    common: &Common,
    work: impl Fn(&str, &Progress) -> Result<Answer> + Sync,
) -> Vec<Result<Answer>> {
    let stop = AtomicBool::new(false);
    let guarded = |name: &str, progress: &Progress| {
        ensure!(!stop.load(Ordering::Relaxed), Failed, "skipped, since an earlier board failed (`--canary`)");
        let result = work(name, progress);
        stop.fetch_or(canary && result.is_err(), Ordering::Relaxed);
        if boards.len() > 1 {
            match result {
                Ok(_) => progress.detail("done"),
                Err(_) => progress.note("failed"),
            }
        }
        result
    };
    let (first, rest) = boards.split_at(usize::from(canary).min(boards.len()));
    [first, rest].into_iter().flat_map(|group| each(group, common.jobs.into(), guarded)).collect()
}

/// Prints each board's result, and returns whether all succeeded. A failed board's JSON gets the fields of `blank`.
pub fn conclude(
    boards: &[&str],
    results: Vec<Result<Answer>>,
    blank: &Value,
    common: &Common,
) -> Result<bool> {
    let failures = results.iter().filter(|result| result.is_err()).count();
    let mut entries = Vec::new();
    for (board, result) in boards.iter().zip(results) {
        let mut entry = json!({"name": board, "ok": result.is_ok()});
        let mut keys = result.as_ref().map_or(blank, |answer| &answer.json).clone();
        match result {
            Ok(answer) if !common.json => {
                say(format!(
                    "{board}:{}{}",
                    if answer.text.starts_with('\n') { "" } else { " " },
                    answer.text
                ))?;
            }
            Ok(_) => {}
            Err(error) => {
                keys["error"] = json!(error);
                report::note(error.within(board).render());
            }
        }
        entry.as_object_mut().expect("it is one").extend(keys.as_object().cloned().unwrap_or_default());
        entries.push(entry);
    }
    if common.json {
        say(json!({"ok": failures == 0, "boards": entries}).to_string())?;
    } else if boards.len() > 1 {
        report::note(format!("{} of {} boards succeeded", boards.len() - failures, boards.len()));
    }
    Ok(failures == 0)
}

/// Does `work` once for each distinct board, prints the results, and returns whether all succeeded.
pub fn run(
    boards: &[String],
    common: &Common,
    work: impl Fn(&str, &Progress) -> Result<Answer> + Sync,
) -> Result<bool> {
    let boards = distinct(boards);
    conclude(&boards, each(&boards, common.jobs.into(), work), &json!({}), common)
}

//! Questions on the terminal, one at a time across threads.

use std::io::{IsTerminal, Write};
use std::sync::{Mutex, PoisonError};

use crate::{Progress, printable};

/// Whether somebody is there to see a question and to answer it.
pub fn has_terminal() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// Runs `talk` with the terminal to itself. It must not print through `report`, which waits meanwhile.
pub fn exclusively<T>(talk: impl FnOnce() -> T) -> T {
    static TERMINAL: Mutex<()> = Mutex::new(());
    let _turn = TERMINAL.lock().unwrap_or_else(PoisonError::into_inner);
    Progress::suspend(talk)
}

/// Asks for a line. A terminal that has gone answers with an empty one.
pub fn line(question: &str) -> String {
    exclusively(|| {
        let mut answer = String::new();
        let asked = std::io::stderr().write_all(printable(question).as_bytes());
        drop(asked.and_then(|()| std::io::stdin().read_line(&mut answer)));
        answer.trim().to_owned()
    })
}

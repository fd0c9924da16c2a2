//! Questions on the terminal, one at a time across threads.

use std::io::{IsTerminal, Write};
use std::sync::Mutex;

use crate::{Progress, locked, printable};

/// Whether somebody is there to see a question and to answer it.
pub fn has_terminal() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// Runs `talk` while no other thread may use the terminal.
/// `talk` must not print through this crate, which would deadlock on the hidden progress bars.
pub fn exclusively<T>(talk: impl FnOnce() -> T) -> T {
    static TERMINAL: Mutex<()> = Mutex::new(());
    let _turn = locked(&TERMINAL);
    Progress::suspend(talk)
}

/// Prints `question` and reads one line. If the terminal has closed, the answer is empty.
pub fn line(question: &str) -> String {
    exclusively(|| {
        let mut answer = String::new();
        let asked = std::io::stderr().write_all(printable(question).as_bytes());
        drop(asked.and_then(|()| std::io::stdin().read_line(&mut answer)));
        answer.trim().to_owned()
    })
}

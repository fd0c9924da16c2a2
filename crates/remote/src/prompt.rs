//! Questions on the terminal, one at a time across threads.

use std::io::Write;
use std::sync::{Mutex, PoisonError};

use report::{Progress, printable};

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

/// Asks for a line, without echo. A terminal that has gone answers with an empty one.
pub fn secret(question: &str) -> String {
    exclusively(|| rpassword::prompt_password(printable(question)).unwrap_or_default())
}

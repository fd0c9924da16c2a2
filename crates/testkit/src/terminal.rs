//! Answers the prompts of a program that runs on a pseudo-terminal.

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

/// Runs `script`, a command that starts the program under `script(1)`.
/// For each (prompt, answer) of `dialogue`, waits until the terminal shows the prompt, and types the answer.
/// Gives whether the command succeeded, and all that the terminal showed.
pub fn converse(script: &mut Command, dialogue: &[(&str, &str)]) -> (bool, String) {
    let mut child = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("`script` starts");
    let mut keys = child.stdin.take().expect("stdin is piped");
    let mut screen = child.stdout.take().expect("stdout is piped");
    let mut shown = Vec::new();
    for (prompt, answer) in dialogue {
        let start = shown.len();
        while !shown[start..].ends_with(prompt.as_bytes()) {
            let mut byte = [0];
            let is_open = screen.read_exact(&mut byte).is_ok();
            assert!(is_open, "no `{prompt}` in {}", String::from_utf8_lossy(&shown));
            shown.push(byte[0]);
        }
        // A password prompt may discard what was typed before it turned the echo off.
        std::thread::sleep(Duration::from_millis(300));
        writeln!(keys, "{answer}").expect("the terminal takes input");
    }
    screen.read_to_end(&mut shown).expect("the terminal can be read");
    let shown = String::from_utf8_lossy(&shown).into_owned();
    println!("{shown}");
    (child.wait().expect("`script` ends").success(), shown)
}

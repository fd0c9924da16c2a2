//! Progress on stderr. On a terminal that is one line which updates in place.
//! In a log it is plain lines, and a heartbeat repeats the line of a step that takes long.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::stderr::LINES;

static SHOWS_DETAILS: AtomicBool = AtomicBool::new(true);

/// From now on, this process prints no details, and a log names a step only if it lasts until the next heartbeat.
/// Commands that have `--verbose` call this unless it is given.
pub fn hide_details() {
    SHOWS_DETAILS.store(false, Ordering::Relaxed);
}

/// Whether details are printed. See [`hide_details`].
pub fn shows_details() -> bool {
    SHOWS_DETAILS.load(Ordering::Relaxed)
}

/// How long a log may stay silent while a step runs.
fn heartbeat() -> Duration {
    Duration::from_secs(if shows_details() { 10 } else { 60 })
}

/// Styles `bar` with the indicatif `template`, and adds it to the progress bars on the terminal.
fn live_line(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is a constant");
    LINES.add(bar.with_style(style))
}

/// The steps of one job, such as a push to one board.
pub struct Progress {
    prefix: String,
    display: Display,
}

/// Where a job's progress is shown.
enum Display {
    Terminal(ProgressBar),
    /// Sends to the thread that prints the heartbeat. Each message is the text, and whether it starts a new step.
    Log(Sender<(String, bool)>),
}

impl Progress {
    /// Starts a job. Its lines begin with `name`, unless that is empty.
    pub fn new(name: &str) -> Self {
        let prefix = if name.is_empty() { String::new() } else { format!("{name}: ") };
        if std::io::stderr().is_terminal() {
            let bar = live_line(ProgressBar::new_spinner(), "{spinner} {wide_msg} {elapsed}");
            return Self { prefix, display: Display::Terminal(bar) };
        }
        let (sender, steps) = mpsc::channel::<(String, bool)>();
        std::thread::spawn(move || {
            let mut text = String::new();
            let mut started = Instant::now();
            // The time from the step's start at which the next heartbeat is printed.
            let mut due = heartbeat();
            loop {
                match steps.recv_timeout(due.saturating_sub(started.elapsed())) {
                    Ok((next, true)) => {
                        text = next;
                        started = Instant::now();
                        due = heartbeat();
                    }
                    Ok((next, false)) => text = next,
                    Err(RecvTimeoutError::Timeout) => {
                        if !text.is_empty() {
                            crate::note(format!("{text} ({} s)", started.elapsed().as_secs()));
                        }
                        due += heartbeat();
                    }
                    Err(RecvTimeoutError::Disconnected) => break,
                }
            }
        });
        Self { prefix, display: Display::Log(sender) }
    }

    /// Starts the next step. A log gets a line for it at once, unless details are hidden.
    pub fn step(&self, text: impl AsRef<str>) {
        if shows_details() {
            self.announce(text);
        } else {
            self.show(text.as_ref(), true);
        }
    }

    /// Starts a step, such as a download, for which a log gets a line at once even if details are hidden.
    pub fn announce(&self, text: impl AsRef<str>) {
        if matches!(self.display, Display::Log(_)) {
            self.note(&text);
        }
        self.show(text.as_ref(), true);
    }

    /// Replaces the text of the running step, to say how far it is. This adds no line.
    pub fn update(&self, text: impl AsRef<str>) {
        self.show(text.as_ref(), false);
    }

    /// Prints a permanent line, which begins with the job's name.
    pub fn note(&self, text: impl AsRef<str>) {
        crate::note(format!("{}{}", self.prefix, text.as_ref()));
    }

    /// Prints a line as [`Self::note`] does, unless this process has already printed the same line with a `note_once`.
    pub fn note_once(&self, text: impl AsRef<str>) {
        crate::note_once(format!("{}{}", self.prefix, text.as_ref()));
    }

    /// Prints a line as [`Self::note`] does, unless details are hidden.
    pub fn detail(&self, text: impl AsRef<str>) {
        if shows_details() {
            self.note(text);
        }
    }

    /// Hides the progress bars while `prompt` runs.
    pub fn suspend<T>(prompt: impl FnOnce() -> T) -> T {
        LINES.suspend(prompt)
    }

    /// Sets the text of the terminal's progress line, or of the log's heartbeat. `new_step` restarts the step's clock.
    fn show(&self, text: &str, new_step: bool) {
        let text = format!("{}{}", self.prefix, crate::one_line(text));
        match &self.display {
            Display::Terminal(bar) => {
                if new_step {
                    bar.reset_elapsed();
                    bar.enable_steady_tick(Duration::from_millis(120));
                }
                bar.set_message(text);
            }
            // Sending cannot fail, because the heartbeat thread ends only when this sender is dropped.
            Display::Log(sender) => drop(sender.send((text, new_step))),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Display::Terminal(bar) = &self.display {
            bar.finish_and_clear();
        }
    }
}

/// A bar that counts finished items. It shows on a terminal only.
pub struct Counter(ProgressBar);

impl Counter {
    /// A bar for `total` items, or a running count of frames if `total` is `None`. A single item gets no bar.
    pub fn new(total: Option<usize>) -> Self {
        Self(match total {
            Some(0 | 1) => ProgressBar::hidden(),
            Some(total) => live_line(ProgressBar::new(total as u64), "{wide_bar} {pos}/{len} {eta} left"),
            None => live_line(ProgressBar::no_length(), "{spinner} {pos} frames, {per_sec}"),
        })
    }

    /// Counts one item.
    pub fn advance(&self) {
        self.0.inc(1);
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

//! Starts each command's help with examples, and keeps `-h` to the flags that most users need.

use clap::Command;

/// What a command's help has, besides the descriptions of its arguments.
pub struct Page {
    /// The words that name the command, such as "service start". For the program itself, it is empty.
    pub command: &'static str,
    /// Command lines, and whatever explains them.
    pub examples: String,
    /// The flags that `-h` shows, if that is not all of them. `--help` shows all.
    pub main_flags: Option<&'static [&'static str]>,
}

impl Page {
    /// The page of `command`, with one example on each line of `examples`.
    pub fn new(command: &'static str, examples: impl Into<String>) -> Self {
        Self { command, examples: examples.into(), main_flags: None }
    }

    /// Has `-h` show only these flags, by their long names.
    #[must_use]
    pub fn with_main_flags(self, flags: &'static [&'static str]) -> Self {
        Self { main_flags: Some(flags), ..self }
    }

    fn apply(&self, command: Command) -> Command {
        let indented: Vec<String> =
            self.examples.lines().map(|line| format!("  {line}").trim_end().to_owned()).collect();
        let heading = command.get_styles().get_header();
        let examples = format!("{heading}Examples:{heading:#}\n{}", indented.join("\n"));
        let command = command.before_help(examples);
        let Some(main_flags) = self.main_flags else { return command };
        command.mut_args(|argument| {
            let is_rare = argument.get_long().is_some_and(|long| !main_flags.contains(&long));
            argument.hide_short_help(is_rare)
        })
    }
}

/// Gives `program` and each command below it its page.
pub fn with_help(program: Command, pages: &[Page]) -> Command {
    with_pages(program, "", pages)
}

/// `path` holds the words that name `command`.
fn with_pages(command: Command, path: &str, pages: &[Page]) -> Command {
    let command = match pages.iter().find(|page| page.command == path) {
        Some(page) => page.apply(command),
        None => command,
    };
    command.mut_subcommands(|below| {
        let path = format!("{path} {}", below.get_name());
        with_pages(below, path.trim_start(), pages)
    })
}

//! Fills the `share` folder of a release archive. `scripts/package` runs it in the checkout.

mod licences;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Command, Parser, ValueEnum};
use clap_complete::Shell;
use report::Result;

/// Writes a program's man pages, shell completions and third-party licences
#[derive(Parser)]
struct Cli {
    program: Program,
    /// The folder to fill, laid out like /usr/share
    share: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Program {
    Jdeploy,
    Jrun,
}

fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    fs_err::create_dir_all(path.parent().expect("it is in a folder"))?;
    Ok(fs_err::write(path, bytes)?)
}

/// `command` without the subcommands that are not for people, which completions would offer.
fn public(command: &Command, name: &'static str) -> Command {
    let visible = command.get_subcommands().filter(|each| !each.is_hide_set());
    Command::new(name)
        .version(env!("CARGO_PKG_VERSION"))
        .args(command.get_arguments().cloned())
        .subcommands(visible.cloned())
}

fn fill(program: Program, share: &Path) -> Result<()> {
    let (name, command) = match program {
        Program::Jdeploy => ("jdeploy", jdeploy::command()),
        Program::Jrun => ("jrun", jrun::cli::command()),
    };
    for (shell, file) in [
        (Shell::Bash, format!("bash-completion/completions/{name}")),
        (Shell::Zsh, format!("zsh/site-functions/_{name}")),
        (Shell::Fish, format!("fish/vendor_completions.d/{name}.fish")),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut public(&command, name), name, &mut script);
        write(&share.join(file), script)?;
    }
    let pages = share.join("man/man1");
    fs_err::create_dir_all(&pages)?;
    clap_mangen::generate_to(command, pages)?;
    write(&share.join("doc").join(name).join("THIRD-PARTY"), licences::notice(name)?)
}

fn main() -> ExitCode {
    let Cli { program, share } = Cli::parse();
    fill(program, &share).map_or_else(|error| error.exit(), |()| ExitCode::SUCCESS)
}

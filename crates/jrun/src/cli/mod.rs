//! The program `jrun`: its commands, streams, the server, and the board's side of a push.

mod answered;
mod batch;
mod board;
mod certificate;
mod commands;
mod counting;
mod help;
mod live_model;
mod local;
mod output;
mod serve;
mod stamp;
mod stream;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::Instant;

use clap::{CommandFactory, Parser, Subcommand};
use report::Result;

use self::board::{agent, assess, full, probe, pull};
use crate::open::trial;
use commands::{bench, manage, task, verify};
use serve::Serve;

/// When the program started.
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Runs vision models on a Jetson's GPU
#[derive(Parser)]
#[command(name = "jrun", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Task(task::TaskCommand),
    /// Keep a model loaded, and answer over HTTP
    Serve(Serve),
    /// Time a model
    Bench(bench::Bench),
    /// Say what is wrong with this board and how to fix it
    Verify(verify::Verify),
    /// List the deployed models and their releases
    List,
    /// Prepare, check and switch to a bundle from `jdeploy bundle`
    Install(manage::Install),
    /// Go back to a model's previous release
    Rollback(manage::Rollback),
    /// Enrol this board or image from a file, so that it pulls what is published
    Enroll(manage::Enroll),
    /// Take one look at what is published, and bring this board to it
    Pull(pull::Pull),
    #[command(hide = true)]
    Listen(local::Listen),
    #[command(hide = true)]
    Agent,
    #[command(hide = true)]
    Probe { library: String, device: usize },
    #[command(hide = true)]
    Trial { order: String, model: PathBuf },
    #[command(hide = true)]
    Rehearse { options: String, release: PathBuf },
    #[command(hide = true)]
    Assess { order: String, release: PathBuf },
    #[command(hide = true)]
    Exercise { exercise: String },
    #[command(hide = true)]
    Capture,
}

/// Whether all went well. A command that gives `false` has said what did not.
type Outcome = Result<bool>;

/// This process's command line, with habits from Ultralytics translated.
fn arguments() -> Result<Vec<std::ffi::OsString>> {
    usage::translate(Cli::command(), std::env::args_os())
}

/// The program's commands and flags, with their help.
pub fn command() -> clap::Command {
    usage::with_help(Cli::command(), &help::pages())
}

/// Parses the command line, runs it and gives the exit status.
pub fn main() -> ExitCode {
    LazyLock::force(&START);
    let Cli { command, json } = match arguments() {
        Ok(words) => usage::parse(command(), &words),
        Err(error) => return error.exit(),
    };
    let outcome: Outcome = match command {
        Command::Task(command) => command.run(json),
        Command::Serve(command) => command.run(json),
        Command::Bench(command) => command.run(json),
        Command::Verify(command) => command.run(json),
        Command::List => manage::list(json),
        Command::Install(command) => command.run(json),
        Command::Rollback(command) => command.run(json),
        Command::Enroll(command) => command.run(json),
        Command::Pull(command) => command.run(json),
        Command::Listen(command) => command.run(),
        Command::Agent => Ok(agent::serve()),
        Command::Probe { library, device } => Ok(probe::work(&library, device)),
        Command::Trial { order, model } => Ok(trial::work(&order, &model)),
        Command::Rehearse { options, release } => Ok(serve::load_test(&options, &release)),
        Command::Assess { order, release } => Ok(assess::work(&order, &release)),
        Command::Capture => media::stream::appsink::child::run(),
        Command::Exercise { exercise } => Ok(full::work(&exercise)),
    };
    outcome.map_or_else(|error| error.exit(), |ok| if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

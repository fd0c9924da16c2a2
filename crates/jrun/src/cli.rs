//! The command line's definition.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use report::Result;

use crate::board::{agent, survey, trial};
use crate::commands::{bench, infer, manage, pictures, verify};
use crate::serve::Serve;

/// Runs vision models on a Jetson's GPU
#[derive(Parser)]
#[command(name = "jrun", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Give each pixel a class: writes a mask and an overlay
    Segment(pictures::Segment),
    /// Give each picture its likeliest classes
    Classify(pictures::Classify),
    /// Keep a model loaded, and answer over HTTP
    Serve(Serve),
    /// Run any model on raw tensors
    Infer(infer::Infer),
    /// Time a model
    Bench(bench::Bench),
    /// Say what is wrong with this board and how to fix it
    Verify(verify::Verify),
    /// List the deployed models and their releases
    List,
    /// Prepare, check and switch to a bundle from `jdeploy bundle`
    Install(manage::Install),
    #[command(hide = true)]
    Agent,
    #[command(hide = true)]
    Probe { library: String, device: usize },
    #[command(hide = true)]
    Trial { job: String, model: PathBuf },
}

/// Whether all went well. A command that gives `false` has said what did not.
type Outcome = Result<bool>;

/// Parses the command line, runs it and gives the exit status.
pub fn main() -> ExitCode {
    crate::watch::mark_start();
    let Cli { command, json } = Cli::parse();
    let outcome: Outcome = match command {
        Command::Segment(command) => command.run(json),
        Command::Classify(command) => command.run(json),
        Command::Serve(command) => command.run(json),
        Command::Infer(command) => command.run(json),
        Command::Bench(command) => command.run(json),
        Command::Verify(command) => command.run(json),
        Command::List => manage::list(json),
        Command::Install(command) => command.run(json),
        Command::Agent => Ok(agent::serve()),
        Command::Probe { library, device } => Ok(survey::probe(&library, device)),
        Command::Trial { job, model } => Ok(trial::work(&job, &model)),
    };
    outcome.map_or_else(|error| error.exit(), |ok| if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

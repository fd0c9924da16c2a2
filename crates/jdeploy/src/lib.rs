//! The host's command line: probes a board, cross-compiles the runner, deploys a model and proves it.

mod board;
mod commands;
mod fleet;
mod model;
mod runner;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use commands::{bundle, inspect, manage, push, run, verify};

/// Puts vision models on NVIDIA Jetsons
#[derive(Parser)]
#[command(name = "jdeploy", version)]
#[command(after_help = "BOARD is anything that `ssh` takes, user@host:port, or `local`.\n\
                        MODEL is an ONNX file, a card (.toml), or sample, squeezenet or deeplabv3.")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

/// The flags of every command.
#[derive(clap::Args)]
#[command(next_help_heading = "Common flags")]
struct Common {
    /// Print one JSON document
    #[arg(long, global = true)]
    json: bool,
    /// Use this SSH configuration in place of ~/.ssh/config
    #[arg(long, global = true, value_name = "FILE")]
    ssh_config: Option<PathBuf>,
    /// Work on at most so many boards at a time
    #[arg(long, global = true, value_name = "N", default_value = "8", value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
}

#[derive(Subcommand)]
enum Command {
    /// Deploy a model, check its answers on the board, and only then switch to it
    Push(push::Push),
    /// Say what is wrong with a board and how to fix it
    Verify(verify::Verify),
    /// Describe a model, and say which backend runs it on each JetPack
    Inspect(inspect::Inspect),
    /// Cross-compile the runner, and print its path
    Build(bundle::Build),
    /// Run pictures on a board, and bring the results back
    Run(run::Run),
    /// Time a deployed model on each board
    Bench(run::Bench),
    /// List the models and releases on each board
    Status(manage::Boards),
    /// Go back to a model's previous release
    Rollback(manage::Rollback),
    /// Delete a model from each board
    Remove(manage::Remove),
    /// Write a release as one tar, which `jrun install` takes
    Bundle(bundle::Bundle),
}

/// Parses the command line, runs it and gives the exit status.
pub fn main() -> ExitCode {
    let Cli { command, common } = Cli::parse();
    let outcome = match command {
        Command::Push(command) => command.run(&common),
        Command::Verify(command) => command.run(&common),
        Command::Inspect(command) => command.run(&common),
        Command::Build(command) => command.run(&common),
        Command::Run(command) => command.run(&common),
        Command::Bench(command) => command.run(&common),
        Command::Status(boards) => manage::status(&boards, &common),
        Command::Rollback(command) => command.run(&common),
        Command::Remove(command) => command.run(&common),
        Command::Bundle(command) => command.run(&common),
    };
    match outcome {
        Ok(ok) => ExitCode::from(u8::from(!ok)),
        Err(error) => {
            if common.json {
                // The same error follows on stderr, whether or not stdout is still there.
                drop(report::say(serde_json::json!({"ok": false, "boards": [], "error": error}).to_string()));
            }
            error.exit()
        }
    }
}

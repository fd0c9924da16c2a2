//! The host's command line: probes a board, cross-compiles the runner, deploys a model and proves it.
//! This crate is internal: only the `jrun` crate is a stable interface.

mod commands;
mod connection;
mod export;
mod fleet;
mod fleet_file;
mod help;
mod identity;
mod int8;
mod live;
mod memory;
mod model;
mod output;
mod plan;
mod remote_jrun;
mod reports;
mod runner;
mod signer;
mod validation;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use commands::{
    apply, bench, bundle, compare, inspect, manage, push, quantize, rollback, run, service, status, verify,
};

/// Puts vision models on NVIDIA Jetsons
#[derive(Parser)]
#[command(name = "jdeploy", version)]
#[command(after_help = "BOARD is anything that `ssh` takes, user@host:port, or `local`.\n\
                        MODEL is an ONNX file, a checkpoint (.pt), a model's folder, hf:OWNER/NAME, a card (.toml),\n\
                        or sample, squeezenet, deeplabv3 or yolox.")]
struct Cli {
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
    /// Also show each step, each setting's origin, and every figure of a check
    #[arg(long, short, global = true)]
    verbose: bool,
    /// Use this SSH configuration in place of ~/.ssh/config
    #[arg(long, global = true, hide_short_help = true, value_name = "FILE")]
    ssh_config: Option<PathBuf>,
    /// Work on at most so many boards at a time
    #[arg(long, global = true, hide_short_help = true, value_name = "N", default_value = "8", value_parser = clap::value_parser!(u16).range(1..))]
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
    /// Write a model in INT8, sparing the layers that would change its answers
    Quantize(quantize::Quantize),
    /// Cross-compile the runner, and print its path
    Build(bundle::Build),
    /// Run pictures or a video on a board, and bring the results back
    Run(run::Run),
    /// Find where a board's numbers differ from the host's, or from your own
    Compare(compare::Compare),
    /// Time a deployed model on each board
    Bench(bench::Bench),
    /// Bring every board to what a fleet file says
    Apply(apply::Apply),
    /// Start or stop a model's service
    #[command(subcommand)]
    Service(service::Service),
    /// Keep a camera's password on each board, for sources to name as {secret:NAME}
    Secret(commands::secret::Secret),
    /// Show the log of a model's service
    Logs(service::Logs),
    /// Show each board's models, releases and services
    Status(status::Status),
    /// Go back to a model's previous release
    Rollback(rollback::Rollback),
    /// Delete a model from each board
    Remove(manage::Remove),
    /// Write a release as one tar, which `jrun install` takes
    Bundle(bundle::Bundle),
    /// Write what a fleet file says as a signed folder, for boards to pull
    Publish(commands::publish::Publish),
    /// Have each board pull what is published
    Enroll(commands::enroll::Enroll),
}

/// The program's commands and flags, with their help.
pub fn command() -> clap::Command {
    usage::with_help(Cli::command(), &help::pages())
}

/// Parses the command line, runs it and gives the exit status.
pub fn main() -> ExitCode {
    let Cli { command, common } = match usage::translate(Cli::command(), std::env::args_os()) {
        Ok(words) => usage::parse(command(), &words),
        Err(error) => return error.exit(),
    };
    if !common.verbose {
        report::hide_details();
    }
    let outcome = match command {
        Command::Push(command) => command.run(&common),
        Command::Verify(command) => command.run(&common),
        Command::Inspect(command) => command.run(&common),
        Command::Quantize(command) => command.run(&common),
        Command::Build(command) => command.run(&common),
        Command::Run(command) => command.run(&common),
        Command::Compare(command) => command.run(&common),
        Command::Bench(command) => command.run(&common),
        Command::Apply(command) => command.run(&common),
        Command::Service(command) => command.run(&common),
        Command::Secret(command) => command.run(&common),
        Command::Logs(command) => command.run(&common),
        Command::Status(command) => command.run(&common),
        Command::Rollback(command) => command.run(&common),
        Command::Remove(command) => command.run(&common),
        Command::Bundle(command) => command.run(&common),
        Command::Publish(command) => command.run(&common),
        Command::Enroll(command) => command.run(&common),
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

//! `jdeploy` and `jrun` with one more task. It is whichever of the two it is called as.

mod hotspot;

fn main() -> std::process::ExitCode {
    tasks::install(&[&hotspot::TASK]);
    match std::env::args().next() {
        Some(name) if name.ends_with("jdeploy") => jdeploy::main(),
        _ => jrun::cli::main(),
    }
}

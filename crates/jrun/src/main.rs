//! The board's command line.

fn main() -> std::process::ExitCode {
    jrun::cli::main()
}

//! The host's command line.

fn main() -> std::process::ExitCode {
    jdeploy::main()
}

//! What a program that uses the `jrun` crate has to compile.

#[test]
fn with_default_features_off_there_is_no_server_command_line_or_async_runtime() {
    let crates = |flags: &[&str]| {
        let mut tree = std::process::Command::new(env!("CARGO"));
        tree.args("tree --offline --package jrun --edges normal,build --prefix none".split(' '));
        testkit::run(tree.args(flags).current_dir(testkit::checkout("")))
    };
    let (whole, thin) = (crates(&[]), crates(&["--no-default-features"]));
    for name in ["\nhyper ", "\nclap ", "\ntokio "] {
        assert!(whole.contains(name) && !thin.contains(name), "{name} in {thin}");
    }
}

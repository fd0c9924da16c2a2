//! Running scripts. Most cases hold alike over SSH and on this machine.

use std::io::{self, Read, empty, sink};
use std::time::{Duration, Instant};

use jdeploy_remote::{Exit, Options, Shell};

use crate::server::{PATIENCE, Server, assert_fails, run};

fn on_both(test: impl Fn(&mut Shell)) {
    test(&mut Shell::connect("local", &Options::default()).unwrap());
    // Keys change in the middle of the larger transfers.
    let Some(server) = Server::start("RekeyLimit 8M") else { return };
    test(&mut server.connect().unwrap());
}

fn exit(status: i32, stderr: &str) -> Exit {
    Exit { status, stderr: stderr.into() }
}

#[test]
fn outputs_and_status_come_back() {
    on_both(|shell| {
        assert_eq!(run(shell, "printf out; printf err >&2; exit 3"), ("out".into(), exit(3, "err")));
        assert_eq!(run(shell, ""), (String::new(), exit(0, "")));
        assert_eq!(run(shell, "printf ^; kill -9 $$"), ("^".into(), exit(137, "")));
        assert_eq!(run(shell, "printf ^; kill -9 $PPID"), ("^".into(), exit(137, "")));
        assert_eq!(run(shell, "if then").1.status, 2);
        let long = format!("{}echo end", "# a line of a long script\n".repeat(2000));
        assert_eq!(run(shell, &long).0, "end\n");
    });
}

#[test]
fn large_streams_cross_in_both_directions_at_once() {
    let data: Vec<u8> = (0..24_u32 << 20).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    on_both(|shell| {
        let mut stdout = Vec::new();
        let script = "head -c 5000000 /dev/zero >&2; cat; echo last >&2";
        let exit = shell.run("copying", script, &mut &data[..], &mut stdout, PATIENCE).unwrap();
        assert!(stdout == data);
        assert!(exit.status == 0 && exit.stderr.ends_with("\0last\n") && exit.stderr.len() <= 2 << 20);
    });
}

#[test]
fn a_script_need_not_read_its_input() {
    on_both(|shell| {
        for _ in 0..25 {
            assert_eq!(
                shell.run("ignoring", "exit 4", &mut io::repeat(0), &mut sink(), PATIENCE),
                Ok(exit(4, ""))
            );
        }
    });
}

#[test]
fn output_arrives_while_the_input_waits() {
    on_both(|shell| {
        let (reader, mut writer) = io::pipe().unwrap();
        let script = "echo question; read -r line; echo \"$line\" >&2";
        let exit = shell.run("talking", script, &mut reader.take(9), &mut writer, PATIENCE).unwrap();
        assert_eq!(exit.stderr, "question\n");
    });
}

#[test]
fn a_background_job_does_not_hold_up_the_result() {
    on_both(|shell| {
        let started = Instant::now();
        let (pid, _) = run(shell, "sleep 20 & echo $!");
        assert!(started.elapsed() < Duration::from_secs(10));
        assert_eq!(run(shell, &format!("kill {pid}")).1, exit(0, ""));
    });
}

#[test]
fn only_silence_times_out() {
    on_both(|shell| {
        let ticking = "for n in 1 2 3 4 5 6 7 8 9 10 11 12; do echo . >&2; sleep 0.2; done";
        assert_eq!(
            shell.run("ticking", ticking, &mut empty(), &mut sink(), Duration::from_secs(2)).unwrap().status,
            0
        );
        let stuck = shell.run("building", "sleep 4", &mut io::repeat(0), &mut sink(), Duration::from_secs(1));
        assert_fails(stuck, "building: timed out", "hung");
        assert_eq!(run(shell, "echo again").0, "again\n");
    });
}

#[test]
fn failures_on_this_side_are_errors() {
    on_both(|shell| {
        let mut folder = std::fs::File::open("/").unwrap();
        let error = shell.run("sending", "cat", &mut folder, &mut sink(), PATIENCE).unwrap_err();
        assert!(error.message.starts_with("sending: cannot read what was to be sent"), "{error}");
        let error = shell.run("fetching", "yes", &mut empty(), &mut &mut [0; 4][..], PATIENCE).unwrap_err();
        assert!(error.message.starts_with("fetching: cannot keep the output"), "{error}");
        let error = shell.run("naming", "ls a\0b", &mut empty(), &mut sink(), PATIENCE).unwrap_err();
        assert!(error.message.contains("NUL"), "{error}");
        assert_eq!(run(shell, "echo again").0, "again\n");
    });
}

#[test]
fn no_login_shell_changes_a_script_or_adds_to_its_output() {
    let Some(server) = Server::start("ForceCommand sh @DIR/login") else { return };
    let text = "it's \"$HOME\" `id` \\n \\\\ \\c !! %s ~ *\n\t模型";
    for name in ["bash", "dash", "fish", "tcsh"] {
        let Some(login) = testkit::program(name, name) else { continue };
        let noise = r"printf '\033[31mnoise^'; printf 'noise' >&2";
        server.write("login", &format!("{noise}; {} -c \"$SSH_ORIGINAL_COMMAND\"; {noise}", login.display()));
        let script = format!("printf %s {}\necho own >&2; exit 5", report::shell_word(text));
        assert_eq!(run(&mut server.connect().unwrap(), &script), (text.into(), exit(5, "own\n")), "{name}");
    }
}

#[test]
fn an_account_that_runs_no_commands_is_quoted() {
    let Some(server) = Server::start("ForceCommand echo Your password has expired") else { return };
    let result = server.connect().unwrap().run("probing", "true", &mut empty(), &mut sink(), PATIENCE);
    assert_fails(result, "before it ran `sh`: Your password has expired", "may run commands");
}

#[test]
fn busybox_runs_scripts() {
    let Some(board) = testkit::board::Board::start("bare") else { return };
    let options = Options { ssh_config: Some(board.ssh_config()), interactive: false };
    let (mut shell, mut stdout) = (Shell::connect("board", &options).unwrap(), Vec::new());
    let script = "uname -m; printf %s '模\\n'\ncat; kill -9 $$";
    assert_eq!(shell.run("probing", script, &mut &b"in\0put"[..], &mut stdout, PATIENCE), Ok(exit(137, "")));
    assert_eq!(stdout, "aarch64\n模\\nin\0put".as_bytes());
}

#[test]
#[ignore = "prints timings"]
fn speed() {
    let Some(server) = Server::start("") else { return };
    let mut shell = server.connect().unwrap();
    let started = Instant::now();
    (0..100).for_each(|_| assert_eq!(run(&mut shell, "true").1.status, 0));
    println!("a short command: {:.1?}", started.elapsed() / 100);
    let (started, mut count) = (Instant::now(), Vec::new());
    shell.run("sending", "wc -c", &mut io::repeat(1).take(500_000_000), &mut count, PATIENCE).unwrap();
    println!("upload: {:.0} MB/s", 500.0 / started.elapsed().as_secs_f64());
    assert_eq!(count.trim_ascii(), b"500000000");
}

//! Pulls that are cut at seeded points. After each, the old or the new release gives its right answer,
//! and the next pull succeeds.

use std::fs;
use std::io::{Read, copy};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use jdeploy_tests::models::CLASSES;
use jdeploy_tests::{Host, Nginx, processes, wait_for};
use testkit::rounds;

use crate::pulls::{enroll, publish, pull, with_key};

/// A link to a web server, which drops once it has carried so many bytes.
#[derive(Default)]
struct Link {
    remaining: AtomicU64,
    carried: AtomicU64,
    has_dropped: AtomicBool,
}

impl Link {
    /// Gives its address too.
    fn to(port: u16) -> (Arc<Self>, String) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (link, url) = (Arc::new(Self::default()), format!("http://{}", listener.local_addr().unwrap()));
        link.allow(u64::MAX);
        let own = link.clone();
        std::thread::spawn(move || {
            for board in listener.incoming().flatten() {
                let (link, Ok(server)) = (own.clone(), TcpStream::connect(("127.0.0.1", port))) else {
                    return;
                };
                std::thread::spawn(move || link.carry(&board, &server));
            }
        });
        (link, url)
    }

    fn allow(&self, bytes: u64) {
        self.remaining.store(bytes, SeqCst);
        self.carried.store(0, SeqCst);
        self.has_dropped.store(false, SeqCst);
    }

    fn carry(&self, board: &TcpStream, server: &TcpStream) {
        std::thread::scope(|scope| {
            scope.spawn(|| (copy(&mut { board }, &mut { server }), server.shutdown(Shutdown::Both)));
            let allowed = self.remaining.load(SeqCst);
            let carried = copy(&mut server.take(allowed), &mut { board }).unwrap_or(0);
            self.carried.fetch_add(carried, SeqCst);
            if carried == allowed {
                self.remaining.store(u64::MAX, SeqCst);
                self.has_dropped.store(true, SeqCst);
            }
            drop(board.shutdown(Shutdown::Both));
        });
    }
}

#[derive(Clone, Copy, Debug)]
enum Cut {
    /// The link drops once, and the same pull must go on.
    DropLink,
    /// The power goes as the link drops.
    PowerInDownload,
    PowerAtAnyTime,
    KillAtAChange,
    FillDisk,
}

fn command(host: &Host) -> std::process::Command {
    let mut command = host.command(host.store("libexec/jrun"));
    command.arg("pull").process_group(0).stderr(fs::File::create(host.path("log")).unwrap());
    command.stdout(std::process::Stdio::null());
    command
}

#[test]
fn a_pull_that_is_cut_anywhere_leaves_the_board_answering() {
    let host = with_key();
    let (Some(nginx), Some(_)) = (Nginx::start(&host), testkit::program("cc", "gcc")) else { return };
    host.shell(&format!(
        "cc -shared -fPIC -o faults.so {:?} -ldl",
        testkit::checkout("tests/fakes/disk/faults.c")
    ))
    .ok();
    let (link, url) = Link::to(nginx.port);
    enroll(&host, &url, "");
    publish(&host, 0, "").ok();
    pull(&host, "").ok();
    // The measures of a whole pull.
    let faulty = host.with("LD_PRELOAD", host.path("faults.so"));
    publish(&host, 1, "").ok();
    link.allow(u64::MAX);
    let start = Instant::now();
    assert!(command(&faulty.with("FAULT_LOG", "changes")).status().unwrap().success());
    let time = start.elapsed();
    wait_for("the link to close", || link.carried.load(SeqCst) > 0);
    let (bytes, changes) = (link.carried.load(SeqCst), host.path("changes").metadata().unwrap().len());

    let (mut dice, trials, mut cut_short) = (fastrand::Rng::with_seed(36), rounds(15, 200) as u64, 0);
    let cuts = [Cut::DropLink, Cut::PowerInDownload, Cut::PowerAtAnyTime, Cut::KillAtAChange, Cut::FillDisk];
    for (version, cut) in (2..2 + trials).zip(cuts.into_iter().cycle()) {
        let (point, has_new_runner) = (dice.f64(), version % 3 == 0);
        if has_new_runner {
            host.shell("echo >>runner").ok();
        }
        publish(&host, version, "").ok();
        let whole = bytes + if has_new_runner { host.path("runner").metadata().unwrap().len() } else { 0 };
        let is_in_link = matches!(cut, Cut::DropLink | Cut::PowerInDownload);
        link.allow(if is_in_link { (point * whole as f64) as u64 } else { u64::MAX });
        nginx.replies();
        let at_a_change = |fault| {
            faulty.with("FAULT", fault).with("FAULT_AT", ((point * changes as f64) as u64).to_string())
        };
        let machine = match cut {
            Cut::KillAtAChange => at_a_change("kill"),
            Cut::FillDisk => at_a_change("full"),
            _ => host.clone(),
        };
        let (mut child, start) = (command(&machine).spawn().unwrap(), Instant::now());
        let is_due = || match cut {
            Cut::PowerInDownload => link.has_dropped.load(SeqCst),
            Cut::PowerAtAnyTime => start.elapsed() > time.mul_f64(point),
            _ => false,
        };
        wait_for("the cut", || is_due() || child.try_wait().unwrap().is_some());
        if child.try_wait().unwrap().is_none() {
            // The leader goes first, as a power cut leaves it no time to see its children die.
            child.kill().unwrap();
        }
        let status = child.wait().unwrap();
        // The one that stays is nginx.
        wait_for("the board's processes to end", || processes(&host.path("home")).len() <= 1);
        let log = fs::read_to_string(host.path("log")).unwrap();
        println!("{cut:?} at {point:.3}, new runner {has_new_runner}: {status}\n{log}");
        assert!(status.success() || !matches!(cut, Cut::DropLink) && !log.contains("panicked"));
        cut_short += u64::from(!status.success() || link.has_dropped.load(SeqCst));

        assert!([version - 1, version].map(|own| own % CLASSES).contains(&host.answer("")));
        link.allow(u64::MAX);
        pull(&host, "").ok();
        assert_eq!(host.answer(""), version % CLASSES);
        // What had come of a new runner is not fetched again, but for what was on its way.
        let largest = nginx
            .replies()
            .iter()
            .map(|(bytes, _)| *bytes)
            .filter(|bytes| *bytes > 1 << 20)
            .collect::<Vec<_>>();
        if let (true, [_, resumed]) = (is_in_link, &largest[..]) {
            assert!(*resumed < whole - (point * whole as f64) as u64 + (8 << 20), "{largest:?}");
        }
    }
    println!("{trials} trials, of which {cut_short} were cut short");
    assert!(2 * cut_short > trials);
}

//! Memory must not grow with the number of pictures, requests or events.

use std::net::TcpListener;

use jdeploy_tests::primaries::{COLORS, best, plain};
use jdeploy_tests::{Host, Running, Server, eventually};
use testkit::{rounds, squares};

use crate::cameras::serve_rtp;
use crate::videos::with_tools;

/// Room for the allocator's luck. Keeping the pictures would pass it within 40 of them.
pub const SLACK_MIB: f64 = 8.0;

#[test]
fn memory_is_flat_over_pictures() {
    let (host, few, many) = (Host::with_primaries(), rounds(60, 500), rounds(300, 5000));
    host.write("a.png", plain(1, 320, 240).png().unwrap());
    std::fs::create_dir(host.path("in")).unwrap();
    // With more left to say than a pipe holds, it is still there to be measured.
    for index in 0..many + 600 {
        std::fs::hard_link(host.path("a.png"), host.path(&format!("in/{index}.png"))).unwrap();
    }
    let mut running = Running::start(&mut host.task("segment", "in --out-dir out"));
    let [early, late] = [few, many - few].map(|count| {
        (0..count).for_each(|_| assert_eq!(best(&running.json())["label"], "green"));
        running.peak_mib()
    });
    println!("peak memory: {early:.1} MiB after {few} pictures, {late:.1} MiB after {many}");
    assert!(late < early + SLACK_MIB);
}

#[test]
fn memory_is_flat_over_requests() {
    let (host, few, many) = (Host::with_primaries(), rounds(80, 1000), rounds(400, 10_000));
    let server = Server::spawn(&mut host.jrun_command("serve --json --backend cpu --model segment.onnx"));
    let client = |channel: usize, count: usize| {
        let file = plain(channel, 320, 240).png().unwrap();
        for _ in 0..count / 2 {
            assert_eq!(best(&server.post("/segment", &file).json())["label"], COLORS[channel]);
            assert_eq!(server.post("/segment/overlay", &file).status, 200);
        }
    };
    let [early, late] = [few, many - few].map(|count| {
        std::thread::scope(|scope| {
            (0..4).for_each(|number| drop(scope.spawn(move || client(number % 3, count / 4))))
        });
        server.running.peak_mib()
    });
    println!("peak memory: {early:.1} MiB after {few} requests, {late:.1} MiB after {many}");
    assert!(late < early + SLACK_MIB);
}

/// The resident MiB of the process `id` and of all below it.
fn resident_mib(id: &str) -> f64 {
    let read = |name: &str| std::fs::read_to_string(format!("/proc/{id}/{name}")).unwrap_or_default();
    let threads = std::fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.map(|thread| read(&format!("task/{}/children", thread.file_name().display()))).collect();
    let pages = read("statm").split(' ').nth(1).map_or(0.0, |pages| pages.parse().unwrap());
    pages / 256.0 + children.split_whitespace().map(resident_mib).sum::<f64>()
}

#[test]
fn memory_and_disk_are_flat_over_1080p_cameras_with_rules() {
    const QUOTA: u64 = 256 << 10;
    let Some(host) = with_tools() else { return };
    let (cameras, early, late) = (rounds(2, 8), rounds(8, 100), rounds(16, 400));
    squares::write_all(&host.path(""));
    squares::film(&host.path("once.mp4"), &[true, false].map(squares::walk).concat(), "-s 1920x1080 -bf 0");
    crate::video_formats::ffmpeg(&host, "-stream_loop 200 -i once.mp4 -c copy long.mp4");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let words = format!(
        "-q filesrc location={} ! qtdemux ! h264parse ! rtph264pay config-interval=-1 pt=96 ! rtpstreampay ! fdsink sync=true",
        host.path("long.mp4").display()
    );
    std::thread::spawn(move || {
        for (stream, words) in listener.incoming().zip(std::iter::repeat(words)) {
            std::thread::spawn(move || serve_rtp(stream.unwrap(), "H264", &words));
        }
    });
    // This receiver never answers.
    let deaf = TcpListener::bind("127.0.0.1:0").unwrap();
    let rules = format!(
        "[[line]]\nname = 'door'\npoints = [[0.5, 1], [0.5, 0]]\nsnapshot = true\nclip = {{ before = 1, after = 1 }}\n\
         [[output]]\nurl = 'http://{}'\nquota = '64KiB'\n[storage]\nquota = '{QUOTA}'",
        deaf.local_addr().unwrap()
    );
    host.write("rules.toml", rules);
    let sources: String = (0..cameras).map(|number| format!(" --source rtsp://{address}/{number}")).collect();
    let words = format!("serve --json --backend cpu --model follower.onnx --rules rules.toml{sources}");
    let server = Server::spawn(&mut host.jrun_command(&words));
    let crossings = || -> u64 {
        let counts = server.get("/counts").json()["counts"].take();
        let each = counts
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|own| ["in", "out"].map(|key| own["door"][key].as_u64()));
        each.flatten().sum()
    };
    let [early_mib, late_mib] = [early, late].map(|count| {
        let mut peak = 0_f64;
        while crossings() < count as u64 {
            let before = crossings();
            eventually(|| (crossings() > before).then_some(()));
            peak = peak.max(resident_mib(&server.running.child.id().to_string()));
        }
        peak
    });
    let on_disk = testkit::run(std::process::Command::new("du").arg("-sk").arg(host.store("events")));
    let kib: u64 = on_disk.split_whitespace().next().unwrap().parse().unwrap();
    println!(
        "{cameras} cameras: {early_mib:.0} MiB up to {early} events, {late_mib:.0} MiB up to {late}; {kib} KiB on disk"
    );
    println!("{}", server.get("/health").text());
    assert!(late_mib < early_mib + SLACK_MIB * cameras as f64 && kib < QUOTA / 1024 + 64 + 128);
}

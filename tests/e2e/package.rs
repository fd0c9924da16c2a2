//! The toolkit away from its checkout: the release archive, the Debian package and the library.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use jdeploy_tests::{Host, Outcome, binary, runner};
use testkit::board::Board;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const SHAPES: [&str; 3] = ["circle", "square", "triangle"];

/// A fresh machine with what `scripts/package` makes of this build, and the archive unpacked into
/// `kit`. Skips loudly.
fn with_archive() -> Option<Host> {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    testkit::program("dpkg-deb", "dpkg")?;
    let runner = runner()?;
    let folder = FOLDER.get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("package");
        drop(fs::remove_dir_all(&folder));
        let mut script = Command::new(testkit::checkout("scripts/package"));
        script.arg("--programs").arg(binary("jdeploy-dist").parent().unwrap());
        testkit::run(script.arg("--runner").arg(runner).arg(&folder));
        folder
    });
    let host = Host::new();
    testkit::run(host.command("cp").arg("-r").arg(folder.join(".")).arg("."));
    host.shell("sha256sum -c SHA256SUMS").ok().says(&[".tar.gz: OK", ".deb: OK"]);
    host.shell(&format!(
        "mkdir kit && tar xzf jdeploy-{VERSION}-x86_64-linux.tar.gz -C kit --strip-components=1"
    ))
    .ok();
    Some(host)
}

/// Sends one of the checkout's pictures to the board's home.
fn send_shapes(board: &Board) {
    fs::copy(testkit::checkout("photos/shapes.png"), board.home().join("shapes.png")).unwrap();
}

#[test]
fn the_archive_pushes_to_a_nano_with_no_tools() {
    let Some(host) = with_archive() else { return };
    let Some(board) = Board::start("jetpack-4.6.1") else { return };
    host.know("board", &board);
    // PATH holds `ssh`, which reads the config, and a link that jdeploy must follow to find its runners.
    host.shell("mkdir bin && ln -s ../kit/bin/jdeploy $(command -v ssh) bin").ok();
    let jdeploy =
        |line: &str| host.shell(&format!("PATH=$PWD/bin jdeploy --ssh-config ssh_config {line}")).ok();

    jdeploy("push sample board --backend cpu").says(&["Jetson Nano", "is live"]).lacks("cross-compiling");
    jdeploy("run board kit/photos/shapes.png").says(&SHAPES);
    assert!(host.path("shapes.overlay.png").is_file());
    send_shapes(&board);
    Outcome::from(board.ssh("~/.local/bin/jrun segment shapes.png")).ok().says(&SHAPES);
    assert!(board.home().join("shapes.mask.png").is_file());

    if let Some(detector) = testkit::model("yolox_nano_416.onnx") {
        jdeploy(&format!("push {} board --backend cpu", detector.display())).says(&["detect, ", "is live"]);
        jdeploy("run board kit/photos/coffee.png --model yolox_nano_416").says(&["cup", "dining table"]);
    }

    jdeploy("build --target x86_64").says(&["lib/jdeploy/jrun-x86_64"]);
    assert!(!host.path("home/.cache").exists(), "something was built or installed");
}

#[test]
fn the_archive_holds_checksums_licences_manuals_and_completions() {
    let Some(host) = with_archive() else { return };
    let checked = host.shell("cd kit && sha256sum -c SHA256SUMS").ok();
    let checked =
        checked.says(&["bin/jrun: OK", "jrun-aarch64: OK", "LICENSE: OK", "contrib/jrun.service: OK"]);
    assert_eq!(
        checked.stdout.lines().count() + 1,
        host.shell("find kit -type f").ok().stdout.lines().count()
    );

    let read = |name: &str| fs::read_to_string(host.path("kit/share").join(name)).unwrap();
    let (jdeploy, jrun) = (read("doc/jdeploy/THIRD-PARTY"), read("doc/jrun/THIRD-PARTY"));
    assert!(jdeploy.contains(": openssl/LICENSE.txt") && jdeploy.contains(": libssh2/COPYING"));
    assert!(jrun.contains(": font/LICENSE-Inter.txt") && jrun.contains("SIL OPEN FONT LICENSE"));
    // `openssl-probe` only finds the system's certificates, and holds nothing of OpenSSL.
    let jrun = jrun.replace("\nopenssl-probe ", "\n");
    assert!(jrun.contains("\nrten ") && !jrun.contains("\nopenssl") && !jrun.contains("\nclap_mangen"));

    assert!(read("man/man1/jdeploy-push.1").contains(r"\-\-dry\-run"));
    assert!(read("man/man1/jrun-segment.1").contains(r"\-\-overlay"));
    assert!(!host.path("kit/share/man/man1/jrun-agent.1").exists());
    assert!(read("zsh/site-functions/_jrun").starts_with("#compdef jrun"));
    assert!(read("fish/vendor_completions.d/jdeploy.fish").contains("rollback"));
    let complete = "source kit/share/bash-completion/completions/jrun
        COMP_WORDS=(jrun '') COMP_CWORD=1; _jrun jrun '' jrun; echo ${COMPREPLY[*]}";
    Outcome::of(host.command("bash").args(["-c", complete])).ok().says(&["segment", "--json"]).lacks("agent");
}

#[test]
fn the_deb_gives_a_nano_a_jrun_that_installs_bundles() {
    let Some(host) = with_archive() else { return };
    let deb = format!("jrun_{VERSION}_arm64.deb");
    let fields = ["Package: jrun\n", &format!("Version: {VERSION}\n"), "Architecture: arm64\n"];
    host.shell(&format!("dpkg-deb --field {deb}")).ok().says(&fields);
    let listing =
        host.shell(&format!("dpkg-deb --contents {deb}")).ok().says(&["man1/jrun.1.gz", "jrun/copyright"]);
    for line in listing.stdout.lines() {
        let runs = line.starts_with('d') || line.ends_with("./usr/bin/jrun");
        assert!(
            line[1..].starts_with(if runs { "rwxr-xr-x root/root" } else { "rw-r--r-- root/root" }),
            "{line}"
        );
    }
    host.shell(&format!("dpkg-deb --raw-extract {deb} deb && cd deb && md5sum -c DEBIAN/md5sums")).ok();

    let Some(board) = Board::start("jetpack-4.6.1") else { return };
    testkit::run(host.command("dpkg-deb").args(["--extract", &deb]).arg(board.root()));
    let mut bundle = host.command(host.path("kit/bin/jdeploy"));
    testkit::run(
        bundle.args(["bundle", "sample", "--backend", "cpu", "-o"]).arg(board.home().join("sample.tar")),
    );
    send_shapes(&board);
    Outcome::from(board.ssh("/usr/bin/jrun install sample.tar && /usr/bin/jrun segment shapes.png"))
        .ok()
        .says(&SHAPES);
}

#[test]
fn the_wheel_installs_on_a_nanos_python() {
    let (Some(host), Some(python)) = (with_archive(), testkit::tool("python-3.6/bin/python", "clients"))
    else {
        return;
    };
    let wheel = format!("jrun-{VERSION}-py3-none-any.whl");
    host.shell(&format!("stat -c %A {wheel}")).ok().says(&["-rw-r--r--"]);
    host.shell(&format!("{} -m venv own && own/bin/pip install --no-index {wheel}", python.display())).ok();
    host.shell("kit/bin/jdeploy push sample local --backend cpu").ok();
    host.shell("own/bin/python -c 'import jrun; print(jrun.Session().predict(\"photos/shapes.png\"))'")
        .ok()
        .says(&SHAPES);
    assert!(host.path("own/lib/python3.6/site-packages/jrun/py.typed").is_file());
}

/// Versions are compiled in, so the runner here is a program that rewrites the one in the order on its way.
#[test]
fn a_runner_of_another_version_is_refused() {
    let host = Host::new();
    let relay = r#"sed '1s/"version":"[^"]*"/"version":"9.9.9"/' | "$REAL_JRUN" agent"#;
    host.write(
        "other.c",
        format!("#include <stdlib.h>\nint main(void) {{ return system({relay:?}) != 0; }}"),
    );
    testkit::run(Command::new("cc").arg(host.path("other.c")).arg("-o").arg(host.path("other")));
    let push =
        host.with("REAL_JRUN", binary("jrun")).jdeploy("push sample local --backend cpu --runner other");
    let refusal = format!("this runner ({VERSION}) does not match this jdeploy (9.9.9)");
    push.fails(&[&refusal, "use the runner that came with this jdeploy"]);
    assert_eq!(host.path("home").read_dir().unwrap().count(), 0, "the board was changed");
}

#[test]
fn the_library_example_gives_the_mask_that_jrun_gives() {
    let host = Host::new();
    let example = || {
        Outcome::of(host.command(binary("examples/segment")).args(["sample", "photos/shapes.png", "own.png"]))
    };
    example().fails(&["sample", "jdeploy push"]);
    host.jdeploy("push sample local --backend cpu").ok();
    example().ok().says(&["`sample` on cpu fp32"]).says(&SHAPES);
    host.jrun("segment photos/shapes.png --mask jrun.png").ok();
    assert_eq!(fs::read(host.path("own.png")).unwrap(), fs::read(host.path("jrun.png")).unwrap());
}

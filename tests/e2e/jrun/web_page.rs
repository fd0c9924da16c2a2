//! The server's page, in headless Chromium.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use jdeploy_tests::http::request;
use jdeploy_tests::primaries::plain;
use jdeploy_tests::{Host, Running, Server, eventually};
use serde_json::{Value, json};
use testkit::{program, squares};

use crate::cameras::{BLUE_CAMERA, still};
use crate::videos::with_tools;

struct Browser {
    address: String,
    session: String,
    _driver: Running,
}

impl Browser {
    fn start(host: &Host) -> Option<Self> {
        let (binary, driver) =
            (program("chromium", "chromium")?, program("chromedriver", "chromium-driver")?);
        let mut driver = Running::start(Command::new(driver).arg("--port=0").env("TMPDIR", host.path("")));
        let port = driver
            .lines
            .find_map(|line| Some(line.ok()?.split_once("successfully on port ")?.1.replace('.', "")));
        let address = format!("127.0.0.1:{}", port.expect("the driver names its port"));
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --window-size=1200,800";
        let mut flags: Vec<_> =
            flags.split(' ').chain(["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]).collect();
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wish = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"binary": binary, "args": flags}}}});
        let reply = request(&address, "POST /session", "", wish.to_string().as_bytes()).json();
        Some(Self {
            address,
            session: format!("/session/{}", reply["value"]["sessionId"].as_str()?),
            _driver: driver,
        })
    }

    fn post(&self, path: &str, body: Value) -> Value {
        request(&self.address, &format!("POST {}/{path}", self.session), "", body.to_string().as_bytes())
            .json()["value"]
            .take()
    }

    fn run(&self, script: &str) -> Value {
        self.post(
            "execute/sync",
            json!({"script": format!("const $ = (selector) => document.querySelector(selector); {script}"), "args": []}),
        )
    }

    /// Waits until the first element that `selector` finds visibly says `text`.
    #[track_caller]
    fn sees(&self, selector: &str, text: &str) {
        let script = format!("return $('{selector}')?.checkVisibility() ? $('{selector}').innerText : ''");
        eventually(|| self.run(&script).as_str()?.contains(text).then_some(()));
    }

    /// Waits until the first picture on show is `width` pixels wide.
    #[track_caller]
    fn shows(&self, width: usize) {
        eventually(|| (self.run("return $('.image')?.naturalWidth") == width).then_some(()));
    }

    fn visit(&self, server: &Server) {
        self.post("url", json!({"url": format!("http://{}/", server.address)}));
    }

    fn drop_file(&self, bytes: &[u8]) {
        self.run(&format!(
            "const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array({bytes:?})], 'dropped.png'));
            $('.stage').dispatchEvent(new DragEvent('drop', {{dataTransfer, bubbles: true, cancelable: true}}));"
        ));
    }

    /// Clicks with the mouse at these shares of the width and the height of what `selector` finds.
    fn click(&self, selector: &str, [x, y]: [f64; 2]) {
        let place = self.run(&format!(
            "const box = $('{selector}').getBoundingClientRect();
            return [box.x + {x} * box.width, box.y + {y} * box.height].map(Math.round)"
        ));
        let steps = json!([
            {"type": "pointerMove", "x": place[0], "y": place[1]},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerUp", "button": 0},
        ]);
        self.post("actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]}));
    }

    /// Leaves a screenshot in `target/tmp`, to be looked at.
    fn photograph(&self, name: &str) {
        let reply = request(&self.address, &format!("GET {}/screenshot", self.session), "", &[]).json();
        let file = BASE64_STANDARD.decode(reply["value"].as_str().unwrap()).unwrap();
        std::fs::write(format!("{}/{name}.png", env!("CARGO_TARGET_TMPDIR")), file).unwrap();
    }
}

#[test]
fn the_page_shows_the_camera_and_takes_a_dropped_picture() {
    const HTML: &str = "<img src=x onerror=alert(1)><b>green</b>";
    let Some(host) = with_tools() else { return };
    let Some(browser) = Browser::start(&host) else { return };
    host.label("segment", ["red", HTML, "blue"]);
    let mut command = host.jrun_command("serve --json --backend cpu --model segment.onnx --source");
    let server = Server::spawn(command.arg(BLUE_CAMERA).env("JRUN_TOKEN", "0123456789abcdef"));
    browser.visit(&server);
    browser.sees("#problem", "needs its token");
    browser.run("$('#token').value = '0123456789abcdef'; $('#login').requestSubmit()");
    browser.sees(".legend", "blue");
    browser.sees(".rate", "frames/s");
    browser.shows(322);

    browser.drop_file(&plain(1, 50, 30).png().unwrap());
    browser.sees(".legend", HTML);
    browser.shows(50);
    assert_eq!(browser.run("return $('.legend').querySelectorAll('img, b').length"), 0);
    browser.drop_file(b"words");
    browser.sees("#problem", "dropped.png: cannot read the picture");
    browser.run("$('#resume').click()");
    browser.shows(322);

    let server = Server::spawn(&mut host.jrun_command("serve --json --backend cpu --model sample"));
    browser.visit(&server);
    browser.sees("#model", "sample");
    browser.drop_file(&std::fs::read(testkit::checkout("photos/shapes.png")).unwrap());
    browser.sees(".legend", "triangle");
    browser.photograph("page-dropped");
}

#[test]
fn the_page_shows_every_camera_for_each_task() {
    let Some(host) = with_tools() else { return };
    let Some(browser) = Browser::start(&host) else { return };
    // Each task's model, and what its legend says of the astronaut and of the cat.
    for (task, model, flags, legends) in [
        ("classify", "squeezenet1.1_fp32.onnx", "--task classify", ["%", "cat"]),
        ("segment", "deeplabv3_mnv2_voc_257_nhwc.onnx", "--task segment", ["person", "cat"]),
        ("detect", "yolov8n_seg_320_fp32.onnx", "--track", ["person", "cat"]),
        ("depth", "tcmonodepth_192x320.onnx", "--preset raw", ["max", "min"]),
        ("embed", "osnet_x0_25.onnx", "--preset imagenet", ["512", "512"]),
        ("raw", "squeezenet1.1_fp32.onnx", "--task raw --preset caffe", ["1000", "1000"]),
    ] {
        let Some(model) = testkit::model(model) else { return };
        let mut command = host.jrun_command(&format!("serve --json --backend cpu {flags} --model"));
        command.arg(model).args(["--source", &still("astronaut", ""), "--source", &still("chelsea", "")]);
        let server = Server::spawn(command.args(["--source", "gst:nosuchsrc"]));
        browser.visit(&server);
        for (number, legend) in (1..).zip(legends) {
            browser.sees(&format!("section:nth-child({number}) .legend"), legend);
            browser.sees(&format!("section:nth-child({number}) .rate"), "frames/s");
        }
        browser.sees("section:nth-child(3) .empty", "nosuchsrc");
        browser.shows(512);
        browser.photograph(&format!("page-{task}"));
    }
}

#[test]
fn rules_drawn_in_the_page_count_and_their_events_show_with_snapshots() {
    let Some(host) = with_tools() else { return };
    let Some(browser) = Browser::start(&host) else { return };
    squares::write_all(&host.path(""));
    squares::film(&host.path("walk.mp4"), &squares::walk(true), "-s 640x360");
    let words = "serve --json --backend cpu --model follower.onnx --source walk.mp4";
    let server = Server::spawn(&mut host.jrun_command(words));
    browser.visit(&server);
    browser.sees(".line", "Draw a line");
    let zone = [[0.3, 0.3], [0.7, 0.3], [0.7, 0.8], [0.3, 0.8], [0.3, 0.3]];
    for (button, points) in
        [(".line", &[[0.5, 0.9], [0.5, 0.1]][..]), (".zone", &zone), (".line", &zone[..2]), (".undo", &[])]
    {
        browser.click(button, [0.5; 2]);
        points.iter().for_each(|&point| browser.click(".sketch", point));
    }
    browser.photograph("page-drawing");
    let file = browser.run("return $('#rules').textContent").as_str().unwrap().to_owned();
    assert!(file.matches("[[line]]").count() == 1 && file.matches("[[zone]]").count() == 1, "{file}");

    host.write("rules.toml", file.replace("points =", "snapshot = true\npoints ="));
    let server = Server::spawn(&mut host.jrun_command(&format!("{words} --rules rules.toml")));
    browser.visit(&server);
    ["line 1: red", "crosses in", "zone 2: red", "enters"]
        .iter()
        .for_each(|text| browser.sees("#events", text));
    browser.sees(".counts", "in, 0 out");
    eventually(|| (browser.run("return $('#events img')?.naturalWidth") == 640).then_some(()));
    browser.photograph("page-events");
    browser.run("document.body.append(Object.assign(new Image(), {id: 'video', src: 'live/video'}))");
    eventually(|| (browser.run("return $('#video').naturalWidth") == 640).then_some(()));
}

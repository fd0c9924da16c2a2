//! The server's page, in headless Chromium.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use testkit::program;

use crate::cameras::BLUE_CAMERA;
use crate::http::{Server, request};
use crate::support::{Place, Running, eventually, plain};
use crate::videos::with_tools;

struct Browser {
    address: String,
    session: String,
    _driver: Running,
}

impl Browser {
    fn start(place: &Place) -> Option<Self> {
        let (binary, driver) =
            (program("chromium", "chromium")?, program("chromedriver", "chromium-driver")?);
        let mut driver = Running::start(Command::new(driver).arg("--port=0").env("TMPDIR", place.path("")));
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
            json!({"script": format!("const $ = (id) => document.getElementById(id); {script}"), "args": []}),
        )
    }

    /// Waits until the element `id` visibly says `text`.
    #[track_caller]
    fn sees(&self, id: &str, text: &str) {
        eventually(|| {
            self.run(&format!("return $('{id}').hidden ? '' : $('{id}').innerText"))
                .as_str()?
                .contains(text)
                .then_some(())
        });
    }

    /// Waits until the picture on show is `width` pixels wide.
    #[track_caller]
    fn shows(&self, width: usize) {
        eventually(|| (self.run("return $('image').naturalWidth") == width).then_some(()));
    }

    fn drop_file(&self, bytes: &[u8]) {
        self.run(&format!(
            "const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array({bytes:?})], 'dropped.png'));
            $('stage').dispatchEvent(new DragEvent('drop', {{dataTransfer, bubbles: true, cancelable: true}}));"
        ));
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
    let Some(place) = with_tools() else { return };
    let Some(browser) = Browser::start(&place) else { return };
    place.label("segment", ["red", HTML, "blue"]);
    let mut command = place.jrun("serve --json --backend cpu --model segment.onnx --source");
    let server = Server::start(command.arg(BLUE_CAMERA).env("JRUN_TOKEN", "0123456789abcdef"));
    browser.post("url", json!({"url": format!("http://{}/", server.address)}));
    browser.sees("problem", "needs its token");
    browser.run("$('token').value = '0123456789abcdef'; $('login').requestSubmit()");
    browser.sees("legend", "blue");
    browser.sees("rate", "frames/s");
    browser.shows(322);
    browser.photograph("page-live");

    browser.drop_file(&plain(1, 50, 30).png().unwrap());
    browser.sees("legend", HTML);
    browser.shows(50);
    assert_eq!(browser.run("return $('legend').querySelectorAll('img, b').length"), 0);
    browser.drop_file(b"words");
    browser.sees("problem", "dropped.png: cannot read the picture");
    browser.run("$('resume').click()");
    browser.shows(322);

    let server = Server::start(&mut place.jrun("serve --json --backend cpu --model sample"));
    browser.post("url", json!({"url": format!("http://{}/", server.address)}));
    browser.sees("model", "sample");
    browser.drop_file(&std::fs::read(testkit::checkout("photos/shapes.png")).unwrap());
    browser.sees("legend", "triangle");
    browser.photograph("page-dropped");
}

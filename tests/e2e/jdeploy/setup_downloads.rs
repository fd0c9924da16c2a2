//! The downloads of `scripts/setup models`, from a server on loopback and from a wheel in a folder.

use jdeploy_tests::{Host, Outcome, Running, free_port};
use release::manifest::Content;
use testkit::checkout;

const CONTENT: &str = "a model";

/// A machine whose folder `site` holds the files `right` and `wrong`, and is served at `url`.
struct Site {
    host: Host,
    python: std::path::PathBuf,
    url: String,
    _server: Running,
}

impl Site {
    fn start() -> Option<Self> {
        let python = testkit::tool("python/bin/python", "python")?;
        // This keeps pip to the wheels in that folder.
        let host = Host::new().with("PIP_NO_INDEX", "1").with("PIP_FIND_LINKS", "site");
        host.write("site/right", CONTENT);
        host.write("site/wrong", "a login page");
        let port = free_port();
        let words = format!("-u -m http.server --bind 127.0.0.1 --directory site {port}");
        let mut server = Running::start(host.command(&python).args(words.split(' ')));
        server.lines.next().expect("it says that it serves").unwrap();
        Some(Self { host, python, url: format!("http://127.0.0.1:{port}"), _server: server })
    }

    /// Fetches each name from its address into `got/models`. The table gives each the hash of [`CONTENT`].
    fn fetch(&self, files: &[(&str, String)]) -> Outcome {
        let hash = Content::of(CONTENT.as_bytes()).sha256;
        let rows: String =
            files.iter().map(|(name, address)| format!("{name}\t{address}\t{hash}\tMIT\n")).collect();
        self.host.write("table.tsv", format!("name\taddress\tsha256\tlicence\n{rows}"));
        let mut command = self.host.command(&self.python);
        command.arg(checkout("scripts/fetch-models.py")).args(["got/models", "--table", "table.tsv"]);
        Outcome::of(&mut command).ok()
    }
}

#[test]
fn a_download_that_fails_is_named_and_leaves_no_file() {
    let Some(site) = Site::start() else { return };
    site.host.write("got/models/changed", "what an earlier table named");
    site.fetch(&[
        ("changed", format!("{}/wrong", site.url)),
        ("gone", format!("{}/absent", site.url)),
        ("unreachable", format!("http://127.0.0.1:{}/right", free_port())),
        ("good", format!("{}/right", site.url)),
        ("../data/picture", format!("{}/right", site.url)),
    ])
    .says(&["`changed`", "SHA-256", "`gone`", "404", "`unreachable`", "refused", "2 of 5"]);
    assert_eq!(site.host.list("got/models"), ["good"]);
    assert_eq!(
        [site.host.read("got/models/good"), site.host.read("got/data/picture")],
        [CONTENT.as_bytes(); 2]
    );
}

#[test]
fn a_file_that_is_at_hand_is_not_downloaded() {
    let Some(mut site) = Site::start() else { return };
    site.host.write("own/theirs", "any content");
    site.host.write("got/models/fetched", CONTENT);
    site.host = site.host.with("JDEPLOY_MODELS", "own");
    let absent = format!("{}/absent", site.url);
    site.fetch(&[("theirs", absent.clone()), ("fetched", absent), ("new", format!("{}/right", site.url))])
        .lacks("warning");
    assert_eq!(site.host.list("got/models"), ["fetched", "new"]);
}

#[test]
fn a_download_may_be_a_file_in_a_wheel() {
    let Some(site) = Site::start() else { return };
    site.host.write("kit/model", CONTENT);
    site.host.write("kit-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: kit\nVersion: 1\n");
    site.host.write("kit-1.dist-info/WHEEL", "Wheel-Version: 1.0\n");
    let words = "-m zipfile --create site/kit-1-py3-none-any.whl kit kit-1.dist-info";
    testkit::run(site.host.command(&site.python).args(words.split(' ')));
    site.fetch(&[
        ("good", "pypi:kit==1/kit/model".into()),
        ("no-member", "pypi:kit==1/kit/other".into()),
        ("no-wheel", "pypi:kit==2/kit/model".into()),
    ])
    .says(&["`no-member`", "no such file", "`no-wheel`", "1 of 3"]);
    assert_eq!(site.host.list("got/models"), ["good"]);
}

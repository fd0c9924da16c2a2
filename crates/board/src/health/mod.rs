//! The report of `verify`: what is wrong with a board, and how to fix it.

mod anonymous;
mod full;
mod store;

use engine::Backend;
use report::Error;
use serde::Serialize;
use targets::{Check, Library, Status, System};

pub use full::FullFlags;

use crate::Libraries;
use crate::{choice, series};
use release::Request;

/// One board's report.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// The board, as the user named it.
    pub name: String,
    /// Whether no check failed.
    pub ok: bool,
    /// The kind of board.
    pub board: Option<String>,
    /// Its L4T release.
    pub l4t: Option<String>,
    /// The JetPack of that release, if we know it.
    pub jetpack: Option<String>,
    /// The CUDA that the driver serves.
    pub cuda: Option<String>,
    /// The cuDNN that loaded.
    pub cudnn: Option<String>,
    /// The TensorRT that loaded.
    pub tensorrt: Option<String>,
    /// The backend that a push would try first.
    pub backend: Option<Backend>,
    /// The checks.
    pub checks: Vec<Check>,
    /// Whether `jdeploy` made the report, so that `name` can be used in a suggested `jdeploy` command.
    #[serde(skip)]
    is_seen_from_a_host: bool,
    /// Names and paths that identify the board's owner, each with its placeholder in a shared report.
    #[serde(skip)]
    private: Vec<(String, &'static str)>,
}

/// Makes the result of the check `id`. `fix` is the advice for the user, if there is any.
pub fn check(id: &str, status: Status, detail: impl Into<String>, fix: Option<String>) -> Check {
    Check { id: id.to_owned(), status, detail: detail.into(), fix }
}

/// A failed check made from `error`. Each of the error's hints becomes a line of the fix.
pub fn failure(id: &str, error: Error) -> Check {
    check(id, Status::Fail, error.message, error.hint.map(|hint| hint.replace("\nhint: ", "\n")))
}

impl Report {
    /// A report with no checks yet, on the board that `jdeploy` knows as `name`.
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), ok: true, is_seen_from_a_host: true, ..Self::default() }
    }

    /// A report with no checks yet, made on the board itself.
    pub fn local() -> Self {
        Self { is_seen_from_a_host: false, ..Self::new("local") }
    }

    /// Adds `checks`, and updates [`Self::ok`].
    pub fn add(&mut self, checks: impl IntoIterator<Item = Check>) {
        self.checks.extend(checks);
        self.ok = self.checks.iter().all(|check| check.status != Status::Fail);
    }

    /// Adds the checks on the facts from the shell probe. `now` is the host's Unix time, if there is a host.
    pub fn add_system(&mut self, system: &System, now: Option<u64>) {
        self.board = system.board();
        self.l4t = system.l4t.clone();
        self.jetpack = system.jetpack();
        self.note_private(system);
        self.add(system.checks(now));
    }

    /// Adds a skipped check for each library, with the versions that the board's files and packages claim.
    /// This is for a board on which no runner could start, so that no library was really loaded.
    pub fn add_unconfirmed(&mut self, system: &System) {
        self.add(Libraries::ALL.map(|(library, id, _)| {
            check(id, Status::Skip, format!("unconfirmed: {}", claims(&system.claims(library))), None)
        }));
    }

    /// Adds a check on whether each library loaded, and one on the backend that a push would choose.
    /// `foreign` says that we could not translate the model, so only TensorRT may run it.
    pub fn add_libraries(&mut self, system: &System, libraries: &Libraries, foreign: bool) {
        self.cuda = libraries.version(Library::Driver);
        self.cudnn = libraries.version(Library::Cudnn);
        self.tensorrt = libraries.version(Library::Tensorrt);
        let choice = choice::choose(system, libraries, &Request::default(), foreign);
        self.backend = choice.as_ref().ok().map(|choice| choice.preferred(&Request::default()).0);
        self.add(
            Libraries::ALL
                .map(|(library, id, _)| library_check(system, libraries, library, id, choice.is_ok())),
        );
        if let Ok(cudnn) = &libraries.cudnn {
            let history =
                if cudnn.series().0 < 8 { "which cuDNN 8 removes" } else { "which cuDNN 8 removed" };
            let detail = format!(
                "cudnnConvolutionForward and cudnnConvolutionBiasActivationForward, with algorithms chosen by timing; \
                 cudnnGetConvolutionForwardAlgorithm, {history}, is not needed"
            );
            self.add([check("cudnn-api", Status::Pass, detail, None)]);
        }
        self.add([match choice {
            Ok(choice) => {
                let reasons: String = choice
                    .passed_over
                    .iter()
                    .map(|each| format!("; not {}: {}", each.backend, each.reason))
                    .collect();
                let status = if self.backend == Some(Backend::Cpu) { Status::Warn } else { Status::Pass };
                let usable = match choice.backends()[..] {
                    [only] => only.to_string(),
                    _ => "tensorrt or cudnn, whichever is faster".to_owned(),
                };
                check("backend", status, format!("{usable}{reasons}"), None)
            }
            Err(error) => failure("backend", error),
        }]);
    }

    /// The report for people.
    pub fn text(&self) -> String {
        let width = self.checks.iter().map(|check| check.id.len()).max().unwrap_or(0);
        let margin = format!("\n{:1$}", "", width + 10);
        let mut text = format!("{}:", self.name);
        for Check { id, status, detail, fix } in &self.checks {
            text += &format!(
                "\n  {}  {id:width$}  {}",
                format!("{status:?}").to_lowercase(),
                detail.replace('\n', &margin)
            );
            for line in fix.iter().flat_map(|fix| fix.lines()) {
                text += &format!("{margin}fix: {line}");
            }
        }
        let count = |status| self.checks.iter().filter(|check| check.status == status).count();
        text + &format!(
            "\n  {} passed, {} warned, {} failed",
            count(Status::Pass),
            count(Status::Warn),
            count(Status::Fail)
        )
    }
}

/// Words `claims`, each a source and the version that it names, as "SOURCE says VERSION, ...".
fn claims(claims: &[(String, String)]) -> String {
    let each: Vec<String> =
        claims.iter().map(|(source, version)| format!("{source} says {version}")).collect();
    if each.is_empty() { "no sign of it".into() } else { each.join(", ") }
}

/// The check on one library. A failure to load is only a warning if some backend `works` without it.
fn library_check(system: &System, libraries: &Libraries, library: Library, id: &str, works: bool) -> Check {
    let found = match libraries.get(library) {
        Ok(found) => found,
        Err(_) if library == Library::Parser && libraries.tensorrt.is_err() => {
            return check(id, Status::Skip, "TensorRT does not load", None);
        }
        Err(error) if error.kind == report::Kind::Unavailable && choice::lacks_gpu(system, libraries) => {
            return check(id, Status::Skip, error.message.clone(), None);
        }
        Err(_) => {
            let error = choice::library_error(system, libraries, library).expect("it failed");
            return check(id, if works { Status::Warn } else { Status::Fail }, error.message, error.hint);
        }
    };
    let detail = format!(
        "{} at {}{}{}",
        found.version,
        found.file,
        if found.detail.is_empty() { "" } else { "; " },
        found.detail
    );
    if library == Library::Tensorrt && !choice::drives_tensorrt(found.series()) {
        return check(
            id,
            Status::Warn,
            format!("{detail}; not one that we can drive (7.1, 8, 10 and 11)"),
            None,
        );
    }
    // Keep the headers, packages and files that claim another version than the one that loaded.
    let mut others = system.claims(library);
    others.retain(|(_, version)| {
        if version.contains('.') {
            series(version) != found.series()
        } else {
            series(version).0 != found.series().0
        }
    });
    if others.is_empty() {
        return check(id, Status::Pass, detail, None);
    }
    check(
        id,
        Status::Warn,
        format!("{detail}; but {}, and the library that loads is the one used", claims(&others)),
        None,
    )
}

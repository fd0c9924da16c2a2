//! `jrun assess`: a child that runs a release on some pictures, so that a push can judge it.

use std::path::{Path, PathBuf};

use board::protocol::Event;
use pipeline::{Request, View};
use release::store::{Release, Store};
use release::succession::Score;
use report::{Context, Kind, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tasks::parameters::Parameters;
use tasks::{Input, grounds};
use vision::Picture;

use crate::Session;
use crate::open::model::Origin;
use crate::open::{OpenOptions, child};

/// What the child is to do. Each variant's comment ends with the type of its reply.
#[derive(Serialize, Deserialize)]
pub enum Assessment {
    /// Score the pictures at a path against their known answers: [`Score`].
    Score { pictures: PathBuf, truth: PathBuf },
    /// Report how much is found in each of these picture files, and then in each built-in photo: `Vec<Confidence>`.
    Look { pictures: Vec<PathBuf> },
    /// Load all stages together, and answer the first picture of the check: `()`.
    Answer,
}

/// How much a release's first stage finds in one picture.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Confidence {
    Nothing,
    Unsure,
    Sure,
}

/// Carries out `order` on the release in `folder`, and replies. Gives whether the reply was sent.
pub fn work(order: &str, folder: &Path) -> bool {
    child::yield_to_others();
    // Keep the engine alive until the reply is sent, so that a crash in its teardown cannot lose the reply.
    let mut session = None;
    Event::done(carry_out(order, folder, &mut session)).send()
}

/// Loads the release in `folder` into `session`, and gives the result of `order`, the JSON of an [`Assessment`].
fn carry_out(order: &str, folder: &Path, session: &mut Option<Session>) -> Result<Value> {
    let order = serde_json::from_str(order).context(Kind::Input, "the order is damaged")?;
    let release = Release::open(folder)?;
    let origin = Origin::Release(Box::new(release.clone()));
    let opened =
        Session::open(&Store::locate()?, &origin, &OpenOptions::default(), &|event| _ = event.send())?;
    let session = session.insert(opened);
    Ok(match order {
        Assessment::Score { pictures, truth } => json!(score(session, &pictures, &truth)?),
        Assessment::Look { pictures } => json!(look(session, &pictures)?),
        Assessment::Answer => {
            json!(session.pipeline.predict(release.samples()?[0].input(), &Parameters::default()).map(drop)?)
        }
    })
}

/// Scores the model's answers for the pictures at `pictures` against the known answers at `truth`.
fn score(session: &mut Session, pictures: &Path, truth: &Path) -> Result<Score> {
    let pictures = grounds::Labelled::pictures_at(pictures)?;
    let parameters = Parameters::for_scoring();
    let (view, model) = session.pipeline.interface().scored()?;
    let scorer = model.scorer(truth, &pictures, &parameters)?;
    for (index, known) in pictures.iter().enumerate() {
        Event::Update(format!("scoring picture {} of {}", index + 1, pictures.len())).send();
        let scored = Picture::open(&known.path, true).and_then(|(picture, _)| {
            scorer.add(
                index,
                session.answer(Request::new(session.input(picture.frame())?, &parameters, view))?.answer(),
            )
        });
        scored.map_err(|error| error.within(format!("`{}`", known.relative.display())))?;
    }
    let headline = scorer.headline()?;
    report::ensure!(headline.value.is_finite(), Input, "`--truth` holds nothing to score these pictures by");
    Ok(Score {
        name: headline.name.into(),
        value: headline.value,
        higher_is_better: headline.higher_is_better,
        pictures: pictures.len(),
        live: None,
    })
}

/// How much the first stage finds in each of `files`, and then in each built-in photo.
fn look(session: &mut Session, files: &[PathBuf]) -> Result<Vec<Confidence>> {
    let from_files = files.iter().map(|path| Ok(Picture::open(path, true)?.0));
    let interface = session.pipeline.interface().clone();
    interface.first().pictures()?;
    let photos =
        grounds::built_in_photos().filter_map(|photo| interface.example(|| photo).into_picture()).map(Ok);
    let classify = |picture: Result<Picture>| {
        let picture = picture?;
        let parameters = Parameters::default();
        let answer =
            session.answer(Request::new(Input::Frame(picture.frame()), &parameters, View::Stage(0)))?;
        Ok(if answer.holds_nothing() {
            Confidence::Nothing
        } else if interface.first().is_sure_of_something(&answer) {
            Confidence::Sure
        } else {
            Confidence::Unsure
        })
    };
    from_files.chain(photos).map(classify).collect()
}

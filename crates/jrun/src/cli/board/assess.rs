//! `jrun assess`: a child that runs a release on some pictures, so that a push can judge it.

use std::path::{Path, PathBuf};

use release::protocol::Event;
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
use crate::open::{self, OpenOptions, child};

/// What the child is to do. Each names the type of its answer.
#[derive(Serialize, Deserialize)]
pub enum Assessment {
    /// Score the pictures at a path against their known answers: [`Score`].
    Score { pictures: PathBuf, truth: PathBuf },
    /// Say what there is in these picture files, and then in the built-in photos: `Vec<Sight>`.
    Look { pictures: Vec<PathBuf> },
}

/// How much a release finds in one picture.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Sight {
    Nothing,
    Unsure,
    Sure,
}

/// Carries out `order` on the release in `folder`, and replies.
pub fn work(order: &str, folder: &Path) -> bool {
    child::yield_to_others();
    // The engine stays until the answer is out, so that a crash on its way down changes nothing.
    let mut session = None;
    Event::done(carry_out(order, folder, &mut session)).send()
}

fn carry_out(order: &str, folder: &Path, session: &mut Option<Session>) -> Result<Value> {
    let order = serde_json::from_str(order).context(Kind::Input, "the order is damaged")?;
    let origin = Origin::Release(Box::new(Release::open(folder)?));
    let opened = open::open(&Store::locate()?, &origin, &OpenOptions::default(), &|event| _ = event.send())?;
    let session = session.insert(opened);
    Ok(match order {
        Assessment::Score { pictures, truth } => json!(score(session, &pictures, &truth)?),
        Assessment::Look { pictures } => json!(look(session, &pictures)?),
    })
}

fn score(session: &mut Session, pictures: &Path, truth: &Path) -> Result<Score> {
    let pictures = grounds::Labelled::pictures_at(pictures)?;
    let parameters = Parameters::for_scoring();
    let scorer = session.pipeline.interface().scorer(truth, &pictures, &parameters)?;
    for (index, known) in pictures.iter().enumerate() {
        Event::Update(format!("scoring picture {} of {}", index + 1, pictures.len())).send();
        let scored = Picture::open(&known.path, true).and_then(|(picture, _)| {
            scorer.add(index, &session.answer(session.input(picture.frame())?, &parameters)?)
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

fn look(session: &mut Session, files: &[PathBuf]) -> Result<Vec<Sight>> {
    let own = files.iter().map(|path| Ok(Picture::open(path, true)?.0));
    let input = session.recipe()?.input.clone();
    let photos = grounds::built_in_photos().map(|photo| Ok(input.in_own_units(photo)));
    let sight = |picture: Result<Picture>| {
        Ok(match session.answer(Input::Frame(picture?.frame()), &Parameters::default())? {
            answer if answer.holds_nothing() => Sight::Nothing,
            answer if answer.is_sure_of_something() => Sight::Sure,
            _ => Sight::Unsure,
        })
    };
    own.chain(photos).map(sight).collect()
}

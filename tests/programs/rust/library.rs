//! A program written from `docs/library.md` of release 6fad5ef, and the example that the page links to.
//!
//! `scripts/setup` builds this file with each earlier release, and the tests build it with today's crate.
//! Never change it to suit the crate. It needs a segmenter `m` and a classifier `c` in the store, and `red.png`.

use std::path::Path;
use std::process::ExitCode;

use jrun::{Error, ErrorKind, Mask, Picture, Result, Session, Tensor};

fn open(name: &str) -> Result<Session> {
    let session = Session::deployed(name)?;
    println!("{} {:?} on {} {}", session.name(), session.release(), session.backend(), session.precision());
    Ok(session)
}

/// A red picture from each source that the page names.
fn pictures() -> Result<[Picture; 3]> {
    let (opened, warning) = Picture::open(Path::new("red.png"), true)?;
    println!("{warning:?}");
    let (decoded, warning) = Picture::decode(&std::fs::read("red.png")?, false)?;
    println!("{warning:?}");
    Ok([opened, decoded, Picture::new(4, 3, [250, 10, 20].repeat(4 * 3))?])
}

fn segment() -> Result<()> {
    let mut session = open("m")?;
    let mut mask = Mask::default();
    for picture in pictures()? {
        session.segment(&picture, &mut mask)?;
        for class in mask.shares(session.recipe()?) {
            println!("{} {:.1}%", class.label, 100.0 * class.share);
        }
        println!("{} pixels, whose classes add up to {}", mask.ids().count(), mask.ids().sum::<usize>());
        Picture::decode(&mask.png(session.recipe()?)?, true)?;
    }
    for output in session.infer(vec![Tensor::new([1, 3, 16, 16], vec![0.5; 3 * 16 * 16])])? {
        println!("{:?} {:.0}", output.shape, output.data.iter().sum::<f32>());
    }
    Ok(())
}

fn classify() -> Result<()> {
    let mut session = open("c")?;
    let [picture, ..] = pictures()?;
    for class in session.classify(&picture, 2)? {
        println!("{} {} {:.2?}", class.id, class.label, class.probability);
    }
    println!("{:?}", session.segment(&picture, &mut Mask::default()).map_err(|error| error.kind));
    Ok(())
}

fn errors() {
    let absent = Session::deployed("absent").err().expect("there is no such model");
    println!("{:?} {} {}", absent.kind, absent.message.contains("absent"), absent.hint.is_some());
    let boxed: Box<dyn std::error::Error + Send + Sync> = Error::new(ErrorKind::Usage, "why").into();
    println!("{boxed}");
}

fn main() -> ExitCode {
    errors();
    segment().and_then(|()| classify()).map_or_else(|error| error.exit(), |()| ExitCode::SUCCESS)
}

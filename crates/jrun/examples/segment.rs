//! Segments a picture with a deployed model, and prints each class's share.

use std::path::Path;
use std::process::ExitCode;

use jrun::{Error, ErrorKind, Mask, Picture, Result, Session};

fn segment(arguments: &[String]) -> Result<()> {
    let [model, picture, out] = arguments else {
        return Err(Error::new(ErrorKind::Usage, "usage: segment MODEL PICTURE MASK.png"));
    };
    // Loading is the slow part: a program with many frames keeps its session, and its mask.
    let mut session = Session::deployed(model)?;
    let mut mask = Mask::default();

    // A camera's frame would be `Picture::new(width, height, rgb_bytes)`.
    let (frame, _warning) = Picture::open(Path::new(picture), true)?;
    session.segment(&frame, &mut mask)?;

    println!("`{}` on {} {}", session.name(), session.backend(), session.precision());
    for class in mask.shares(session.recipe()?) {
        println!("{:5.1}% {}", 100.0 * class.share, class.label);
    }
    Ok(std::fs::write(out, mask.png(session.recipe()?)?)?)
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    segment(&arguments).map_or_else(|error| error.exit(), |()| ExitCode::SUCCESS)
}

//! Prints the tracks in each frame of a camera or a video, with the colour at each one's centre.

use std::process::ExitCode;

use jrun::{Error, ErrorKind, Result, Session};

fn follow(arguments: &[String]) -> Result<()> {
    let [model, source] = arguments else {
        return Err(Error::new(ErrorKind::Usage, "usage: stream MODEL SOURCE"));
    };
    let mut session = Session::deployed(model)?;
    session.track()?;
    for item in session.stream(source)? {
        let (frame, prediction) = item?;
        // The frame is in the decoder's YUV, so this costs a conversion.
        let picture = frame.pixels().to_rgb();
        for found in prediction.detections().unwrap_or_default() {
            let [x, y] = [0, 1].map(|axis| (found.bounds[axis] + found.bounds[axis + 2]) as usize / 2);
            let color = &picture.pixels()[3 * (y * picture.size().width + x)..][..3];
            println!("{:.1} s: {} {:?} at {x}, {y} is {color:?}", frame.time(), found.label, found.track);
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    follow(&arguments).map_or_else(|error| error.exit(), |()| ExitCode::SUCCESS)
}

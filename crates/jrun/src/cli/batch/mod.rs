//! Many picture files through one loaded model.

pub mod names;
pub mod parallel;

use pipeline::PipelineInterface;
use report::interrupt;
use report::{Counter, Result, count, note};
use tasks::Input;
use tasks::folder::PictureFile;
use vision::Picture;

/// Decodes each input, gives it to `infer` on this thread, then to `finish`, and
/// shows the results in order. An input that fails is named and the rest go on. Gives whether all went well.
/// With `upright`, each picture is turned as its EXIF data says.
///
/// A failure of `infer` that the picture cannot have caused ends the run, as one of `show` does.
pub fn run<A: Send, B: Send>(
    inputs: &[PictureFile],
    upright: bool,
    interface: &PipelineInterface,
    mut infer: impl FnMut(Picture) -> Result<A>,
    finish: impl Fn(usize, A) -> Result<B> + Sync,
    mut show: impl FnMut(usize, B) -> Result<()> + Send,
) -> Result<bool> {
    interrupt::catch()?;
    let counter = Counter::new(Some(inputs.len()));
    let mut done = 0;
    let mut failed = 0;
    let named =
        |index: usize, error: report::Error| error.within(format!("`{}`", inputs[index].path.display()));
    let decode = |index: usize| {
        let admitted = |(picture, _): (Picture, _)| {
            interface.admit_input(Input::Frame(picture.frame())).map_err(|error| named(index, error))?;
            Ok(picture)
        };
        (index, Picture::open(&inputs[index].path, upright).and_then(admitted))
    };
    let infer = |(index, decoded): (usize, Result<Picture>)| match decoded.map(&mut infer) {
        Ok(Err(error)) if error.kind == report::Kind::Failed => Err(named(index, error)),
        Ok(answer) => Ok((index, answer.map_err(|error| named(index, error)))),
        Err(error) => Ok((index, Err(error))),
    };
    let finish = |(index, answer): (usize, Result<A>)| {
        (index, answer.and_then(|answer| finish(index, answer).map_err(|error| named(index, error))))
    };
    let show = |(index, result): (usize, Result<B>)| {
        done += 1;
        counter.advance();
        match result {
            Ok(result) => show(index, result),
            Err(error) => {
                failed += 1;
                note(error.render());
                Ok(())
            }
        }
    };
    parallel::with_decoders(inputs.len(), decode, |decoded| {
        parallel::run(decoded.take_while(|_| !interrupt::asked()).map(infer), finish, show)
    })?;
    drop(counter);
    if done < inputs.len() {
        note(format!("error: interrupted after {done} of {}", count(inputs.len(), "picture")));
    } else if failed > 0 && inputs.len() > 1 {
        note(format!("error: {failed} of {} failed", count(inputs.len(), "picture")));
    }
    Ok(failed == 0 && done == inputs.len())
}

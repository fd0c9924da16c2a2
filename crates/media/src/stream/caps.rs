//! What `gst-launch-1.0 -v` prints of the frames: their caps, and each one's time.

use std::io::BufRead;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use report::{Result, error};
use vision::card::Size;

use super::color::Colorimetry;
use super::format::{Aspect, Format, Pixels};
use super::frames::{self, Decoded};
use crate::source::Rate;

/// The name of a pipeline's sink.
pub const FRAMES: &str = "frames";
/// The name of the `identity` element before it, which prints a line for each frame.
pub const STAMPS: &str = "stamps";
/// How long a frame may be ahead of the lines about it.
const PATIENCE: Duration = Duration::from_secs(20);

/// The caps on one pad.
pub struct Caps {
    pad: String,
    text: String,
}

impl Caps {
    pub fn in_line(line: &str) -> Option<Self> {
        let (pad, text) = line.split_once(": caps = ")?;
        Some(Self { pad: pad.into(), text: text.replace(['\\', '"'], "") })
    }

    /// Whether they are those of the pipeline's sink.
    pub fn is_at_the_end(&self) -> bool {
        self.pad.ends_with(&format!("Sink:{FRAMES}.GstPad:sink")) && self.size().is_some()
    }

    /// The media type, such as `video/x-raw`.
    pub fn media(&self) -> &str {
        self.text.split([',', '(']).next().unwrap_or_default()
    }

    pub fn is_in_nvmm(&self) -> bool {
        self.text.contains("(memory:NVMM)")
    }

    /// Of GStreamer's formats, those with a G in their names are RGB or grey.
    pub fn is_yuv(&self) -> bool {
        self.field("format").is_some_and(|format| !format.contains('G'))
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.text.split_once(&format!(" {name}=("))?.1.split_once(')')?.1.split([',', ';']).next()
    }

    pub fn size(&self) -> Option<Size> {
        format!("{}x{}", self.field("width")?, self.field("height")?).parse().ok()
    }

    pub fn colorimetry(&self) -> Colorimetry {
        self.field("colorimetry").map(Colorimetry::from_caps).unwrap_or_default()
    }

    /// A camera's mode, for people.
    pub fn describe(&self) -> String {
        let size = self.size().map(|size| size.to_string()).unwrap_or_default();
        let form = self.field("format").filter(|_| self.media() == "video/x-raw").unwrap_or("Motion JPEG");
        format!(
            "{size} in {form}, at {:.1} frames a second",
            self.format().rate.time(1).as_secs_f64().recip()
        )
    }

    fn format(&self) -> Format {
        Format {
            rate: self.field("framerate").and_then(|rate| Rate::parse(rate).ok()).unwrap_or(Rate::USUAL),
            aspect: self.field("pixel-aspect-ratio").and_then(Aspect::parse).unwrap_or(Aspect::SQUARE),
        }
    }
}

enum Event {
    Caps(Caps),
    /// A frame has passed, with this time.
    Frame(Option<Duration>),
}

/// Passes what the lines tell on to a [`Reader`].
pub struct Listener(Sender<Event>);

impl Listener {
    /// Takes note of a line, and says whether it could explain a failure.
    pub fn hear(&self, line: &str) -> bool {
        let event = match line.split_once(&format!("******* ({STAMPS}:sink) (")) {
            Some((_, buffer)) => Some(Event::Frame(time(buffer))),
            None => Caps::in_line(line).filter(Caps::is_at_the_end).map(Event::Caps),
        };
        // The reader may have ended.
        let _ = event.map(|event| self.0.send(event));
        let chatter = [
            "/GstPipeline:",
            "Setting pipeline",
            "Pipeline is",
            "Freeing pipeline",
            "New clock",
            "Execution ended",
            "Redistribute",
            "Progress:",
            "Additional debug",
            "Got EOS",
        ];
        !chatter.iter().any(|start| line.starts_with(start))
    }
}

/// The time in a buffer's description, as in `pts: 0:00:01.500000000,`.
fn time(buffer: &str) -> Option<Duration> {
    let mut parts = buffer.split_once("pts: ")?.1.split([':', '.', ',']).map(|part| part.parse::<u32>().ok());
    let mut next = || parts.next().flatten().map(u64::from);
    Some(Duration::from_secs(3600 * next()? + 60 * next()? + next()?) + Duration::from_nanos(next()?))
}

/// Pairs bare frames with the lines about them.
pub struct Reader {
    events: Receiver<Event>,
    stamped: bool,
    caps: Option<(Size, Format)>,
}

impl Reader {
    /// `stamped` says whether the pipeline has the element [`STAMPS`].
    pub fn new(stamped: bool) -> (Self, Listener) {
        let (sender, events) = channel();
        (Self { events, stamped, caps: None }, Listener(sender))
    }

    pub fn next(&mut self, pipe: &mut impl BufRead) -> Result<Option<Decoded>> {
        if pipe.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut stamp = None;
        let (size, format) = loop {
            let event = match self.caps {
                Some(caps) if stamp.is_some() => break caps,
                Some(caps) if !self.stamped => match self.events.try_recv() {
                    Ok(event) => event,
                    Err(_) => break caps,
                },
                _ => self
                    .events
                    .recv_timeout(PATIENCE)
                    .map_err(|_| error!(Failed, "GStreamer gave a frame but not its size and time"))?,
            };
            match event {
                Event::Frame(time) => stamp = Some(time),
                Event::Caps(caps) => self.change(&caps)?,
            }
        };
        let picture = frames::raw(pipe, size, Pixels::Rgba)?;
        Ok(picture.map(|picture| Decoded { picture, time: stamp.flatten(), format }))
    }

    fn change(&mut self, caps: &Caps) -> Result<()> {
        let earlier = std::mem::replace(&mut self.caps, caps.size().map(|size| (size, caps.format())));
        match earlier.zip(self.caps) {
            Some(((earlier, _), (size, _))) if earlier != size => Err(frames::resized(earlier, size)
                .hint("`--video-tool ffmpeg` scales a file's frames to the first size")),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn caps_are_read_plain_or_escaped() {
        let read = |text: &str| {
            let caps = Caps::in_line(&format!("pad: caps = {text}")).unwrap();
            caps.size().map(|size| (size, caps.format()))
        };
        let plain = "video/x-raw, width=(int)161, height=(int)90, framerate=(fraction)30000/1001, \
                     pixel-aspect-ratio=(fraction)64/45";
        let format = Format { rate: Rate::parse("30000/1001").unwrap(), aspect: Aspect(64, 45) };
        let expected = Some((Size { width: 161, height: 90 }, format));
        assert_eq!(read(plain), expected);
        assert_eq!(read(&plain.replace(' ', "\\ ").replace('=', "\\=").replace(',', "\\,")), expected);
        assert_eq!(read(&plain.replace("30000/1001", "0/1")).unwrap().1.rate, Rate::USUAL);
        assert_eq!(read("NULL"), None);
    }
}

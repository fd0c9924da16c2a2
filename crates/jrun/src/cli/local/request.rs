//! Reads what a client asks. docs/protocol.md describes it.

use report::{Result, ensure, error};
use tasks::parameters::{Parameter, Parameters};
use vision::PixelFormat;

/// The version of the protocol. Every later runner must take it too.
pub const VERSION: usize = 1;
/// How many shared memories a client has. Its answers can stay in two while it makes a call in the third.
pub const MEMORIES: usize = 3;
/// The most bytes in one shared memory.
pub const MOST_MEMORY: usize = 1 << 30;
/// A larger picture could keep the other clients waiting for seconds.
pub const MOST_PIXELS: usize = 25_000_000;

/// How far a client has come with a frame that it writes after its request.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    /// This many bytes of the frame have been written.
    Wrote(usize),
    /// The whole frame has been written.
    Rest,
}

impl Progress {
    pub fn parse(message: &[u8]) -> Option<Self> {
        match str::from_utf8(message).ok()? {
            "rest" => Some(Self::Rest),
            text => text.strip_prefix("wrote ")?.parse().ok().map(Self::Wrote),
        }
    }
}

/// How the pixels lie in the shared memory.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub format: PixelFormat,
    pub width: usize,
    pub height: usize,
    pub stride: usize,
}

/// A request for a picture's answer.
#[derive(Debug)]
pub struct Predict {
    /// `None` for a picture file.
    pub layout: Option<Layout>,
    /// The bytes of shared memory that it takes.
    pub size: usize,
    /// How many bytes of the frame have been written so far, if the client is still writing.
    pub written: Option<usize>,
    /// Whether the shared memory holds a stereo pair: the left frame, and then the right one.
    pub is_pair: bool,
    pub overlay: bool,
    pub parameters: Parameters,
}

/// A request for the next frame of a source, with its answer.
#[derive(Debug)]
pub struct Next {
    pub source: WantedSource,
    /// The number of the first frame of a video file that the client has not had yet.
    pub from: u64,
    /// Whether the frame is wanted as BGR, and not as RGB.
    pub is_bgr: bool,
    pub overlay: bool,
    pub parameters: Parameters,
}

/// The source that a client reads.
#[derive(Clone, Debug, PartialEq)]
pub enum WantedSource {
    /// A source as the command line names it: a file, a device or a URL.
    Named(String),
    /// The running service's source of this number.
    Served(usize),
}

/// One request. Each number is a count of bytes from the start of the shared memory.
#[derive(Debug)]
pub enum Request {
    Describe,
    Reserve(usize),
    Reset,
    Predict(Predict),
    Next(Next),
    Infer(usize),
}

/// A request's names and values. Each is taken out as it is read, so that the rest can be refused.
struct Fields(Vec<(String, String)>);

impl Fields {
    /// Removes every field called `name`, and gives the last one's value.
    fn take(&mut self, name: &str) -> Option<String> {
        self.0.extract_if(.., |(key, _)| key == name).last().map(|(_, value)| value)
    }

    /// Takes the whole number `name`; `None` if the request lacks it.
    fn optional(&mut self, name: &str) -> Result<Option<usize>> {
        let number = |value: String| {
            value.parse().map_err(|_| error!(Input, "`{name}` takes a whole number, not `{value}`"))
        };
        self.take(name).map(number).transpose()
    }

    /// Takes the whole number `name`, which the request must have.
    fn number(&mut self, name: &str) -> Result<usize> {
        self.optional(name)?.ok_or_else(|| error!(Input, "the request lacks `{name}`"))
    }

    /// Takes the option `name`, and gives whether it is on: present, and above 0.
    fn switch(&mut self, name: &str) -> Result<bool> {
        Ok(self.optional(name)?.is_some_and(|number| number > 0))
    }

    /// Takes `size`, a count of bytes that must fit one shared memory.
    fn size(&mut self) -> Result<usize> {
        let size = self.number("size")?;
        ensure!(
            size <= MOST_MEMORY,
            Input,
            "{size} bytes are over the limit of {}",
            report::bytes(MOST_MEMORY as u64)
        );
        Ok(size)
    }

    /// Takes the frame's pixel format, size and stride; `None` if the bytes are a picture file.
    fn layout(&mut self) -> Result<Option<Layout>> {
        let word = self.take("format").unwrap_or_default();
        if word == "file" {
            return Ok(None);
        }
        let format: PixelFormat = report::from_word(&word).ok_or_else(|| {
            error!(Input, "there is no pixel format `{word}`")
                .hint("use rgb, bgr, rgba, bgra, gray, gray16, rgb16, grayf32, rgbf32, nv12, uyvy or yuyv")
        })?;
        let width = self.number("width")?;
        let height = self.number("height")?;
        check_pixels(width, height)?;
        let stride = self
            .optional("stride")?
            .filter(|&stride| stride > 0)
            .unwrap_or(width.saturating_mul(format.bytes()));
        Ok(Some(Layout { format, width, height, stride }))
    }

    /// Takes the tasks' parameters, such as `threshold`. For a stream's parameter such as `track`, 0 means off.
    fn parameters(&mut self) -> Result<Parameters> {
        let mut parameters = Parameters::default();
        for parameter in Parameter::all() {
            let is_on = |value: &String| !parameter.is_for_streams() || value != "0";
            if let Some(value) = self.take(parameter.name).filter(is_on) {
                parameters.set(&parameter, &value)?;
            }
        }
        Ok(parameters)
    }

    /// Takes the fields of the call `next`.
    fn next(&mut self) -> Result<Next> {
        let source = self.take("source").unwrap_or_else(|| "0".into());
        let format = self.take("format").unwrap_or_else(|| "rgb".into());
        ensure!(
            ["rgb", "bgr"].contains(&&*format),
            Input,
            "a stream's frames come as rgb or bgr, not as `{format}`"
        );
        Ok(Next {
            source: source.parse().map_or(WantedSource::Named(source), WantedSource::Served),
            from: self.optional("from")?.unwrap_or(0) as u64,
            is_bgr: format == "bgr",
            overlay: self.switch("overlay")?,
            parameters: self.parameters()?,
        })
    }

    /// Takes the fields of the call `predict`.
    fn predict(&mut self) -> Result<Predict> {
        let parameters = self.parameters()?;
        // `early` lets a runner send a mask or a depth map ahead of its reply. This runner accepts and ignores it.
        self.switch("early")?;
        let written = self.optional("written")?;
        let overlay = self.switch("overlay")?;
        let is_pair = self.switch("pair")?;
        let layout = self.layout()?;
        ensure!(layout.is_some() || !is_pair, Input, "a stereo pair is two frames, and no picture file");
        Ok(Predict { layout, size: self.size()?, written, is_pair, overlay, parameters })
    }
}

/// Fails if a picture of this size has more than [`MOST_PIXELS`] pixels.
pub fn check_pixels(width: usize, height: usize) -> Result<()> {
    if width.saturating_mul(height) <= MOST_PIXELS {
        return Ok(());
    }
    Err(error!(Input, "the picture is {width}x{height}, and the limit is {MOST_PIXELS} pixels")
        .hint("scale it down first"))
}

impl Request {
    /// Parses `message`, and gives the request with the index of the shared memory that it uses.
    pub fn parse(message: &[u8]) -> Result<(Self, usize)> {
        let mut fields = Fields(form_urlencoded::parse(message).into_owned().collect());
        let version = fields.number("version")?;
        if version != VERSION {
            return Err(error!(
                Unsupported,
                "the client speaks version {version} of the protocol, and this runner {VERSION}"
            )
            .hint("push the model again with a later jdeploy"));
        }
        let request = match fields.take("call").unwrap_or_default().as_str() {
            "describe" => Self::Describe,
            "reserve" => Self::Reserve(fields.size()?),
            "reset" => Self::Reset,
            "predict" => Self::Predict(fields.predict()?),
            "next" => Self::Next(fields.next()?),
            "infer" => Self::Infer(fields.size()?),
            other => return Err(error!(Input, "there is no call `{other}`")),
        };
        let memory = fields.optional("memory")?.unwrap_or(0);
        ensure!(memory < MEMORIES, Input, "`memory` must be below {MEMORIES}, and is {memory}");
        let Some((name, _)) = fields.0.first() else { return Ok((request, memory)) };
        let known: Vec<&str> = Parameter::all().iter().map(|parameter| parameter.name).collect();
        Err(error!(Input, "there is no option `{name}`").hint(format!("use overlay, {}", known.join(", "))))
    }
}

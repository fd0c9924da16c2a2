//! What a model is given for one answer.

use graph::{Port, Tensor};
use vision::card::Size;
use vision::{Frame, Picture};

/// A borrowed input.
#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    /// Pixels, which are preprocessed first. For a stereo model they are both pictures, side by side.
    Frame(Frame<'a>),
    /// A stereo model's left and right picture.
    Pair([Frame<'a>; 2]),
    /// A tensor for each of the network's inputs.
    Tensors(&'a [Tensor]),
}

impl Input<'_> {
    /// The size of a frame; 0x0 for tensors.
    pub fn size(&self) -> Size {
        match self {
            Self::Frame(frame) | Self::Pair([frame, _]) => frame.size(),
            Self::Tensors(_) => Size { width: 0, height: 0 },
        }
    }

    /// Whether it holds neither NaN nor infinity.
    pub fn is_finite(&self) -> bool {
        match self {
            Self::Frame(_) | Self::Pair(_) => true,
            Self::Tensors(tensors) => !tensors.iter().any(|tensor| tensor.any(|x| !x.is_finite())),
        }
    }
}

/// An input that owns its data.
#[derive(Clone, Debug)]
pub enum Sample {
    /// A picture.
    Picture(Picture),
    /// A tensor for each of the network's inputs.
    Tensors(Vec<Tensor>),
}

impl Sample {
    /// Seeded tensors for `ports`, of numbers that most networks can take: floats between 0 and 1, and
    /// whole numbers that are 0 or 1. The floats are ones that fp16 holds exactly.
    pub fn random(ports: &[Port]) -> Self {
        let mut random = fastrand::Rng::with_seed(0);
        let tensor = |port: &Port| {
            let number = |_| match port.element.is_float() {
                true => f32::from(random.u16(1..1024)) / 1024.0,
                false => f32::from(random.u8(..2)),
            };
            Tensor::new(port.shape.clone(), (0..port.elements()).map(number).collect())
        };
        Self::Tensors(ports.iter().map(tensor).collect())
    }

    /// Borrows the sample as an [`Input`].
    pub fn input(&self) -> Input<'_> {
        match self {
            Self::Picture(picture) => Input::Frame(picture.frame()),
            Self::Tensors(tensors) => Input::Tensors(tensors),
        }
    }

    /// The sample's picture; `None` if the sample is tensors.
    pub fn into_picture(self) -> Option<Picture> {
        if let Self::Picture(picture) = self { Some(picture) } else { None }
    }
}

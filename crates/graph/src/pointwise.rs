//! The element-wise functions.

use std::f32::consts::FRAC_1_SQRT_2;

/// A function of one number. All but `IsNaN` and `IsInf` return NaN for NaN, so that an overflow cannot hide.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "each is the ONNX operator of the same name")]
pub enum Unary {
    Relu,
    Clip {
        min: f32,
        max: f32,
    },
    LeakyRelu {
        alpha: f32,
    },
    HardSigmoid {
        alpha: f32,
        beta: f32,
    },
    Elu {
        alpha: f32,
    },
    Sigmoid,
    Tanh,
    Exp,
    Log,
    Sqrt,
    Abs,
    Neg,
    Erf,
    Floor,
    Ceil,
    Round,
    Sin,
    Cos,
    Gelu {
        tanh: bool,
    },
    IsNaN,
    IsInf {
        negative: bool,
        positive: bool,
    },
    /// `QuantizeLinear` to INT8 with a zero point of 0, and `DequantizeLinear` again. Only
    /// [`crate::int8::mark`] makes it.
    Int8 {
        scale: f32,
    },
}

impl Unary {
    /// The factors of `x` and of `x³` inside the tanh of GELU's approximation.
    pub const GELU_TANH: [f32; 2] = [0.797_884_6, 0.797_884_6 * 0.044_715];

    /// The function's value at `x`.
    pub fn apply(self, x: f32) -> f32 {
        match self {
            Self::Relu => Binary::Max.apply(x, 0.0),
            Self::Clip { min, max } => Binary::Min.apply(Binary::Max.apply(x, min), max),
            Self::LeakyRelu { alpha } => Binary::PRelu.apply(x, alpha),
            Self::HardSigmoid { alpha, beta } => (alpha * x + beta).clamp(0.0, 1.0),
            Self::Elu { alpha } if x < 0.0 => alpha * x.exp_m1(),
            Self::Elu { .. } => x,
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Tanh => x.tanh(),
            Self::Exp => x.exp(),
            Self::Log => x.ln(),
            Self::Sqrt => x.sqrt(),
            Self::Abs => x.abs(),
            Self::Neg => -x,
            Self::Erf => libm::erff(x),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Round => x.round_ties_even(),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Gelu { tanh: false } => x * (0.5 * libm::erff(x * FRAC_1_SQRT_2) + 0.5),
            Self::Gelu { tanh: true } => {
                let [linear, cubic] = Self::GELU_TANH;
                x * (0.5 * (x * (linear + cubic * x * x)).tanh() + 0.5)
            }
            Self::Int8 { scale } => (x / scale).round_ties_even().clamp(-128.0, 127.0) * scale,
            Self::IsNaN => x.is_nan().into(),
            Self::IsInf { negative, positive } => {
                (x.is_infinite() && if x < 0.0 { negative } else { positive }).into()
            }
        }
    }
}

/// A function of two numbers. Comparisons give 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the ONNX operator of the same name")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    /// The division of integers, which rounds towards 0.
    Quotient,
    Pow,
    Max,
    Min,
    PRelu,
    Greater,
    Equal,
}

impl Binary {
    /// The function's value at `a` and `b`.
    pub fn apply(self, a: f32, b: f32) -> f32 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Quotient => (f64::from(a) / f64::from(b)).trunc() as f32,
            Self::Pow => a.powf(b),
            Self::Max if a > b || a.is_nan() => a,
            Self::Min if a < b || a.is_nan() => a,
            Self::Max | Self::Min => b,
            Self::PRelu if a < 0.0 => a * b,
            Self::PRelu => a,
            Self::Greater => f32::from(a > b),
            Self::Equal => f32::from(a == b),
        }
    }
}

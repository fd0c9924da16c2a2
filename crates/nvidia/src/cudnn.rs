//! cuDNN 7, 8 and 9, through the calls that all three share.
//!
//! Nothing here asks cuDNN to choose an algorithm, so the removal of
//! `cudnnGetConvolutionForwardAlgorithm` in cuDNN 8 does not matter: the caller times them all.

use std::ffi::{c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::{Mutex, MutexGuard};

use report::{Error, Kind, Result, ensure};

use crate::driver::{Address, Gpu};
use crate::library::{Library, file_of, functions, text};
use crate::{Version, folder_from};

/// A cuDNN handle or descriptor.
type Raw = *mut c_void;

functions! {
    struct Api {
        fn cudnnGetVersion() -> usize;
        fn cudnnGetErrorString(c_int) -> *const c_char;
        fn cudnnCreate(*mut Raw) -> c_int;
        fn cudnnSetStream(Raw, *mut c_void) -> c_int;
        fn cudnnCreateTensorDescriptor(*mut Raw) -> c_int;
        fn cudnnSetTensor4dDescriptorEx(Raw, c_int, c_int, c_int, c_int, c_int, c_int, c_int, c_int, c_int) -> c_int;
        fn cudnnDestroyTensorDescriptor(Raw) -> c_int;
        fn cudnnCreateFilterDescriptor(*mut Raw) -> c_int;
        fn cudnnSetFilter4dDescriptor(Raw, c_int, c_int, c_int, c_int, c_int, c_int) -> c_int;
        fn cudnnDestroyFilterDescriptor(Raw) -> c_int;
        fn cudnnCreateConvolutionDescriptor(*mut Raw) -> c_int;
        fn cudnnSetConvolution2dDescriptor(Raw, c_int, c_int, c_int, c_int, c_int, c_int, c_int, c_int) -> c_int;
        fn cudnnSetConvolutionGroupCount(Raw, c_int) -> c_int;
        fn cudnnSetConvolutionMathType(Raw, c_int) -> c_int;
        fn cudnnDestroyConvolutionDescriptor(Raw) -> c_int;
        fn cudnnCreateActivationDescriptor(*mut Raw) -> c_int;
        fn cudnnSetActivationDescriptor(Raw, c_int, c_int, f64) -> c_int;
        fn cudnnDestroyActivationDescriptor(Raw) -> c_int;
        fn cudnnGetConvolutionForwardWorkspaceSize(Raw, Raw, Raw, Raw, Raw, c_int, *mut usize) -> c_int;
        fn cudnnConvolutionForward(Raw, *const f32, Raw, Address, Raw, Address, Raw, c_int, Address, usize, *const f32, Raw, Address) -> c_int;
        fn cudnnConvolutionBiasActivationForward(
            Raw, *const f32, Raw, Address, Raw, Address, Raw, c_int, Address, usize, *const f32, Raw, Address, Raw, Address, Raw, Raw, Address,
        ) -> c_int;
    }
}

/// Every cuDNN function that we call.
pub const SYMBOLS: &[&str] = Api::SYMBOLS;

/// The forward algorithms, by their number in every version.
pub const ALGORITHMS: [&str; 8] = [
    "IMPLICIT_GEMM",
    "IMPLICIT_PRECOMP_GEMM",
    "GEMM",
    "DIRECT",
    "FFT",
    "FFT_TILING",
    "WINOGRAD",
    "WINOGRAD_NONFUSED",
];

/// Calls a cuDNN function, and turns its status into a `Result`.
macro_rules! call {
    ($cudnn:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $cudnn.check(stringify!($name), ($cudnn.api.$name)($($argument),*))
    };
}

/// The cuDNN handles that no model is using, as (context address, handle address).
/// They are reused, since cuDNN 9 leaks about 70 KiB of host memory for each handle that is used and destroyed.
fn idle() -> MutexGuard<'static, Vec<(usize, usize)>> {
    static IDLE: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());
    report::locked(&IDLE)
}

/// The loaded library.
pub struct Cudnn {
    api: Api,
}

impl Cudnn {
    /// Opens the newest cuDNN: the one that `NVIDIA_CUDNN` names, else the system's.
    pub fn find() -> Result<Self> {
        let folder = folder_from("NVIDIA_CUDNN", "libcudnn")?.unwrap_or_default();
        let library =
            Library::open("cuDNN", [9, 8, 7].map(|major| folder.join(format!("libcudnn.so.{major}"))))?;
        Ok(Self { api: Api::load(library)? })
    }

    /// The library's file.
    pub fn file(&self) -> PathBuf {
        file_of(self.api.cudnnGetVersion as _)
    }

    /// Opens the sub-libraries that convolutions need, and returns their names.
    /// From version 8 on, the main library is a stub that aborts the process if a call finds a sub-library missing.
    pub fn open_parts(&self) -> Result<Vec<String>> {
        let file = self.file();
        let major = file.extension().unwrap_or_default().to_string_lossy();
        let parts: &[&str] = match &*major {
            "8" => &["ops_infer", "cnn_infer"],
            "9" => &["graph", "ops", "cnn", "heuristic", "engines_precompiled", "engines_runtime_compiled"],
            _ => &[],
        };
        let sonames = parts.iter().map(|part| format!("libcudnn_{part}.so.{major}"));
        sonames.map(|soname| Library::open_part(&soname, &file).map(|_| soname)).collect()
    }

    /// The version, as the library itself reports it.
    pub fn version(&self) -> Version {
        // SAFETY: the call takes nothing.
        Version::from_number(unsafe { (self.api.cudnnGetVersion)() } as u32)
    }

    /// Starts cuDNN on `gpu`'s main stream.
    pub fn start(self, gpu: &Gpu) -> Result<Rc<Handle>> {
        self.open_parts()?;
        // Makes this GPU's context current.
        gpu.driver();
        let spare = idle().extract_if(.., |(context, _)| *context == gpu.context()).next();
        let mut raw: Raw = spare.map_or(null_mut(), |(_, raw)| std::ptr::with_exposed_provenance_mut(raw));
        if raw.is_null() {
            // SAFETY: `raw` is a live pointer, and `gpu`'s context is current.
            unsafe { call!(self, cudnnCreate(&raw mut raw)) }?;
        }
        let handle = Handle { version: self.version(), cudnn: self, raw, gpu: gpu.clone() };
        // SAFETY: the handle keeps the stream alive.
        unsafe { call!(handle.cudnn, cudnnSetStream(raw, gpu.stream().cast())) }?;
        Ok(Rc::new(handle))
    }

    /// Turns the `status` that the cuDNN call `function` returned into a `Result`.
    fn check(&self, function: &str, status: c_int) -> Result<()> {
        let kind = match status {
            0 => return Ok(()),
            // The numbers of cuDNN 7 and 8, then those of 9, which has sub-codes in each thousand.
            2 | 4003 | 4004 => Kind::OutOfMemory,
            3 | 6 | 9 | 2000..4000 => Kind::Unsupported,
            _ => Kind::Failed,
        };
        // SAFETY: the result is a static C string.
        let name = unsafe { text((self.api.cudnnGetErrorString)(status)) };
        Err(Error::new(kind, format!("{function} failed with {name} ({status})")))
    }
}

/// cuDNN, started on a GPU.
pub struct Handle {
    cudnn: Cudnn,
    version: Version,
    raw: Raw,
    gpu: Gpu,
}

/// A tensor's shape and strides, in NCHW order whatever its layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The length of each axis.
    pub shape: [usize; 4],
    /// The stride of each axis, in elements.
    pub strides: [usize; 4],
}

/// A convolution, with the algorithm and the precision to compute it in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The input.
    pub input: Extent,
    /// The result, and the residual if there is one.
    pub output: Extent,
    /// The kernel's height and width.
    pub kernel: [usize; 2],
    /// The padding on both sides.
    pub pads: [usize; 2],
    /// The vertical and the horizontal stride.
    pub strides: [usize; 2],
    /// The vertical and the horizontal dilation.
    pub dilations: [usize; 2],
    /// The number of channel groups.
    pub groups: usize,
    /// Whether all tensors are fp16, not fp32.
    pub half: bool,
    /// Whether it accumulates in fp16 too, which doubles a Nano's throughput.
    pub half_sums: bool,
    /// Whether the weights keep their input channels last.
    pub channels_last: bool,
    /// A position in [`ALGORITHMS`].
    pub algorithm: u8,
    /// The operations that are fused into the call, if any.
    pub fusion: Option<Fusion>,
}

/// What follows the bias in a fused call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fusion {
    /// Whether a second tensor is added.
    pub residual: bool,
    /// Whether ReLU comes last.
    pub relu: bool,
}

/// A convolution whose cuDNN descriptors are set up, ready to run.
pub struct Convolution {
    handle: Rc<Handle>,
    /// Input, weights, convolution, output, bias and activation.
    descriptors: [Descriptor; 6],
    algorithm: c_int,
    fusion: Option<Fusion>,
    workspace: usize,
}

/// A cuDNN descriptor, and the function that destroys it.
struct Descriptor(Raw, unsafe extern "C" fn(Raw) -> c_int);

impl Handle {
    /// The library's version.
    pub fn version(&self) -> Version {
        self.version
    }

    /// Makes a descriptor with `create`. Dropping it calls `destroy`.
    fn descriptor(
        &self,
        create: unsafe extern "C" fn(*mut Raw) -> c_int,
        destroy: unsafe extern "C" fn(Raw) -> c_int,
    ) -> Result<Descriptor> {
        let mut raw = null_mut();
        // SAFETY: `raw` is a live pointer.
        self.cudnn.check("creating a cuDNN descriptor", unsafe { create(&raw mut raw) })?;
        Ok(Descriptor(raw, destroy))
    }

    /// Sets up cuDNN's descriptors for `problem`. The error is `Unsupported` if cuDNN cannot compute it that way.
    pub fn describe(self: &Rc<Self>, problem: &Problem) -> Result<Convolution> {
        const HALF: c_int = 2;
        const CROSS_CORRELATION: c_int = 1;
        const PROPAGATE_NAN: c_int = 1;
        const DEFAULT_MATH: c_int = 0;
        const TENSOR_OP_MATH: c_int = 1;
        const FMA_MATH: c_int = 3;
        const ACTIVATION_RELU: c_int = 1;
        const ACTIVATION_IDENTITY: c_int = 5;
        let cudnn = &self.cudnn;
        let api = &self.cudnn.api;
        // cuDNN's number for fp32 is 0.
        let element = HALF * c_int::from(problem.half);
        let accumulator = HALF * c_int::from(problem.half_sums);
        let relu = problem.fusion.is_some_and(|fusion| fusion.relu);
        // cuDNN allows the identity activation only with algorithm 1, IMPLICIT_PRECOMP_GEMM.
        ensure!(
            problem.fusion.is_none() || relu || problem.algorithm == 1,
            Unsupported,
            "only one algorithm fuses without ReLU"
        );
        // Tensor cores for fp16. For fp32, plain FMA, or cuDNN 8 and later would round to TF32.
        let math = if problem.half {
            TENSOR_OP_MATH
        } else if self.version.0 >= 8 {
            FMA_MATH
        } else {
            DEFAULT_MATH
        };
        let activation_mode = if relu { ACTIVATION_RELU } else { ACTIVATION_IDENTITY };

        let tensor = |extent: Extent| {
            let descriptor =
                self.descriptor(api.cudnnCreateTensorDescriptor, api.cudnnDestroyTensorDescriptor)?;
            let ([n, c, h, w], [sn, sc, sh, sw]) =
                (extent.shape.map(|n| n as c_int), extent.strides.map(|n| n as c_int));
            // SAFETY: the descriptor was just made.
            unsafe {
                call!(cudnn, cudnnSetTensor4dDescriptorEx(descriptor.0, element, n, c, h, w, sn, sc, sh, sw))
            }
            .map(|()| descriptor)
        };
        let channels = problem.output.shape[1];
        let pixel_stride = if problem.channels_last { channels } else { 1 };
        let descriptors = [
            tensor(problem.input)?,
            self.descriptor(api.cudnnCreateFilterDescriptor, api.cudnnDestroyFilterDescriptor)?,
            self.descriptor(api.cudnnCreateConvolutionDescriptor, api.cudnnDestroyConvolutionDescriptor)?,
            tensor(problem.output)?,
            tensor(Extent {
                shape: [1, channels, 1, 1],
                strides: [channels, 1, pixel_stride, pixel_stride],
            })?,
            self.descriptor(api.cudnnCreateActivationDescriptor, api.cudnnDestroyActivationDescriptor)?,
        ];
        let [x, w, conv, y, _, activation] = descriptors.each_ref().map(|descriptor| descriptor.0);
        let [kernel, pads, strides, dilations] =
            [problem.kernel, problem.pads, problem.strides, problem.dilations]
                .map(|pair| pair.map(|n| n as c_int));
        let group_channels = (problem.input.shape[1] / problem.groups) as c_int;
        let algorithm = problem.algorithm.into();
        let mut workspace = 0;
        // Makes this GPU's context current.
        self.gpu.driver();
        // SAFETY: each descriptor is alive and of the kind that its place takes.
        unsafe {
            call!(
                cudnn,
                cudnnSetFilter4dDescriptor(
                    w,
                    element,
                    problem.channels_last.into(),
                    channels as c_int,
                    group_channels,
                    kernel[0],
                    kernel[1]
                )
            )?;
            call!(
                cudnn,
                cudnnSetConvolution2dDescriptor(
                    conv,
                    pads[0],
                    pads[1],
                    strides[0],
                    strides[1],
                    dilations[0],
                    dilations[1],
                    CROSS_CORRELATION,
                    accumulator
                )
            )?;
            call!(cudnn, cudnnSetConvolutionGroupCount(conv, problem.groups as c_int))?;
            call!(cudnn, cudnnSetConvolutionMathType(conv, math))?;
            call!(cudnn, cudnnSetActivationDescriptor(activation, activation_mode, PROPAGATE_NAN, 0.0))?;
            call!(
                cudnn,
                cudnnGetConvolutionForwardWorkspaceSize(
                    self.raw,
                    x,
                    w,
                    conv,
                    y,
                    algorithm,
                    &raw mut workspace
                )
            )?;
        }
        Ok(Convolution { handle: self.clone(), descriptors, algorithm, fusion: problem.fusion, workspace })
    }
}

impl Convolution {
    /// The bytes of scratch memory that the convolution needs.
    pub fn workspace(&self) -> usize {
        self.workspace
    }

    /// Queues the convolution. The addresses are of input, weights, bias, residual and output;
    /// an unused residual must still be valid. `scratch` has `size` bytes, which must be at least [`Self::workspace`].
    pub fn run(
        &self,
        [input, weights, bias, residual, output]: [Address; 5],
        scratch: Address,
        size: usize,
    ) -> Result<()> {
        let Handle { cudnn, raw, gpu, .. } = &*self.handle;
        let [x, w, conv, y, b, activation] = self.descriptors.each_ref().map(|descriptor| descriptor.0);
        // Makes this GPU's context current.
        gpu.driver();
        // SAFETY: the descriptors are alive, and the scale factors are floats for fp16 as well.
        unsafe {
            match self.fusion {
                None => call!(
                    cudnn,
                    cudnnConvolutionForward(
                        *raw,
                        &1.0,
                        x,
                        input,
                        w,
                        weights,
                        conv,
                        self.algorithm,
                        scratch,
                        size,
                        &0.0,
                        y,
                        output
                    )
                ),
                Some(fusion) => call!(
                    cudnn,
                    cudnnConvolutionBiasActivationForward(
                        *raw,
                        &1.0,
                        x,
                        input,
                        w,
                        weights,
                        conv,
                        self.algorithm,
                        scratch,
                        size,
                        &f32::from(fusion.residual),
                        y,
                        residual,
                        b,
                        bias,
                        activation,
                        y,
                        output,
                    )
                ),
            }
        }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: this is the descriptor's own destructor, called once.
        unsafe { self.1(self.0) };
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // Makes this GPU's context current.
        self.gpu.driver();
        // SAFETY: every convolution holds the handle, so none is left; and its stream is about to go.
        unsafe { (self.cudnn.api.cudnnSetStream)(self.raw, null_mut()) };
        idle().push((self.gpu.context(), self.raw.expose_provenance()));
    }
}

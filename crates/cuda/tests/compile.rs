//! The generated kernels against NVIDIA's real compilers, which need no GPU.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use engine::Precision::{self, Fp16, Fp32, Int8};
use graph::import::{Options, Source};
use graph::{Graph, Unary};
use jdeploy_cuda::Kernel;
use jdeploy_cuda::compiler::{Ceilings, Target, kernels};
use nvidia::driver::Device;
use nvidia::nvrtc::Nvrtc;
use pipeline::PipelineInterface;
use testkit::cases::{self, Set};

mod graphs;
mod recipes;

const MODELS: [&str; 5] = [
    "deeplabv3_mnv2_voc_257_nhwc.onnx",
    "road_adas_0001_nhwc.onnx",
    "sinet_softmax_320.onnx",
    "squeezenet1.1_fp16.onnx",
    "squeezenet1.1_fp32.onnx",
];

const SHARED_FILES: [&str; 20] = [
    "machine",
    "prelude",
    "upsample",
    "shared_pixels",
    "nodes",
    "shared",
    "map",
    "team",
    "long_norm",
    "line_slice",
    "conv_gemm",
    "conv_blocks",
    "patch",
    "depthwise",
    "tiles",
    "thread_tile",
    "bilinear",
    "epilogue",
    "pointwise",
    "top_k_keys",
];

/// Those that need an Orin's tensor cores.
const ORIN_FILES: [&str; 16] = [
    "conv_mma",
    "conv_patch",
    "conv_prologue",
    "conv_expansion",
    "conv_bottleneck",
    "conv_padding",
    "conv_rows",
    "conv_separable",
    "fill_copy",
    "fill_map",
    "fill_norm",
    "pointwise",
    "patch",
    "matmul_mma",
    "attention",
    "tiles",
];

fn device(sm: u32) -> Device {
    let (multiprocessors, kib, registers) = match sm {
        53 => (1, 48, 32768),
        72 => (6, 96, 65536),
        _ => (8, 163, 65536),
    };
    let (name, shared_memory) = (format!("sm_{sm}"), kib << 10);
    Device { name, sm, multiprocessors, integrated: true, memory: 4 << 30, shared_memory, registers }
}

fn graphs() -> Option<&'static [Graph]> {
    static GRAPHS: OnceLock<Option<Vec<Graph>>> = OnceLock::new();
    let load = || {
        let cases = [cases::list(Set::Operators)?, cases::list(Set::Architectures)?].concat();
        let import = |path: &Path| Source::open(path).unwrap().import(&Options::default()).unwrap().graph;
        let models = MODELS.into_iter().filter_map(testkit::model).map(|path| import(&path));
        // A 1x1 layer with few pixels and many channels is split along K.
        let deep = |filters| graphs::network(&[1, 2048, 7, 7], |b, x| graphs::pointwise(b, x, filters));
        let blocks = [graphs::linear_attention(16, true, Unary::Relu), graphs::deformable_attention()];
        let blocks = blocks.into_iter().chain([64, 128, 256].map(deep));
        Some(cases.iter().map(|case| case.load().unwrap().graph).chain(models).chain(blocks).collect())
    };
    GRAPHS.get_or_init(load).as_deref()
}

/// For each `.cu` file that the target can use, some kernels that include it, with the file's name.
fn sample(sm: u32, precision: Precision) -> Option<Vec<(String, Kernel)>> {
    let (device, mut seen, mut sample) = (device(sm), HashSet::new(), Vec::new());
    let target = Target::new(&device, precision);
    let mut all: Vec<Kernel> = graphs()?.iter().flat_map(|graph| kernels(graph, &target).unwrap()).collect();
    for (_, _, model) in recipes::all().into_iter().chain(recipes::detectors()).chain(recipes::readers()) {
        let stage = PipelineInterface::of_model("model", model).stages.remove(0);
        all.extend(pipeline::kernels(&stage).iter().map(|source| Kernel::of(source, &device)));
    }
    if sm >= 87 && precision == Fp16 {
        all.extend(kernels(&testkit::int8::network(), &Target::new(&device, Int8)).unwrap());
    }
    all.extend(Ceilings::kernels(sm, device.multiprocessors));
    fastrand::Rng::with_seed(sm.into()).shuffle(&mut all);
    let sources: Vec<String> = all.iter().map(Kernel::source).collect();

    let mut marks: Vec<(String, String)> =
        ["cuda/kernels", "tasks/src", "tasks/src/segment", "tasks/src/depth", "tasks/src/detect"]
            .into_iter()
            .flat_map(|folder| testkit::checkout("crates").join(folder).read_dir().unwrap())
            .map(|file| file.unwrap())
            .filter(|file| file.path().extension().is_some_and(|ending| ending == "cu"))
            .map(|file| {
                (file.file_name().into_string().unwrap(), std::fs::read_to_string(file.path()).unwrap())
            })
            .collect();
    // These only serve other files, and come last so that a kernel is named after its own.
    let serves = |name: &str| SHARED_FILES.contains(&name.trim_end_matches(".cu"));
    marks.sort_by_key(|(name, _)| (serves(name), name.clone()));
    let unused = match (sm, precision) {
        (..70, _) | (_, Fp32) => [
            &ORIN_FILES[..],
            &["conv_blocks", "conv_wmma", "gate_squeeze", "gate_excite", "gate_whole", "shared_pixels"],
            &["long_norm", "long_norm_sum", "long_norm_apply"],
        ]
        .concat(),
        (..80, _) => ORIN_FILES.to_vec(),
        _ => vec!["conv_tiled", "conv_wmma", "matmul_tiled", "thread_tile"],
    };
    marks.retain(|(name, _)| !unused.contains(&name.trim_end_matches(".cu")));
    if !unused.contains(&"conv_blocks") {
        marks.insert(0, ("conv_blocks.cu, split".into(), "constexpr int SPLIT_K = 2;".into()));
    }
    if !unused.contains(&"conv_mma") {
        marks.push(("INT8 accumulators".into(), "typedef int Accumulator;".into()));
        marks.push(("INT8 inputs".into(), "typedef Tensor<0, 1,".into()));
        let wide = "AXIS = 1;\nconstexpr int V = 8;\nconstexpr int VECTORISED = 1;\n";
        marks.push((
            "pool.cu, 8 channels at once".into(),
            [wide, include_str!("../kernels/pool.cu")].concat(),
        ));
    }
    for (name, mark) in marks {
        let users: Vec<usize> = (0..all.len()).filter(|&index| sources[index].contains(&mark)).collect();
        assert!(!users.is_empty(), "no model uses {name} on sm_{sm} in {precision}");
        let count = if serves(&name) {
            0
        } else if name.starts_with("conv_") {
            16
        } else {
            4
        };
        let chosen = users.into_iter().take(testkit::rounds(count, usize::MAX));
        sample.extend(
            chosen.filter(|&index| seen.insert(&sources[index])).map(|i| (name.clone(), all[i].clone())),
        );
    }
    Some(sample)
}

/// Gives each kernel of the sample to `check`, and fails the test with all that it objects to.
fn each(sm: u32, precision: Precision, check: impl Fn(&Kernel) -> Result<(), String> + Send) {
    let Some(sample) = sample(sm, precision) else { return };
    let work = move || {
        let (mut faults, mut slowest, start) = (Vec::new(), (Duration::ZERO, ""), Instant::now());
        for (index, (name, kernel)) in sample.iter().enumerate() {
            let began = Instant::now();
            if let Err(fault) = check(kernel) {
                let file = format!("{}/sm{sm}-{precision}-{index}.cu", env!("CARGO_TARGET_TMPDIR"));
                std::fs::write(&file, kernel.source()).unwrap();
                faults.push(format!("{name} ({file}): {fault}"));
            }
            slowest = slowest.max((began.elapsed(), name));
        }
        let mean = start.elapsed() / sample.len() as u32;
        println!("sm_{sm} {precision}: {} kernels, {mean:.0?} each, slowest {slowest:.0?}", sample.len());
        faults
    };
    // NVRTC recurses deeply.
    let faults = std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(32 << 20).spawn_scoped(scope, work).unwrap().join().unwrap()
    });
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn nvrtc(file: &str) -> Option<Nvrtc> {
    Some(Nvrtc::open(&testkit::tool(file, "cuda")?).unwrap())
}

fn ptx(nvrtc: &Nvrtc, kernel: &Kernel, target: &str) -> Result<String, String> {
    let image = nvrtc.compile_for(&kernel.source(), target).map_err(|error| error.message)?;
    Ok(String::from_utf8(image.expect("NVRTC knows the target")).unwrap().replace('\0', ""))
}

/// Assembles `ptx` for `sm`, and checks it against that GPU's limits.
fn fits(ptxas: &Path, ptx: &str, kernel: &Kernel, sm: u32) -> Result<(), String> {
    let retarget = |line: &str| match line.split(' ').next() {
        // A hint about which bytes of a load are needed, which the assembler is too old for.
        _ if line.contains("used_bytes_mask") => String::new(),
        Some(".target") => format!(".target sm_{sm}\n"),
        // The assembler is older than NVRTC 13, since no newer one knows the Nano.
        Some(".version") if sm >= 80 => ".version 7.4\n".into(),
        _ => format!("{line}\n"),
    };
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("k.ptx"), ptx.lines().map(retarget).collect::<String>()).unwrap();
    let assemble = |options: &[&str]| {
        let arguments = [&format!("-arch=sm_{sm}"), "-v", "k.ptx", "-o", "k.cubin"];
        let output =
            Command::new(ptxas).current_dir(folder.path()).args(arguments).args(options).output().unwrap();
        let report = String::from_utf8_lossy(&output.stderr).into_owned();
        let figure =
            |unit: &str| -> Option<usize> { report.split_once(unit)?.0.rsplit(' ').next()?.parse().ok() };
        let (Some(registers), Some(stack)) = (figure(" registers"), figure(" bytes stack frame")) else {
            return Err(report);
        };
        let (device, shared) = (device(sm), figure(" bytes smem").unwrap_or(0) + kernel.grid.shared as usize);
        let good = registers.next_multiple_of(8) * kernel.grid.threads as usize <= device.registers
            && shared <= device.shared_memory;
        // One that is compiled for many blocks at once may spill, and is then outrun in tuning. But no array may.
        let is_capped = kernel.source().contains("int RESIDENT_BLOCKS = ");
        let spilled = match figure(" bytes spill stores") {
            // With no local array in the PTX, the whole frame holds spills and the gaps that align them.
            Some(_) if is_capped && !ptx.contains(".local") => stack,
            Some(bytes) if is_capped => bytes.next_multiple_of(8),
            _ => 0,
        };
        let stack = stack.saturating_sub(spilled);
        if output.status.success() && good { Ok((stack, report)) } else { Err(report) }
    };
    // The slow path of sine and cosine, for huge angles, has a small array of its own.
    let allowed = if ["sinf(", "cosf("].iter().any(|call| kernel.source().contains(call)) { 64 } else { 0 };
    let (stack, report) = assemble(&[])?;
    // The assembler may choose to spill so that more blocks fit. Only a stack that is needed is a fault.
    if stack <= allowed || assemble(&["--minnctapersm=1"])?.0 <= allowed { Ok(()) } else { Err(report) }
}

fn from_orin_on(sm: u32, precision: Precision) {
    let Some(nvrtc) = nvrtc("nvrtc-13/libnvrtc.so.13") else { return };
    each(sm, precision, |kernel| {
        let image = nvrtc.compile(&kernel.source(), sm).map_err(|error| error.message)?;
        image.starts_with(b"\x7fELF").then_some(()).ok_or("it is not machine code".into())
    });
}

/// The x86-64 build of NVRTC 10.2 knows no Jetson, so its PTX is retargeted.
fn before_orin(sm: u32, precision: Precision) {
    let Some(nvrtc) = nvrtc("nvrtc-10.2/libnvrtc.so.10.2") else { return };
    // It finds its other half only on the loader's path, which is read when a process starts.
    let folder = nvrtc.file().parent().unwrap().to_owned();
    if std::env::var_os("LD_LIBRARY_PATH").is_none_or(|path| path != folder) {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
        let output = testkit::run(child.env("LD_LIBRARY_PATH", folder));
        assert!(output.contains(" 1 passed"), "{output}");
        return print!("{output}");
    }
    let Some(ptxas) = testkit::tool("ptxas/ptxas", "cuda") else { return };
    let nearest = if sm < 70 { "compute_60" } else { "compute_70" };
    each(sm, precision, |kernel| fits(&ptxas, &ptx(&nvrtc, kernel, nearest)?, kernel, sm));
}

#[test]
fn nvrtc_13_makes_machine_code_for_orin_in_fp16() {
    from_orin_on(87, Fp16);
}

/// Tuning offers many kernels for each convolution, so a seeded sample of those is compiled, and every other one.
#[test]
#[ignore = "it needs the exports of tests/python/sweep.py"]
fn the_sweep_compiles_for_orin() {
    let Some(nvrtc) = nvrtc("nvrtc-13/libnvrtc.so.13") else { return };
    let target = Target::new(&device(87), Fp16);
    let work = move || {
        let mut seen = HashSet::new();
        for case in cases::swept() {
            let mut all = kernels(&case.load().unwrap().graph, &target).unwrap();
            fastrand::Rng::with_seed(0).shuffle(&mut all);
            let (tuned, others): (Vec<_>, Vec<_>) =
                all.iter().map(Kernel::source).partition(|source| source.contains("int KH = "));
            let chosen: Vec<String> =
                tuned.into_iter().take(testkit::rounds(8, usize::MAX)).chain(others).collect();
            for source in chosen.iter().filter(|source| seen.insert(report::sha256(source.as_bytes()))) {
                nvrtc.compile(source, 87).unwrap_or_else(|error| panic!("{}: {error}", case.name));
            }
            println!("{}: {} of {} kernels", case.name, chosen.len(), all.len());
        }
    };
    // NVRTC recurses deeply.
    std::thread::Builder::new().stack_size(32 << 20).spawn(work).unwrap().join().unwrap();
}

#[test]
fn nvrtc_13_makes_machine_code_for_thor() {
    from_orin_on(110, Fp16);
}

#[test]
fn nvrtc_13_makes_machine_code_for_orin_in_fp32() {
    from_orin_on(87, Fp32);
}

#[test]
fn orin_kernels_stay_in_registers_and_move_16_bytes_at_once() {
    let Some(nvrtc) = nvrtc("nvrtc-13/libnvrtc.so.13") else { return };
    let Some(ptxas) = testkit::tool("ptxas/ptxas", "cuda") else { return };
    let checked = AtomicUsize::new(0);
    each(87, Fp16, |kernel| {
        let (ptx, source) = (ptx(&nvrtc, kernel, "compute_87")?, kernel.source());
        let has = |marks: &[&str]| marks.iter().all(|mark| source.contains(mark));
        let windows =
            has(&["Tensor<0, 2, 8,", "int V = 8;", "int AXIS = 1;", "int VECTORISED = 1;", "int KH = "]);
        let tiles = has(&["int STAGES = ", "int CHUNK = 8;"]);
        let narrow_copy = |line: &str| line.contains(".shared.global") && !line.contains(", 16, ");
        checked.fetch_or(usize::from(windows) | usize::from(tiles) << 1, Ordering::Relaxed);
        if windows && !ptx.contains("ld.global.nc.v4") || tiles && ptx.lines().any(narrow_copy) {
            return Err("it moves less than 16 bytes at once".into());
        }
        fits(&ptxas, &ptx, kernel, 87)
    });
    assert!(graphs().is_none() || checked.into_inner() == 3, "the sample has both kinds of wide kernel");
}

#[test]
fn nvrtc_10_kernels_fit_a_nano_in_fp16() {
    before_orin(53, Fp16);
}

#[test]
fn nvrtc_10_kernels_fit_a_nano_in_fp32() {
    before_orin(53, Fp32);
}

#[test]
fn nvrtc_10_kernels_fit_a_xavier() {
    before_orin(72, Fp16);
}

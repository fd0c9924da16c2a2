//! Seeded mutation of ONNX and `.npy` files: each is read or refused, with no panic, hang or
//! memory blow-up. Set `JDEPLOY_FUZZ_SEED` to start at the seed that a failure names.

use std::fs;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use fastrand::Rng;
use jdeploy_graph::export::{self, Format};
use jdeploy_graph::import::{Options, Source};
use jdeploy_graph::{Element, Tensor, npy, proto, reference};
use prost::Message;
use testkit::cases::{self, Set};

const INTEGERS: [i64; 16] =
    [0, 1, -1, 2, -2, 3, 4, 5, 7, 255, 32_767, 1 << 20, 1 << 30, 1 << 32, i64::MAX, i64::MIN];
const FLOATS: [f32; 9] = [0.0, -1.0, 0.5, 3.0, 1e-30, 1e5, f32::MAX, f32::INFINITY, f32::NAN];
const MEMORY_LIMIT_KIB: u64 = 500 << 10;

/// Calls `attempt` with one seed after another for `seconds`. It says whether its file was read.
fn fuzz(seconds: usize, attempt: impl Fn(&mut Rng) -> bool + Send + 'static) {
    let first = std::env::var("JDEPLOY_FUZZ_SEED").map_or(0, |seed| seed.parse().unwrap());
    let (sender, results) = sync_channel(64);
    std::thread::spawn(move || {
        (first..).try_for_each(|seed| sender.send(attempt(&mut Rng::with_seed(seed))))
    });
    let (start, mut counts) = (Instant::now(), [0_u64; 2]);
    for seed in first.. {
        match results.recv_timeout(Duration::from_secs(20)) {
            Ok(read) => counts[usize::from(read)] += 1,
            Err(RecvTimeoutError::Timeout) => panic!("seed {seed} hangs"),
            Err(RecvTimeoutError::Disconnected) => panic!("seed {seed} panics"),
        }
        if seed % 64 == 0 {
            assert!(
                peak_memory_kib().is_none_or(|peak| peak < MEMORY_LIMIT_KIB),
                "memory blew up near seed {seed}"
            );
            if seed - first > 1000 && start.elapsed().as_secs() >= seconds as u64 {
                break;
            }
        }
    }
    let [refused, read] = counts;
    println!("{read} files read, {refused} refused");
    assert!(read * 50 > refused && refused * 50 > read, "the mutations are one-sided: {counts:?}");
}

/// `None` on systems other than Linux.
fn peak_memory_kib() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap())
}

fn any<'a, T>(rng: &mut Rng, items: &'a mut [T]) -> Option<&'a mut T> {
    items.get_mut(rng.usize(..items.len().max(1)))
}

/// Changes, inserts or removes one element.
fn change<T: Clone>(rng: &mut Rng, list: &mut Vec<T>, choices: &[T]) -> Option<()> {
    let (at, value) = (rng.usize(..=list.len()), rng.choice(choices)?.clone());
    match rng.u8(..6) {
        0 => list.insert(at, value),
        1 if at < list.len() => drop(list.remove(at)),
        _ => *any(rng, list)? = value,
    }
    Some(())
}

fn mutate_bytes(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let at = rng.usize(..=bytes.len());
    match rng.u8(..8) {
        0 => bytes.truncate(at),
        1 => drop(bytes.splice(at..at, INTEGERS[rng.usize(..INTEGERS.len())].to_string().bytes())),
        _ => {
            let choices = [rng.u8(..), 0, 1, 0x7f, 0xff, b'0', b',', b'\''];
            change(rng, bytes, &choices);
        }
    }
}

fn mutate_tensor(rng: &mut Rng, tensor: &mut proto::Tensor) -> Option<()> {
    let raw = tensor.raw_data.take().unwrap_or_default();
    let unpacked = match tensor.data_type {
        1 => {
            tensor.float_data.extend(raw.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)));
            change(rng, &mut tensor.float_data, &FLOATS);
            tensor.float_data.len()
        }
        7 => {
            tensor.int64_data.extend(raw.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes)));
            change(rng, &mut tensor.int64_data, &INTEGERS);
            tensor.int64_data.len()
        }
        _ => {
            (tensor.raw_data, tensor.data_type) = (Some(raw), rng.i32(0..12));
            return Some(());
        }
    };
    match rng.u8(..8) {
        0 => change(rng, &mut tensor.dims, &INTEGERS)?,
        1 => (tensor.dims, tensor.float_data, tensor.int64_data) = (vec![0], vec![], vec![]),
        _ if tensor.dims.len() < 2 => tensor.dims = vec![unpacked as i64],
        _ => rng.shuffle(&mut tensor.dims),
    }
    Some(())
}

/// A change that keeps the file well-formed, so that it reaches the operators' own checks.
fn mutate_model(rng: &mut Rng, model: &mut proto::Model, donor: &proto::Node) -> Option<()> {
    let graph = model.graph.as_mut()?;
    let mut names = vec![String::new()];
    names.extend(graph.node.iter().flat_map(|node| node.input.iter().chain(&node.output)).cloned());
    let (node, integer) = (any(rng, &mut graph.node)?, *rng.choice(&INTEGERS)?);
    match rng.u8(..14) {
        0..=2 => {
            let attribute = any(rng, &mut node.attribute)?;
            (attribute.i, attribute.f) = (Some(integer), rng.choice(FLOATS));
            change(rng, &mut attribute.ints, &INTEGERS)?;
        }
        3 => change(rng, &mut node.attribute, &donor.attribute)?,
        4 => node.op_type.clone_from(&donor.op_type),
        5 => change(rng, &mut node.input, &names)?,
        6 => change(rng, &mut node.output, &names)?,
        7..=9 => {
            let tensor = any(rng, &mut graph.initializer)?;
            mutate_tensor(rng, tensor)?;
        }
        10 => any(rng, &mut model.opset_import)?.version = rng.i64(6..25),
        11 => {
            // An input becomes a constant, which may have no elements.
            let name = graph.input.pop()?.name;
            let dims: Vec<i64> = (0..rng.u8(..5)).map(|_| rng.i64(0..4)).collect();
            let (data_type, size) = *rng.choice(&[(1, 4), (7, 8)])?;
            let raw_data = Some(vec![0; size * dims.iter().product::<i64>() as usize].into());
            graph.initializer.push(proto::Tensor { name, dims, data_type, raw_data, ..Default::default() });
        }
        _ => {
            let shape = any(rng, &mut graph.input)?.r#type.as_mut()?.tensor_type.as_mut()?.shape.as_mut()?;
            change(rng, &mut shape.dim, &[proto::Dimension { dim_value: Some(integer), dim_param: None }])?;
        }
    }
    Some(())
}

/// Imports a file and, if the graph is small, takes it through everything that follows.
fn import_and_run(bytes: Vec<u8>) -> bool {
    let options = Options { size: Some([5, 4]), budget: 2_000_000, ..Options::default() };
    let Ok(imported) = Source::parse(bytes).and_then(|source| source.import(&options)) else { return false };
    let graph = imported.graph;
    let steps = graph.nodes().iter().map(|node| {
        let inputs: Vec<_> = node.inputs.iter().map(|&id| graph.shape(id)).collect();
        node.op.work(&inputs, graph.shape(node.output())) as f64
    });
    if steps.chain(graph.inputs().iter().map(|port| port.elements() as f64)).sum::<f64>() < 1e5 {
        let ones =
            graph.inputs().iter().map(|port| Tensor::new(port.shape.clone(), vec![1.0; port.elements()]));
        reference::run(&graph, &ones.collect::<Vec<_>>()).unwrap();
        for version in [(7, 1), (8, 0), (11, 0)] {
            if let Err(error) = export::for_tensorrt(&graph, version, true) {
                assert_eq!(error.kind, report::Kind::Unsupported, "{error}");
            }
        }
        let stored = Source::parse(export::write(&graph, Format::STORED).bytes).unwrap();
        stored.import(&Options::default()).unwrap();
    }
    true
}

#[test]
fn mutated_models_are_read_or_refused() {
    let Some(all) = cases::list(Set::Conformance) else { return };
    let models = all.iter().filter(|case| !case.is_light()).map(|case| fs::read(case.model()).unwrap());
    let models: Vec<proto::Model> = models
        .filter(|bytes| import_and_run(bytes.clone()))
        .map(|bytes| proto::Model::decode(&bytes[..]).unwrap())
        .collect();
    fuzz(testkit::rounds(4, 300), move |rng| {
        let mut model = rng.choice(&models).unwrap().clone();
        for _ in 0..rng.u8(1..5) {
            let donors = &rng.choice(&models).unwrap().graph.as_ref().unwrap().node;
            let donor = rng.choice(donors).unwrap();
            mutate_model(rng, &mut model, donor);
        }
        let mut bytes = model.encode_to_vec();
        if rng.u8(..5) == 0 {
            mutate_bytes(rng, &mut bytes);
        }
        import_and_run(bytes)
    });
}

#[test]
fn mutated_arrays_are_read_or_refused() {
    fuzz(testkit::rounds(1, 300), |rng| {
        let shape: Vec<usize> = (0..rng.u8(..4)).map(|_| rng.usize(..9)).collect();
        let tensor = Tensor::new(shape.clone(), vec![1.0; shape.iter().product()]);
        let element =
            rng.choice([Element::Float32, Element::Float16, Element::Uint8, Element::Int64]).unwrap();
        let mut bytes = npy::encode(&tensor, element);
        if rng.bool() {
            let at = bytes.windows(5).position(|word| word == b"False").unwrap();
            bytes[at..at + 5].copy_from_slice(b"True ");
        }
        (0..rng.u8(1..3)).for_each(|_| mutate_bytes(rng, &mut bytes));
        npy::decode(&bytes).is_ok()
    });
}

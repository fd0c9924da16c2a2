//! The kernels that a caller has attached before and after a network, and their memory.

use engine::accelerator::{Buffers, KernelSource};
use nvidia::driver::{Address, Arguments, Buffer, Function, Gpu, Mapped};
use report::{Result, ensure};

use crate::Transfer;
use crate::kernel::{Compiler, Kernel};
use crate::staging::Staging;

struct Memory {
    /// The bytes of the source, the result, the two tables and the scratch memory.
    capacities: [usize; 5],
    source: Staging,
    result: Staging,
    tables: [Buffer; 2],
    scratch: Buffer,
    /// The next source and the input that is made of it, once one has been sent ahead.
    ahead: Option<(Staging, Buffer)>,
}

pub(crate) struct Attached {
    gpu: Gpu,
    before: Function,
    after: Vec<Function>,
    transfer: Transfer,
    memory: Option<Memory>,
    /// Set by a kernel after the network to leave the decoding to the host.
    fault: Mapped,
}

fn arguments(addresses: impl IntoIterator<Item = Address>) -> Arguments {
    let mut addresses = addresses.into_iter();
    std::array::from_fn(|_| addresses.next().unwrap_or(0))
}

fn needs(Buffers { source, before, after }: &Buffers) -> [usize; 5] {
    [*source, after.result, 4 * before.len(), 4 * after.table.len(), after.scratch]
}

impl Attached {
    pub fn new(
        gpu: &Gpu,
        before: &KernelSource,
        after: &[KernelSource],
        compiler: &mut Compiler,
        transfer: Transfer,
    ) -> Result<Self> {
        let before = Kernel::attached(before, gpu.device());
        let after: Vec<Kernel> = after.iter().map(|source| Kernel::attached(source, gpu.device())).collect();
        compiler.compile(after.iter().chain([&before]))?;
        Ok(Self {
            gpu: gpu.clone(),
            before: compiler.function(&before, true)?,
            after: after.iter().map(|kernel| compiler.function(kernel, true)).collect::<Result<_>>()?,
            transfer,
            memory: None,
            fault: gpu.map(4, "a status flag")?,
        })
    }

    /// Whether configuring `buffers` leaves every address as it is.
    pub fn has_room_for(&self, buffers: &Buffers) -> bool {
        let fits =
            |memory: &Memory| needs(buffers).iter().zip(&memory.capacities).all(|(need, has)| need <= has);
        self.memory.as_ref().is_some_and(fits)
    }

    pub fn configure(&mut self, buffers: &Buffers) -> Result<()> {
        if !self.has_room_for(buffers) {
            // No buffer shrinks, so that a folder of mixed sizes does not allocate again and again.
            let earlier = self.memory.take().map_or([0; 5], |memory| memory.capacities);
            let capacities: [usize; 5] =
                std::array::from_fn(|index| needs(buffers)[index].max(earlier[index]));
            let table = |len| self.gpu.allocate(len, "the resize tables");
            let scratch = self.gpu.allocate(capacities[4], "the decoder's scratch memory")?;
            self.gpu.fill(scratch.address(), 0, capacities[4])?;
            self.memory = Some(Memory {
                scratch,
                ahead: None,
                capacities,
                source: Staging::new(&self.gpu, self.transfer, capacities[0], "the picture")?,
                result: Staging::for_result(&self.gpu, self.transfer, capacities[1])?,
                tables: [table(capacities[2])?, table(capacities[3])?],
            });
        }
        for (buffer, table) in self.memory().tables.iter().zip([&buffers.before, &buffers.after.table]) {
            let bytes: Vec<u8> = table.iter().flat_map(|entry| entry.to_le_bytes()).collect();
            self.gpu.upload(buffer.address(), &bytes)?;
        }
        // A source that is sent ahead reads the first table from another stream.
        self.gpu.wait()
    }

    fn memory(&self) -> &Memory {
        self.memory.as_ref().expect("`configure` comes first")
    }

    fn memory_mut(&mut self) -> &mut Memory {
        self.memory.as_mut().expect("`configure` comes first")
    }

    pub fn send(&mut self, offset: usize, part: &[u8]) -> Result<()> {
        let memory = self.memory_mut();
        assert!(offset + part.len() <= memory.capacities[0], "the source is larger than was configured");
        memory.source.send(offset, part)
    }

    /// Makes an input of `len` bytes from `source`, in memory of its own.
    pub fn send_ahead(&mut self, source: &[u8], len: usize) -> Result<()> {
        let Self { gpu, before, transfer, memory, .. } = self;
        let Memory { capacities, tables, ahead, .. } = memory.as_mut().expect("`configure` comes first");
        assert!(source.len() <= capacities[0], "the source is larger than was configured");
        let (staging, input) = match ahead {
            Some(ahead) => ahead,
            None => {
                let what = "the next frame";
                ahead.insert((Staging::new(gpu, *transfer, capacities[0], what)?, gpu.allocate(len, what)?))
            }
        };
        gpu.meanwhile(|| {
            staging.send(0, source)?;
            before.launch(&arguments([staging.address(), tables[0].address(), input.address()]))
        })
    }

    /// Copies that input to the network's. It waits, since the next one may be sent at once.
    pub fn take_ahead(&self, input: Address) -> Result<()> {
        let (_, ahead) = self.memory().ahead.as_ref().expect("`send_ahead` comes first");
        self.gpu.copy(ahead, input).and_then(|()| self.gpu.wait())
    }

    /// Queues the kernel that fills the network's `input`.
    pub fn enqueue_before(&self, input: Address) -> Result<()> {
        let Memory { source, tables, .. } = self.memory();
        self.before.launch(&arguments([source.address(), tables[0].address(), input]))
    }

    /// Queues the kernels that read the network's `outputs`.
    pub fn enqueue_after(&self, outputs: impl Iterator<Item = Address>) -> Result<()> {
        let Memory { result, tables, scratch, .. } = self.memory();
        let own = [tables[1].address(), result.address(), self.fault.address(), scratch.address()];
        let arguments = arguments(own.into_iter().chain(outputs));
        self.after.iter().try_for_each(|kernel| kernel.launch(&arguments))
    }

    pub fn receive(&mut self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let memory = self.memory_mut();
        let fits = offset.checked_add(bytes.len()).is_some_and(|end| end <= memory.capacities[1]);
        ensure!(fits, Failed, "the GPU gave an answer that is larger than its buffer");
        memory.result.receive(offset, bytes)
    }

    pub fn take_fault(&mut self) -> Result<bool> {
        self.fault.with(|flag| std::mem::take(&mut flag[0]) != 0)
    }
}

//! The few CUDA driver calls that the self-test makes. Drivers from CUDA 11.8 to 13 have them all.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, anyhow, bail};
use libloading::Library;

const LIBRARY: &str = "libcuda.so.1";
const STREAM_NON_BLOCKING: c_uint = 1;
const CAPTURE_MODE_GLOBAL: c_uint = 0;

/// The `CUresult`s that say that the node is not set up, and the fix for each.
const FIXES: [(c_int, &str); 6] = [
    (2, "the device's memory is full; pick another with CUDA_VISIBLE_DEVICES"),
    (34, "libcuda.so.1 is the toolkit's stub; take `stubs` out of LD_LIBRARY_PATH"),
    (46, "another process has the device to itself; pick another with CUDA_VISIBLE_DEVICES"),
    (100, "there is no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"),
    (221, "libnvidia-ptxjitcompiler.so.1 is missing; install it with the driver"),
    (803, "the library and the kernel module differ in version; reboot, or reinstall the driver"),
];

type Pointer = *mut c_void;

/// A `CUfunction`.
#[derive(Clone, Copy)]
pub struct Function(Pointer);

/// A `CUgraphExec`.
#[derive(Clone, Copy)]
pub struct Graph(Pointer);

/// A `CUdeviceptr`.
pub type Address = u64;

/// Which call launches a kernel.
#[derive(Clone, Copy)]
pub enum Entry {
    Plain,
    Extended,
}

/// A `CUlaunchConfig`.
#[repr(C)]
struct LaunchConfig {
    grid: [c_uint; 3],
    block: [c_uint; 3],
    shared_bytes: c_uint,
    stream: Pointer,
    attributes: Pointer,
    attribute_count: c_uint,
}

/// Calls a driver function whose signature is given with its arguments.
macro_rules! call {
    ($driver:expr, $name:ident($($value:expr => $type:ty),*)) => {{
        // SAFETY: each use gives the signature in `cuda.h`, with handles that the driver made and
        // host pointers that are valid for the sizes passed. The driver checks device addresses.
        let status = unsafe {
            type Signature = unsafe extern "C" fn($($type),*) -> c_int;
            let function = $driver.library.get::<Signature>(stringify!($name));
            function.map(|function| function($($value),*))
        };
        check(stringify!($name), status.ok())
    }};
}

fn check(call: &str, status: Option<c_int>) -> Result<()> {
    let status = status
        .with_context(|| format!("the driver has no {call}; use one for CUDA 11.8 or later"))?;
    match FIXES.iter().find(|(known, _)| *known == status) {
        _ if status == 0 => Ok(()),
        Some((_, fix)) => bail!("{fix} ({call} returned {status})"),
        None => bail!("{call} returned {status}; look that up under CUresult in NVIDIA's manual"),
    }
}

/// The loaded driver, and the one stream that all work goes to.
pub struct Driver {
    library: Library,
    stream: Pointer,
}

impl Driver {
    /// The threads of each launch: one block of one warp.
    pub const THREADS: c_uint = 32;

    pub fn load() -> Result<Self> {
        // SAFETY: this process exists to run the driver's code, its initializers included.
        let library = unsafe { Library::new(LIBRARY) }.map_err(|error| {
            let cause = anyhow!(error).root_cause().to_string();
            anyhow!("cannot load it; install NVIDIA's driver, or set LD_LIBRARY_PATH ({cause})")
        })?;
        Ok(Self { library, stream: null_mut() })
    }

    /// The newest CUDA that the driver runs, such as `13.0`.
    pub fn version(&self) -> Result<String> {
        let mut version = 0;
        call!(self, cuDriverGetVersion(&raw mut version => *mut c_int))?;
        Ok(format!("{}.{}", version / 1000, version % 1000 / 10))
    }

    /// Makes the first device current, and returns its name.
    pub fn open_device(&mut self) -> Result<String> {
        let (mut device, mut name, mut context) = (0, [0_u8; 256], null_mut());
        call!(self, cuInit(0 => c_uint))?;
        call!(self, cuDeviceGet(&raw mut device => *mut c_int, 0 => c_int))?;
        call!(self, cuDeviceGetName(name.as_mut_ptr() => *mut u8, 255 => c_int, device => c_int))?;
        call!(self, cuDevicePrimaryCtxRetain(&raw mut context => *mut Pointer, device => c_int))?;
        call!(self, cuCtxSetCurrent(context => Pointer))?;
        call!(self, cuStreamCreate(
            &raw mut self.stream => *mut Pointer, STREAM_NON_BLOCKING => c_uint
        ))?;
        Ok(CStr::from_bytes_until_nul(&name)?.to_string_lossy().into_owned())
    }

    pub fn load_kernels(&self, ptx: &str, symbols: &[&str]) -> Result<Vec<Function>> {
        let (ptx, mut module) = (CString::new(ptx)?, null_mut());
        call!(self, cuModuleLoadData(
            &raw mut module => *mut Pointer, ptx.as_ptr() => *const c_char
        ))?;
        let find = |symbol: &&str| {
            let (symbol, mut function) = (CString::new(*symbol)?, null_mut());
            call!(self, cuModuleGetFunction(
                &raw mut function => *mut Pointer,
                module => Pointer, symbol.as_ptr() => *const c_char
            ))?;
            Ok(Function(function))
        };
        symbols.iter().map(find).collect()
    }

    pub fn allocate(&self, size: usize) -> Result<Address> {
        let mut address = 0;
        call!(self, cuMemAlloc_v2(&raw mut address => *mut Address, size => usize))?;
        Ok(address)
    }

    pub fn upload(&self, to: Address, from: &[u8]) -> Result<()> {
        call!(self, cuMemcpyHtoDAsync_v2(
            to => Address, from.as_ptr() => *const u8, from.len() => usize, self.stream => Pointer
        ))?;
        self.synchronize()
    }

    pub fn copy(&self, to: Address, from: Address, size: usize) -> Result<()> {
        call!(self, cuMemcpyDtoDAsync_v2(
            to => Address, from => Address, size => usize, self.stream => Pointer
        ))
    }

    pub fn download(&self, to: &mut [u8], from: Address) -> Result<()> {
        self.synchronize()?;
        call!(self, cuMemcpyDtoH_v2(to.as_mut_ptr() => *mut u8, from => Address, to.len() => usize))
    }

    /// Launches a kernel that takes two 64-bit arguments.
    pub fn launch(&self, entry: Entry, function: Function, arguments: [u64; 2]) -> Result<()> {
        let pointers = arguments.each_ref().map(std::ptr::from_ref);
        let (params, extra) = (pointers.as_ptr(), null());
        let config = LaunchConfig {
            grid: [1; 3],
            block: [Self::THREADS, 1, 1],
            shared_bytes: 0,
            stream: self.stream,
            attributes: null_mut(),
            attribute_count: 0,
        };
        match entry {
            Entry::Plain => call!(self, cuLaunchKernel(
                function.0 => Pointer,
                1 => c_uint, 1 => c_uint, 1 => c_uint,
                Self::THREADS => c_uint, 1 => c_uint, 1 => c_uint,
                0 => c_uint, self.stream => Pointer,
                params => *const *const u64, extra => *const Pointer
            )),
            Entry::Extended => call!(self, cuLaunchKernelEx(
                &raw const config => *const LaunchConfig, function.0 => Pointer,
                params => *const *const u64, extra => *const Pointer
            )),
        }
    }

    /// Makes a graph of what `work` launches.
    pub fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let (mut graph, mut executable) = (null_mut(), null_mut());
        call!(self, cuStreamBeginCapture_v2(
            self.stream => Pointer, CAPTURE_MODE_GLOBAL => c_uint
        ))?;
        let captured = work();
        let ended =
            call!(self, cuStreamEndCapture(self.stream => Pointer, &raw mut graph => *mut Pointer));
        captured.and(ended)?;
        call!(self, cuGraphInstantiateWithFlags(
            &raw mut executable => *mut Pointer, graph => Pointer, 0 => u64
        ))?;
        call!(self, cuGraphDestroy(graph => Pointer))?;
        Ok(Graph(executable))
    }

    pub fn replay(&self, graph: Graph) -> Result<()> {
        call!(self, cuGraphLaunch(graph.0 => Pointer, self.stream => Pointer))
    }

    pub fn synchronize(&self) -> Result<()> {
        call!(self, cuStreamSynchronize(self.stream => Pointer))
    }
}

//! Reads a running process's memory, without stopping it.

use warpwatch_ebpf::python::Memory;

/// A process's memory, through one of its live threads.
///
/// This uses `process_vm_readv` and not `/proc/PID/mem`, which would follow a corrupt pointer into
/// a mapping of the GPU's registers.
#[derive(Clone, Copy)]
pub struct ProcessMemory(pub u32);

impl ProcessMemory {
    /// Reads up to the first page that cannot be read, and returns the number of bytes.
    pub fn read_some(self, address: u64, into: &mut [u8]) -> usize {
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: into.len() };
        // SAFETY: the kernel writes only to `into`, and checks the other address.
        let read = unsafe {
            libc::process_vm_readv(
                self.0.cast_signed(),
                &raw const local,
                1,
                &raw const remote,
                1,
                0,
            )
        };
        usize::try_from(read).unwrap_or(0)
    }
}

impl Memory for ProcessMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.read_some(address, into) == into.len()
    }
}

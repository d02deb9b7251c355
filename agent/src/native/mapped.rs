//! Maps a target's file without letting the target crash the agent.
//!
//! Reading a mapping past the end of its file raises `SIGBUS`, and a job can truncate its own
//! libraries at any time. The handler puts a page of zeros there, so the read goes on and the
//! parser sees a corrupt file.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::sync::Once;

use memmap2::Mmap;
use warpwatch_ebpf::PAGE_BYTES;

extern "C" fn on_bus_error(_: c_int, details: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes valid details. `mmap` and `signal` are plain system calls, and the
    // page that is replaced could not be read anyway.
    unsafe {
        let page = (*details).si_addr().map_addr(|address| address & !(PAGE_BYTES - 1));
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        if (*details).si_code != libc::BUS_ADRERR
            || libc::mmap(page, PAGE_BYTES, libc::PROT_READ, flags, -1, 0) != page
        {
            libc::signal(libc::SIGBUS, libc::SIG_DFL);
        }
    }
}

pub fn map(file: &File) -> std::io::Result<Mmap> {
    static HANDLER: Once = Once::new();
    // SAFETY: zeros are a valid `sigaction`, and the handler has the form that `SA_SIGINFO` asks for.
    HANDLER.call_once(|| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &raw const action, std::ptr::null_mut());
    });
    // SAFETY: the file may change under the mapping. Its readers take it as untrusted bytes, check
    // every offset that they read from it, and so can get a wrong answer but not a bad pointer.
    unsafe { Mmap::map(file) }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    #[test]
    fn a_file_that_is_truncated_while_mapped_reads_as_zeros() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[7; 10_000]).unwrap();
        let mapped = super::map(&file).unwrap();
        assert_eq!(mapped[9000], 7);
        file.set_len(0).unwrap();
        assert_eq!(std::hint::black_box(&mapped)[9000], 0);
    }
}

//! Every way in which a stack or a name can be lost has a name and a counter.

use std::cell::Cell;

use warpwatch_ebpf::state::Loss;

macro_rules! failures {
    ($($variant:ident $name:literal $meaning:literal,)*) => {
        /// A reason why something was lost or could not be named.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Failure {
            $(#[doc = $meaning] $variant,)*
        }

        impl Failure {
            /// Every reason.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name used in metrics and stored health.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// What it means, as a sentence.
            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }
        }
    };
}

failures! {
    SampleLost "sample_lost" "The agent fell behind, and a sample was dropped.",
    NoticeLost "notice_lost" "The agent fell behind, and heard late of a process starting or ending.",
    TooManyTasks "too_many_tasks" "There were more processes or threads than the probes' maps hold.",
    ProcessGone "process_gone" "A process ended before its sample could be named.",
    LibraryUnreadable "library_unreadable" "A mapped file could not be opened.",
    LibraryCorrupt "library_corrupt" "A mapped file is not a valid 64-bit ELF file.",
    StackUnreadable "stack_unreadable" "Part of a native stack was paged out, or was not copied.",
    StackTooDeep "stack_too_deep" "A native stack was larger than the 64 KiB that is copied.",
    UnmappedAddress "unmapped_address" "An address lay in no code that is still mapped.",
    NoUnwindEntry "no_unwind_entry" "Code had no unwind entry, and no caller was found by scanning.",
    BadUnwindEntry "bad_unwind_entry" "An unwind entry led nowhere, and no caller was found by scanning.",
    UnwindGap "unwind_gap" "A caller was found by scanning, and the stack shows a gap there.",
    NoSymbol "no_symbol" "A stack has a native function that is shown by its offset.",
    NoLinuxSymbol "no_linux_symbol" "A stack has a Linux function whose name is hidden or unknown.",
    PythonUnsupported "python_unsupported" "A sample is of a Python version whose frames cannot be read.",
    PythonNotReady "python_not_ready" "A sample was taken before the agent had found the interpreter.",
    PythonUnreadable "python_unreadable" "A thread's Python frames could not be read to their end.",
    PythonTooDeep "python_too_deep" "A stack had more than 1,024 Python frames.",
    PythonCodeUnreadable "python_code_unreadable" "A Python function's name could not be read.",
    ProbeRefused "probe_refused" "A probe could not be placed on a CUDA library.",
    KernelNameLost "kernel_name_lost" "A kernel's name could not be read or delivered.",
    KernelUnnamed "kernel_unnamed" "A launch was of a kernel for whose name there is no evidence.",
    CallWithoutStack "call_without_stack" "A kernel or operation was counted, but no stack has been taken of it.",
    GraphUnknown "graph_unknown" "A replay was of a graph whose capture was not seen whole.",
    CapturedCallLost "captured_call_lost" "The agent fell behind, and a call during a graph capture counts as run.",
}

impl Failure {
    /// Whether something is missing from the profile. Otherwise it is there, but less exact.
    pub fn loses_data(self) -> bool {
        !matches!(self, Self::UnwindGap | Self::NoSymbol | Self::NoLinuxSymbol)
    }
}

impl From<Loss> for Failure {
    fn from(loss: Loss) -> Self {
        match loss {
            Loss::Sample => Self::SampleLost,
            Loss::Notice => Self::NoticeLost,
            Loss::KernelName => Self::KernelNameLost,
            Loss::CapturedCall => Self::CapturedCallLost,
            Loss::Task => Self::TooManyTasks,
        }
    }
}

/// How often each [`Failure`] has happened.
#[derive(Clone, Debug)]
pub struct Failures([Cell<u64>; Failure::ALL.len()]);

impl Default for Failures {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Cell::new(0)))
    }
}

impl Failures {
    pub(crate) fn note(&self, failure: Failure) {
        self.add(failure, 1);
    }

    pub(crate) fn add(&self, failure: Failure, times: u64) {
        self.0[failure as usize].update(|count| count + times);
    }

    pub(crate) fn absorb(&self, other: &Self) {
        other.iter().for_each(|(failure, times)| self.add(failure, times));
    }

    /// How often one has happened.
    pub fn count(&self, failure: Failure) -> u64 {
        self.0[failure as usize].get()
    }

    /// Every reason with its count, zeros too.
    pub fn iter(&self) -> impl Iterator<Item = (Failure, u64)> {
        Failure::ALL.iter().map(|failure| (*failure, self.count(*failure)))
    }
}

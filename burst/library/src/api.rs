//! CUPTI's functions, from the copy that the agent names.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr::null;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use warpwatch_burst::control::{Channel, Ending, Outcome};
use warpwatch_burst::cupti::{CallbackData, Layout, check_versions};

pub type Handle = *mut c_void;
pub type OnCall = extern "C" fn(*mut c_void, u32, u32, *const CallbackData);
pub type OnRequest = extern "C" fn(&mut *mut u8, &mut usize, &mut usize);
pub type OnFull = extern "C" fn(Handle, u32, *mut u8, usize, usize);

macro_rules! functions {
    ($($field:ident = $name:literal ($($argument:ty),*);)*) => {
        /// Each function comes with its name, for errors.
        pub struct Api {
            pub layout: Layout,
            $(pub $field: (unsafe extern "C" fn($($argument),*) -> u32, &'static CStr),)*
        }

        impl Api {
            fn resolve(library: Handle, layout: Layout, outcome: &Outcome) -> Result<Self, Ending> {
                // SAFETY: the types are those of NVIDIA's headers, for the versions that have a layout.
                Ok(unsafe { Self { layout, $($field: (symbol(library, $name, outcome)?, $name),)* } })
            }
        }
    };
}

functions! {
    result_string = c"cuptiGetResultString" (u32, &mut *const c_char);
    timestamp = c"cuptiGetTimestamp" (&mut u64);
    subscribe = c"cuptiSubscribe" (&mut Handle, OnCall, *mut c_void);
    enable_domain = c"cuptiEnableDomain" (u32, Handle, u32);
    callback_name = c"cuptiGetCallbackName" (u32, u32, &mut *const c_char);
    thread_id_type = c"cuptiGetThreadIdType" (&mut u32);
    set_thread_id_type = c"cuptiSetThreadIdType" (u32);
    register_callbacks = c"cuptiActivityRegisterCallbacks" (OnRequest, OnFull);
    enable = c"cuptiActivityEnable" (u32);
    disable = c"cuptiActivityDisable" (u32);
    next_record = c"cuptiActivityGetNextRecord" (*mut u8, usize, &mut *mut u8);
    dropped_records = c"cuptiActivityGetNumDroppedRecords" (Handle, u32, &mut usize);
    flush_all = c"cuptiActivityFlushAll" (u32);
    finalize = c"cuptiFinalize" ();
}

/// Calls one of CUPTI's functions. With an [`Outcome`], a failure is written there.
macro_rules! cupti {
    ($api:ident.$function:ident($($argument:expr),*)) => {
        // SAFETY: the arguments have the header's types, and its pointers are to live memory.
        unsafe { ($api.$function.0)($($argument),*) }
    };
    ($api:ident.$function:ident($($argument:expr),*), $outcome:expr) => {
        $api.check(cupti!($api.$function($($argument),*)), $api.$function.1, $outcome)
    };
}
pub(crate) use cupti;

/// The bytes of a C string, or none for a null pointer.
///
/// # Safety
/// The string must live as long as the result.
pub unsafe fn text<'a>(string: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if string.is_null() { &[] } else { unsafe { CStr::from_ptr(string) }.to_bytes() }
}

/// Comparing slices would import `bcmp`, which glibc picks at run time.
pub fn contains(name: &[u8], part: &[u8]) -> bool {
    let is_at = |start| name.iter().skip(start).take(part.len()).eq(part);
    (0..name.len()).any(is_at)
}

/// # Safety
/// `F` must be a pointer to a function of this symbol's type.
unsafe fn symbol<F>(library: Handle, name: &CStr, outcome: &Outcome) -> Result<F, Ending> {
    // SAFETY: the handle is `dlopen`'s.
    let address = unsafe { libc::dlsym(library, name.as_ptr()) };
    if address.is_null() {
        outcome.function.set(name.to_bytes());
        return Err(Ending::NoFunction);
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { (&raw const address).cast::<F>().read() })
}

/// Never closed: a library that the job unloaded in mid-burst would take its code along.
fn open(name: &CStr, flags: c_int, outcome: &Outcome) -> Result<Handle, Ending> {
    // SAFETY: the name ends in a NUL, and the loader's message is copied before its next call.
    unsafe {
        let library = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags);
        if library.is_null() {
            outcome.function.set(name.to_bytes());
            outcome.cause.set(text(libc::dlerror()));
            return Err(Ending::NoCupti);
        }
        Ok(library)
    }
}

/// What a function such as `cuptiGetVersion` gives. They need no initialisation, and do none.
fn version(library: Handle, function: &CStr, outcome: &Outcome) -> Result<u32, Ending> {
    let mut version = 0;
    // SAFETY: both such functions take a pointer to 32 bits.
    unsafe {
        symbol::<unsafe extern "C" fn(&mut u32) -> u32>(library, function, outcome)?(&mut version)
    };
    Ok(version)
}

impl Api {
    pub fn check(&self, result: u32, function: &CStr, outcome: &Outcome) -> Result<(), Ending> {
        if result == 0 {
            return Ok(());
        }
        let mut words = null();
        cupti!(self.result_string(result, &mut words));
        outcome.result.store(result, Relaxed);
        outcome.function.set(function.to_bytes());
        // SAFETY: CUPTI's messages are static.
        outcome.cause.set(unsafe { text(words) });
        Err(Ending::CallFailed)
    }
}

/// The CUPTI that is in use. The first that is fit stays for the life of the process.
pub struct Loaded {
    is_set: AtomicBool,
    api: UnsafeCell<MaybeUninit<Api>>,
}

impl Loaded {
    pub fn get(&self) -> Option<&Api> {
        // SAFETY: it is written once, before the flag.
        self.is_set.load(Acquire).then(|| unsafe { (*self.api.get()).assume_init_ref() })
    }

    /// Opens the CUPTI that the request names, unless there is one. Only the worker calls this.
    pub fn open(&self, Channel { request, outcome, .. }: &Channel) -> Result<&Api, Ending> {
        if let Some(api) = self.get() {
            return Ok(api);
        }
        let driver = open(c"libcuda.so.1", libc::RTLD_NOLOAD, outcome)?;
        let driver_version = version(driver, c"cuDriverGetVersion", outcome)?;
        outcome.driver_version.store(driver_version, Relaxed);

        let name = request.cupti.get();
        let flags = if request.may_load.load(Relaxed) == 0 { libc::RTLD_NOLOAD } else { 0 };
        // SAFETY: the copy ends in a NUL.
        let library = open(unsafe { CStr::from_ptr(name.as_ptr().cast()) }, flags, outcome)?;
        let cupti_version = version(library, c"cuptiGetVersion", outcome)?;
        outcome.cupti_version.store(cupti_version, Relaxed);

        let layout = check_versions(cupti_version, driver_version).or(Err(Ending::BadVersion))?;
        let api = Api::resolve(library, layout, outcome)?;
        // SAFETY: nothing reads it until the flag is set, and there is one worker.
        let api = unsafe { (*self.api.get()).write(api) };
        self.is_set.store(true, Release);
        Ok(api)
    }
}

//! The engine's own process: it gives up root, loads libchdb and serves until told to stop.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use libloading::Library;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::{Signal, raise};
use nix::unistd::{Gid, Uid, dup2_stdin, setgid, setgroups, setuid};

use super::setup::{CONFIG_FILE, DATA_FOLDER, unprivileged_user};
use crate::folder::open_lock_file;

/// libchdb returns when its queries end, so the last one never does.
const QUERIES: &str = "SYSTEM START LISTEN HTTP; SELECT sleep(1) FROM system.numbers \
                       SETTINGS max_block_size = 1, log_comment = 'hold' FORMAT Null";

/// Runs the engine in this process, which must have no other thread yet.
///
/// It returns when the server asks it to stop, and kills the process if standard input closes.
pub fn run_child(folder: &Path, library: &Path) -> io::Result<()> {
    // Opened while this process may still be root, since it can lie in root's home.
    let file = File::open(library)
        .map_err(|error| io::Error::other(format!("cannot open {}: {error}", library.display())))?;
    // The engine of a server that has just been killed may not be gone yet.
    let lock = open_lock_file(&folder.join("engine.lock"))?;
    lock.lock()?;

    let mut folder = folder;
    if let Some((uid, gid)) = unprivileged_user() {
        if !is_reachable(folder, uid, gid) {
            folder = mount_within_reach(folder)?;
        }
        setgroups(&[]).and_then(|()| setgid(gid)).and_then(|()| setuid(uid)).map_err(|error| {
            io::Error::other(format!(
                "cannot become user {uid} ({error}); run as a user other than root"
            ))
        })?;
    }
    prctl::set_no_new_privs()?;
    prctl::set_name(c"warpwatch-db")?;
    std::env::set_current_dir(folder)?;
    die_with_the_server()?;

    let argument = |option: &str, value: &[u8]| CString::new([option.as_bytes(), value].concat());
    let arguments = [
        c"clickhouse".into(),
        argument("--path=", folder.join(DATA_FOLDER).as_os_str().as_bytes())?,
        argument("--config-file=", folder.join(CONFIG_FILE).as_os_str().as_bytes())?,
        argument("--query=", QUERIES.as_bytes())?,
    ];
    let complaint =
        serve(&format!("/proc/self/fd/{}", file.as_raw_fd()), &arguments).map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            io::Error::other(format!(
                "cannot load {}: {cause}; replace or remove it",
                library.display()
            ))
        })?;
    // The next engine must wait until this process is gone, not just until this function returns.
    std::mem::forget(lock);
    complaint.map_or(Ok(()), |complaint| Err(io::Error::other(crate::error::one_line(&complaint))))
}

fn is_reachable(folder: &Path, uid: Uid, gid: Gid) -> bool {
    folder.ancestors().all(|folder| {
        folder.metadata().is_ok_and(|found| {
            let search = match (found.uid() == uid.as_raw(), found.gid() == gid.as_raw()) {
                (true, _) => 0o100,
                (false, true) => 0o010,
                (false, false) => 0o001,
            };
            found.mode() & search != 0
        })
    })
}

/// ClickHouse resolves every path from the root, so an open folder is not enough. This mounts the
/// folder over `/tmp`, for this process alone, and leaves the permissions above it as they are.
fn mount_within_reach(folder: &Path) -> io::Result<&'static Path> {
    const NONE: Option<&str> = None;
    let place = Path::new("/tmp");
    unshare(CloneFlags::CLONE_NEWNS)
        .and_then(|()| mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE))
        .and_then(|()| mount(Some(folder), place, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE))
        .map_err(|error| {
            io::Error::other(format!(
                "its unprivileged user cannot reach {}, and mounting it failed ({error}); \
                 choose a --data-dir whose parents others may pass through, such as /var/lib/warpwatch",
                folder.display()
            ))
        })?;
    Ok(place)
}

/// The parent-death signal will not do: it follows the thread that spawned this, not its process.
fn die_with_the_server() -> io::Result<()> {
    let mut lifeline = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    // ClickHouse would otherwise read standard input as a table.
    dup2_stdin(File::open("/dev/null")?)?;
    std::thread::Builder::new().name("lifeline".into()).spawn(move || {
        let _ = io::copy(&mut lifeline, &mut io::sink());
        // Whatever was acknowledged is already on disk.
        raise(Signal::SIGKILL)
    })?;
    Ok(())
}

/// Runs libchdb's command line, and returns its error message if it has one.
fn serve(library: &str, arguments: &[CString; 4]) -> Result<Option<String>, libloading::Error> {
    type SetSignalHandlers = unsafe extern "C" fn(c_int);
    type Run = unsafe extern "C" fn(c_int, *const *const c_char) -> *mut c_void;
    type ResultError = unsafe extern "C" fn(*mut c_void) -> *const c_char;

    let pointers = arguments.each_ref().map(|argument| argument.as_ptr());
    // SAFETY: The types are those of chdb.h. The four arguments outlive the call, and the result
    // is never freed, so its message stays valid. The library is never unloaded under its threads.
    unsafe {
        let library = Box::leak(Box::new(Library::new(library)?));
        library.get::<SetSignalHandlers>(b"chdb_set_signal_handlers_enabled")?(0);
        let result_error = library.get::<ResultError>(b"chdb_result_error")?;
        let result = library.get::<Run>(b"chdb_query_cmdline")?(4, pointers.as_ptr());
        let message = if result.is_null() { std::ptr::null() } else { result_error(result) };
        Ok((!message.is_null()).then(|| CStr::from_ptr(message).to_string_lossy().into_owned()))
    }
}

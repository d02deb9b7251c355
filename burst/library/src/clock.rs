//! Clocks, and waiting with a limit.

pub const MILLISECOND: u64 = 1_000_000;

fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    time.tv_sec.cast_unsigned() * 1000 * MILLISECOND + time.tv_nsec.cast_unsigned()
}

/// Nanoseconds on the monotonic clock, which in a container may not be the agent's.
pub fn now() -> u64 {
    read(libc::CLOCK_MONOTONIC)
}

/// Nanoseconds since 1970, on which all namespaces agree.
pub fn unix_now() -> u64 {
    read(libc::CLOCK_REALTIME)
}

/// Sleeps for less than a second. It is no cancellation point and keeps `errno`, for the job's threads.
pub fn nap(nanos: u64) {
    let time = libc::timespec { tv_sec: 0, tv_nsec: nanos.cast_signed() };
    // SAFETY: the pointers are to a local and to this thread's `errno`.
    unsafe {
        let errno = *libc::__errno_location();
        libc::syscall(libc::SYS_nanosleep, &raw const time, 0_usize);
        *libc::__errno_location() = errno;
    }
}

/// Waits until something holds, for at most `limit` nanoseconds, and says whether it does.
pub fn wait_until(limit: u64, mut holds: impl FnMut() -> bool) -> bool {
    let deadline = now() + limit;
    while !holds() {
        if now() >= deadline {
            return false;
        }
        nap(MILLISECOND);
    }
    true
}

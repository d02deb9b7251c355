//! Subscribes to CUPTI, and finalizes it where that is safe.
//!
//! Left attached, CUPTI slows every launch. `cuptiFinalize` races the job's calls anywhere but in the
//! callback at the exit of one of them, so the worker only arms that callback. As `cupti_activity.h`
//! asks, every thread that gets there meanwhile calls it too, so that CUPTI can hold it back.

use core::ffi::{c_char, c_void};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU32, AtomicU64};

use warpwatch_burst::control::Ending;
use warpwatch_burst::cupti::{API_EXIT, CB_DOMAIN_DRIVER_API, CB_DOMAIN_RUNTIME_API, CallbackData};

use crate::api::{Api, contains, cupti, text};
use crate::clock::{self, MILLISECOND};
use crate::state::{Live, State};

const DETACHED: u32 = 0;
/// The worker is using CUPTI.
const HELD: u32 = 1;
/// The next call to return will finalize it.
const ARMED: u32 = 2;
const FINALIZING: u32 = 3;

/// A graph capture that seems to be open for this long after a burst was abandoned.
const LONGEST_CAPTURE: u64 = 60_000 * MILLISECOND;

pub struct Attachment {
    stage: AtomicU32,
    /// The threads that may be in `cuptiFinalize`.
    finalizers: AtomicU32,
    /// The graph captures that are open. Finalizing may wait for the device, which they forbid.
    captures: AtomicU32,
    armed_at: AtomicU64,
}

impl Attachment {
    fn advance(&self, from: u32, to: u32) -> bool {
        self.stage.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }

    /// Takes CUPTI back from a job that has made no call since the last burst. Says whether
    /// [`Self::hold`] can go on, which it cannot while CUPTI is being finalized.
    pub fn reclaim(&self) -> bool {
        self.advance(ARMED, HELD);
        matches!(self.stage.load(SeqCst), HELD | DETACHED) && self.finalizers.load(SeqCst) == 0
    }

    /// Subscribes, unless CUPTI was reclaimed. This fails if another profiler is at work, and
    /// nothing of that one's has then been touched.
    pub fn hold(&self, api: &Api, Live { state, channel }: Live) -> Result<(), Ending> {
        if self.stage.load(SeqCst) != DETACHED {
            return Ok(());
        }
        // The call in whose callback it was finalized may not have left CUPTI yet.
        clock::nap(10 * MILLISECOND);
        let mut subscriber = null_mut();
        cupti!(api.subscribe(&mut subscriber, on_call, null_mut()), &channel.outcome)?;
        self.captures.store(0, SeqCst);
        self.stage.store(HELD, SeqCst);
        channel.is_attached.store(1, SeqCst);
        state.buffers.forget_loans();
        // Without these it could never be detached, so nothing is recorded unless they work.
        [CB_DOMAIN_DRIVER_API, CB_DOMAIN_RUNTIME_API].into_iter().try_for_each(|domain| {
            cupti!(api.enable_domain(1, subscriber, domain), &channel.outcome)
        })
    }

    /// Leaves CUPTI to be finalized, if it is held. The worker must not call it after this.
    pub fn release(&self) {
        self.armed_at.store(clock::now(), SeqCst);
        self.advance(HELD, ARMED);
    }

    fn follow_captures(&self, call: &CallbackData) {
        // SAFETY: the name is static.
        let name = unsafe { text(call.function_name as *const c_char) };
        // CUDA 13.3 added `cuStreamBeginRecaptureToGraph`, which ends as any capture does.
        if !contains(name, b"apture") {
            return;
        }
        let (begins, is_exit) = (contains(name, b"StreamBegin"), call.site == API_EXIT);
        // SAFETY: at the exit it points to the result, which for these is an `int`.
        let has_failed =
            || unsafe { (call.result as *const i32).as_ref() }.is_some_and(|code| *code != 0);
        if begins && !is_exit {
            self.captures.fetch_add(1, SeqCst);
        } else if is_exit && (begins && has_failed() || contains(name, b"StreamEndCapture")) {
            self.captures.fetch_update(SeqCst, SeqCst, |open| open.checked_sub(1)).ok();
        }
    }

    fn finalize_if_due(&self, api: &Api, live: Live) {
        self.finalizers.fetch_add(1, SeqCst);
        let waited = || clock::now().saturating_sub(self.armed_at.load(SeqCst));
        if self.captures.load(SeqCst) == 0 || waited() > LONGEST_CAPTURE {
            self.advance(ARMED, FINALIZING);
        }
        if self.stage.load(SeqCst) == FINALIZING {
            let has_failed = cupti!(api.finalize()) != 0;
            // After a failure the subscription stands, and the next burst takes it over.
            if self.advance(FINALIZING, if has_failed { HELD } else { DETACHED }) {
                live.channel.is_attached.store(has_failed.into(), SeqCst);
            }
        }
        self.finalizers.fetch_sub(1, SeqCst);
    }
}

/// Runs on the job's threads, at each of their CUDA calls while CUPTI is attached.
extern "C" fn on_call(_: *mut c_void, domain: u32, _: u32, call: *const CallbackData) {
    let Some(live @ Live { state, .. }) = State::get() else { return };
    if !matches!(domain, CB_DOMAIN_DRIVER_API | CB_DOMAIN_RUNTIME_API) {
        return;
    }
    // SAFETY: in these domains it points to a `CUpti_CallbackData`.
    let Some(call) = (unsafe { call.as_ref() }) else { return };
    state.attachment.follow_captures(call);
    if call.site == API_EXIT
        && matches!(state.attachment.stage.load(SeqCst), ARMED | FINALIZING)
        && let Some(api) = state.cupti.get()
    {
        state.lifetime.before_exit(|| state.attachment.finalize_if_due(api, live));
    }
}

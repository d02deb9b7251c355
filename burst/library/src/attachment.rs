//! Subscribes to CUPTI, and finalizes it where that is safe.
//!
//! Left attached, CUPTI slows every launch. `cuptiFinalize` races the job's calls anywhere but in the
//! callback at the exit of one of them, so the worker only arms that callback.

use core::ffi::c_void;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use warpwatch_burst::control::Ending;
use warpwatch_burst::cupti::{API_EXIT, CB_DOMAIN_DRIVER_API, CB_DOMAIN_RUNTIME_API};

use crate::api::{Api, cupti};
use crate::clock::{MILLISECOND, nap};
use crate::state::{Live, State};

const DETACHED: u32 = 0;
/// The worker is using CUPTI.
const HELD: u32 = 1;
/// The next call to return will finalize it.
const ARMED: u32 = 2;
const FINALIZING: u32 = 3;

pub struct Attachment {
    stage: AtomicU32,
    subscriber: AtomicPtr<c_void>,
}

impl Attachment {
    fn advance(&self, from: u32, to: u32) -> bool {
        self.stage.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }

    fn set_callbacks(&self, api: &Api, are_on: bool) {
        let subscriber = self.subscriber.load(Relaxed);
        for domain in [CB_DOMAIN_DRIVER_API, CB_DOMAIN_RUNTIME_API] {
            cupti!(api.enable_domain(are_on.into(), subscriber, domain));
        }
    }

    /// Takes CUPTI back from a job that has made no call since the last burst. Says whether
    /// [`Self::hold`] can go on, which it cannot while CUPTI is being finalized.
    pub fn reclaim(&self, api: &Api) -> bool {
        if self.advance(ARMED, HELD) {
            self.set_callbacks(api, false);
        }
        matches!(self.stage.load(SeqCst), HELD | DETACHED)
    }

    /// Subscribes, unless CUPTI was reclaimed. This fails if another profiler is at work, and
    /// nothing of that one's has then been touched.
    pub fn hold(&self, api: &Api, Live { state, channel }: Live) -> Result<(), Ending> {
        if self.stage.load(SeqCst) == DETACHED {
            // The call in whose callback it was finalized may not have left CUPTI yet.
            nap(10 * MILLISECOND);
            let mut subscriber = null_mut();
            cupti!(api.subscribe(&mut subscriber, on_call, null_mut()), &channel.outcome)?;
            self.subscriber.store(subscriber, Relaxed);
            self.stage.store(HELD, SeqCst);
            channel.is_attached.store(1, SeqCst);
            state.buffers.forget_loans();
        }
        Ok(())
    }

    /// Leaves CUPTI to be finalized, if it is held. The worker must not call it after this.
    pub fn release(&self, api: &Api) {
        if self.stage.load(SeqCst) == HELD {
            self.set_callbacks(api, true);
            self.stage.store(ARMED, SeqCst);
        }
    }
}

/// Runs on the job's threads, and only between the end of a burst and the finalizing.
extern "C" fn on_call(_: *mut c_void, domain: u32, _: u32, site: *const u32) {
    let Some(Live { state, channel }) = State::get() else { return };
    let is_api = matches!(domain, CB_DOMAIN_DRIVER_API | CB_DOMAIN_RUNTIME_API);
    // SAFETY: in these domains it points to a `CUpti_CallbackData`, which begins with the site.
    if !is_api || unsafe { site.as_ref() } != Some(&API_EXIT) {
        return;
    }
    let Some(api) = state.cupti.get() else { return };
    state.lifetime.before_exit(|| {
        if state.attachment.advance(ARMED, FINALIZING) {
            let result = cupti!(api.finalize());
            channel.is_attached.store((result != 0).into(), SeqCst);
            // After a failure the subscription stands, and the next burst takes it over.
            state.attachment.stage.store(if result == 0 { DETACHED } else { HELD }, SeqCst);
        }
    });
}

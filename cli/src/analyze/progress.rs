//! A progress bar on standard error that shows only for long work, and only on a terminal.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use warpwatch_trace::Progress;

/// Quicker work would only make the bar flash.
const QUIET_FOR: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

/// Runs work that tells how many bytes it has read.
pub fn bar<T>(work: impl FnOnce(&(dyn Fn(Progress) + Sync)) -> T) -> T {
    showing("{spinner} analysing {wide_bar} {bytes}/{total_bytes}, {elapsed}", |bar| {
        work(&|progress| match progress {
            Progress::Found(bytes) => bar.inc_length(bytes),
            Progress::Read(bytes) => bar.inc(bytes),
        })
    })
}

/// Runs a conversation with a language model, whose length nothing tells.
pub fn spinner<T>(work: impl FnOnce() -> T) -> T {
    showing("{spinner} asking the language model, {elapsed}", |_| work())
}

/// Runs `work`, which moves the bar along, and then clears the bar.
fn showing<T>(template: &str, work: impl FnOnce(&ProgressBar) -> T) -> T {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar =
        &ProgressBar::with_draw_target(Some(0), ProgressDrawTarget::hidden()).with_style(style);
    std::thread::scope(|scope| {
        let (_working, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            let goes_on = |time| ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if goes_on(QUIET_FOR) {
                bar.set_draw_target(ProgressDrawTarget::stderr());
                while goes_on(TICK) {
                    bar.tick();
                }
                bar.finish_and_clear();
            }
        });
        work(bar)
    })
}

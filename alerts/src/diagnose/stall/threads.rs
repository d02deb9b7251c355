//! Tells from its stacks whether a silent job is stuck, or has a reason to launch nothing.

use std::collections::HashMap;

use warpwatch_profile::{Frame, FrameKind, Profile};

use crate::diagnose::causes::{culprit, stacks};
use crate::roles::Role;

/// This share of one thread's time is more than background noise.
const A_THREAD: f64 = 0.3;

/// Profiles of time on and off a CPU over one span.
pub struct Threads {
    pub profiles: Vec<Profile>,
    pub nanos: f64,
}

fn role(stack: &[&Frame]) -> Option<Role> {
    Role::of_stack(stack.iter().copied())
}

/// A job that is done, and has yet to exit.
fn is_finishing(frame: &Frame) -> bool {
    frame.name == "Py_FinalizeEx"
        || frame.name == "destroy_process_group"
        || (frame.name == "_shutdown" && frame.file.ends_with("threading.py"))
        || (frame.name.ends_with("finish") && frame.file.contains("/wandb/"))
}

/// A training job has no requests to wait for.
fn is_training(frame: &Frame) -> bool {
    let script = frame.file.rsplit('/').next().unwrap_or_default();
    let has_word = |text: &str| {
        text.to_ascii_lowercase().split(['_', '.']).any(|word| {
            ["train", "trainer", "training", "pretrain", "finetune", "backward"].contains(&word)
        })
    };
    frame.kind == FrameKind::Python
        && (has_word(&frame.name) || has_word(script) || frame.file.contains("torch/optim/"))
}

/// How a server of no known make waits for requests.
fn could_await_requests(frame: &Frame) -> bool {
    match frame.kind {
        FrameKind::Marker => ["[waiting for I/O readiness]", "[sleeping]"].contains(&&*frame.name),
        FrameKind::Python => {
            ["/queue.py", "/queues.py", "/socket.py", "/threading.py"].iter().any(|file| {
                frame.file.ends_with(file)
                    && ["get", "wait", "readinto"].iter().any(|call| frame.name.ends_with(call))
            }) || frame
                .name
                .split(['_', '.'])
                .any(|word| ["idle", "poll", "recv", "receive"].contains(&word))
        }
        _ => ["pthread_cond_wait", "pthread_cond_timedwait", "pthread_cond_clockwait", "recv"]
            .iter()
            .any(|call| frame.name.trim_start_matches('_').starts_with(call)),
    }
}

impl Threads {
    /// Each stack, and how many threads were in it on average.
    fn stacks(&self) -> impl Iterator<Item = (Vec<&Frame>, f64)> {
        self.profiles.iter().flat_map(stacks).map(|(stack, value)| (stack, value / self.nanos))
    }

    fn has_one(&self, test: impl Fn(&[&Frame]) -> bool) -> bool {
        let matching = self.stacks().filter(|(stack, _)| test(stack));
        matching.map(|(_, threads)| threads).sum::<f64>() >= A_THREAD
    }

    /// Whether any process starts up, evaluates, saves or exits. The others then wait for it.
    pub fn is_in_phase(&self) -> bool {
        self.has_one(|stack| {
            role(stack) == Some(Role::Phase) || stack.iter().any(|frame| is_finishing(frame))
        })
    }

    /// With no launch for minutes, a wait for the device is one that does not end.
    pub fn waits_for_device(&self) -> bool {
        self.has_one(|stack| {
            role(stack) != Some(Role::Idle) && stack.iter().any(|frame| frame.is_waiting_call())
        })
    }

    /// Whether the threads that were at work `before` have gone somewhere else than to wait for
    /// requests. Threads in the background wait in the same place on both sides, and cancel out.
    pub fn is_stuck(&self, before: &Self) -> bool {
        let trains = before.profiles.iter().any(|profile| profile.stacks.frames().any(is_training));
        let mut change = HashMap::<_, f64>::new();
        for (side, sign) in [(self, 1.0), (before, -1.0)] {
            for (stack, threads) in side.stacks() {
                let is_idle = role(&stack) == Some(Role::Idle)
                    || (!trains && stack.iter().any(|frame| could_await_requests(frame)));
                let function = culprit(&stack).map(|frame| (&frame.name, &frame.file));
                *change.entry((is_idle, function)).or_default() += sign * threads;
            }
        }
        let [idle, other] = [true, false].map(|wanted| {
            let places = change.iter().filter(|((is_idle, _), _)| *is_idle == wanted);
            places.map(|(_, threads)| threads.max(0.0)).sum::<f64>()
        });
        let trainer_is_there = trains && idle < A_THREAD && self.has_one(|_| true);
        trainer_is_there || (other >= A_THREAD && other > idle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::causes::folded;

    const BACKGROUND: &str = "run (/app/web.py:3);select (/usr/lib/python3.12/selectors.py:4)";
    const TRAIN: &str = "main (/app/train.py:9);forward (/app/model.py:2)";
    const SERVE: &str = "main (/app/serve.py:9);forward (/app/model.py:2)";

    fn threads(main: &str) -> Threads {
        Threads { profiles: vec![folded(&[(main, 60.0), (BACKGROUND, 60.0)])], nanos: 60e9 }
    }

    #[test]
    fn a_stuck_job_is_told_from_an_idle_server() {
        let queue =
            "main (/app/a.py:5);Queue.get (/usr/lib/python3.12/queue.py:171);[waiting for a lock]";
        for (before, now, is_stuck) in [
            (TRAIN, queue, true),
            (TRAIN, "main (/app/train.py:5);read (libc.so.6);[waiting for I/O]", true),
            (TRAIN, TRAIN, true),
            (SERVE, "main (/app/serve.py:9);update (/app/cache.py:7);[waiting for a lock]", true),
            (SERVE, queue, false),
            (SERVE, "main (/app/serve.py:4);[sleeping]", false),
            (SERVE, "Scheduler.recv_requests (/env/sglang/scheduler.py:1)", false),
            // The agent leaves out an engine's thread that waits on its queue.
            (SERVE, BACKGROUND, false),
            // A notebook whose cell has finished.
            (
                TRAIN,
                "start (/env/site-packages/ipykernel/a.py:1);select (/lib/selectors.py:4)",
                false,
            ),
        ] {
            assert_eq!(threads(now).is_stuck(&threads(before)), is_stuck, "{now}");
        }
        assert!(!Threads { profiles: Vec::new(), nanos: 1.0 }.is_stuck(&threads(TRAIN)));
    }

    #[test]
    fn one_rank_that_saves_or_exits_excuses_all_that_wait_for_it() {
        let barrier = ("main (/app/train.py:9);cuStreamSynchronize (libcuda.so.1)", 127.0);
        for (one, is_in_phase) in [
            ("main (/app/train.py:7);save (/env/torch/serialization.py:8)", true),
            ("_shutdown (/usr/lib/python3.12/threading.py:1)", true),
            (TRAIN, false),
        ] {
            let threads = Threads { profiles: vec![folded(&[barrier, (one, 1.0)])], nanos: 1e9 };
            assert_eq!((threads.is_in_phase(), threads.waits_for_device()), (is_in_phase, true));
        }
    }
}

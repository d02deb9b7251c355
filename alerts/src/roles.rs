//! What well-known frames say about a stack.

use warpwatch_profile::{Frame, FrameKind};

/// What a thread is doing anywhere below a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Work that a job does now and then: starting up, evaluating, or writing a checkpoint.
    Phase,
    /// A server waiting for requests.
    Idle,
    /// The training thread getting its next batch.
    Loader,
    /// Waiting for the GIL.
    Gil,
    /// Python's cycle collector.
    Collector,
    /// A CUDA call that waits for the device.
    DeviceWait,
}

/// Words of Python functions' names, with the underscores between them.
const PHASE_WORDS: [&str; 15] = [
    "eval",
    "evaluate",
    "evaluation",
    "validation",
    "save_checkpoint",
    "load_checkpoint",
    "save_model",
    "load_model",
    "load_weights",
    "from_pretrained",
    "save_pretrained",
    "warmup",
    "warm_up",
    "capture_model",
    "profile_run",
];

/// Python functions by the end of their file's path and their bare name; an empty name is any.
const FUNCTIONS: [(Role, &str, &str); 22] = [
    (Role::Phase, "<frozen importlib._bootstrap>", "_find_and_load"),
    (Role::Phase, "torch/serialization.py", ""),
    (Role::Phase, "checkpoint/state_dict_saver.py", ""),
    (Role::Phase, "checkpoint/state_dict_loader.py", ""),
    (Role::Phase, "_dynamo/convert_frame.py", "_compile"),
    (Role::Phase, "_inductor/compile_fx.py", ""),
    (Role::Phase, "triton/runtime/autotuner.py", "_bench"),
    (Role::Phase, "distributed_c10d.py", "init_process_group"),
    (Role::Phase, ".py", "validate"),
    (Role::Idle, "selectors.py", "select"),
    (Role::Idle, "socket.py", "accept"),
    (Role::Idle, "zmq/sugar/poll.py", ""),
    (Role::Idle, "scheduler.py", "recv_requests"),
    (Role::Idle, "scheduler.py", "self_check_during_idle"),
    (Role::Idle, "engine/core.py", "_process_input_queue"),
    (Role::Idle, "shm_broadcast.py", "acquire_read"),
    (Role::Loader, "utils/data/dataloader.py", "__next__"),
    (Role::Loader, "stateful_dataloader.py", "__next__"),
    (Role::Loader, "accelerate/data_loader.py", "__iter__"),
    (Role::Loader, "dali/plugin/pytorch/__init__.py", "__next__"),
    (Role::Loader, ".py", "next_batch"),
    (Role::Loader, ".py", "get_batch"),
];

impl Role {
    /// How many there are.
    pub const COUNT: usize = Self::DeviceWait as usize + 1;

    /// The role of a frame, if it has one.
    pub fn of(frame: &Frame) -> Option<Self> {
        match frame.kind {
            FrameKind::Marker if frame.name == "[waiting for the GIL]" => Some(Self::Gil),
            FrameKind::Marker if frame.name == "[garbage collection]" => Some(Self::Collector),
            FrameKind::Native if frame.is_waiting_call() => Some(Self::DeviceWait),
            FrameKind::Python => {
                let name = frame.name.rsplit('.').next().unwrap_or_default();
                let words = format!("_{name}_");
                let listed = FUNCTIONS.iter().find(|(_, file, function)| {
                    frame.file.ends_with(file) && (function.is_empty() || *function == name)
                });
                // `_dynamo/eval_frame.py` is on every stack of a compiled model, and is no evaluation.
                // Nor is a main loop such as `train_and_evaluate`.
                let is_phase = || {
                    !name.contains("eval_frame")
                        && !name.contains("train")
                        && PHASE_WORDS.iter().any(|word| words.contains(&format!("_{word}_")))
                };
                listed.map(|(role, ..)| *role).or_else(|| is_phase().then_some(Self::Phase))
            }
            _ => None,
        }
    }

    /// The role of a callee's stack, given its caller's. The outer one holds, since a data loader
    /// waits in `select` and an evaluation has a loader; but the GIL and the collector show anywhere
    /// in a loader or a server's loop.
    pub fn nested(caller: Option<Self>, own: Option<Self>) -> Option<Self> {
        match (caller, own) {
            (Some(Self::Phase), _) | (_, None) => caller,
            (_, Some(Self::Gil | Self::Collector)) | (None, _) => own,
            _ => caller,
        }
    }

    /// The role of a stack, given root first.
    pub fn of_stack<'a>(frames: impl IntoIterator<Item = &'a Frame>) -> Option<Self> {
        frames.into_iter().fold(None, |caller, frame| Self::nested(caller, Self::of(frame)))
    }
}

/// Whether a frame is of the job's own Python, and not of an installed package or the standard library.
pub fn is_own_code(frame: &Frame) -> bool {
    frame.kind == FrameKind::Python
        && !frame.file.starts_with('<')
        && !["-packages/", "/lib/python3"].iter().any(|part| frame.file.contains(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_takes_the_role_of_its_outermost_known_frame() {
        let loader = "_BaseDataLoaderIter.__next__ (/env/torch/utils/data/dataloader.py:7)";
        let select = "_PollLikeSelector.select (/usr/lib/python3.12/selectors.py:415)";
        for (stack, role) in [
            (vec![loader, select], Some(Role::Loader)),
            (vec![select], Some(Role::Idle)),
            (vec!["train_and_evaluate (/a/t.py:1)"], None),
            (vec!["Trainer._run_evaluate (/a/t.py:1)", loader], Some(Role::Phase)),
            (vec![loader, "[waiting for the GIL]"], Some(Role::Gil)),
            (vec!["f (/a/t.py:1)", "cuStreamSynchronize (libcuda.so.1)"], Some(Role::DeviceWait)),
            (vec!["retrieval (/a/t.py:1)", "checkpoint (/env/torch/utils/checkpoint.py:4)"], None),
        ] {
            let frames: Vec<_> = stack.iter().map(|text| Frame::parse(text)).collect();
            assert_eq!(Role::of_stack(&frames), role, "{stack:?}");
        }
    }
}

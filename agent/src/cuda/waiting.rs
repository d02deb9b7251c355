//! The CUDA calls in which a thread waits for the device.
//!
//! They have no probes. CUDA waits by spinning or by blocking, so the wait is the CPU and off-CPU
//! samples that fall inside one.

use warpwatch_profile::{Frame, FrameKind, Node, Stacks};

/// How their names begin. Any copy can wait, an asynchronous one too when its memory is pageable;
/// and freeing memory waits for the whole device.
const WAITING_CALLS: [&str; 11] = [
    "cuCtxSynchronize",
    "cuStreamSynchronize",
    "cuEventSynchronize",
    "cuMemcpy",
    "cuMemFree_v2",
    "cuMemFreeHost",
    "cudaDeviceSynchronize",
    "cudaStreamSynchronize",
    "cudaEventSynchronize",
    "cudaMemcpy",
    "cudaFreeHost",
];

pub fn is_waiting_call(frame: &Frame) -> bool {
    frame.kind == FrameKind::Native
        && (WAITING_CALLS.iter().any(|call| frame.name.starts_with(call))
            || frame.name == "cudaFree")
}

/// A stack down to its innermost waiting call, if it has one. What the driver does in there is left out.
pub fn waiting_call(stacks: &Stacks, mut node: Node) -> Option<Node> {
    loop {
        let (parent, frame) = stacks.split(node)?;
        if is_waiting_call(stacks.frame(frame)) {
            return Some(node);
        }
        node = parent;
    }
}

//! The CUDA calls in which a thread waits for the device.
//!
//! They have no probes. CUDA waits by spinning or by blocking, so the wait is the CPU and off-CPU
//! samples that fall inside one.

use warpwatch_profile::{Node, Stacks};

/// A stack down to its innermost waiting call, if it has one. What the driver does in there is left out.
pub fn waiting_call(stacks: &Stacks, mut node: Node) -> Option<Node> {
    loop {
        let (parent, frame) = stacks.split(node)?;
        if stacks.frame(frame).is_waiting_call() {
            return Some(node);
        }
        node = parent;
    }
}

//! From a pickle's objects to a snapshot.

use rustc_hash::FxHashMap;
use warpwatch_profile::{Frame, FrameIndex, Node, Stacks};

use super::pickle::{Id, Object, Pickle, clipped};
use super::{Action, Allocator, Block, Event, Segment, Snapshot, State};
use crate::{Nanos, Problem, limits};

/// Frame names and paths are cut to this many bytes.
const LONGEST_TEXT: usize = 1024;

pub(super) fn snapshot(pickle: &Pickle, file_bytes: usize) -> Result<Snapshot, Problem> {
    let mut walk = Walk {
        pickle,
        visits_left: (file_bytes + 4096).saturating_mul(limits::PICKLE_VISITS_PER_BYTE),
        stacks: Stacks::default(),
        known_stacks: FxHashMap::default(),
        known_frames: FxHashMap::default(),
    };
    // `torch.cuda.memory_snapshot()` gives the segments alone.
    let [segments, traces] = match pickle.get(pickle.root) {
        Object::List(items) if walk.is_segment(items.first())? => [Some(pickle.root), None],
        _ => walk.fields(pickle.root, ["segments", "device_traces"])?,
    };
    if segments.is_none() {
        let what = "a pickle with no `segments`, so not a PyTorch memory snapshot";
        return Err(Problem::NotATrace(what.to_owned()));
    }
    let mut snapshot = Snapshot::default();
    for (at, id) in walk.list(segments, "segments")?.iter().enumerate() {
        let (device, segment) =
            walk.segment(*id).map_err(within(format_args!("segments[{at}]")))?;
        snapshot.devices.entry(device).or_default().segments.push(segment);
    }
    for (device, trace) in (0..).zip(walk.list(traces, "device_traces")?) {
        for (place, id) in (0..).zip(walk.list(Some(*trace), "device_traces")?) {
            let event = walk.event(*id, place);
            let event = event.map_err(within(format_args!("device_traces[{device}][{place}]")))?;
            if let Some(event) = event {
                let allocator: &mut Allocator = snapshot.devices.entry(device).or_default();
                allocator.history.push(event);
            }
        }
    }
    snapshot.stacks = walk.stacks;
    Ok(snapshot)
}

fn within(place: std::fmt::Arguments) -> impl FnOnce(Problem) -> Problem {
    move |problem| match problem {
        Problem::Malformed(why) => Problem::Malformed(format!("{place}: {why}")),
        other => other,
    }
}

/// What a frame means for a stack.
#[derive(Clone, Copy)]
enum Role {
    Python(FrameIndex),
    /// A node of the backward pass, which runs with no Python frame.
    Node(FrameIndex),
    Operator(FrameIndex),
    Plumbing,
}

struct Walk<'a> {
    pickle: &'a Pickle<'a>,
    /// A few bytes can refer to one long list again and again, so all looking is paid from here.
    visits_left: usize,
    stacks: Stacks,
    known_stacks: FxHashMap<Id, Node>,
    known_frames: FxHashMap<Id, Role>,
}

impl<'a> Walk<'a> {
    fn pay(&mut self, visits: usize) -> Result<(), Problem> {
        self.visits_left = self.visits_left.checked_sub(visits).ok_or_else(|| {
            Problem::TooLarge(format!(
                "the pickle's shared references unfold to more than {} values for each of its bytes",
                limits::PICKLE_VISITS_PER_BYTE
            ))
        })?;
        Ok(())
    }

    /// The values of some keys. Something that is not a dictionary has none.
    fn fields<const N: usize>(
        &mut self,
        id: Id,
        keys: [&str; N],
    ) -> Result<[Option<Id>; N], Problem> {
        let mut values = [None; N];
        let Object::Dict(items) = self.pickle.get(id) else { return Ok(values) };
        self.pay(items.len())?;
        for [key, value] in items.as_chunks().0 {
            let key = self.text(Some(*key));
            if let Some(at) = keys.iter().position(|wanted| wanted.as_bytes() == key) {
                values[at] = Some(*value);
            }
        }
        Ok(values)
    }

    /// A list's items; none where the key is missing or `None`.
    fn list(&mut self, id: Option<Id>, key: &str) -> Result<&'a [Id], Problem> {
        match id.map(|id| self.pickle.get(id)) {
            Some(Object::List(items)) => self.pay(items.len()).map(|()| items.as_slice()),
            None | Some(Object::Other) => Ok(&[]),
            Some(_) => Err(Problem::Malformed(format!("`{key}` is not a list"))),
        }
    }

    fn text(&self, id: Option<Id>) -> &'a [u8] {
        match id.map(|id| self.pickle.get(id)) {
            Some(Object::Text(text)) => text,
            _ => &[],
        }
    }

    fn number<T: TryFrom<i128>>(&self, id: Option<Id>) -> Option<T> {
        let Object::Int(number) = self.pickle.get(id?) else { return None };
        T::try_from(*number).ok()
    }

    /// PyTorch's C++ pickler writes addresses as signed numbers.
    fn address(&self, id: Option<Id>) -> Option<u64> {
        self.number(id).or_else(|| self.number(id).map(i64::cast_unsigned))
    }

    fn size(&self, id: Option<Id>, key: &str) -> Result<u64, Problem> {
        let size = self.number(id).filter(|size| i64::try_from(*size).is_ok());
        size.ok_or_else(|| Problem::Malformed(format!("`{key}` is missing, or is not a size")))
    }

    fn is_segment(&mut self, id: Option<&Id>) -> Result<bool, Problem> {
        id.map_or(Ok(false), |id| Ok(self.fields(*id, ["blocks"])?[0].is_some()))
    }

    fn segment(&mut self, id: Id) -> Result<(u32, Segment), Problem> {
        let keys =
            ["device", "address", "total_size", "is_expandable", "segment_pool_id", "blocks"];
        let [device, address, size, expandable, pool, blocks] = self.fields(id, keys)?;
        let pool = self.list(pool, "segment_pool_id")?;
        let mut segment = Segment {
            address: self.address(address).unwrap_or(0),
            bytes: self.size(size, "total_size")?,
            expandable: self.number(expandable) == Some(1),
            private: pool.iter().any(|part| self.number(Some(*part)) != Some(0)),
            blocks: Vec::new(),
        };
        let mut next = segment.address;
        for (at, id) in self.list(blocks, "blocks")?.iter().enumerate() {
            let block = self.block(*id, next).map_err(within(format_args!("blocks[{at}]")))?;
            next = block.address.saturating_add(block.bytes);
            segment.blocks.push(block);
        }
        Ok((self.number(device).unwrap_or(0), segment))
    }

    /// Early snapshots give a block no address, and keep its stack and request under `history`.
    fn block(&mut self, id: Id, next_address: u64) -> Result<Block, Problem> {
        let keys = ["address", "size", "requested_size", "state", "frames", "history"];
        let [address, size, mut requested, state, mut frames, history] = self.fields(id, keys)?;
        if let Some(latest) = self.list(history, "history")?.first() {
            [requested, frames] = self.fields(*latest, ["real_size", "frames"])?;
        }
        let state = match self.text(state) {
            b"active_allocated" => State::Allocated,
            b"active_pending_free" | b"active_awaiting_free" => State::Pending,
            b"inactive" => State::Free,
            other => {
                let other = clipped(other, 40);
                return Err(Problem::Malformed(format!("the state {other:?} is not known")));
            }
        };
        let bytes = self.size(size, "size")?;
        Ok(Block {
            address: self.address(address).unwrap_or(next_address),
            bytes,
            requested: self.number(requested).unwrap_or(bytes).min(bytes),
            state,
            stack: if state == State::Free { Node::ROOT } else { self.stack(frames)? },
        })
    }

    /// None for an action that changes no figure, such as `free_requested` or `snapshot`.
    fn event(&mut self, id: Id, place: u32) -> Result<Option<Event>, Problem> {
        let keys = ["action", "addr", "size", "time_us", "frames", "device_free"];
        let [action, address, size, time, frames, device_free] = self.fields(id, keys)?;
        let action = match self.text(action) {
            b"alloc" => Action::Allocate,
            b"free_completed" | b"free" => Action::Free,
            b"segment_alloc" => Action::Reserve { expandable: false },
            b"segment_map" => Action::Reserve { expandable: true },
            b"segment_free" => Action::Release { expandable: false },
            b"segment_unmap" => Action::Release { expandable: true },
            b"oom" => Action::OutOfMemory { device_free: self.number(device_free) },
            b"" => return Err(Problem::Malformed("it has no `action`".to_owned())),
            _ => return Ok(None),
        };
        let fails = matches!(action, Action::OutOfMemory { .. });
        let address = self.address(address).or(fails.then_some(0));
        Ok(Some(Event {
            action,
            address: address.ok_or_else(|| Problem::Malformed("it has no `addr`".to_owned()))?,
            bytes: self.size(size, "size")?,
            time: self.number(time).map(Nanos::from_micros),
            stack: if fails || action == Action::Allocate {
                self.stack(frames)?
            } else {
                Node::ROOT
            },
            place,
        }))
    }

    /// The file lists frames innermost first.
    fn stack(&mut self, frames: Option<Id>) -> Result<Node, Problem> {
        let Some(id) = frames else { return Ok(Node::ROOT) };
        if let Some(known) = self.known_stacks.get(&id) {
            return Ok(*known);
        }
        let (mut stack, mut in_operator) = (Node::ROOT, false);
        let frames = self.list(frames, "frames")?;
        for frame in frames[..frames.len().min(Stacks::MAX_DEPTH)].iter().rev() {
            let (frame, is_operator) = match self.frame(*frame)? {
                Role::Python(frame) | Role::Node(frame) => (frame, false),
                Role::Operator(frame) if !in_operator => (frame, true),
                Role::Operator(_) | Role::Plumbing => continue,
            };
            let Frame { name, file, .. } = self.stacks.frame(frame);
            self.pay((name.len() + file.len()) / 128)?;
            (stack, in_operator) = (self.stacks.child(stack, frame), is_operator);
        }
        self.known_stacks.insert(id, stack);
        Ok(stack)
    }

    fn frame(&mut self, id: Id) -> Result<Role, Problem> {
        if let Some(known) = self.known_frames.get(&id) {
            return Ok(*known);
        }
        let [file, line, name] = self.fields(id, ["filename", "line", "name"])?;
        let [file, name] = [file, name].map(|text| clipped(self.text(text), LONGEST_TEXT));
        self.pay((file.len() + name.len()) / 32)?;
        let class_of = |method| name.split_once(method).map(|(class, _)| class);
        let role = if file.as_bytes().ends_with(b".py") || file.starts_with('<') {
            // An unknown line is written as -1, or as its unsigned form.
            let line = self.number(line).unwrap_or(0);
            Role::Python(self.stacks.intern(&Frame::python(name, file, line)))
        } else if let Some(op) = class_of("::call(").and_then(|op| op.strip_prefix("at::_ops::")) {
            Role::Operator(self.stacks.intern(&Frame::native(format!("aten::{op}"), "")))
        } else if let Some(node) =
            class_of("::apply(").and_then(|node| node.strip_prefix("torch::autograd::"))
        {
            let node = node.strip_prefix("generated::").unwrap_or(node);
            Role::Node(self.stacks.intern(&Frame::native(node, "")))
        } else {
            Role::Plumbing
        };
        self.known_frames.insert(id, role);
        Ok(role)
    }
}

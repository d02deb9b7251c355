use warpwatch_burst::event::Work;

use super::*;
use crate::burst::recording::Named;

const MILLISECOND: u64 = 1_000_000;

/// One thread's calls and stacks. Times are in milliseconds.
#[derive(Default)]
struct Scene {
    recording: Recording,
    sightings: Vec<Sighting>,
    stacks: Stacks,
}

impl Scene {
    fn call(&mut self, start: u64, end: u64, work: Option<(u32, u64)>) {
        let correlation = u32::try_from(start).unwrap();
        let (start, end) = (start * MILLISECOND, end * MILLISECOND);
        self.recording.calls.push((Call { start, end, correlation, ..Call::default() }, 0));
        let work = work.map(|(tag, key)| Named {
            tag,
            key,
            work: Work { correlation, ..Work::default() },
        });
        self.recording.work.extend(work);
    }

    fn see(&mut self, start: u64, end: u64, seeing: Seeing, functions: &str) {
        let stack = functions.split(';').fold(Node::ROOT, |parent, name| {
            let frame = self.stacks.intern(&Frame::parse(&format!("{name} (a.py:1)")));
            self.stacks.child(parent, frame)
        });
        let (start, end) = (start * MILLISECOND, end * MILLISECOND);
        self.sightings.push(Sighting { thread: 0, start, end, stack, seeing });
    }

    fn launch(&mut self, at: u64, handle: u64, key: u64, functions: &str) {
        self.see(at - 1, at - 1, Seeing::Launch(handle), functions);
        self.call(at, at + 2, Some((tag::KERNEL, key)));
    }

    fn join(mut self) -> (Vec<String>, Timeline) {
        self.recording.window = 0..1000 * MILLISECOND;
        let timeline = Timeline::new(&self.recording, self.sightings, &self.stacks);
        let text = |span: &Span| {
            let [start, end] =
                [span.start, span.end].map(|time| (time + MILLISECOND / 2) / MILLISECOND);
            format!("{} {start}-{end}", span.shown.name.trim_start_matches("a.py(1): "))
        };
        (timeline.spans.iter().map(text).collect(), timeline)
    }
}

#[test]
fn a_frame_spans_the_launches_and_samples_that_were_seen_under_it() {
    let mut scene = Scene::default();
    scene.launch(10, 1, 7, "main;forward");
    scene.call(14, 15, None);
    scene.launch(20, 2, 8, "main;forward");
    scene.see(30, 30, Seeing::Sample, "main;collate");
    scene.see(40, 90, Seeing::Wait, "main;load");
    scene.call(100, 150, None);
    scene.see(120, 120, Seeing::Sample, "main;item");
    let (spans, timeline) = scene.join();
    let expected = ["main 10-150", "forward 10-22", "collate 29-31", "load 40-90", "item 100-150"];
    assert_eq!(spans, expected);
    assert_eq!((timeline.launches, timeline.launches_with_stack), (2, 2));
}

#[test]
fn a_launch_with_no_stack_is_under_no_caller() {
    let mut scene = Scene::default();
    scene.launch(10, 1, 7, "main");
    scene.call(20, 22, Some((tag::KERNEL, 8)));
    // The stack of a launch that CUPTI dropped, before a memset, which is not probed.
    scene.see(25, 25, Seeing::Launch(3), "other");
    scene.call(26, 27, Some((tag::MEMSET, 0)));
    scene.launch(30, 1, 7, "main");
    let (spans, timeline) = scene.join();
    assert_eq!(spans, ["main 10-12", "main 30-32"]);
    assert_eq!((timeline.launches, timeline.launches_with_stack), (3, 2));
}

#[test]
fn a_launch_does_not_get_the_stack_of_one_that_was_dropped() {
    let mut scene = Scene::default();
    scene.recording.dropped = 2;
    scene.see(5, 5, Seeing::Launch(1), "dropped");
    scene.call(20, 22, Some((tag::KERNEL, 8)));
    scene.see(30, 30, Seeing::Launch(2), "kept");
    scene.call(30, 32, Some((tag::KERNEL, 9)));
    let (spans, timeline) = scene.join();
    assert_eq!(spans, ["kept 30-32"]);
    assert_eq!(timeline.handles, [(2, 9)]);
}

#[test]
fn deep_stacks_that_keep_changing_fill_the_spans_and_later_launches_have_no_caller() {
    let mut scene = Scene::default();
    scene.launch(10, 1, 7, &["one"; 1000].join(";"));
    scene.launch(20, 1, 7, &["other"; 1000].join(";"));
    for number in 2..4100 {
        let at = 10 * (number as u64 + 1);
        let (start, end) = (at * MILLISECOND, at * MILLISECOND);
        scene.sightings.push(Sighting { start, end, ..scene.sightings[number % 2] });
        scene.call(at, at + 2, Some((tag::KERNEL, 7)));
    }
    let timeline = Timeline::new(&scene.recording, scene.sightings, &scene.stacks);
    assert_eq!((timeline.launches, timeline.launches_with_stack), (4100, 4000));
    assert_eq!(timeline.spans.len(), 4_000_000);
}

#[test]
fn a_handle_is_named_only_if_it_always_ran_one_kernel() {
    let mut scene = Scene::default();
    for (at, handle, key) in [(10, 1, 7), (20, 2, 8), (30, 1, 7), (40, 2, 9), (50, 2, 8)] {
        scene.launch(at, handle, key, "main");
    }
    assert_eq!(scene.join().1.handles, [(1, 7)]);
}

#[test]
fn operators_are_named_as_torch_profiler_names_them() {
    for (function, name) in [
        ("at::_ops::addmm::call", Some("aten::addmm")),
        ("at::_ops::add__Tensor::call", Some("aten::add_")),
        ("at::_ops::_softmax::call", Some("aten::_softmax")),
        ("at::_ops::addmm::redispatch", None),
        ("torch::autograd::generated::MmBackward0::apply", Some("MmBackward0")),
    ] {
        assert_eq!(operator(function).as_deref(), name);
    }
}

//! Properties of the reader over random traces. A failure names its seed.

use fastrand::Rng;
use serde_json::json;
use warpwatch_trace::Timeline;

use super::{gzip, timeline, trace, try_read};

const LETTERS: &[char] =
    &['a', 'Z', '7', ' ', '"', '\\', '{', '}', '[', ']', ',', ':', '\n', '\0', 'é', '核', '🙂'];
const CATEGORIES: [&str; 5] = ["kernel", "cuda_runtime", "cpu_op", "python_function", "gpu_memcpy"];

/// A random event, with its name, start and length in nanoseconds.
fn event(rng: &mut Rng, category: &str) -> (String, (String, i64, i64)) {
    let name: String = (0..rng.usize(..200)).map(|_| LETTERS[rng.usize(..LETTERS.len())]).collect();
    let (start, length) = (1_700_000_000_000_000_000 + rng.i64(0..1 << 20), rng.i64(0..1 << 16));
    let mut time = |nanos: i64| match rng.u8(..3) {
        0 => format!("{}.{:03}", nanos / 1000, nanos % 1000),
        1 => format!("\"{}.{:03}00\"", nanos / 1000, nanos % 1000),
        _ => format!("{nanos}e-3"),
    };
    let mut members = [
        format!("\"ts\": {}", time(start)),
        format!("\"dur\":{}", time(length)),
        "\"ph\": \"X\"".into(),
        format!("\"cat\" : \"{category}\""),
        format!("\"name\": {}", json!(name)),
        format!("\"pid\": {}, \"tid\": {}", rng.u8(..2), rng.u8(..2)),
        format!("\"args\": {}", json!({"correlation": rng.u8(..20), "shapes": [[], [{"ts": 1}]]})),
    ];
    rng.shuffle(&mut members);
    (format!("{{{}}}", members.join([",", ",\r\n\t"][rng.usize(..2)])), (name, start, length))
}

fn mixed(rng: &mut Rng, count: usize) -> Vec<String> {
    (0..count).map(|at| event(rng, CATEGORIES[at % CATEGORIES.len()]).0).collect()
}

fn assert_sound(read: &Timeline, seed: u64) {
    assert!(read.work.is_sorted_by_key(|work| work.span), "seed {seed}");
    assert!(read.work.iter().all(|work| work.span.start <= work.span.end), "seed {seed}");
    assert!(read.host.is_sorted_by_key(|event| (event.thread, event.span.start)), "seed {seed}");
    for (at, event) in read.host.iter().enumerate() {
        let Some(parent) = event.parent else { continue };
        let outer = read.event(parent);
        assert!((parent.0 as usize) < at && outer.thread == event.thread, "seed {seed}");
        assert!(event.span.start <= outer.span.end, "seed {seed}");
    }
}

#[test]
fn any_valid_spelling_of_a_trace_is_read_exactly() {
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        // Enough for events and characters to straddle the reader's chunks.
        let (events, mut written): (Vec<_>, Vec<_>) =
            (0..2000).map(|_| event(&mut rng, "kernel")).unzip();
        let read = timeline(trace(&events));
        let mut seen: Vec<_> = (read.work.iter())
            .map(|work| {
                let start = work.span.start + read.source.origin;
                (read.names[work.name].to_owned(), start.0, work.span.length().0)
            })
            .collect();
        seen.sort();
        written.sort();
        assert!(seen == written, "seed {seed}");
        assert_eq!(
            (read.source.repaired_events, read.source.skipped_events),
            (0, 0),
            "seed {seed}"
        );
    }
}

#[test]
fn a_repair_changes_nothing_but_the_damage() {
    for seed in 0..12 {
        let events = mixed(&mut Rng::with_seed(seed), 1500);
        let damaged = trace(&events).replace("\"shapes\":", "\"bad\": N/A, \"shapes\":");
        let (clean, read) = (timeline(trace(&events)), timeline(damaged));
        assert_eq!(
            (read.source.repaired_events, read.source.skipped_events),
            (1500, 0),
            "seed {seed}"
        );
        let all = |one: &Timeline| format!("{:?}{:?}{:?}", one.work, one.host, one.names);
        assert!(all(&clean) == all(&read), "seed {seed}");
    }
}

#[test]
fn no_damage_gives_a_panic_or_an_unsound_timeline() {
    let splices: [&[u8]; 10] =
        [b"\"", b"\\", b"{", b"}", b"[", b"]", b"\xff", b"-", b"e99", b"99999999999999999999"];
    let mut readable = 0;
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = trace(&mixed(&mut rng, 15)).into_bytes();
        if seed % 10 == 0 {
            bytes = gzip(bytes);
        }
        for _ in 0..rng.usize(1..12) {
            let at = rng.usize(..bytes.len());
            let end = bytes.len().min(at + rng.usize(..20));
            bytes.splice(at..end, splices[rng.usize(..splices.len())].iter().copied());
        }
        for read in try_read(&bytes).into_iter().flatten() {
            assert_sound(&read, seed);
            readable += 1;
        }
    }
    assert!(readable > 1500, "only {readable} could be read");
}

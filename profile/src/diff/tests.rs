use super::*;

fn read(text: &str) -> Profile {
    folded::read(text.as_bytes(), ProfileType::Cpu).unwrap()
}

/// A side that was watched for some seconds, with the variance that an agent would give.
fn watched(profile: &Profile, seconds: u64) -> Side<'_> {
    let (nanos, total) = (seconds * 1_000_000_000, profile.total());
    let variance = float(total.value).powi(2) / float(total.observations.max(1));
    let coverage = Coverage {
        observed_nanos: nanos,
        elapsed_nanos: nanos,
        events: total.observations,
        variance: if total.observations > 0 { variance } else { 0.0 },
    };
    Side { profile, coverage: Some(coverage) }
}

/// Compares one second of the first text with two of the second.
fn diff(before: &str, after: &str, normalize: Normalize) -> Diff {
    Diff::new([watched(&read(before), 1), watched(&read(after), 2)], normalize, By::Function)
        .unwrap()
}

fn changes(rows: &[Row]) -> Vec<(&str, f64)> {
    rows.iter().map(|row| (row.frame.as_str(), row.total.change)).collect()
}

#[test]
fn each_normalization_cancels_what_it_should() {
    let table =
        |normalize| diff("m;a 30\nm;b 10", "m;a 60\nm;b 60", normalize).table(Column::Total);
    let shares = table(Normalize::Total);
    assert_eq!(changes(&shares.grew), [("b", 0.25)]);
    assert_eq!(changes(&shares.shrank), [("a", -0.25)]);
    assert_eq!(shares.grew[0].total.significant, None);
    assert_eq!(changes(&table(Normalize::Second).grew), [("b", 20.0), ("m", 20.0)]);
    assert_eq!(changes(&table(Normalize::None).grew), [("m", 80.0), ("b", 50.0), ("a", 30.0)]);
}

#[test]
fn of_frames_that_grew_alike_the_innermost_python_comes_first() {
    let after = "a (t.py:1);z (t.py:2);cuCtxSynchronize (libcuda.so) 8";
    let grew = diff("", after, Normalize::Second).table(Column::Total).grew;
    assert_eq!(
        grew.iter().map(|row| &row.name).collect::<Vec<_>>(),
        ["z", "a", "cuCtxSynchronize"]
    );
}

#[test]
fn code_that_only_moved_has_not_changed() {
    let moved = diff(
        "m (/40/t.py:3);f (/40/t.py:9);f (/40/t.py:8) 7\nm (/40/t.py:4) 3",
        "m (/41/t.py:4);f (/41/t.py:19);f (/41/t.py:18) 14\nm (/41/t.py:6) 6",
        Normalize::Second,
    );
    let table = moved.table(Column::Total);
    assert!(table.grew.is_empty() && table.shrank.is_empty(), "{table:?}");
    assert_eq!(moved.folded(), "m (/41/t.py) 6 6\nm (/41/t.py);f (/41/t.py);f (/41/t.py) 14 14\n");
}

#[test]
fn the_line_that_grew_is_found_among_shifted_ones() {
    for (what, before, after, line) in [
        ("nothing moved", "f (a.py:1) 50\nf (a.py:2) 5", "f (a.py:1) 100\nf (a.py:2) 30", 2),
        ("all moved", "f (a.py:1) 50\nf (a.py:2) 5", "f (a.py:2) 100\nf (a.py:3) 30", 3),
        (
            "a line was put in",
            "f (a.py:1) 50\nf (a.py:2) 30",
            "f (a.py:1) 100\nf (a.py:2) 20\nf (a.py:3) 60",
            2,
        ),
        ("a new call as costly", "f (a.py:1);g 50", "f (a.py:1);h 100\nf (a.py:2);g 100", 1),
        ("a new line as costly", "f (a.py:2) 50", "f (a.py:1) 101\nf (a.py:2) 99", 1),
        ("recursion", "f (a.py:1);f (a.py:2) 5", "f (a.py:1);f (a.py:2) 50\nf (a.py:1) 2", 2),
    ] {
        let table = diff(before, after, Normalize::Second).table(Column::Total);
        let row = table.grew.iter().find(|row| row.name == "f").unwrap();
        assert_eq!(row.line, line, "{what}");
    }
}

#[test]
fn an_empty_side_is_named_and_only_a_watched_one_is_a_zero() {
    let (full, empty) = (read("f 4"), read(""));
    let [unwatched, undated] = [&empty, &full].map(|profile| Side { profile, coverage: None });
    let (busy, quiet) = (watched(&full, 1), watched(&empty, 1));
    for (sides, normalize, words) in [
        ([unwatched, busy], Normalize::None, "no cpu data on the baseline side"),
        ([busy, unwatched], Normalize::Second, "no cpu data on the current side"),
        ([unwatched, unwatched], Normalize::Total, "no cpu data on either side"),
        ([quiet, busy], Normalize::Total, "no cpu was seen on the baseline side"),
        ([busy, undated], Normalize::Second, "on the current side has no duration"),
    ] {
        let error = Diff::new(sides, normalize, By::Function).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    let appeared = Diff::new([quiet, busy], Normalize::Second, By::Function).unwrap();
    assert_eq!(changes(&appeared.table(Column::Own).grew), [("f", 4.0)]);
    let nothing = Diff::new([quiet, quiet], Normalize::Second, By::Function).unwrap();
    assert!(nothing.tree(9).nodes.parent.is_empty());
}

#[test]
fn a_cut_tree_keeps_both_totals_and_what_is_large_on_either_side() {
    let before = "m;gone 40\nm;x 1\nm;y;z 2\nm 7\n 3";
    let compared = diff(before, "m;new 9000\nm;x 300\nm 700", Normalize::Total);
    let DiffTree { frames, nodes } = compared.tree(5);
    let texts: Vec<_> = nodes.frame.iter().map(|at| frames[*at].text.as_str()).collect();
    assert_eq!(texts, ["[no stack]", "m", "[other]", "gone", "new"]);
    assert_eq!(nodes.baseline_total, [3, 50, 3, 40, 0]);
    assert_eq!(nodes.current_total, [0, 10_000, 300, 0, 9000]);
    assert_eq!((nodes.baseline_self[1], nodes.current_self[1]), (7, 700));
    for max_nodes in 1..9 {
        let nodes = compared.tree(max_nodes).nodes;
        let sums = [nodes.baseline_self, nodes.current_self].map(|own| own.iter().sum::<u64>());
        assert!(nodes.parent.len() <= max_nodes && sums == [53, 10_000], "{max_nodes}: {sums:?}");
    }
}

/// Samples 200 functions of very different cost. `extra` of each 100 samples are added to the 20th.
fn sample(random: &mut fastrand::Rng, samples: u64, extra: u64) -> Profile {
    let mut counts = [0; 200];
    for _ in 0..samples {
        let most = random.usize(..200);
        counts[random.usize(..=most)] += 1;
    }
    counts[20] += samples * extra / 100;
    let mut profile = Profile::new(ProfileType::Cpu);
    for (at, observations) in counts.into_iter().enumerate() {
        let stack = [Frame::other(format!("caller{}", at % 7)), Frame::other(format!("f{at}"))];
        profile.add(&stack, Weight { value: observations * 1000, observations });
    }
    profile
}

#[test]
fn sampling_noise_is_not_marked_however_unequal_the_sides() {
    let mut random = fastrand::Rng::with_seed(11);
    for normalize in [Normalize::Total, Normalize::Second] {
        for seconds in [[20, 20], [100, 2], [1, 100]] {
            let marked = (0..40).filter(|_| {
                let profiles = seconds.map(|seconds| sample(&mut random, seconds * 100, 0));
                let sides = [0, 1].map(|at| watched(&profiles[at], seconds[at]));
                let table = Diff::new(sides, normalize, By::Function).unwrap().table(Column::Total);
                table.grew.iter().chain(&table.shrank).any(|row| row.total.significant.unwrap())
            });
            assert!(marked.count() <= 2, "{normalize:?} {seconds:?}");
        }
    }
}

#[test]
fn a_planted_change_is_marked_and_comes_first() {
    let mut random = fastrand::Rng::with_seed(12);
    for normalize in [Normalize::Total, Normalize::Second] {
        let profiles = [sample(&mut random, 20_000, 0), sample(&mut random, 10_000, 2)];
        let sides = [watched(&profiles[0], 2), watched(&profiles[1], 1)];
        let table = Diff::new(sides, normalize, By::Function).unwrap().table(Column::Own);
        let marks: Vec<_> = table.grew.iter().map(|row| row.own.significant.unwrap()).collect();
        assert_eq!((table.grew[0].frame.as_str(), &marks[..2]), ("f20", &[true, false][..]));
    }
}

#[test]
fn a_wait_that_is_new_is_marked_once_enough_of_it_was_seen() {
    for (observations, is_marked) in [(3, false), (100, true)] {
        let (before, mut after) = (read(""), read(""));
        after.add(&[Frame::other("sync")], Weight { value: observations * 50, observations });
        let sides = [watched(&before, 60), watched(&after, 60)];
        let whole = Diff::new(sides, Normalize::Second, By::Function).unwrap().whole();
        assert_eq!(whole.significant, Some(is_marked));
    }
}

#[test]
fn totals_that_were_counted_differ_with_no_margin() {
    let profiles = [1000, 1001].map(|value| {
        let mut profile = Profile::new(ProfileType::GpuLaunches);
        profile.add(&[Frame::gpu("saxpy")], Weight { value, observations: 3 });
        profile
    });
    let counted = Coverage { observed_nanos: 9, elapsed_nanos: 9, events: 1000, variance: 0.0 };
    let sides = profiles.each_ref().map(|profile| Side { profile, coverage: Some(counted) });
    let whole = Diff::new(sides, Normalize::None, By::Function).unwrap().whole();
    assert_eq!((whole.margin, whole.significant), (Some(0.0), Some(true)));
}

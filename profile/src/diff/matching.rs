//! Says which frames of two profiles are the same code.
//!
//! A deployment shifts lines, moves folders and rebuilds libraries. None of that is a change in cost.

use std::collections::{HashMap, HashSet};

use crate::top::By;
use crate::{Frame, FrameIndex, FrameKind, Stacks};

/// Stands for the functions without a symbol in a build of a library that only one side has.
const UNNAMED: &str = "[unnamed]";

/// Gives each side's frames their places in `merged`, where they read as on the current side.
pub(super) fn pair_up(sides: [&Stacks; 2], by: By, merged: &mut Stacks) -> [Vec<FrameIndex>; 2] {
    let [before, after] = sides.map(|stacks| -> HashSet<_> {
        stacks.frames().map(|frame| (frame.name.as_str(), frame.file.as_str())).collect()
    });
    let shared: HashSet<_> = before.intersection(&after).copied().collect();
    let mut namesakes = HashMap::<_, usize>::new();
    for &(name, file) in &shared {
        *namesakes.entry((name, file_name(file))).or_default() += 1;
    }
    let builds = sides.map(|stacks| -> HashSet<_> {
        stacks.frames().map(|frame| frame.build_id.as_str()).collect()
    });

    let mut places = HashMap::new();
    let mut place = |frame: &Frame| {
        let (name, file) = (frame.name.as_str(), frame.file.as_str());
        let mut shown = by.group(frame);
        let build = frame.build_id.as_str();
        if !build.is_empty() && !builds.iter().all(|side| side.contains(build)) {
            shown = Frame::native(UNNAMED, file);
        }
        let file = match frame.kind {
            // Two files of one name that are both on both sides have not moved, and are not one.
            FrameKind::Python
                if shared.contains(&(name, file)) && namesakes[&(name, file_name(file))] > 1 =>
            {
                file
            }
            FrameKind::Python => file_name(file),
            _ => file.find(".so.").map_or(file, |at| &file[..at + ".so".len()]),
        };
        let key = Frame { file: file.to_owned(), ..shown.clone() };
        *places.entry(key).or_insert_with(|| merged.intern(&shown))
    };
    let current = sides[1].frames().map(&mut place).collect();
    [sides[0].frames().map(place).collect(), current]
}

/// A path without its folders. An `__init__.py` keeps the last one, which is its package.
fn file_name(path: &str) -> &str {
    let folders = usize::from(path.ends_with("/__init__.py"));
    path.rmatch_indices('/').nth(folders).map_or(path, |(at, _)| &path[at + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merge(by: By, sides: [&[Frame]; 2]) -> Vec<String> {
        let [before, after] = sides.map(|frames| {
            let mut stacks = Stacks::default();
            stacks.insert(frames);
            stacks
        });
        let mut merged = Stacks::default();
        pair_up([&before, &after], by, &mut merged);
        merged.frames().map(ToString::to_string).collect()
    }

    #[test]
    fn a_frame_is_the_same_in_another_line_folder_or_version_of_its_library() {
        for (by, before, after, expected) in [
            (By::Function, "f (/40/a.py:1)", "f (/41/a.py:5)", &["f (/41/a.py)"][..]),
            (By::Line, "f (/40/a.py:1)", "f (/41/a.py:1)", &["f (/41/a.py:1)"]),
            (By::Line, "f (a.py:1)", "f (a.py:5)", &["f (a.py:5)", "f (a.py:1)"]),
            (By::Function, "f (/x/a.py:1)", "f (/x/b.py:1)", &["f (/x/b.py)", "f (/x/a.py)"]),
            (By::Function, "mm (libblas.so.12)", "mm (libblas.so.13)", &["mm (libblas.so.13)"]),
            (
                By::Function,
                "f (/x/__init__.py:1)",
                "f (/y/__init__.py:1)",
                &["f (/y/__init__.py)", "f (/x/__init__.py)"],
            ),
        ] {
            assert_eq!(merge(by, [&[Frame::parse(before)], &[Frame::parse(after)]]), expected);
        }
    }

    #[test]
    fn namesakes_that_are_on_both_sides_stay_apart() {
        let side = |own| ["/x/a.py", "/y/a.py", own].map(|file| Frame::python("forward", file, 1));
        assert_eq!(
            merge(By::Function, [&side("/40/a.py"), &side("/41/a.py")]),
            ["forward (/x/a.py)", "forward (/y/a.py)", "forward (/41/a.py)"]
        );
    }

    #[test]
    fn addresses_are_compared_only_within_one_build() {
        let side = |start, build| {
            [Frame::unnamed_native(start, "c.so", build), Frame::unnamed_native(7, "d.so", "dd")]
        };
        assert_eq!(
            merge(By::Function, [&side(1, "aa"), &side(2, "bb")]),
            ["[unnamed] (c.so)", "0x7 (d.so)"]
        );
    }
}

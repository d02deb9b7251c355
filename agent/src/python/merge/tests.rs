use super::*;

/// Both stacks are written root first. A native frame's stack pointer is 1000 less 10 for each
/// frame before it. `EVAL` is the evaluator, and `*name` another of the interpreter's functions.
/// `name@N` is a Python frame whose anchor is in native frame N.
struct Case<'a> {
    native: &'a str,
    python: &'a str,
    missing_root: Option<&'static str>,
    flags: u32,
    call_per_frame: bool,
    is_stripped: bool,
}

const CASE: Case = Case {
    native: "",
    python: "",
    missing_root: None,
    flags: 0,
    call_per_frame: false,
    is_stripped: false,
};

fn merged(case: &Case) -> String {
    let symbol = |name: &str| Symbol::new(Frame::other(name));
    let mut native: Vec<_> = (0..)
        .zip(case.native.split(' '))
        .map(|(depth, name)| {
            let role = match name {
                "EVAL" => Role::Evaluator,
                "?" => Role::Anonymous,
                _ if name.starts_with('*') => Role::Interpreter,
                _ => Role::Other,
            };
            Native {
                symbol: symbol(name.trim_start_matches('*')),
                stack_pointer: 1000 - 10 * depth,
                role,
            }
        })
        .collect();
    native.reverse();
    let python = case.python.split_whitespace().rev().map(|frame| {
        let (name, depth) = frame.split_once('@').unwrap_or((frame, ""));
        let anchor = depth.parse::<i64>().map_or(0, |depth| (1004 - 10 * depth).cast_unsigned());
        Python { symbol: (name != "hidden").then(|| symbol(name)), anchor }
    });
    let Case { missing_root, flags, call_per_frame, is_stripped, .. } = *case;
    let (python, outcome) = (&python.collect::<Vec<_>>(), Outcome { gil: 0, frames: 0, flags });
    let stack = merge(&MergeInput {
        native: &native,
        missing_root,
        python,
        outcome,
        call_per_frame,
        is_stripped,
    });
    stack.iter().map(|symbol| symbol.frame.name.as_str()).collect::<Vec<_>>().join(" ")
}

#[test]
fn python_frames_take_the_place_of_the_interpreters() {
    let native = "_start *Py_RunMain *PyEval_EvalCode EVAL *cfunction_call addmm *slot_tp_call ? EVAL *long_add malloc";
    let expected = "_start Py_RunMain main step addmm hook malloc";
    assert_eq!(merged(&Case { native, python: "main@3 step hook@8 hidden", ..CASE }), expected);

    let native = "_start EVAL *PyObject_Call EVAL addmm EVAL";
    assert_eq!(
        merged(&Case { native, python: "main step hook", call_per_frame: true, ..CASE }),
        "_start main step addmm hook"
    );
}

#[test]
fn an_evaluator_call_that_has_no_frame_yet_takes_none() {
    let native = "_start EVAL addmm EVAL";
    assert_eq!(merged(&Case { native, python: "main@1", ..CASE }), "_start main addmm");
    assert_eq!(
        merged(&Case { native, python: "main", call_per_frame: true, ..CASE }),
        "_start main addmm"
    );
}

#[test]
fn python_frames_survive_the_loss_of_native_ones() {
    let case = Case { native: "addmm EVAL sqrt", missing_root: Some(Frame::TRUNCATED), ..CASE };
    assert_eq!(
        merged(&Case { python: "main@-9 step hook@1", ..case }),
        "[gap] main step addmm hook sqrt"
    );
    assert_eq!(
        merged(&Case { python: "main step hook", call_per_frame: true, ..case }),
        "[gap] main step addmm hook sqrt"
    );
    assert_eq!(merged(&case), "[truncated] addmm sqrt");
}

#[test]
fn frames_that_the_walk_did_not_reach_are_marked() {
    let case = Case { native: "_start EVAL addmm EVAL sqrt", python: "f f", ..CASE };
    assert_eq!(merged(&Case { flags: Outcome::TRUNCATED, ..case }), "[truncated] f f sqrt");
    assert_eq!(merged(&Case { flags: Outcome::BROKEN, ..case }), "_start addmm [gap] f f sqrt");
}

#[test]
fn the_collector_shows_by_its_symbol_or_in_a_stripped_build_by_its_flag() {
    let named = Case {
        native: "_start EVAL *gc_collect_main *visit_decref",
        python: "main@1",
        flags: Outcome::COLLECTING,
        ..CASE
    };
    assert_eq!(merged(&named), "_start main [garbage collection] gc_collect_main");
    assert_eq!(
        merged(&Case { native: "_start EVAL ? ? free", is_stripped: true, ..named }),
        "_start main [garbage collection] free"
    );
    assert_eq!(merged(&Case { native: "_start EVAL free", ..named }), "_start main free");
}

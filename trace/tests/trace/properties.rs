//! No change to a file of any format makes a reader, an analysis or a renderer panic or hang.
//!
//! Each file and folder in `tests/seeds` is changed in seeded ways. A hang meets the runner's limit.

use std::io::Write;
use std::panic::catch_unwind;
use std::path::Path;

use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

use crate::exercise::exercise;
use crate::pickled::pickled;

type Files = Vec<(String, Vec<u8>)>;

const ROUNDS: u64 = 16;
/// The seed that stands for its pickle.
const SNAPSHOT: &str = "snapshot.json";

/// The edges of each integer type, as they are and as microseconds and milliseconds.
const NUMBERS: &str = "0 -1 1 2 0.0004 -0.0 1e308 -1e308 1e-320 2147483648 4294967295 4294967296 \
    9223372036854 -9223372036854 9223372036854775 -9223372036854775 4611686018427387 \
    9223372036854775807 -9223372036854775808 18446744073709551615";
const OTHERS: &str = r#"null true "" "N/A" "NaN" "é(" "=1" "\u0000\n" [] {} [[]] [0,0,0]"#;

fn seeds() -> Vec<Files> {
    let entries = |folder: &Path| {
        let mut paths: Vec<_> = folder.read_dir().unwrap().map(|e| e.unwrap().path()).collect();
        paths.sort();
        paths
    };
    let file = |path: &Path| {
        (path.file_name().unwrap().to_str().unwrap().to_owned(), std::fs::read(path).unwrap())
    };
    let mut seeds = Vec::new();
    for path in entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/seeds")) {
        if path.is_dir() {
            seeds.push(entries(&path).iter().map(|path| file(path)).collect());
        } else {
            seeds.push(vec![file(&path)]);
        }
    }
    seeds
}

fn on_disk(name: &str, bytes: &[u8]) -> Vec<u8> {
    if name == SNAPSHOT { pickled(&serde_json::from_slice(bytes).unwrap()) } else { bytes.to_vec() }
}

/// Changes one file of each seed at a time, and gives the share of rounds that made a report.
fn survive(change: impl Fn(&mut Rng, &str, &[u8]) -> Vec<u8>) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let (mut rounds, mut reported) = (0, 0);
    for seed in seeds() {
        for round in 0..ROUNDS * seed.len().min(3) as u64 {
            let mut random = Rng::with_seed(round);
            let changed = random.usize(..seed.len());
            let mut files = seed.clone();
            for (at, (name, bytes)) in files.iter_mut().enumerate() {
                *bytes = if at == changed {
                    change(&mut random, name, bytes)
                } else {
                    on_disk(name, bytes)
                };
            }
            if round % 4 == 3 {
                files = vec![files.swap_remove(changed)];
            }
            let outcome = catch_unwind(|| exercise(folder.path(), &files, round % 16 == 0));
            let reports = outcome.unwrap_or_else(|_| panic!("{}, round {round}", seed[changed].0));
            rounds += 1;
            reported += u32::from(reports > 0);
        }
    }
    f64::from(reported) / f64::from(rounds)
}

fn pick(random: &mut Rng, choices: &'static str) -> &'static str {
    random.choice(choices.split(' ').collect::<Vec<_>>()).unwrap()
}

fn damage(random: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..random.u8(1..4) {
        let at = random.usize(..=bytes.len());
        let end = bytes.len().min(at + random.usize(1..40));
        match random.u8(..8) {
            0 => bytes.truncate(at),
            1 | 2 => drop(bytes.drain(at..end)),
            3 | 4 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
            5 => bytes.insert(at, *random.choice(b"\"\\{}[],;:\n\0\xff").unwrap()),
            _ => bytes[at..end].iter_mut().take(2).for_each(|byte| *byte = random.u8(..)),
        }
    }
}

/// Changes about one value in `odds`, or with `key` every value under that key.
fn distort(random: &mut Rng, value: &mut Value, odds: u32, key: Option<(&str, &Value)>) {
    if random.u32(..odds) == 0 {
        let choices = if value.is_number() && random.u8(..4) > 0 { NUMBERS } else { OTHERS };
        if value.is_number() || value.is_string() || random.u8(..8) == 0 {
            *value = serde_json::from_str(pick(random, choices)).unwrap();
        } else if let Some(items) = value.as_array_mut() {
            items.extend_from_within(..random.usize(..=items.len()));
            random.shuffle(items);
        }
    } else if let Some(items) = value.as_array_mut() {
        for item in items {
            distort(random, item, odds, key);
        }
    } else if let Some(fields) = value.as_object_mut() {
        for (name, field) in fields {
            match key {
                Some((key, extreme)) if key == name => *field = extreme.clone(),
                _ => distort(random, field, odds, key),
            }
        }
    }
}

fn distort_cells(random: &mut Rng, text: &str) -> Vec<u8> {
    let (column, extreme) = (random.usize(..20), pick(random, NUMBERS));
    let lines = text.lines().enumerate().map(|(row, line)| {
        let cells = line.split(',').enumerate().map(|(at, cell)| match random.u8(..40) {
            _ if row == 0 => cell,
            _ if at == column => extreme,
            0 => pick(random, OTHERS),
            1..4 => pick(random, NUMBERS),
            _ => cell,
        });
        cells.collect::<Vec<_>>().join(",") + "\n"
    });
    lines.collect::<String>().into_bytes()
}

#[test]
fn every_seed_gives_a_report_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    for mut seed in seeds() {
        for (name, bytes) in &mut seed {
            *bytes = on_disk(name, bytes);
        }
        assert!(exercise(folder.path(), &seed, true) > 0, "{}", seed[0].0);
    }
}

#[test]
fn damaged_bytes_give_a_report_or_an_error() {
    let reported = survive(|random, name, bytes| {
        let mut bytes = on_disk(name, bytes);
        if random.u8(..8) == 0 {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            gzip.write_all(&bytes).unwrap();
            bytes = gzip.finish().unwrap();
        }
        damage(random, &mut bytes);
        bytes
    });
    assert!(reported > 0.3, "only {reported} of the changed files reached the analyses");
}

#[test]
fn extreme_numbers_and_wrong_types_give_a_report_or_an_error() {
    let keys = "ts dur duration start_time timestamp size addr Bytes bytes correlation device tid";
    let reported = survive(|random, name, bytes| {
        let Ok(mut value) = serde_json::from_slice::<Value>(bytes) else {
            return distort_cells(random, str::from_utf8(bytes).unwrap());
        };
        let (key, extreme) = (pick(random, keys), pick(random, NUMBERS).parse().unwrap());
        let (odds, key) = (random.u32(8..80), random.bool().then_some((key, &extreme)));
        distort(random, &mut value, odds, key);
        on_disk(name, value.to_string().as_bytes())
    });
    assert!(reported > 0.5, "only {reported} of the changed files reached the analyses");
}

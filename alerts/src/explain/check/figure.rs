//! Numbers with units, and when one is an honest way to say another.

use super::words::Word;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Dimension {
    /// A count, a line, a rank or a version.
    Plain,
    Share,
    /// So many times as much.
    Factor,
    Time,
    GpuTime,
    Bytes,
    Power,
    Temperature,
    Frequency,
}

/// Each unit's spellings in lower case, and its size in the dimension's base.
const UNITS: [(&str, Dimension, f64); 29] = [
    ("% percent percentage pp points", Dimension::Share, 0.01),
    ("x × times fold", Dimension::Factor, 1.0),
    ("k thousand", Dimension::Plain, 1e3),
    ("million", Dimension::Plain, 1e6),
    ("billion", Dimension::Plain, 1e9),
    ("ns nanosecond nanoseconds", Dimension::Time, 1e-9),
    ("us µs μs microsecond microseconds", Dimension::Time, 1e-6),
    ("ms millisecond milliseconds", Dimension::Time, 1e-3),
    ("s sec secs second seconds", Dimension::Time, 1.0),
    ("m min mins minute minutes", Dimension::Time, 60.0),
    ("h hr hrs hour hours", Dimension::Time, 3600.0),
    ("d day days", Dimension::Time, 86_400.0),
    ("gpu-hour gpu-hours gpu-h", Dimension::GpuTime, 1.0),
    ("b byte bytes", Dimension::Bytes, 1.0),
    ("kb kilobytes", Dimension::Bytes, 1e3),
    ("mb megabytes", Dimension::Bytes, 1e6),
    ("gb gigabytes", Dimension::Bytes, 1e9),
    ("tb terabytes", Dimension::Bytes, 1e12),
    ("kib", Dimension::Bytes, 1024.0),
    ("mib", Dimension::Bytes, 1_048_576.0),
    ("gib", Dimension::Bytes, 1_073_741_824.0),
    ("tib", Dimension::Bytes, 1_099_511_627_776.0),
    ("w watt watts", Dimension::Power, 1.0),
    ("kw", Dimension::Power, 1e3),
    ("°c ° c degrees", Dimension::Temperature, 1.0),
    ("hz", Dimension::Frequency, 1.0),
    ("khz", Dimension::Frequency, 1e3),
    ("mhz", Dimension::Frequency, 1e6),
    ("ghz", Dimension::Frequency, 1e9),
];

const ONES: &str = "one two three four five six seven eight nine ten eleven twelve thirteen \
    fourteen fifteen sixteen seventeen eighteen nineteen";
const TENS: &str = "ten twenty thirty forty fifty sixty seventy eighty ninety hundred";

/// A number as it was written.
#[derive(Clone, Copy, Debug)]
pub(super) struct Figure {
    number: f64,
    /// What its last digit is worth.
    place: f64,
    /// What its last digit before any trailing zeros is worth.
    round_place: f64,
    /// It has commas, so it is no line or version.
    is_grouped: bool,
    dimension: Dimension,
    scale: f64,
}

fn unit(text: &str) -> Option<(Dimension, f64)> {
    if text == "M" {
        return Some((Dimension::Plain, 1e6));
    }
    // Such as ms/step.
    let text = text.split('/').next()?.to_lowercase();
    let found = UNITS.iter().find(|(names, ..)| names.split(' ').any(|name| name == text));
    found.map(|(_, dimension, scale)| (*dimension, *scale))
}

/// The value of `forty-two` and the like.
fn spelt(word: &str) -> Option<u32> {
    let position = |list: &str, part: &str| {
        (1_u32..).zip(list.split(' ')).find_map(|(number, name)| (name == part).then_some(number))
    };
    word.split('-').map(|part| position(ONES, part).or(position(TENS, part).map(|n| 10 * n))).sum()
}

impl Figure {
    fn from_digits(written: &str) -> Option<Self> {
        let digits = written.replace(',', "");
        let decimals = digits.split_once('.').map(|(_, fraction)| fraction.len());
        let zeros = digits.len() - digits.trim_end_matches('0').len();
        let power = |count: usize| 10_f64.powi(count.try_into().unwrap_or(i32::MAX));
        let place = 1.0 / power(decimals.unwrap_or(0));
        Some(Self {
            number: digits.parse().ok()?,
            place,
            round_place: if decimals.is_some() { place } else { power(zeros) },
            is_grouped: written.contains(','),
            dimension: Dimension::Plain,
            scale: 1.0,
        })
    }

    fn with(self, (dimension, scale): (Dimension, f64)) -> Self {
        Self { dimension, scale, ..self }
    }

    /// The figure with which `words` begins, and how many of them it takes.
    pub fn read(words: &[Word]) -> Option<(Self, usize)> {
        let first = words.first()?.text;
        let word = |at: usize| words.get(at).map_or("", |word| word.text);
        let unit_after = match unit(word(2)) {
            Some((Dimension::Time, _)) if word(1) == "GPU" && word(2).starts_with("hour") => {
                Some(((Dimension::GpuTime, 1.0), 3))
            }
            _ => unit(word(1)).map(|unit| (unit, 2)),
        };
        let is_numeral = |c: char| c.is_ascii_digit() || c == '.' || c == ',';
        let (digits, rest) = first.split_at(first.find(|c| !is_numeral(c)).unwrap_or(first.len()));
        let Some(bare) = Self::from_digits(digits) else {
            return Self::read_spelt(&first.to_lowercase(), unit_after);
        };
        if !rest.is_empty() {
            return Some((bare.with(unit(rest)?), 1));
        }
        Some(unit_after.map_or((bare, 1), |(unit, length)| (bare.with(unit), length)))
    }

    /// A number in words counts only with a unit: "one function" states no figure.
    fn read_spelt(
        word: &str,
        unit_after: Option<((Dimension, f64), usize)>,
    ) -> Option<(Self, usize)> {
        let factor = ((Dimension::Factor, 1.0), 1);
        let (number, (unit, length)) = match word {
            "twice" | "doubled" | "doubles" | "doubling" => (2, factor),
            "tripled" | "triples" | "tripling" => (3, factor),
            "quadrupled" => (4, factor),
            _ => match word.strip_suffix("fold") {
                Some(times) => (spelt(times.trim_end_matches('-'))?, factor),
                None => (spelt(word)?, unit_after?),
            },
        };
        Some((Self::from_digits(&number.to_string())?.with(unit), length))
    }

    /// This bare number, in another figure's unit.
    pub fn in_unit_of(self, other: Self) -> Option<Self> {
        (self.dimension == Dimension::Plain).then(|| self.with((other.dimension, other.scale)))
    }

    /// Whether this is the figure that was shown, perhaps rounded or in another unit.
    pub fn states(self, shown: Self) -> bool {
        let (value, truth) = (self.number * self.scale, shown.number * shown.scale);
        // Version 40 is not version 41, rounded.
        let is_amount = self.dimension != Dimension::Plain || self.is_grouped || value >= 1e4;
        let is_near = |truth: f64, most: f64| {
            let within = |place: f64, share: f64| {
                (value - truth).abs() <= (place * self.scale / 2.0).min(truth * share) * 1.000_001
            };
            within(self.place, most) || (is_amount && within(self.round_place, most.min(0.05)))
        };
        match (self.dimension, shown.dimension) {
            (claimed, given) if claimed == given => is_near(truth, 0.2),
            // 18% more is 1.18 times as much, and 18% is 0.18.
            (Dimension::Factor, Dimension::Share) => self.place < 1.0 && is_near(1.0 + truth, 0.02),
            (Dimension::Plain, Dimension::Share) => self.place < 0.1 && is_near(truth, 0.2),
            // "It ran 300 times". A small factor would match any rank.
            (Dimension::Factor, Dimension::Plain) => value >= 100.0 && is_near(truth, 0.05),
            _ => false,
        }
    }
}

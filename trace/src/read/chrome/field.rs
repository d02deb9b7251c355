//! An event's values, left as text until a reader asks: most of a trace is never needed.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::Nanos;

/// The keys of an event, in the order of the fields of [`Event`].
pub(super) const EVENT_KEYS: [&str; 9] =
    ["ph", "cat", "name", "pid", "tid", "ts", "dur", "args", "id"];

/// One event of a Chrome trace.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    /// `ph`: `X` for a span, `B` and `E` for its ends, `i` for an instant, `M` for metadata.
    pub phase: Field<'a>,
    /// `cat`.
    pub category: Field<'a>,
    /// Its name.
    pub name: Field<'a>,
    /// Its process, or the track of a device.
    pub pid: Field<'a>,
    /// Its thread, or its stream.
    pub tid: Field<'a>,
    /// `ts`, in microseconds.
    pub time: Field<'a>,
    /// `dur`, in microseconds.
    pub duration: Field<'a>,
    /// An object, for [`Field::pick`].
    pub args: Field<'a>,
    /// What joins the two ends of a flow.
    pub id: Field<'a>,
    /// Its position among the file's events, from 0.
    pub place: u32,
}

impl<'de> Deserialize<'de> for Event<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let [phase, category, name, pid, tid, time, duration, args, id] =
            deserializer.deserialize_map(Pick(&EVENT_KEYS))?;
        Ok(Self { phase, category, name, pid, tid, time, duration, args, id, place: 0 })
    }
}

/// A JSON value, or its absence. A number reads the same with quotes around it as without.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Field<'a>(&'a str);

impl<'a> Field<'a> {
    pub(super) fn new(value: &'a RawValue) -> Self {
        Self(if value.get() == "null" { "" } else { value.get() })
    }

    /// Whether it is there, and not `null`.
    pub fn is_present(self) -> bool {
        !self.0.is_empty()
    }

    /// This, or another where this is absent.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        if self.is_present() { self } else { other }
    }

    /// As the file writes it, without a string's quotes; empty if absent. Escapes stay as they are.
    pub fn plain(self) -> &'a str {
        self.0.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(self.0)
    }

    /// A string's text, or any other value as the file writes it; empty if absent.
    pub fn text(self) -> Cow<'a, str> {
        let plain = self.plain();
        if memchr::memchr(b'\\', plain.as_bytes()).is_none() {
            return plain.into();
        }
        serde_json::from_str(self.0).map_or(plain.into(), Cow::Owned)
    }

    /// A whole number that fits the type, also where it is written as `7.0`.
    pub fn integer<T: TryFrom<i128>>(self) -> Option<T> {
        let text = self.plain().trim_ascii();
        let whole = match text.split_once('.') {
            Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
            _ => text,
        };
        whole.parse::<i128>().ok()?.try_into().ok()
    }

    /// A finite number.
    pub fn float(self) -> Option<f64> {
        self.plain().trim_ascii().parse().ok().filter(|number: &f64| number.is_finite())
    }

    /// A time in microseconds, to the nanosecond.
    pub fn micros(self) -> Option<Nanos> {
        Nanos::parse_micros(self.plain()).or_else(|| Nanos::parse_micros(&self.text()))
    }

    /// The values of these keys of an object, in any letter case, in one pass over it.
    pub fn pick<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        let absent = [Self::default(); N];
        if !self.0.starts_with('{') {
            return absent;
        }
        serde_json::Deserializer::from_str(self.0).deserialize_map(Pick(&keys)).unwrap_or(absent)
    }

    /// The items of an array.
    pub fn items(self) -> impl Iterator<Item = Self> {
        serde_json::from_str::<Vec<&RawValue>>(self.0).into_iter().flatten().map(Self::new)
    }
}

/// Takes the values of some keys from an object.
struct Pick<'k, const N: usize>(&'k [&'k str; N]);

impl<'de, const N: usize> Visitor<'de> for Pick<'_, N> {
    type Value = [Field<'de>; N];

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = [Field::default(); N];
        while let Some(position) = map.next_key_seed(Position(self.0))? {
            match position {
                Some(position) => fields[position] = Field::new(map.next_value()?),
                None => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(fields)
    }
}

/// Finds a key among those that are wanted, without copying it.
struct Position<'k, const N: usize>(&'k [&'k str; N]);

impl<'de, const N: usize> DeserializeSeed<'de> for Position<'_, N> {
    type Value = Option<usize>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<const N: usize> Visitor<'_> for Position<'_, N> {
    type Value = Option<usize>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(self.0.iter().position(|wanted| wanted.eq_ignore_ascii_case(key)))
    }
}

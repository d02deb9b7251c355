//! Questions that tests ask of folded stacks.

use std::collections::BTreeMap;

/// Stacks, each root first, with their values.
#[derive(Clone)]
pub struct Stacks(pub Vec<(Vec<String>, u64)>);

/// Whether a stack has frames that hold these texts, in this order.
pub fn has(stack: &[String], texts: &[&str]) -> bool {
    let mut frames = stack.iter();
    texts.iter().all(|text| frames.any(|frame| frame.contains(text)))
}

/// Whether a frame has the form `name (file:line)`.
pub fn is_python(frame: &str) -> bool {
    let line = frame.strip_suffix(')').and_then(|frame| frame.rsplit_once(':'));
    line.is_some_and(|(_, line)| line.parse::<u32>().is_ok()) || frame.ends_with(".py)")
}

impl Stacks {
    pub fn parse(folded: &str) -> Self {
        let lines = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
        Self(
            lines
                .map(|(stack, value)| {
                    (stack.split(';').map(String::from).collect(), value.parse().unwrap())
                })
                .collect(),
        )
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|(_, value)| value).sum()
    }

    pub fn filter(&self, keep: impl Fn(&[String]) -> bool) -> Self {
        Self(self.0.iter().filter(|(stack, _)| keep(stack)).cloned().collect())
    }

    /// The stacks that have these frames, in this order.
    pub fn with(&self, texts: &[&str]) -> Self {
        self.filter(|stack| has(stack, texts))
    }

    /// The share of the total that some of these stacks have, in percent.
    #[allow(clippy::cast_precision_loss, reason = "a share needs few digits")]
    pub fn percent(&self, part: &Self) -> f64 {
        assert!(self.total() > 0, "there are no stacks");
        100.0 * part.total() as f64 / self.total() as f64
    }

    /// Checks that at least a share of the total has these frames, in this order.
    #[track_caller]
    pub fn assert_share(&self, texts: &[&str], least_percent: f64) {
        let percent = self.percent(&self.with(texts));
        let others = self.filter(|stack| !has(stack, texts));
        assert!(
            percent >= least_percent,
            "only {percent:.1}% have {texts:?}; the rest:\n{others:?}"
        );
    }

    pub fn top(&self) -> &[String] {
        &self.0.iter().max_by_key(|(_, value)| value).expect("there are no stacks").0
    }

    /// The total under each key that a stack gives.
    pub fn sum_by(&self, key: impl Fn(&[String]) -> String) -> BTreeMap<String, u64> {
        let mut sums = BTreeMap::new();
        for (stack, value) in &self.0 {
            *sums.entry(key(stack)).or_default() += value;
        }
        sums
    }

    pub fn by_leaf(&self) -> BTreeMap<String, u64> {
        self.sum_by(|stack| stack[stack.len() - 1].clone())
    }
}

/// The largest few, with long stacks and names cut, which is enough to see why a test failed.
impl std::fmt::Debug for Stacks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut stacks: Vec<_> = self.0.iter().collect();
        stacks.sort_by_key(|(_, value)| std::cmp::Reverse(value));
        for (stack, value) in stacks.into_iter().take(8) {
            let shown =
                stack.iter().enumerate().filter(|(at, _)| *at < 3 || at + 14 >= stack.len());
            let shown: Vec<_> = shown.map(|(_, frame)| format!("{frame:.110}")).collect();
            writeln!(f, "{value} ({} frames) {}", stack.len(), shown.join(";"))?;
        }
        Ok(())
    }
}

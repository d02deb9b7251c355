//! How often captures may be taken, by all servers together.

use std::time::Duration;

use warpwatch_profile::time::Time;

use super::{Headline, Kind, Order, Trigger};

/// The time over which captures are counted.
pub(super) const WINDOW_MILLIS: i64 = 600_000;
/// Scheduled bursts any closer would leave their selector no room for another.
pub const SHORTEST_INTERVAL: Duration = Duration::from_mins(2);

/// Which of a kind's captures a cap counts.
#[derive(Clone, Copy)]
enum Counted {
    SameSelector,
    /// So that what servers begin leaves room for what people ask.
    Automatic,
    All,
}

const CAPS: [(Kind, Counted, usize); 6] = [
    (Kind::Burst, Counted::SameSelector, 6),
    (Kind::Burst, Counted::Automatic, 30),
    (Kind::Burst, Counted::All, 60),
    (Kind::Dump, Counted::SameSelector, 20),
    (Kind::Dump, Counted::Automatic, 60),
    (Kind::Dump, Counted::All, 120),
];

/// The cap that an order would pass, and how long until it would not. `recent` has the latest first.
pub(super) fn check(order: &Order, recent: &[Headline], now: Time) -> Option<(String, Duration)> {
    let query = order.selector.to_string();
    let reached = CAPS.into_iter().filter(|(kind, ..)| *kind == order.kind).filter_map(|cap| {
        let (kind, counted, most) = cap;
        let counts = |one: &&Headline| match counted {
            Counted::SameSelector => one.query == query,
            Counted::Automatic => ![one.trigger, order.trigger].contains(&Trigger::Request),
            Counted::All => true,
        };
        let oldest = recent.iter().filter(|one| one.kind == kind).filter(counts).nth(most - 1)?;
        let left = oldest.requested_at.unix_millis() + WINDOW_MILLIS - now.unix_millis();
        Some((cap, u64::try_from(left).ok().filter(|left| *left > 0)?.div_ceil(1000)))
    });
    let ((kind, counted, most), seconds) = reached.max_by_key(|(_, seconds)| *seconds)?;
    let whose = match counted {
        Counted::SameSelector => "of one selector",
        Counted::Automatic => "begun by servers",
        Counted::All => "in the fleet",
    };
    let cause = format!(
        "there may be {most} {}s {whose} in {} minutes; try again in {seconds} s",
        kind.name(),
        WINDOW_MILLIS / 60_000,
    );
    Some((cause, Duration::from_secs(seconds)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_700_000_000_000;

    fn order(trigger: Trigger, job: i64) -> Order {
        let selector = format!("job='{job}'").parse().unwrap();
        Order { kind: Kind::Burst, selector, duration: None, trigger, regression: None }
    }

    /// The seconds to wait for job 0, after bursts that came `apart` seconds apart.
    fn wait(next: Trigger, count: i64, apart: i64, earlier: impl Fn(i64) -> Order) -> Option<u64> {
        let at = |back: i64| Time::saturating(NOW - 1000 * apart * back);
        let recent: Vec<_> = (1..=count).map(|back| earlier(back).headline(at(back))).collect();
        check(&order(next, 0), &recent, at(0)).map(|(_, wait)| wait.as_secs())
    }

    #[test]
    fn a_seventh_burst_of_a_selector_waits_until_the_first_is_ten_minutes_old() {
        let same = |_| order(Trigger::Request, 0);
        assert_eq!(wait(Trigger::Request, 5, 10, same), None);
        assert_eq!(wait(Trigger::Request, 6, 10, same), Some(540));
        assert_eq!(wait(Trigger::Request, 6, 100, same), None);
    }

    #[test]
    fn servers_cannot_use_up_what_people_may_ask_for() {
        let scheduled = |job| order(Trigger::Schedule, job);
        assert_eq!(wait(Trigger::Regression, 30, 1, scheduled), Some(570));
        assert_eq!(wait(Trigger::Request, 30, 1, scheduled), None);
        assert_eq!(wait(Trigger::Request, 60, 1, |job| order(Trigger::Request, job)), Some(540));
    }
}

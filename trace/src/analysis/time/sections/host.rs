//! The sections on what the devices waited for.

use super::{code, figures, left_out, section, table};
use crate::analysis::time::{Cause, CauseKind, Launches, Listed, Synchronization, Time};
use crate::document::{Block, Cell, Section};

fn fault(cause: &Cause) -> Cell {
    Cell::text(match cause.kind {
        CauseKind::DeviceWait => "device",
        CauseKind::Unknown => "unknown",
        _ => "host",
    })
}

pub(super) fn idle(time: &Time) -> Option<Section> {
    let idle = &time.idle;
    idle.longest.first()?;
    let linked = idle.host.is_some();
    let totals = figures([
        ("Gaps", Cell::count(idle.gap_count)),
        ("Waiting for the host", Cell::maybe(idle.host, Cell::Time)),
        ("Waiting on the device", Cell::maybe(idle.device_wait, Cell::Time)),
        ("Cause unknown", Cell::maybe(Some(idle.unknown).filter(|time| time.0 > 0), Cell::Time)),
    ]);
    let note = (!linked)
        .then(|| Block::Text("The trace has no launches, so it does not tell the causes.".into()));
    let causes = idle.causes.rows.iter().filter(|_| linked).map(|cause| {
        [
            Cell::code(&cause.name),
            fault(cause),
            Cell::Time(cause.time),
            Cell::maybe(cause.time.share_of(time.breakdown.idle), Cell::Share),
            code(cause.line.as_ref()),
        ]
    });
    let gaps = idle.longest.iter().map(|gap| {
        [
            Cell::count(gap.device),
            Cell::Time(gap.start),
            Cell::Time(gap.duration),
            Cell::maybe(gap.cause.as_ref().filter(|_| linked), |cause| {
                Cell::code(cause.to_string())
            }),
            Cell::code(&gap.next),
        ]
    });
    let blocks = [
        totals,
        note,
        table("Idle causes", ["Cause", "Side", "Idle", "Share of idle", "Line"], causes),
        left_out(&idle.causes, "causes"),
        table("Longest gaps", ["Device", "Start", "Length", "Main cause", "Next work"], gaps),
    ];
    section("Idle time", blocks)
}

pub(super) fn launches(launches: &Launches) -> Option<Section> {
    let early = Some(launches.early_count).filter(|count| *count > 0);
    let totals = figures([
        ("Launch delay p50", Cell::Time(launches.delay_p50)),
        ("Launch delay p99", Cell::Time(launches.delay_p99)),
        ("Longest launch delay", Cell::Time(launches.delay_max)),
        ("Launch-bound time", Cell::Time(launches.bound)),
        ("Idle while launch-bound", Cell::Time(launches.bound_idle)),
        ("Kernels that start before their launch", Cell::maybe(early, Cell::count)),
    ]);
    let columns = ["Device", "Start", "Length", "Idle", "Late launches", "First work"];
    let rows = launches.stretches.rows.iter().map(|stretch| {
        [
            Cell::count(stretch.device),
            Cell::Time(stretch.start),
            Cell::Time(stretch.duration),
            Cell::Time(stretch.idle),
            Cell::count(stretch.late_launches),
            Cell::code(&stretch.first),
        ]
    });
    let stretches = table("Launch-bound stretches", columns, rows);
    section("Launches", [totals, stretches, left_out(&launches.stretches, "stretches")])
}

pub(super) fn synchronizations(syncs: &Listed<Synchronization>) -> Option<Section> {
    let columns = ["Call", "Count", "Host blocked", "Idle after", "Operator", "Line"];
    let rows = syncs.rows.iter().map(|row| {
        [
            Cell::code(&row.call),
            Cell::count(row.count),
            Cell::Time(row.blocked),
            Cell::Time(row.idle_after),
            code(row.site.operator.as_ref()),
            code(row.site.line.as_ref()),
        ]
    });
    let blocks = [table("Synchronisations", columns, rows), left_out(syncs, "places")];
    section("Host synchronisations", blocks)
}

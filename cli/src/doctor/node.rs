//! The kernel and the running jobs, as a short recording finds them.

use std::time::{Duration, Instant};

use warpwatch_agent::{LinkKind, Options, ProcessStatus, Profiler};

use super::report::{Report, Verdict};

fn check_kernel(report: &mut Report, profiler: &Profiler) {
    report.line(Verdict::Works, "BTF and probes", "loaded, and sampling every CPU");
    match profiler.wait_hook() {
        Some(hook) => report.line(Verdict::Works, "off_cpu", format!("sampled at {hook}")),
        None => report.line(
            Verdict::Limited,
            "off_cpu",
            "not recorded; it needs Linux 6.16, or kprobes (CONFIG_KPROBE_EVENTS)",
        ),
    }
    if let Some(nanos) = profiler.hit_cost() {
        let finding = format!("a probed call costs a job {:.1} µs here", nanos / 1000.0);
        report.line(Verdict::Works, "overhead", finding);
    }
    match profiler.link_kind() {
        LinkKind::Multi => {
            report.line(Verdict::Works, "uprobes", "attached with uprobe_multi links");
        }
        LinkKind::PerfEvent => report.line(
            Verdict::Works,
            "uprobes",
            "attached with perf events; Linux 6.10 has a faster way",
        ),
    }
}

fn check_process(report: &mut Report, job: &ProcessStatus) {
    let subject = format!("process {} {}", job.pid, job.labels);
    match &job.python {
        Some((version, true)) => report.line(Verdict::Works, &subject, format!("Python {version}")),
        Some((version, false)) => {
            report.line(
                Verdict::Limited,
                &subject,
                format!("Python {version} gives native frames only; use 3.9 to 3.15"),
            );
        }
        None => {}
    }
    let libraries = job.cuda_libraries.join(", ");
    if job.counts_launches {
        report.line(Verdict::Works, &subject, format!("launches are counted in {libraries}"));
    } else if !libraries.is_empty() {
        report.line(
            Verdict::Broken,
            &subject,
            format!("{libraries} cannot be probed; the kernel needs CONFIG_UPROBE_EVENTS"),
        );
    }
}

/// Records for `duration`, and reports on the kernel, the jobs and their stacks.
pub fn check(report: &mut Report, options: Options, duration: Duration) {
    report.section(&format!("Node (Linux {})", warpwatch_agent::kernel_release()));
    if let Err(error) = warpwatch_agent::check_privileges() {
        return report.line(Verdict::Broken, "privileges", error);
    }
    report.line(Verdict::Works, "privileges", "enough to load probes and read processes");
    let mut profiler = match Profiler::start(Options { hz: 99, ..options }) {
        Ok(profiler) => profiler,
        Err(error) => return report.line(Verdict::Broken, "probes", error),
    };
    check_kernel(report, &profiler);
    let start = Instant::now();
    while let Some(left) = duration.checked_sub(start.elapsed()) {
        profiler.poll(left);
    }
    profiler.cut();

    report.section("Python and CUDA processes");
    let jobs = profiler.jobs();
    if jobs.is_empty() {
        report.line(
            Verdict::Works,
            "none",
            "none is running; other programs still give CPU profiles",
        );
    }
    for job in &jobs {
        check_process(report, job);
        if warpwatch_agent::is_cupti_attached(job.pid) {
            let finding = "a burst has left it attached, until the process's next CUDA call";
            report.line(Verdict::Limited, "CUPTI", finding);
        }
    }

    let status = profiler.status();
    report.section(&format!("Stacks ({} in {duration:?})", status.totals.stacks));
    let failures: Vec<_> = status.failures.iter().filter(|(_, count)| *count > 0).collect();
    if failures.is_empty() {
        report.line(Verdict::Works, "failures", "none");
    }
    for (failure, count) in failures {
        let verdict = if failure.loses_data() { Verdict::Limited } else { Verdict::Works };
        report.line(verdict, format!("{} × {count}", failure.name()), failure.meaning());
    }
}

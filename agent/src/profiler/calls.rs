//! Has each CUDA process probed, and hands what its probes send to its tally.

use std::ffi::CStr;
use std::time::Duration;

use warpwatch_ebpf::call::{Count, CountKey, class};
use warpwatch_ebpf::record::{Enqueued, Notice, Report};
use warpwatch_ebpf::state::Image;

use super::Watcher;
use crate::clock::{self, SECOND};
use crate::cuda::{self, Activity, Context, FUNCTIONS, Meaning, Sources};
use crate::failure::Failure;
use crate::governor::Governor;
use crate::kernel::{LinkKind, SampleRecord};
use crate::process::Gpu;

impl Watcher {
    /// Brings a process's probes into line with its libraries.
    pub(super) fn probe_cuda(&mut self, image: Image) {
        let Some(process) = self.processes.get_mut(&image) else { return };
        let libraries = || process.space.libraries().filter_map(|library| library.cuda.as_ref());
        if libraries().next().is_none() && process.gpu.is_none() {
            return;
        }
        let gpu = process.gpu.get_or_insert_with(|| Gpu { since: clock::now(), ..Gpu::default() });
        gpu.has_driver = libraries().any(|library| library.is_driver);
        // Perf events take seconds to remove, which each of a data loader's workers would ask for.
        if process.cannot_use_cuda && self.governance.uprobes.kind == LinkKind::PerfEvent {
            return;
        }
        let (names, targets): (_, Vec<_>) =
            cuda::targets(&process.space, process.pid, &self.options.types).into_iter().unzip();
        gpu.libraries = names;
        let functions =
            targets.iter().flat_map(|target| &target.sites).map(|site| &FUNCTIONS[site.function]);
        let counted = functions.filter(|function| function.meaning == Meaning::Counted);
        gpu.types.extend(counted.map(|function| cuda::profile_type(function.call.class)));
        if gpu.governor.is_none() && !targets.is_empty() {
            self.probes.maps.reserve_overflow(image);
            self.governors.retain(|thread| !thread.is_finished());
            let started = Governor::start(process.pid, image, self.governance.clone());
            gpu.is_refused = started.is_err();
            self.failures.add(Failure::ProbeRefused, gpu.is_refused.into());
            let (governor, thread) = started.ok().unzip();
            gpu.governor = governor;
            self.governors.extend(thread);
        }
        if let Some(governor) = &mut gpu.governor {
            governor.set_targets(targets);
        }
    }

    /// Logs each process whose probes were refused, and says whether any is still waiting for its own.
    pub(super) fn check_placements(&mut self) -> bool {
        let mut is_pending = false;
        for (pid, gpu) in self
            .processes
            .values_mut()
            .filter_map(|process| Some((process.pid, process.gpu.as_mut()?)))
        {
            match gpu.governor.as_ref().map(Governor::placement) {
                Some(None) => is_pending = true,
                Some(Some(Err(cause))) if !std::mem::replace(&mut gpu.is_refused, true) => {
                    self.failures.note(Failure::ProbeRefused);
                    tracing::warn!(
                        "cannot probe CUDA in process {pid}: {cause}; see `warpwatch doctor --pid {pid}`"
                    );
                }
                _ => {}
            }
        }
        is_pending
    }

    /// Waits until the processes that have CUDA now are being counted.
    pub(super) fn await_placements(&mut self) {
        let deadline = clock::now() + 30 * SECOND;
        while self.check_placements() && clock::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub(super) fn with_activity(
        &mut self,
        image: Image,
        action: impl FnOnce(&mut Activity, &Governor, &mut Context<'_>),
    ) -> Option<()> {
        let process = self.processes.get_mut(&image)?;
        let Gpu { activity, governor, .. } = process.gpu.as_mut()?;
        let sources = Sources {
            space: &process.space,
            memory: process.memory,
            pointers: &mut self.name_pointers,
        };
        action(
            activity,
            governor.as_ref()?,
            &mut Context { sources, table: &mut self.interval.table, failures: &self.failures },
        );
        Some(())
    }

    pub(super) fn busy(&mut self, notice: &Notice) {
        self.with_activity(notice.header.image, |_, governor, _| governor.wake());
    }

    pub(super) fn report(&mut self, report: &Report, name: Option<&CStr>) {
        let name = name.map(CStr::to_string_lossy);
        self.with_activity(report.header.image, |activity, governor, context| {
            activity.reported(report, name.as_deref(), governor, context);
        });
    }

    pub(super) fn enqueued(&mut self, record: &Enqueued) {
        self.with_activity(record.header.image, |activity, _, _| {
            activity.enqueued(&record.operation);
        });
    }

    pub(super) fn call_sample(&mut self, record: SampleRecord<'_>) {
        let (Some(stack), sample) = (self.name(record), record.sample) else { return };
        if let Some(gpu) =
            self.processes.get_mut(&sample.header.image).and_then(|process| process.gpu.as_mut())
        {
            gpu.is_active |= matches!(sample.operation.call.class, class::LAUNCH | class::REPLAY);
        }
        if self.sight(sample, &stack.stack) {
            return;
        }
        self.with_activity(sample.header.image, |activity, _, context| {
            activity.sampled(&sample.operation, sample.weight, stack, context);
        });
    }

    /// Gives counts to their processes' stacks. Those of a process that is gone are removed.
    pub(super) fn settle(&mut self, counts: &[(CountKey, Count)]) {
        for (key, count) in counts {
            if self
                .with_activity(key.image, |activity, _, context| {
                    activity.settle(key, count, context);
                })
                .is_none()
            {
                self.probes.maps.forget_count(*key);
            }
        }
    }
}

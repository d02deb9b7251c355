//! Groups a dump's ranks by where they are, and finds the odd ones out.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Details, Dump, Rank, Threads};

/// A running job can have a group for each rank. Past this many, a group keeps only its first stack.
const MOST_WHOLE_GROUPS: usize = 32;

/// What a group is to the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = DumpStanding)]
pub enum Standing {
    /// Most ranks are somewhere else.
    Odd,
    /// Nothing sets it apart.
    Usual,
    /// No working thread's stack could be read.
    Unknown,
    /// Launchers, loaders' workers and other processes that are no ranks.
    Helper,
}

/// The processes of a dump that are in the same place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = DumpGroup)]
pub struct Group {
    /// Its processes have it as their `group`.
    pub id: String,
    /// What it is to the others.
    pub standing: Standing,
    /// How many processes it has.
    pub count: usize,
    /// Which, in words.
    pub who: String,
    /// Where they are, in words.
    pub place: String,
    /// Whether they wait for the device or for other ranks.
    pub waits: bool,
    /// The id of the process whose threads these are.
    pub pid: Option<u32>,
    /// That process's threads, the working ones first.
    pub threads: Vec<Threads>,
}

impl Group {
    /// Such as ``rank 3 on host a: `load` (data.py:7), waiting for I/O``.
    pub fn line(&self) -> String {
        format!("{}: {}", self.who, self.place)
    }
}

impl Details {
    /// Puts the rank at an index into its group. Returns false if the dump has no thread.
    pub fn add_dump(&mut self, at: usize, dump: &Dump) -> bool {
        let Some(mut found) = dump.whereabouts() else { return false };
        if self.groups.iter().all(|group| group.id != found.id) {
            if self.groups.len() >= MOST_WHOLE_GROUPS {
                found.threads.truncate(1);
            }
            self.groups.push(Group {
                id: found.id.clone(),
                standing: match (found.is_helper, found.is_known) {
                    (true, _) => Standing::Helper,
                    (false, true) => Standing::Usual,
                    (false, false) => Standing::Unknown,
                },
                count: 0,
                who: String::new(),
                place: found.place,
                waits: found.waits,
                pid: self.ranks[at].pid,
                threads: found.threads,
            });
        }
        self.ranks[at].group = Some(found.id);
        true
    }

    /// Counts and orders the groups. Only when `is_whole` can it tell which are odd.
    pub fn arrange_groups(&mut self, is_whole: bool) {
        let mut members = HashMap::<&str, Vec<&Rank>>::new();
        for rank in &self.ranks {
            members.entry(rank.group.as_deref().unwrap_or_default()).or_default().push(rank);
        }
        let is_ranked = |rank: &Rank| !rank.label("rank").is_empty();
        let has_ranks = self.ranks.iter().any(is_ranked);
        for group in &mut self.groups {
            let ranks = members.get(group.id.as_str()).map_or(&[][..], Vec::as_slice);
            (group.count, group.who) = (ranks.len(), Rank::describe(ranks));
            if is_whole && has_ranks && !ranks.iter().copied().any(is_ranked) {
                group.standing = Standing::Helper;
            }
        }
        if is_whole {
            self.mark_odd_groups();
        }
        self.groups.sort_by_key(|group| (group.standing, group.count, group.waits));
    }

    /// A group is odd if it is smaller than the largest, or as large while that one waits for it.
    /// Where that would be most ranks, the job is running and none is odd.
    fn mark_odd_groups(&mut self) {
        let mut groups: Vec<_> =
            self.groups.iter_mut().filter(|group| group.standing == Standing::Usual).collect();
        let weight = |group: &Group| (group.count, group.waits);
        let Some(largest) = groups.iter().map(|group| weight(group)).max() else { return };
        let all: usize = groups.iter().map(|group| group.count).sum();
        groups.retain(|group| weight(group) < largest);
        if 2 * groups.iter().map(|group| group.count).sum::<usize>() <= all {
            for group in groups {
                group.standing = Standing::Odd;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::Step;
    use super::*;

    const MAIN: &str = "_start (python);<module> (/app/train.py:90)";
    const SYNC: &str =
        "step (/app/train.py:35);0x4f10 (libtorch.so);cudaStreamSynchronize (libcudart.so.12)";
    const LOAD: &str = "load (/app/data.py:17);read (libc.so.6)";

    /// Each process is its rank and its threads, the main one first. A thread is `state|stack`.
    fn groups(processes: &[(&str, Vec<String>)]) -> Vec<(Standing, String)> {
        let mut details = Details::default();
        for (pid, (rank, threads)) in (100..).step_by(100).zip(processes) {
            let thread = |(tid, text): (u32, &String)| {
                let (state, stack) = text.split_once('|').unwrap();
                let frames: Vec<_> = stack.split_terminator(';').collect();
                json!({"pid": pid, "tid": tid, "name": "t", "state": state, "holds_gil": false, "frames": frames})
            };
            let dump = json!({"threads": (pid..).zip(threads).map(thread).collect::<Vec<_>>()});
            let rank = json!({"agent": "", "pid": pid, "labels": {"rank": rank}, "state": Step::Done, "message": ""});
            details.ranks.push(serde_json::from_value(rank).unwrap());
            assert!(
                details.add_dump(details.ranks.len() - 1, &serde_json::from_value(dump).unwrap())
            );
        }
        details.arrange_groups(true);
        details.groups.iter().map(|group| (group.standing, group.line())).collect()
    }

    fn main(state: &str, stack: &str) -> Vec<String> {
        vec![format!("{state}|{MAIN};{stack}")]
    }

    fn odd(processes: &[(&str, Vec<String>)]) -> Vec<String> {
        let odd = groups(processes).into_iter().filter(|(standing, _)| *standing == Standing::Odd);
        odd.map(|(_, line)| line).collect()
    }

    #[test]
    fn idle_threads_addresses_folders_and_a_spinning_leaf_do_not_split_a_group() {
        let background = [
            "waiting for a lock|run (/app/log.py:3);Condition.wait (/usr/lib/python3.12/threading.py:355)",
            "sleeping|watch (/app/monitor.py:8);clock_nanosleep (libc.so.6)",
            "running|0x77 (libnccl.so.2);sched_yield (libc.so.6)",
        ];
        let found = groups(&[
            ("0", [main("running", SYNC), background.map(String::from).into()].concat()),
            (
                "1",
                main(
                    "running",
                    &format!("{SYNC};cuStreamSynchronize (libcuda.so.1);0x12 (libcuda.so.1)"),
                ),
            ),
            ("2", main("waiting for I/O", LOAD)),
            ("3", main("sleeping", &SYNC.replace("0x4f10", "0x99").replace("/app", "/scratch/7"))),
        ]);
        let waiting = "ranks 0, 1 and 3: `step` (train.py:35), waiting in `cudaStreamSynchronize` (libcudart.so.12)";
        assert_eq!(
            found,
            [
                (Standing::Odd, "rank 2: `load` (data.py:17), waiting for I/O".into()),
                (Standing::Usual, waiting.into())
            ]
        );
    }

    #[test]
    fn a_launcher_a_loaders_worker_and_an_unread_process_are_never_the_odd_one() {
        let worker = "_worker_loop (/env/site-packages/torch/utils/data/_utils/worker.py:9)";
        let found = groups(&[
            ("", main("sleeping", "launch (/app/run.py:4)")),
            ("0", main("sleeping", worker)),
            ("0", main("running", SYNC)),
            ("1", main("running", SYNC)),
            ("2", main("running", SYNC)),
            ("3", vec!["not caught, so it has no stack|".into()]),
        ]);
        let standings: Vec<_> = found.iter().map(|(standing, _)| *standing).collect();
        assert_eq!(
            standings,
            [Standing::Usual, Standing::Unknown, Standing::Helper, Standing::Helper]
        );
    }

    #[test]
    fn of_two_ranks_the_one_that_is_waited_for_is_odd_and_in_a_running_job_none_is() {
        let two = [("0", main("running", SYNC)), ("1", main("running", LOAD))];
        assert_eq!(odd(&two), ["rank 1: `load` (data.py:17), running"]);
        let at = |line| main("running", &format!("forward (/app/model.py:{line})"));
        let running = [("0", at(1)), ("1", at(2)), ("2", at(3)), ("3", main("running", SYNC))];
        assert_eq!(odd(&running), [""; 0]);
    }

    #[test]
    fn a_worker_thread_tells_ranks_apart_whose_main_threads_only_join_it() {
        let join = "Thread.join (/usr/lib/python3.12/threading.py:1149)";
        let with = |stack: &str| [main("waiting for a lock", join), vec![stack.into()]].concat();
        let (sync, retry) = (format!("running|{SYNC}"), "sleeping|retry (/app/net.py:5)");
        let ranks = [("0", with(&sync)), ("1", with(retry)), ("2", with(&sync))];
        assert_eq!(odd(&ranks), ["rank 1: `retry` (net.py:5), sleeping"]);
    }

    #[test]
    fn a_program_with_no_python_is_placed_by_its_own_functions() {
        let native = |stack: &str| vec![format!("running|main (solver);{stack}")];
        let ranks = [
            ("0", native("reduce (solver);cuCtxSynchronize (libcuda.so.1);0x1 (libcuda.so.1)")),
            ("1", native("reduce (solver);cuCtxSynchronize (libcuda.so.1);poll (libc.so.6)")),
            ("2", native("refine (solver);0x5 (solver);memcpy (libc.so.6)")),
        ];
        assert_eq!(odd(&ranks), ["rank 2: `refine` (solver), running"]);
    }
}

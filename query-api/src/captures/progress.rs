//! Where a capture stands, as a pure function of its agents' reports and the time.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use warpwatch_alerts::capture::{Asked, Capture, Headline, Kind, Outcome, Rank, Standing, Step};
use warpwatch_profile::time::Time;
use warpwatch_profile::wire::command_report::State;
use warpwatch_store::Progress;

/// An agent refuses a burst whose start is 10 s past, so one that has not answered by now will not.
const FIRST_ANSWER: Duration = Duration::from_secs(20);
/// An agent tries to reconnect at least every 30 s.
const RECONNECTION: Duration = Duration::from_secs(45);
/// A connected agent says nothing while it turns its ranks' records into traces.
const SILENCE: Duration = Duration::from_mins(3);

/// What is known at one moment.
pub(super) struct Moment<'a> {
    pub now: Time,
    /// For how long this server has followed the capture. An agent cannot be blamed for a silence
    /// in which there may have been no server to hear it.
    pub followed: Duration,
    /// In the order of agent, process and state.
    pub reports: &'a [Progress],
    /// The agents that have no stream.
    pub disconnected: &'a HashSet<u64>,
}

impl Moment<'_> {
    fn since(&self, time: Time) -> Duration {
        Duration::from_millis((self.now.unix_millis() - time.unix_millis()).try_into().unwrap_or(0))
    }

    /// Why an agent is given up on, if it is.
    fn loss(&self, headline: &Headline, agent: u64, reports: &[Progress]) -> Option<&'static str> {
        let quiet = reports.iter().map(|report| report.age).min();
        let has_lasted = |time: Duration, limit| time.min(self.followed) >= limit;
        match quiet {
            None if self.now >= headline.expires_at
                || has_lasted(self.since(headline.starts_at), FIRST_ANSWER) =>
            {
                Some("the agent never answered; check that it is running")
            }
            None => None,
            Some(_) if self.now >= headline.expires_at => Some("the agent did not finish in time"),
            Some(quiet) if self.disconnected.contains(&agent) => has_lasted(quiet, RECONNECTION)
                .then_some("the agent disconnected, and has not come back"),
            Some(quiet) => has_lasted(quiet.min(self.since(headline.ends_at())), SILENCE)
                .then_some("the agent went silent"),
        }
    }
}

/// The report that says most about one subject, and what it says.
fn latest(reports: &[Progress]) -> Option<(&Progress, Step)> {
    let find = |state| reports.iter().find(|report| report.state == state);
    let in_order = [State::Done, State::Failed, State::Refused, State::Unspecified, State::Running];
    let report = in_order.into_iter().find_map(find)?;
    let step = match (report.state, report.message.as_str()) {
        (State::Done, _) if report.subject == 0 => Step::Done,
        (State::Done, _) => Step::Analysing,
        (State::Failed, _) => Step::Failed,
        (State::Refused, _) => Step::Refused,
        _ if report.subject == 0 => Step::Running,
        (State::Unspecified, _) | (_, "sending") => Step::Sending,
        (_, "attaching") => Step::Attaching,
        (_, "recording") => Step::Recording,
        (State::Running, _) => Step::Running,
    };
    Some((report, step))
}

fn cause(report: &Progress, step: Step) -> String {
    if step > Step::Done { report.message.clone() } else { String::new() }
}

/// A process that has reported, with nothing known of it yet.
fn new_rank(report: &Progress) -> Rank {
    let mut labels = report.labels.clone();
    Rank {
        agent: format!("{:016x}", report.agent),
        pid: labels.remove("pid").and_then(|pid| pid.parse().ok()),
        labels,
        state: Step::Running,
        message: String::new(),
        summary: None,
        trace: None,
        first_finding: None,
        group: None,
    }
}

/// Tells ranks apart, and orders them with 9 before 10.
type Key = (String, String, usize, String, String, Option<u32>, BTreeMap<String, String>);

fn key(rank: &Rank) -> Key {
    let [service, job, number] = ["service", "job", "rank"].map(|name| rank.label(name).to_owned());
    (service, job, number.len(), number, rank.agent.clone(), rank.pid, rank.labels.clone())
}

/// The index of the rank that a report is about.
pub(super) fn position(ranks: &[Rank], report: &Progress) -> Option<usize> {
    ranks.binary_search_by_key(&key(&new_rank(report)), key).ok()
}

/// Brings ranks and agents up to date, and gives the last reports of those whose results are due.
pub(super) fn advance<'a>(capture: &mut Capture, moment: &Moment<'a>) -> Vec<&'a Progress> {
    let Capture { headline, details } = capture;
    let by_agent: HashMap<_, _> =
        moment.reports.chunk_by(|a, b| a.agent == b.agent).map(|all| (all[0].agent, all)).collect();
    let mut ranks: BTreeMap<_, _> = details.ranks.drain(..).map(|one| (key(&one), one)).collect();
    let mut due = Vec::new();
    for asked in &mut details.agents {
        let agent = u64::from_str_radix(&asked.id, 16).unwrap_or_default();
        let reports = by_agent.get(&agent).copied().unwrap_or_default();
        let (own, processes) = reports.split_at(reports.partition_point(|it| it.subject == 0));
        if !asked.state.is_final() {
            if let Some((report, step)) = latest(own) {
                (asked.state, asked.message) = (step, cause(report, step));
            }
            let loss = moment.loss(headline, agent, reports).filter(|_| !asked.state.is_final());
            if let Some(loss) = loss {
                (asked.state, asked.message) = (Step::Lost, loss.into());
            }
        }
        for (report, step) in processes.chunk_by(|a, b| a.subject == b.subject).filter_map(latest) {
            asked.has_matches = true;
            let new = new_rank(report);
            let rank = ranks.entry(key(&new)).or_insert(new);
            if rank.state.is_final() {
                continue;
            }
            (rank.state, rank.message) = match (step, asked.state) {
                _ if step >= Step::Analysing || !asked.state.is_final() => {
                    (step, cause(report, step))
                }
                (_, Step::Done) => (Step::Failed, "the agent finished without its result".into()),
                (_, Step::Lost) => (Step::Lost, asked.message.clone()),
                _ => (Step::Failed, asked.message.clone()),
            };
            due.extend((rank.state == Step::Analysing).then_some(report));
        }
    }
    details.ranks = ranks.into_values().collect();
    // Reports are kept for a week, and a server can be down for longer.
    if moment.reports.is_empty() && moment.now >= headline.expires_at {
        for rank in details.ranks.iter_mut().filter(|rank| !rank.state.is_final()) {
            (rank.state, rank.message) = (Step::Lost, "its reports have expired".into());
        }
    }
    due
}

/// Ends the capture if every agent and rank has ended.
pub(super) fn conclude(capture: &mut Capture) {
    let Capture { headline, details } = capture;
    let agents = details.agents.iter().map(|asked| asked.state);
    let is_over = agents.chain(details.ranks.iter().map(|rank| rank.state)).all(Step::is_final);
    details.arrange_groups(is_over);
    if !is_over {
        return;
    }
    let any_looked = details.agents.iter().any(|asked| asked.state == Step::Done);
    details.agents.retain(|asked| asked.has_matches || asked.state != Step::Done);
    let (all, failed) =
        (details.ranks.len(), details.ranks.iter().filter(|rank| rank.state != Step::Done));
    let done = all - failed.clone().count();
    let troubled: Vec<_> = details.agents.iter().filter(|it| it.state != Step::Done).collect();
    let missing = troubled.iter().find(|asked| asked.has_matches);
    headline.state = match (done, missing) {
        (0, _) => Outcome::Failed,
        (_, None) if done == all => Outcome::Done,
        _ => Outcome::Partial,
    };

    let blame = |asked: &&Asked| format!("On host {}: {}.", asked.host, asked.message);
    let mut sentences = vec![match (all, headline.kind) {
        (0, _) if missing.is_some() || !any_looked => "No process was reached.".to_owned(),
        (0, Kind::Burst) => format!("No process that uses CUDA matches {}.", headline.query),
        (0, Kind::Dump) => format!("No Python or CUDA process matches {}.", headline.query),
        (1, _) => format!("{done} of 1 process succeeded."),
        _ => format!("{done} of {all} processes succeeded."),
    }];
    let first_failure = failed
        .into_iter()
        .next()
        .map(|rank| format!("For {}: {}.", Rank::describe(&[rank]), rank.message));
    let unasked = troubled.first().filter(|_| all == 0);
    sentences.extend(first_failure.or_else(|| missing.or(unasked).map(blame)));
    let usual = details.groups.iter().filter(|group| group.standing <= Standing::Usual);
    if let [only] = usual.collect::<Vec<_>>()[..]
        && only.count > 1
    {
        sentences.push("The ranks are all in one place.".into());
    }
    headline.message = sentences.join(" ");
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A burst of 2 s from time 0, some seconds on. Its one rank began to record, if `recorded`.
    fn after(seconds: u64, followed: u64, recorded: bool, connected: bool) -> Capture {
        let time = |seconds: u64| Time::saturating((1000 * seconds).cast_signed());
        let mut capture = serde_json::from_value(json!({
            "id": "1", "kind": "burst", "query": "{}", "trigger": "request", "duration_ms": 2000,
            "requested_at": time(0), "starts_at": time(0), "expires_at": time(600),
            "state": "running", "message": "", "ranks": [], "groups": [],
            "agents": [{"id": "7", "host": "a", "has_matches": false, "state": "waiting", "message": ""}],
        }))
        .unwrap();
        let report = recorded.then(|| Progress {
            agent: 7,
            subject: 1,
            labels: [("rank".into(), "3".into())].into(),
            state: State::Running,
            message: "recording".into(),
            output_offset: 0,
            age: Duration::from_secs(seconds),
        });
        let moment = Moment {
            now: time(seconds),
            followed: Duration::from_secs(followed),
            reports: report.as_slice(),
            disconnected: &(!connected).then_some(7).into_iter().collect(),
        };
        advance(&mut capture, &moment);
        conclude(&mut capture);
        capture
    }

    #[test]
    fn a_rank_is_lost_once_its_agent_has_had_time_to_come_back() {
        for (seconds, followed, connected, state) in [
            (40, 40, false, Step::Recording),
            (50, 50, false, Step::Lost),
            (170, 170, true, Step::Recording),
            (190, 190, true, Step::Lost),
            // The server has only just been restarted.
            (300, 5, false, Step::Recording),
            (600, 5, true, Step::Lost),
        ] {
            let capture = after(seconds, followed, true, connected);
            assert_eq!(capture.details.ranks[0].state, state, "after {seconds} s");
            assert_eq!(capture.headline.state == Outcome::Failed, state == Step::Lost);
        }
    }

    #[test]
    fn an_agent_that_never_answers_is_named() {
        assert_eq!(after(15, 15, false, true).headline.state, Outcome::Running);
        let Headline { state, message, .. } = after(25, 25, false, true).headline;
        assert_eq!(state, Outcome::Failed);
        assert!(message.contains("On host a: the agent never answered"), "{message}");
    }
}

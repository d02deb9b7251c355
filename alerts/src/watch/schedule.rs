//! When reviews happen.

use std::str::FromStr;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio_cron_scheduler::{Job, JobScheduler, JobSchedulerError};

/// A cron expression in UTC, with or without a first field for seconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule(String);

impl FromStr for Schedule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let seconds = if text.split_whitespace().count() == 5 { "0 " } else { "" };
        let cron = format!("{seconds}{}", text.trim());
        let job = Job::new(&cron, |_, _| {}).and_then(|mut job| job.job_data());
        match job {
            Ok(job) if job.next_tick == 0 => Err("that time never comes; check the day and month"),
            Ok(_) => Ok(Self(cron)),
            Err(_) => Err("use `off`, or cron's five fields with or without seconds before them, \
                           such as '*/5 * * * *'"),
        }
    }
}

impl Schedule {
    /// Wakes `due` at each time. Times that pass while nobody waits count as one.
    pub(super) async fn start(&self, due: Arc<Notify>) -> Result<JobScheduler, JobSchedulerError> {
        let scheduler = JobScheduler::new().await?;
        scheduler.add(Job::new(&self.0, move |_, _| due.notify_one())?).await?;
        scheduler.start().await?;
        Ok(scheduler)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn five_fields_start_at_minutes_and_a_time_that_never_comes_is_refused() {
        assert_eq!("*/5 * * * *".parse(), Ok(Schedule("0 */5 * * * *".into())));
        assert_eq!(" */5 * * * * * ".parse(), Ok(Schedule("*/5 * * * * *".into())));
        for text in ["", "5m", "* * *", "61 * * * *", "*/0 * * * *", "0 0 30 2 *"] {
            assert!(text.parse::<Schedule>().is_err(), "{text}");
        }
    }
}

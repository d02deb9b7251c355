//! Reviews on a schedule, and the lease that gives them to one server.

use std::time::Duration;

use tokio::task::JoinSet;
use warpwatch_store::Store;

use super::Fleet;

#[tokio::test(flavor = "multi_thread")]
async fn of_holders_that_race_for_a_lease_exactly_one_gets_it() {
    const LONG: Duration = Duration::from_mins(10);
    let fleet = Fleet::start();
    let store = Store::connect(fleet.host.clickhouse_url().parse().unwrap()).await.unwrap();
    for round in 0..9 {
        let mut race = JoinSet::new();
        for holder in (0..6).map(|number| format!("{round}/{number}")) {
            let store = store.clone();
            race.spawn(async move {
                store.hold_lease("job", &holder, LONG).await.unwrap().then_some(holder)
            });
        }
        let winners: Vec<_> = race.join_all().await.into_iter().flatten().collect();
        let [winner] = &winners[..] else { panic!("round {round} was won by {winners:?}") };
        store.release_lease("job", "other").await.unwrap();
        assert!(!store.hold_lease("job", "other", LONG).await.unwrap());
        assert!(store.hold_lease("job", winner, LONG).await.unwrap());
        // It is released, or expires, or is so old that its rows are forgotten.
        match round % 3 {
            0 => store.release_lease("job", winner).await.unwrap(),
            1 => assert!(store.hold_lease("job", winner, Duration::ZERO).await.unwrap()),
            _ => drop(fleet.host.sql("TRUNCATE TABLE leases")),
        }
    }
}

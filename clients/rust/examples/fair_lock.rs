//! Five workers take turns, each with a higher fencing token than the last.

mod support;

use std::time::Duration;

use futures_util::future::try_join_all;
use ringkeeper_recipes::{FairLock, Result};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let servers = support::Servers::named_or_temporary();
    let highest_token = std::cell::Cell::new(0);

    let work = async |worker| {
        let lock = FairLock::new(&servers.connect().await?, "/examples/turns");
        let guard = lock.acquire_within(Duration::from_secs(60)).await?;
        println!("worker {worker} has the lock, with token {}", guard.token());
        // This is the check that whatever the lock protects should make.
        assert!(guard.token() > highest_token.replace(guard.token()));
        tokio::select! {
            () = tokio::time::sleep(Duration::from_millis(20)) => {}
            loss = guard.lost() => println!("worker {worker} stops early: {loss}"),
        }
        guard.release().await
    };
    try_join_all((1..=5).map(work)).await.map(drop)
}

//! Three runners arrive one by one, and start together.

mod support;

use std::time::Duration;

use futures_util::future::try_join_all;
use ringkeeper_recipes::{Barrier, Result};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let servers = support::Servers::named_or_temporary();
    let path = format!("/examples/race-{}", std::process::id());
    let arrived = std::cell::Cell::new(0);

    let run = async |runner: u64| {
        let start = Barrier::new(&servers.connect().await?, &path, 3);
        tokio::time::sleep(Duration::from_millis(100 * runner)).await;
        println!("runner {runner} is at the line");
        arrived.set(arrived.get() + 1);
        start.wait().await?;
        assert_eq!(arrived.get(), 3);
        println!("runner {runner} is off");
        Ok(())
    };
    try_join_all((1..=3).map(run)).await.map(drop)
}

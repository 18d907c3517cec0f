//! Two hosts both start the nightly job, and only one runs it.

mod support;

use std::time::Duration;

use ringkeeper_recipes::{Error, ExclusiveLock, Result};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let servers = support::Servers::named_or_temporary();
    let first = ExclusiveLock::new(&servers.connect().await?, "/examples/nightly");
    let second = ExclusiveLock::new(&servers.connect().await?, "/examples/nightly");

    let guard = first.acquire().await?;
    println!("the first host holds {}", guard.path());

    let attempt = second.acquire_within(Duration::ZERO).await;
    assert!(matches!(attempt, Err(Error::Timeout(_))));
    println!("the second host finds it taken, and skips the job");

    guard.release().await
}

//! Two readers share a catalogue, and a writer waits for both.

mod support;

use std::time::Duration;

use ringkeeper_recipes::{Error, ReadWriteLock, Result};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let servers = support::Servers::named_or_temporary();
    let lock = ReadWriteLock::new(&servers.connect().await?, "/examples/catalogue");

    let (one, other) = (lock.read().await?, lock.read().await?);
    println!("two readers are in");
    assert!(matches!(lock.write_within(Duration::ZERO).await, Err(Error::Timeout(_))));
    println!("the writer is kept out");

    one.release().await?;
    other.release().await?;
    let writer = lock.write().await?;
    println!("the readers have left, and the writer is in");
    writer.release().await
}

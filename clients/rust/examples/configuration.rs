//! An application follows a setting while an operator changes it.

mod support;

use ringkeeper_recipes::{Result, Setting};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let servers = support::Servers::named_or_temporary();
    let operator = Setting::new(&servers.connect().await?, "/examples/pool-size");
    let application = Setting::new(&servers.connect().await?, "/examples/pool-size");

    operator.publish(b"10").await?;
    let mut pool_size = application.subscribe().await?;
    for size in ["20", "30", "40"] {
        operator.publish(size.as_bytes()).await?;
    }

    // Values in between may be skipped, but the last one always arrives.
    while let Some(size) = pool_size.changed().await? {
        println!("the pool size is {}", String::from_utf8_lossy(&size));
        if *size == *b"40" {
            break;
        }
    }
    assert_eq!(pool_size.current().as_deref(), Some(&b"40"[..]));
    Ok(())
}

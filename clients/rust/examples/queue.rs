//! Two workers share the jobs in a queue.

mod support;

use std::time::Duration;

use ringkeeper_recipes::{Error, Queue, Result};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let servers = support::Servers::named_or_temporary();
    let jobs = Queue::new(&servers.connect().await?, "/examples/jobs");
    for number in 1..=6 {
        jobs.put(format!("job {number}").as_bytes()).await?;
    }

    let work = async |worker| {
        let mut jobs = Queue::new(&servers.connect().await?, "/examples/jobs");
        let mut done = 0;
        loop {
            match jobs.take_within(Duration::from_millis(200)).await {
                Ok(job) => println!("{worker} takes {}", String::from_utf8_lossy(&job)),
                Err(Error::Timeout(_)) => return Ok(done),
                Err(error) => return Err(error),
            }
            done += 1;
        }
    };
    let (by_ash, by_oak) = tokio::try_join!(work("ash"), work("oak"))?;
    assert_eq!(by_ash + by_oak, 6);
    Ok(())
}

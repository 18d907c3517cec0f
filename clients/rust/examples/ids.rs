//! Two processes draw order numbers from one generator.

mod support;

use ringkeeper_recipes::{IdGenerator, Result};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let servers = support::Servers::named_or_temporary();
    let east = IdGenerator::new(&servers.connect().await?, "/examples/order-ids");
    let west = IdGenerator::new(&servers.connect().await?, "/examples/order-ids");

    let ids = [east.next().await?, west.next().await?, west.next().await?, east.next().await?];
    println!("{ids:?}");
    assert!(ids.is_sorted_by(|earlier, later| earlier < later));
    Ok(())
}

//! Two instances register, a client spreads its calls over them, and one goes away.

mod support;

use ringkeeper_recipes::{Result, Service};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let servers = support::Servers::named_or_temporary();
    let provider = Service::new(&servers.connect().await?, "/examples/search");
    let first = provider.register("search-1:9200").await?;
    let second = provider.register("search-2:9200").await?;

    let consumer = Service::new(&servers.connect().await?, "/examples/search");
    let mut directory = consumer.discover().await?;
    for _ in 0..4 {
        println!("the next call goes to {:?}", directory.pick());
    }

    first.withdraw().await?;
    while directory.addresses().len() > 1 {
        directory.changed().await?;
    }
    println!("now every call goes to {:?}", directory.pick());
    assert_eq!(directory.addresses(), ["search-2:9200"]);
    second.withdraw().await
}

//! The three caches, each seeing its own part of the same writes.

mod support;

use ringkeeper_recipes::{Cache, Change, Result, Setting};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let servers = support::Servers::named_or_temporary();
    let keeper = servers.connect().await?;
    let root = format!("/examples/shop-{}", std::process::id());
    let caches = [
        ("node", Cache::node(&keeper, &root).await?, 1),
        ("children", Cache::children(&keeper, &root).await?, 2),
        ("tree", Cache::tree(&keeper, &root).await?, 4),
    ];

    for name in ["fruit/apple", "bread"] {
        Setting::new(&keeper, &format!("{root}/{name}")).publish(b"in stock").await?;
    }

    for (kind, mut cache, expected) in caches {
        for _ in 0..expected {
            match cache.next_change().await? {
                Change::Added(node) => println!("the {kind} cache adds {}", node.path),
                Change::Updated(node) => println!("the {kind} cache updates {}", node.path),
                Change::Removed(node) => println!("the {kind} cache removes {}", node.path),
            }
        }
        assert_eq!(cache.nodes().len(), expected);
    }
    Ok(())
}

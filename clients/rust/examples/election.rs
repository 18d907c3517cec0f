//! A latch, whose leader stays until it loses, and a selector, whose leaders take turns.

mod support;

use std::ops::ControlFlow;

use futures_util::future::try_join_all;
use ringkeeper_recipes::{LeaderLatch, LeaderSelector, Loss, Result};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let servers = support::Servers::named_or_temporary();
    let ash = LeaderLatch::new(&servers.connect().await?, "/examples/primary", "ash");
    let oak = LeaderLatch::new(&servers.connect().await?, "/examples/primary", "oak");

    let leadership = ash.lead().await?;
    println!("the leader is {:?}", oak.leader().await?);

    // An operator deposes the leader by deleting its node.
    leadership.client().delete(leadership.path(), None).await?;
    let loss = leadership.lost().await;
    assert_eq!(loss, Loss::Deleted);
    println!("ash no longer leads: {loss}");

    let leadership = oak.lead().await?;
    println!("the leader is {:?}", oak.leader().await?);
    leadership.release().await?;

    let take_two_turns = async |id| {
        let selector = LeaderSelector::new(&servers.connect().await?, "/examples/rota", id);
        let mut turns = 0;
        let term = |lease: ringkeeper_recipes::Lease| {
            turns += 1;
            async move {
                println!("{id} leads, with token {}", lease.token());
                if turns < 2 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            }
        };
        selector.run(term).await
    };
    try_join_all(["ash", "oak", "elm"].map(take_two_turns)).await.map(drop)
}

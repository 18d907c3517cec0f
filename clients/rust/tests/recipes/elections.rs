//! Leader election.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;

use futures_util::future::join_all;
use ringkeeper_harness::Flow;
use ringkeeper_recipes::{LeaderLatch, LeaderSelector, Lease, Loss};

use crate::world::{World, eventually, linger, soon};

#[tokio::test]
async fn one_candidate_leads_at_a_time_in_either_style() {
    let world = World::new().await;
    let (keepers, leading, terms) = (world.sabotaged(6).await, Cell::new(false), Cell::new(0));
    let asker = LeaderLatch::new(&world.keeper().await, "/election", "asker");
    let lead = async |id: &str| {
        assert!(!leading.replace(true), "two leaders");
        assert_eq!(asker.leader().await.unwrap().as_deref(), Some(id));
        linger().await;
        terms.set(terms.get() + 1);
        leading.set(false);
    };
    let stand = async |(index, keeper): (usize, _)| {
        let id = &index.to_string();
        if index % 2 == 0 {
            for _ in 0..5 {
                let guard = LeaderLatch::new(keeper, "/election", id).lead().await.unwrap();
                lead(id).await;
                guard.release().await.unwrap();
            }
        } else {
            let mut left = 5;
            let term = |_| {
                left -= 1;
                let lead = lead(id);
                async move {
                    lead.await;
                    if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                }
            };
            LeaderSelector::new(keeper, "/election", id).run(term).await.unwrap();
        }
    };
    soon(join_all(keepers.iter().enumerate().map(stand))).await;
    assert_eq!((terms.get(), asker.leader().await), (30, Ok(None)));
    world.assert_sabotage_left_no_orphan().await;
}

#[tokio::test]
async fn a_latch_stands_again_after_its_session_ends_and_tells_its_leader() {
    let world = World::new().await;
    let first = LeaderLatch::new(&world.keeper().await, "/election", "first").lead().await.unwrap();
    let (keeper, proxy) = world.behind_proxy().await;
    let expire_while_waiting = async {
        world.await_children("/election", 2).await;
        world.end_session(&keeper, &proxy).await;
        world.await_children("/election", 1).await;
        proxy.set(Flow::Open);
        world.await_children("/election", 2).await;
        first.release().await.unwrap();
    };
    let latch = LeaderLatch::new(&keeper, "/election", "second");
    let second = tokio::join!(soon(latch.lead()), expire_while_waiting).0.unwrap();
    assert_eq!(second.loss(), None);

    world.end_session(&keeper, &proxy).await;
    proxy.set(Flow::Open);
    // The node's deletion or the session's end, whichever the client hears of first.
    assert_ne!(soon(second.lost()).await, Loss::Unconfirmed);
}

#[tokio::test]
async fn a_selector_tells_a_term_of_its_loss_and_ends_one_that_does_not_listen() {
    let world = World::new().await;
    let (leases, heard) = (RefCell::new(Vec::new()), Cell::new(None));
    let term = |lease: Lease| {
        leases.borrow_mut().push(lease.clone());
        let (number, heard) = (leases.borrow().len(), &heard);
        async move {
            match number {
                1 => heard.set(Some(lease.lost().await)),
                2 => std::future::pending().await,
                _ => return ControlFlow::Break(number),
            }
            ControlFlow::Continue(())
        }
    };
    let depose_twice = async {
        for index in 0..2 {
            eventually(async || leases.borrow().len() > index).await;
            let node = leases.borrow()[index].path().to_owned();
            world.observer.delete(&node, None).await.unwrap();
        }
    };
    let selector = LeaderSelector::new(&world.keeper().await, "/election", "only");
    assert_eq!(tokio::join!(soon(selector.run(term)), depose_twice).0, Ok(3));
    assert_eq!(heard.get(), Some(Loss::Deleted));
}

//! The recipes by which clients work together.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use ringkeeper_recipes::{Barrier, Error, IdGenerator, Queue, Setting};

use crate::world::{World, soon};

#[tokio::test]
async fn ids_are_unique_and_rise_even_if_the_node_is_deleted() {
    let world = World::new().await;
    let keepers = world.sabotaged(5).await;
    let ids = RefCell::new(BTreeSet::new());
    let draw = async |keeper| {
        for _ in 0..30 {
            let highest_before = ids.borrow().last().copied();
            let id = IdGenerator::new(keeper, "/ids/orders").next().await.unwrap();
            assert!(Some(id) > highest_before && ids.borrow_mut().insert(id));
        }
    };
    soon(join_all(keepers.iter().map(&draw))).await;
    world.observer.delete("/ids/orders", None).await.unwrap();
    soon(draw(&keepers[0])).await;
    assert_eq!(ids.borrow().len(), 180);
    world.assert_sabotage_left_no_orphan().await;
}

#[tokio::test]
async fn each_item_is_taken_once_and_in_order() {
    const ITEMS_EACH: u8 = 30;
    let world = World::new().await;
    let (producers, consumers) = (world.sabotaged(3).await, world.sabotaged(3).await);
    let produce = async |(producer, keeper)| {
        for number in 0..ITEMS_EACH {
            Queue::new(keeper, "/jobs").put(&[producer, number]).await.unwrap();
        }
    };
    let consume = async |keeper| {
        let (mut queue, mut taken, mut latest) =
            (Queue::new(keeper, "/jobs"), Vec::new(), [None; 3]);
        for _ in 0..ITEMS_EACH {
            let item = queue.take().await.unwrap();
            assert!(latest[usize::from(item[0])].replace(item[1]) < Some(item[1]), "out of order");
            taken.push(item);
        }
        taken
    };
    let both = async {
        tokio::join!(
            join_all((0..).zip(&producers).map(produce)),
            join_all(consumers.iter().map(consume))
        )
    };
    let taken: BTreeSet<_> = soon(both).await.1.concat().into_iter().collect();
    assert_eq!(taken.len(), 3 * usize::from(ITEMS_EACH));
    let rest = Queue::new(&consumers[0], "/jobs").take_within(Duration::ZERO).await;
    assert_eq!(rest, Err(Error::Timeout("/jobs".into())));
    world.assert_sabotage_left_no_orphan().await;
}

#[tokio::test]
async fn oversized_data_is_an_error_and_not_an_endless_retry() {
    let world = World::new().await;
    let (keeper, huge) = (world.keeper().await, vec![0; 1 << 20]);
    let mut queue = Queue::new(&keeper, "/jobs");
    assert_eq!(soon(queue.put(&huge)).await, Err(Error::Undeliverable("/jobs".into())));
    assert_eq!(
        soon(Setting::new(&keeper, "/a").publish(&huge)).await,
        Err(Error::Undeliverable("/a".into()))
    );
    queue.put(b"small").await.unwrap();
    assert_eq!(queue.take().await.unwrap(), b"small");
}

#[tokio::test]
async fn the_barrier_opens_at_its_count_and_not_before() {
    let world = World::new().await;
    let barriers: Vec<_> =
        world.sabotaged(6).await.iter().map(|keeper| Barrier::new(keeper, "/start", 6)).collect();
    // One that has given up no longer counts.
    assert_eq!(barriers[0].wait_within(Duration::ZERO).await, Err(Error::Timeout("/start".into())));
    let last_has_come = Cell::new(false);
    let early = join_all(barriers[1..].iter().map(async |barrier| {
        barrier.wait().await.unwrap();
        assert!(last_has_come.get());
    }));
    let last = async {
        world.await_children("/start", 5).await;
        last_has_come.set(true);
        barriers[0].wait().await.unwrap();
    };
    soon(async { tokio::join!(early, last) }).await;
    assert_eq!(barriers[0].wait_within(Duration::ZERO).await, Ok(()));
    world.assert_sabotage_left_no_orphan().await;
}

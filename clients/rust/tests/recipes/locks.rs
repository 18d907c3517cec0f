//! The locks, and what their holders are told.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use ringkeeper_harness::{Flow, Proxy};
use ringkeeper_recipes::zk::{self, Acl, Acls, AuthId, Client, CreateMode, Permission};
use ringkeeper_recipes::{
    Error, ExclusiveLock, FairLock, Guard, Keeper, Lease, Loss, ReadWriteLock, Result,
};
use tokio::time::Instant;

use crate::world::{PLAIN, World, connect, eventually, linger, soon};

const ROUNDS: usize = 8;
/// How many nodes one contender has.
const NODES: usize = 3;

/// Five sessions contend, two tasks to each.
async fn excludes_under_sabotage(acquire: impl AsyncFn(&Keeper) -> Result<Guard>) {
    let world = World::new().await;
    let keepers = world.sabotaged(5).await;
    let (inside, tokens) = (Cell::new(false), RefCell::new(Vec::new()));
    let contend = async |keeper| {
        for _ in 0..ROUNDS {
            let guard = acquire(keeper).await.unwrap();
            assert!(!inside.replace(true), "granted twice");
            tokens.borrow_mut().push(guard.token());
            linger().await;
            let node = world.observer.check_stat(guard.path()).await.unwrap();
            assert_eq!(
                node.map(|stat| stat.czxid),
                Some(guard.token()),
                "the holder's node was deleted"
            );
            inside.set(false);
            guard.release().await.unwrap();
        }
    };
    soon(join_all(keepers.iter().chain(&keepers).map(contend))).await;
    assert_eq!(tokens.borrow().len(), 10 * ROUNDS);
    assert!(tokens.borrow().is_sorted_by(|earlier, later| earlier < later));
    world.assert_sabotage_left_no_orphan().await;
}

#[tokio::test]
async fn the_exclusive_lock_has_one_holder() {
    excludes_under_sabotage(async |keeper| ExclusiveLock::new(keeper, "/a/b").acquire().await)
        .await;
}

#[tokio::test]
async fn the_fair_lock_has_one_holder() {
    excludes_under_sabotage(async |keeper| FairLock::new(keeper, "/a/b").acquire().await).await;
}

#[tokio::test]
async fn locks_of_different_types_on_one_path_have_one_holder() {
    let turn = Cell::new(0);
    excludes_under_sabotage(async |keeper| match turn.replace(turn.get() + 1) % 3 {
        0 => ExclusiveLock::new(keeper, "/a/b").acquire().await,
        1 => FairLock::new(keeper, "/a/b").acquire().await,
        _ => ReadWriteLock::new(keeper, "/a/b").write().await,
    })
    .await;
}

#[tokio::test]
async fn an_ephemeral_child_called_lock_is_a_holder_and_a_lasting_one_is_not() {
    let world = World::new().await;
    let keeper = world.keeper().await;
    let (fair, exclusive) = (FairLock::new(&keeper, "/l"), ExclusiveLock::new(&keeper, "/l"));
    let ephemeral = CreateMode::Ephemeral.with_acls(Acls::anyone_all());
    world.observer.create("/l", b"", &PLAIN).await.unwrap();
    let guard = exclusive.acquire().await.unwrap();
    let rival = world.observer.create("/l/lock", b"", &ephemeral).await;
    assert_eq!(rival.err(), Some(zk::Error::NodeExists));
    guard.release().await.unwrap();

    world.observer.create("/l/lock", b"", &ephemeral).await.unwrap();
    let timed_out = Some(Error::Timeout("/l".into()));
    assert_eq!(fair.acquire_within(Duration::ZERO).await.err(), timed_out);
    assert_eq!(exclusive.acquire_within(Duration::ZERO).await.err(), timed_out);
    world.observer.delete("/l/lock", None).await.unwrap();
    world.observer.create("/l/lock", b"", &PLAIN).await.unwrap();
    fair.acquire_within(Duration::ZERO).await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn an_exclusive_locks_transaction_fails_once_another_holder_has_replaced_it() {
    let world = World::new().await;
    let lock = ExclusiveLock::new(&world.keeper().await, "/one");
    let broken = lock.acquire().await.unwrap();
    let mut write = broken.transaction().unwrap();
    write.add_set_data("/", b"stale", None).unwrap();
    for name in world.children("/one").await {
        world.observer.delete(&format!("/one/{name}"), None).await.unwrap();
    }
    let _next = soon(lock.acquire()).await.unwrap();
    assert!(matches!(write.commit().await, Err(zk::CheckWriteError::CheckFailed { .. })));
    broken.release().await.unwrap();
    assert_eq!(world.children("/one").await.len(), NODES + 1);
}

#[tokio::test]
async fn losing_any_one_node_ends_the_lease_and_the_others_hold_the_line() {
    let world = World::new().await;
    let lock = ExclusiveLock::new(&world.keeper().await, "/one");
    for marker in ["-lock-", "__WRIT__", "__lock__", "/lock"] {
        let guard = soon(lock.acquire()).await.unwrap();
        let mut paths = world.children("/one").await.into_iter().map(|name| format!("/one/{name}"));
        let path = paths.find(|path| path.contains(marker)).unwrap();
        world.observer.delete(&path, None).await.unwrap();
        assert_eq!(soon(guard.lost()).await, Loss::Deleted);
        assert!(guard.transaction().unwrap().commit().await.is_err());
        assert!(matches!(lock.acquire_within(Duration::ZERO).await, Err(Error::Timeout(_))));
        guard.release().await.unwrap();
        assert_eq!(world.children("/one").await, [""; 0]);
    }
}

#[tokio::test]
async fn readers_share_and_writers_are_alone() {
    let world = World::new().await;
    let locks: Vec<_> =
        world.sabotaged(6).await.iter().map(|keeper| ReadWriteLock::new(keeper, "/rw")).collect();
    let together = soon(join_all(locks.iter().map(ReadWriteLock::read))).await;
    assert_eq!(
        locks[0].write_within(Duration::ZERO).await.err(),
        Some(Error::Timeout("/rw".into()))
    );
    for guard in together {
        guard.unwrap().release().await.unwrap();
    }

    let (readers, writers) = (Cell::new(0), Cell::new(0));
    let contend = async |(index, lock): (usize, &ReadWriteLock)| {
        for round in 0..ROUNDS {
            let writes = (index + round) % 3 == 0;
            let (guard, count) =
                if writes { (lock.write().await, &writers) } else { (lock.read().await, &readers) };
            count.set(count.get() + 1);
            assert!(matches!((readers.get(), writers.get()), (_, 0) | (0, 1)));
            linger().await;
            count.set(count.get() - 1);
            guard.unwrap().release().await.unwrap();
        }
    };
    soon(join_all(locks.iter().enumerate().map(contend))).await;
    world.assert_sabotage_left_no_orphan().await;
}

#[tokio::test]
async fn waiters_watch_only_their_own_nodes_and_are_served_in_order() {
    let world = World::new().await;
    let holder = FairLock::new(&world.keeper().await, "/fair").acquire().await.unwrap();
    let mut sessions = vec![holder.client().session_id().to_string()];
    let (served, mut order) = tokio::sync::mpsc::unbounded_channel();
    for index in 1..=4 {
        let (keeper, served) = (world.keeper().await, served.clone());
        sessions.push(keeper.client().await.unwrap().session_id().to_string());
        tokio::spawn(async move {
            let guard = FairLock::new(&keeper, "/fair").acquire().await.unwrap();
            served.send(index).unwrap();
            guard.release().await.unwrap();
        });
        world.await_children("/fair", (index + 1) * NODES).await;
    }
    let mut nodes = world.children("/fair").await;
    nodes.sort_by_key(|name| name[name.len() - 10..].to_owned());

    // The holder has three watches too. A waiter's first is on `granted`.
    eventually(async || world.server.four_letter_word("wchs").contains("Total watches:15")).await;
    let watches = world.server.four_letter_word("wchc");
    for (session, own) in sessions.iter().zip(nodes.chunks(NODES)).skip(1) {
        let listed = watches.split(&format!("{session}\n")).nth(1).unwrap().lines().take(NODES);
        let expected = [format!("{}/granted", own[0]), own[1].clone(), own[2].clone()];
        let expected = BTreeSet::from(expected.map(|name| format!("\t/fair/{name}")));
        assert_eq!(BTreeSet::from_iter(listed.map(String::from)), expected);
    }
    assert_eq!(world.server.metric("zk_watch_count").as_deref(), Some("15"));

    holder.release().await.unwrap();
    for index in 1..=4 {
        assert_eq!(soon(order.recv()).await, Some(index));
    }
}

#[tokio::test]
async fn a_timeout_fails_and_leaves_no_node() {
    let world = World::new().await;
    let keeper = world.keeper().await;
    let (fair, exclusive) = (FairLock::new(&keeper, "/fair"), ExclusiveLock::new(&keeper, "/one"));
    let _held =
        (fair.acquire_within(Duration::ZERO).await.unwrap(), exclusive.acquire().await.unwrap());
    for timeout in [Duration::ZERO, Duration::from_millis(100)] {
        let start = Instant::now();
        assert_eq!(fair.acquire_within(timeout).await.err(), Some(Error::Timeout("/fair".into())));
        assert!(start.elapsed() >= timeout);
        assert_eq!(world.children("/fair").await.len(), NODES);
        assert_eq!(
            exclusive.acquire_within(timeout).await.err(),
            Some(Error::Timeout("/one".into()))
        );
        assert_eq!(world.children("/one").await.len(), NODES + 1);
    }
}

#[tokio::test]
async fn a_timeout_during_a_create_whose_answer_is_lost_leaves_no_node() {
    let world = World::new().await;
    let _held = FairLock::new(&world.keeper().await, "/fair").acquire().await.unwrap();
    let (keeper, proxy) = world.behind_proxy().await;
    proxy.set(Flow::DropReplies);
    let lock = FairLock::new(&keeper, "/fair");
    let cut_once_created = async {
        world.await_children("/fair", 2 * NODES).await;
        proxy.set(Flow::Cut);
    };
    let (outcome, ()) =
        tokio::join!(soon(lock.acquire_within(Duration::from_millis(50))), cut_once_created);
    assert_eq!(outcome.err(), Some(Error::Timeout("/fair".into())));
    proxy.set(Flow::Open);
    world.await_children("/fair", NODES).await;
}

#[tokio::test]
async fn cancelling_or_dropping_leaves_no_node() {
    let world = World::new().await;
    let keeper = world.sabotaged(1).await.remove(0);
    let lock = FairLock::new(&keeper, "/fair");
    let held = lock.acquire().await.unwrap();
    // Polled once, so cancelled with its create on the way.
    assert!(lock.acquire().now_or_never().is_none());
    eventually(async || world.observer.check_stat("/fair").await.unwrap().unwrap().cversion == 9)
        .await;
    tokio::select! {
        _ = lock.acquire() => panic!("granted twice"),
        () = world.await_children("/fair", 2 * NODES) => {}
    }
    let lease = Lease::clone(&held);
    drop(held);
    assert_eq!(lease.loss(), Some(Loss::Released));
    world.await_children("/fair", 0).await;
}

#[tokio::test]
async fn a_holder_that_is_cut_off_is_told_before_anyone_else_is_granted() {
    let world = World::new().await;
    let proxy = Proxy::to(world.server.address());
    let keeper = connect(proxy.address(), Duration::from_secs(4)).await;
    let guard = FairLock::new(&keeper, "/fair").acquire().await.unwrap();

    // A connection that comes back at once costs nothing.
    let mut lease = Lease::clone(&guard);
    proxy.reset();
    soon(lease.deadlines_moved()).await;
    assert_eq!(guard.loss(), None);

    proxy.set(Flow::Blackhole);
    let rival = FairLock::new(&world.keeper().await, "/fair");
    let granted = async { (rival.acquire().await.unwrap(), Instant::now()) };
    let told = async { (guard.lost().await, Instant::now()) };
    let ((next, granted_at), (loss, told_at)) = soon(async { tokio::join!(granted, told) }).await;
    assert_eq!(loss, Loss::Unconfirmed);
    assert!(told_at < granted_at && guard.deadlines().revoke < granted_at);
    assert!(next.token() > guard.token());
}

#[tokio::test]
async fn a_deleted_node_ends_the_lease_and_fences_its_writes() {
    let world = World::new().await;
    let guard = FairLock::new(&world.keeper().await, "/fair").acquire().await.unwrap();
    world.observer.delete(guard.path(), None).await.unwrap();
    assert_eq!(soon(guard.lost()).await, Loss::Deleted);
    let mut write = guard.transaction().unwrap();
    write.add_set_data("/", b"stale", None).unwrap();
    assert_eq!(
        write.commit().await,
        Err(zk::CheckWriteError::CheckFailed { source: zk::Error::NoNode })
    );
}

#[tokio::test]
async fn a_waiter_whose_node_is_deleted_is_not_granted() {
    let world = World::new().await;
    let lock = FairLock::new(&world.keeper().await, "/fair");
    let held = lock.acquire().await.unwrap();
    let meddle = async {
        world.await_children("/fair", 2 * NODES).await;
        let waiter = world
            .children("/fair")
            .await
            .into_iter()
            .max_by_key(|name| name[name.len() - 10..].to_owned())
            .unwrap();
        world.observer.delete(&format!("/fair/{waiter}"), None).await.unwrap();
        held.release().await.unwrap();
    };
    let (outcome, ()) = tokio::join!(soon(lock.acquire()), meddle);
    assert!(matches!(outcome, Err(Error::Removed(_))));
}

#[tokio::test]
async fn nodes_get_the_keepers_acl() {
    let world = World::new().await;
    let connector = Client::connector().with_auth("digest", b"ann:secret");
    let keeper = Keeper::connect_with(connector, &world.server.connect_string()).await.unwrap();
    let keeper = keeper.with_acl(&[Acl::new(Permission::ALL, AuthId::authed())]);
    let _held = FairLock::new(&keeper, "/private").acquire().await.unwrap();
    let stranger = FairLock::new(&world.keeper().await, "/private").acquire().await;
    assert_eq!(stranger.err(), Some(zk::Error::NoAuth.into()));
}

//! The caches of a node, its children and its subtree.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use futures_util::future::join_all;
use ringkeeper_harness::Flow;
use ringkeeper_recipes::tree::Subtree;
use ringkeeper_recipes::zk::{self, Acl, AuthId, Client, CreateMode, Permission};
use ringkeeper_recipes::{Cache, Change, Error, Node, Service, Setting};

use crate::world::{PLAIN, World, eventually, soon};

type Contents = BTreeMap<String, Vec<u8>>;

fn contents(nodes: Vec<Node>) -> Contents {
    nodes.into_iter().map(|node| (node.path, node.data.to_vec())).collect()
}

async fn truth(client: &Client) -> Contents {
    let mut truth = Contents::new();
    for path in Subtree::read(client, "/", usize::MAX).await.unwrap().paths() {
        truth.insert(path.clone(), client.get_data(&path).await.unwrap().0);
    }
    truth
}

/// Random creates, sets and deletes at and under `/t`, many of which fail.
async fn churn(client: &Client, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..60 {
        let below: String =
            (0..random.usize(..3)).map(|_| format!("/{}", random.char('a'..='c'))).collect();
        let (path, data) = (format!("/t{below}"), random.u64(..).to_be_bytes());
        let _ = match random.u8(..5) {
            0 | 1 => client.create(&path, &data, &PLAIN).await.map(drop),
            2 | 3 => client.set_data(&path, &data, None).await.map(drop),
            _ => client.delete(&path, None).await,
        };
    }
}

/// A cache, and what a reader who saw only its changes believes.
struct Follower {
    cache: Cache,
    depths: std::ops::Range<usize>,
    believed: Contents,
}

impl Follower {
    async fn converge(&mut self, mut truth: Contents) {
        truth.retain(|path, _| {
            path.starts_with("/t") && self.depths.contains(&(path.matches('/').count() - 1))
        });
        while self.believed != truth {
            match soon(self.cache.next_change()).await.unwrap() {
                Change::Added(node) => {
                    assert!(self.believed.insert(node.path, node.data.to_vec()).is_none())
                }
                Change::Updated(node) => {
                    assert!(self.believed.insert(node.path, node.data.to_vec()).is_some())
                }
                Change::Removed(node) => {
                    assert_eq!(self.believed.remove(&node.path), Some(node.data.to_vec()))
                }
            }
        }
        eventually(async || contents(self.cache.nodes()) == truth).await;
    }
}

#[tokio::test]
async fn every_cache_converges_through_reconnects_and_expiries() {
    let world = World::new().await;
    let (keeper, proxy) = world.behind_proxy().await;
    let mut followers = [
        (Cache::node(&keeper, "/t").await, 0..1),
        (Cache::children(&keeper, "/t").await, 1..2),
        (Cache::tree(&keeper, "/t").await, 0..9),
    ]
    .map(|(cache, depths)| Follower {
        cache: cache.unwrap(),
        depths,
        believed: Contents::new(),
    });
    // Each fault is followed by a round without one, which only a renewed watch can pass.
    for (round, fault) in (0..).zip(["none", "cut", "none", "expiry", "none", "cut", "none"]) {
        match fault {
            "cut" => proxy.set(Flow::Cut),
            "expiry" => world.end_session(&keeper, &proxy).await,
            _ => {}
        }
        join_all((0..3).map(|writer| churn(&world.observer, round * 3 + writer))).await;
        proxy.set(Flow::Open);
        for follower in &mut followers {
            follower.converge(truth(&world.observer).await).await;
        }
    }
    assert!(followers.iter().all(|follower| !follower.believed.is_empty()));
}

#[tokio::test]
async fn a_cache_leaves_out_what_it_may_not_read_and_refuses_a_bad_path() {
    let world = World::new().await;
    let keeper = world.keeper().await;
    let write_only = [Acl::new(Permission::WRITE, AuthId::anyone())];
    world.observer.create("/t", b"", &PLAIN).await.unwrap();
    world
        .observer
        .create("/t/hidden", b"", &CreateMode::Persistent.with_acls(write_only[..].into()))
        .await
        .unwrap();
    let cache = Cache::tree(&keeper, "/t").await.unwrap();
    assert_eq!(Vec::from_iter(contents(cache.nodes()).into_keys()), ["/t"]);
    assert_eq!(Cache::node(&keeper, "/t/hidden").await.err(), Some(zk::Error::NoAuth.into()));
    assert!(matches!(
        Cache::tree(&keeper, "t").await,
        Err(Error::Client(zk::Error::BadArguments(_)))
    ));
}

#[tokio::test]
async fn subscribers_never_go_back_and_reach_the_latest_value() {
    let world = World::new().await;
    let keepers = world.sabotaged(4).await;
    let setting = |keeper| Setting::new(keeper, "/config/size");
    let subscriptions =
        join_all(keepers.iter().map(async |keeper| setting(keeper).subscribe().await.unwrap()))
            .await;
    assert!(subscriptions.iter().all(|subscription| subscription.current().is_none()));
    // Every client publishes in turn, so every subscriber's connection breaks.
    let publish = async {
        for (value, keeper) in (1..=100).zip(keepers.iter().cycle()) {
            setting(keeper).publish(&[value]).await.unwrap();
        }
    };
    let follow = join_all(subscriptions.into_iter().map(|mut subscription| async move {
        let mut latest = 0;
        while latest < 100 {
            let value = subscription.changed().await.unwrap().unwrap()[0];
            assert!(value >= latest && value > 0);
            latest = value;
        }
    }));
    soon(async { tokio::join!(publish, follow) }).await;
    world.assert_sabotage_left_no_orphan().await;
}

#[tokio::test]
async fn instances_are_listed_once_and_picked_in_turn() {
    let world = World::new().await;
    let keepers = world.sabotaged(4).await;
    let directory = Service::new(&world.keeper().await, "/search").discover().await.unwrap();
    assert_eq!((directory.pick(), directory.pick_at_random()), (None, None));
    let addresses = ["a:1", "b:1", "c:1", "d:1"];
    let register =
        async |(keeper, address)| Service::new(keeper, "/search").register(address).await.unwrap();
    let registrations = soon(join_all(keepers.iter().zip(addresses).map(register))).await;
    assert_eq!(world.children("/search").await.len(), 4);
    eventually(async || directory.addresses() == addresses).await;

    let mut picks: Vec<_> = (0..4).map(|_| directory.pick().unwrap()).collect();
    picks.sort();
    assert_eq!(picks, addresses);
    assert!(addresses.contains(&directory.pick_at_random().unwrap().as_str()));

    soon(join_all(
        registrations.into_iter().map(|registration| registration.withdraw().map(Result::unwrap)),
    ))
    .await;
    world.assert_sabotage_left_no_orphan().await;
}

#[tokio::test]
async fn a_dead_instance_drops_out_and_returns_if_it_was_only_cut_off() {
    let world = World::new().await;
    let (keeper, proxy) = world.behind_proxy().await;
    let registration = Service::new(&keeper, "/search").register("a:1").await.unwrap();
    let directory = Service::new(&world.keeper().await, "/search").discover().await.unwrap();
    assert_eq!(directory.addresses(), ["a:1"]);
    world.end_session(&keeper, &proxy).await;
    eventually(async || directory.pick().is_none()).await;
    proxy.set(Flow::Open);
    eventually(async || directory.addresses() == ["a:1"]).await;
    drop(registration);
    eventually(async || directory.pick().is_none()).await;
}

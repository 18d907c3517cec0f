//! A server, and the kinds of client that the tests need.

use std::cell::RefCell;
use std::time::Duration;

use ringkeeper_harness::{Flow, PATIENCE, Proxy, Server, Setup};
use ringkeeper_recipes::Keeper;
use ringkeeper_recipes::tree::Subtree;
use ringkeeper_recipes::zk::{self, Acls, Client, CreateMode, CreateOptions};

use crate::saboteur::Saboteur;

pub const PLAIN: CreateOptions = CreateMode::Persistent.with_acls(Acls::anyone_all());
/// Longer than any test waits, so that no orphan node is tidied away by an expiry.
const LONG_SESSION: Duration = Duration::from_secs(120);

pub struct World {
    pub server: Server,
    /// Straight to the server.
    pub observer: Client,
    saboteurs: RefCell<Vec<Saboteur>>,
}

pub async fn connect(servers: impl ToString, session_timeout: Duration) -> Keeper {
    let connector = Client::connector().with_session_timeout(session_timeout);
    Keeper::connect_with(connector, &servers.to_string()).await.unwrap()
}

/// Fails a test that hangs.
pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it finishes in time")
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await
}

/// Gives others the time to get in, if they wrongly can.
pub async fn linger() {
    tokio::time::sleep(Duration::from_millis(3)).await
}

impl World {
    pub async fn new() -> Self {
        let server = Setup::new().standalone();
        let observer = connect(server.address(), LONG_SESSION).await.client().await.unwrap();
        Self { server, observer, saboteurs: RefCell::default() }
    }

    pub async fn keeper(&self) -> Keeper {
        connect(self.server.address(), LONG_SESSION).await
    }

    /// Clients whose connections break in the middle of their writes.
    pub async fn sabotaged(&self, count: usize) -> Vec<Keeper> {
        let mut keepers = Vec::new();
        for _ in 0..count {
            let seed = self.saboteurs.borrow().len() as u64;
            let saboteur = Saboteur::start(self.server.address(), seed).await;
            keepers.push(connect(saboteur.address, LONG_SESSION).await);
            self.saboteurs.borrow_mut().push(saboteur);
        }
        keepers
    }

    pub async fn behind_proxy(&self) -> (Keeper, Proxy) {
        let proxy = Proxy::to(self.server.address());
        (connect(proxy.address(), LONG_SESSION).await, proxy)
    }

    /// Cuts the client off and ends its session at once. It finds out when the proxy opens again.
    pub async fn end_session(&self, keeper: &Keeper, proxy: &Proxy) {
        let session = keeper.client().await.unwrap().into_session();
        proxy.set(Flow::Cut);
        let twin = Client::connector().with_session(session).with_session_timeout(LONG_SESSION);
        let mut states = twin.connect(&self.server.connect_string()).await.unwrap().state_watcher();
        while !states.state().is_terminated() {
            soon(states.changed()).await;
        }
    }

    pub async fn children(&self, path: &str) -> Vec<String> {
        match self.observer.list_children(path).await {
            Err(zk::Error::NoNode) => Vec::new(),
            children => children.unwrap(),
        }
    }

    pub async fn await_children(&self, path: &str, count: usize) {
        eventually(async || self.children(path).await.len() == count).await
    }

    /// Call this while the clients' sessions still live.
    pub async fn assert_sabotage_left_no_orphan(&self) {
        assert!(self.saboteurs.borrow().iter().any(Saboteur::has_struck));
        for path in Subtree::read(&self.observer, "/", usize::MAX).await.unwrap().paths() {
            let owner = self
                .observer
                .check_stat(&path)
                .await
                .unwrap()
                .map_or(0, |stat| stat.ephemeral_owner);
            assert_eq!(owner, 0, "{path} was left behind");
        }
    }
}

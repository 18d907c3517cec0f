//! The `zookeeper-client` crate: someone else's reading of the protocol, so it checks ours.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ringkeeper_harness::{Flow, PATIENCE, Proxy, Setup};
use zookeeper_client::{
    Acls, AddWatchMode, Client, CreateMode, CreateOptions, Error, EventType, LockPrefix,
    MultiReadResult, MultiWriteError, SessionState,
};

with_one_and_four_shards![
    nodes_are_written_and_read,
    transactions_apply_whole_or_not_at_all,
    a_digest_guards_a_node,
    watches_report_what_happened_while_disconnected,
    a_session_and_its_watches_carry_on_after_a_crash,
    ten_clients_take_turns_on_one_lock,
];

const PERSISTENT: CreateOptions = CreateMode::Persistent.with_acls(Acls::anyone_all());
const EPHEMERAL: CreateOptions = CreateMode::Ephemeral.with_acls(Acls::anyone_all());

pub fn run(test: impl Future<Output = Result<(), Error>>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, test).await }).unwrap().unwrap();
}

async fn connect(address: impl ToString) -> Result<Client, Error> {
    let connector = Client::connector().with_session_timeout(Duration::from_secs(30));
    connector.connect(&address.to_string()).await
}

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

fn nodes_are_written_and_read(setup: Setup) {
    let server = setup.standalone();
    run(async {
        let client = connect(server.address()).await?;
        let before = now_ms();
        let (created, _) = client.create("/app", b"one", &PERSISTENT).await?;
        assert!((before..=now_ms()).contains(&created.ctime));
        assert_eq!(client.get_data("/app").await?, (b"one".to_vec(), created));

        let large = vec![7; 1_000_000];
        let changed = client.set_data("/app", &large, Some(0)).await?;
        assert_eq!((changed.version, changed.ctime), (1, created.ctime));
        assert!((created.ctime..=now_ms()).contains(&changed.mtime));
        assert!(client.get_data("/app").await? == (large, changed));
        assert_eq!(client.set_data("/app", b"", Some(0)).await, Err(Error::BadVersion));

        let inside = client.clone().chroot("/app").unwrap();
        let (member, _) = inside.create("/member", b"", &EPHEMERAL).await?;
        assert_eq!(member.ephemeral_owner, client.session_id().0);
        assert_eq!(client.list_children("/app").await?, ["member"]);
        assert_eq!(client.list_ephemerals("/app").await?, ["/app/member"]);
        assert_eq!(client.count_descendants_number("/app").await?, 1);
        assert_eq!(client.delete("/app", None).await, Err(Error::NotEmpty));
        inside.delete("/member", Some(0)).await?;
        client.sync("/").await?;
        assert_eq!(client.check_stat("/app/member").await?, None);
        Ok(())
    });
}

fn transactions_apply_whole_or_not_at_all(setup: Setup) {
    let server = setup.standalone();
    run(async {
        let client = connect(server.address()).await?;
        let mut writer = client.new_multi_writer();
        writer.add_create("/a", b"one", &PERSISTENT)?;
        writer.add_set_data("/a", b"two", Some(0))?;
        assert_eq!(writer.commit().await?.len(), 2);

        writer.add_create("/b", b"", &PERSISTENT)?;
        writer.add_check_version("/a", 0)?;
        let failure = MultiWriteError::OperationFailed { index: 1, source: Error::BadVersion };
        assert_eq!(writer.commit().await.unwrap_err(), failure);

        let mut reader = client.new_multi_reader();
        reader.add_get_data("/a")?;
        reader.add_get_children("/b")?;
        let results = reader.commit().await?;
        assert!(matches!(&results[0], MultiReadResult::Data { data, .. } if data == b"two"));
        assert!(matches!(&results[1], MultiReadResult::Error { err: Error::NoNode }));
        Ok(())
    });
}

fn a_digest_guards_a_node(setup: Setup) {
    let server = setup.standalone();
    run(async {
        let (owner, other) = (connect(server.address()).await?, connect(server.address()).await?);
        owner.auth("digest", b"tom:secret").await?;
        owner.create("/n", b"", &CreateMode::Persistent.with_acls(Acls::creator_all())).await?;
        assert_eq!(owner.get_acl("/n").await?.0[0].scheme(), "digest");
        assert!(owner.list_auth_users().await?.iter().any(|user| user.user() == "tom"));
        assert_eq!(other.get_data("/n").await, Err(Error::NoAuth));
        owner.set_acl("/n", &Acls::anyone_read(), Some(0)).await?;
        assert_eq!(other.get_data("/n").await?.1.aversion, 1);
        Ok(())
    });
}

fn watches_report_what_happened_while_disconnected(setup: Setup) {
    let server = setup.standalone();
    let proxy = Proxy::to(server.address());
    run(async {
        let (watcher, writer) = (connect(proxy.address()).await?, connect(server.address()).await?);
        writer.create("/n", b"", &PERSISTENT).await?;
        let (_, _, data) = watcher.get_and_watch_data("/n").await?;
        let (_, children) = watcher.list_and_watch_children("/n").await?;
        let (_, existence) = watcher.check_and_watch_stat("/n/c").await?;

        proxy.set(Flow::DropReplies);
        writer.set_data("/n", b"", None).await?;
        writer.create("/n/c", b"", &PERSISTENT).await?;
        proxy.reset();
        assert_eq!(data.changed().await.event_type, EventType::NodeDataChanged);
        assert_eq!(children.changed().await.event_type, EventType::NodeChildrenChanged);
        assert_eq!(existence.changed().await.event_type, EventType::NodeCreated);

        let mut subtree = watcher.watch("/n", AddWatchMode::PersistentRecursive).await?;
        for _ in 0..2 {
            writer.set_data("/n/c", b"", None).await?;
            assert_eq!(subtree.changed().await.path, "/n/c");
        }
        Ok(())
    });
}

fn a_session_and_its_watches_carry_on_after_a_crash(setup: Setup) {
    let mut server = setup.standalone();
    run(async {
        let client = connect(server.address()).await?;
        let (member, _) = client.create("/member", b"", &EPHEMERAL).await?;
        // One-shot, as version 0.11.2 of the client forgets persistent watches when it reconnects.
        let (_, _, watch) = client.get_and_watch_data("/member").await?;
        let mut states = client.state_watcher();

        server.restart();
        while states.changed().await != SessionState::SyncConnected {}
        assert_eq!(client.check_stat("/member").await?, Some(member));
        client.delete("/member", None).await?;
        assert_eq!(watch.changed().await.event_type, EventType::NodeDeleted);
        Ok(())
    });
}

fn ten_clients_take_turns_on_one_lock(setup: Setup) {
    async fn take_turns(client: Client) -> Result<(), Error> {
        for _ in 0..5 {
            let prefix = LockPrefix::new_curator("/lock", "turn-")?;
            let lock = client.lock(prefix, b"", Acls::anyone_all()).await?;
            let (_, counter) = client.get_data("/counter").await?;
            lock.set_data("/counter", b"", Some(counter.version)).await?;
        }
        Ok(())
    }
    let server = setup.standalone();
    run(async {
        let client = connect(server.address()).await?;
        client.create("/lock", b"", &PERSISTENT).await?;
        client.create("/counter", b"", &PERSISTENT).await?;
        let mut contenders = tokio::task::JoinSet::new();
        for _ in 0..10 {
            contenders.spawn(take_turns(connect(server.address()).await?));
        }
        contenders.join_all().await.into_iter().collect::<Result<(), _>>()?;
        assert_eq!(client.get_data("/counter").await?.1.version, 50);
        Ok(())
    });
}

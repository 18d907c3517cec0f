//! What each command prints. The texts are zkCli's.

use ringkeeper_harness::Setup;

use crate::driver::{Running, check, rkcli, run, run_with_input};

#[test]
fn nodes() {
    check(
        &Setup::new().set("extendedTypesEnabled", true).standalone(),
        r#"
        $ create /app "two words"
        ! Created /app
        $ create /app/b {"k":"值"}
        ! Created /app/b
        $ create /app/配置 -5
        ! Created /app/配置
        $ create -es /app/ "-x"
        ! Created /app/0000000002
        $ create -c /app/b/box
        ! Created /app/b/box
        $ create -s -t 3600000 /app/b/ttl-
        ! Created /app/b/ttl-0000000001
        $ create -s / x
        ! Created /0000000001
        $ ls -s /app
        [0000000002, b, 配置]
        (stat)
        $ ls -R /app
        /app
        /app/0000000002
        /app/b
        /app/配置
        /app/b/box
        /app/b/ttl-0000000001
        $ tree -d /app
        /app = two words
        ├── 0000000002 = -x
        ├── b = {"k":"值"}
        │   ├── box
        │   └── ttl-0000000001
        └── 配置 = -5
        $ tree -L 0 /app
        /app
        $ get -b /app
        dHdvIHdvcmRz
        $ get -x /app
        +-------------------------------------------------+
        |  0  1  2  3  4  5  6  7  8  9  a  b  c  d  e  f |
        +--------+-------------------------------------------------+----------------+
        |00000000| 74 77 6f 20 77 6f 72 64 73                      |two words       |
        +--------+-------------------------------------------------+----------------+
        $ set -v 0 -b /app aGVsbG8=
        $ get -s /app
        hello
        (stat)
        $ getAllChildrenNumber /app
        5
        $ getEphemerals
        [/app/0000000002]
        $ sync /
        Sync is OK
        $ delete -v 0 /app/配置
        $ deleteall /app -b 2
        $ ls /
        [0000000001, zookeeper]
        "#,
    );
}

#[test]
fn errors() {
    check(
        &Setup::new().standalone(),
        r#"
        $ create /a
        ! Created /a
        $ create -e /a/e
        ! Created /a/e
        $ create /a
        ! Node already exists: /a
        $ create /
        ! Node already exists: /
        $ create /a/e/child
        ! Ephemerals cannot have children: /a/e/child
        $ stat /none
        ! Node does not exist: /none
        $ tree /none
        ! Node does not exist: /none
        $ delete /a
        ! Node not empty: /a
        $ set -v 7 /a x
        ! version No is not valid : /a
        $ deleteall /
        ! Arguments are not valid : /
        $ create /b x nonsense:id:r
        ! KeeperErrorCode = InvalidACL for /b
        ! Acl is not valid : /b
        $ create /b hello world
        ! world does not have the form scheme:id:perm
        $ set /a hello world
        ! world is not a version; quote anything that has spaces
        $ set -v x /a y
        ! -v takes a whole number*
        $ create -c -e /b
        ! -c cannot be combined with -s or -e*
        $ get a
        ! Path must start with / character
        $ get /a/
        ! Path must not end with / character
        $ get /a/../b
        ! Invalid path string "/a/../b" caused by relative paths not allowed @4
        $ stat
        ! stat [-w] path
        $ ls -R /a
        /a
        /a/e
        $ get /a
        .
        "#,
    );
}

#[test]
fn spellings_of_3_4_keep_their_meaning() {
    check(
        &Setup::new().standalone(),
        "
        $ create /a one
        ! Created /a
        $ set /a two 5
        ! version No is not valid : /a
        $ delete /a 5
        ! version No is not valid : /a
        $ get /a watch
        one
        ! (stat)
        $ set /a two 0
        (stat)
        WatchedEvent state:SyncConnected type:NodeDataChanged path:/a
        $ ls2 /a true
        []
        (stat)
        $ create /a/b
        ! Created /a/b
        WatchedEvent state:SyncConnected type:NodeChildrenChanged path:/a
        $ ls /a watch
        [b]
        $ stat /a/b watch
        (stat)
        $ delete /a/b 0
        WatchedEvent state:SyncConnected type:NodeDeleted path:/a/b
        WatchedEvent state:SyncConnected type:NodeChildrenChanged path:/a
        $ create /a/c
        ! Created /a/c
        $ rmr /a
        $ ls /
        [zookeeper]
        ",
    );
}

#[test]
fn access() {
    check(
        &Setup::new().standalone(),
        "
        $ addauth digest ann:secret
        $ create /p secret auth::cdrwa,ip:127.0.0.2:r
        ! Created /p
        $ create /p/child
        ! Created /p/child
        $ getAcl /p
        'digest,'ann:7RJfAeIvrl4zdj6sS2fXrQHDvHM=
        : cdrwa
        'ip,'127.0.0.2
        : r
        $ connect
        $ whoami
        Auth scheme: User
        ip: 127.0.0.1
        $ get /p
        ! Insufficient permission : /p
        $ ls -R /
        /
        /p
        /zookeeper
        /zookeeper/config
        /zookeeper/quota
        ! Insufficient permission : /p
        $ addauth digest ann:secret
        $ setAcl /p world:anyone:rx
        ! Unknown perm type: x
        $ setAcl -v 4 /p world:anyone:r
        ! version No is not valid : /p
        $ setAcl -R /p world:anyone:a
        $ getAcl -s /p/child
        'world,'anyone
        : a
        (stat)
        ",
    );
}

#[test]
fn quotas() {
    check(
        &Setup::new().standalone(),
        "
        $ create /q
        ! Created /q
        $ create /q/a
        ! Created /q/a
        $ setquota -n 5 /q/a
        $ setquota -B 100 /q/a
        $ setquota -n 9 /q
        ! /q has a child /q/a which has a quota
        $ listquota /q/a
        ! absolute path is /zookeeper/quota/q/a/zookeeper_limits
        Output quota for /q/a count=5,bytes=-1=;byteHardLimit=100;countHardLimit=-1
        Output stat for /q/a count=*
        $ delquota -B /q/a
        $ get /zookeeper/quota/q/a/zookeeper_limits
        count=5,bytes=-1=;byteHardLimit=-1;countHardLimit=-1
        $ delquota /q/a
        $ ls /zookeeper/quota
        []
        $ listquota /q/a
        ! absolute path is /zookeeper/quota/q/a/zookeeper_limits
        ! quota for /q/a does not exist.
        $ setquota -N 9 /q
        $ setquota -b 1 /q/a
        ! /q/a has a parent /q which has a quota
        $ setquota -n 0 /q
        ! the num quota must be greater than zero
        $ setquota -n 1 /none
        ! /none does not exist.
        ",
    );
}

#[test]
fn the_shell_itself() {
    check(
        &Setup::new().standalone(),
        "
        $ create -e /mine
        ! Created /mine
        $ ls /
        [mine, zookeeper]
        $ close
        $ ls /
        ! Not connected
        ! The session has ended*
        $ connect
        $ redo 1
        [zookeeper]
        $ redo 9
        ! Command index out of range
        $ history
        0 - create -e /mine
        1 - ls /
        2 - close
        3 - ls /
        4 - connect
        5 - ls /
        6 - redo 9
        7 - history
        $ printwatches
        printwatches is on
        $ version
        ZooKeeper CLI version: 3.9.5-ringkeeper-*
        $ quit
        $ ls /
        ",
    );
}

#[test]
fn the_stat_block_has_local_times() {
    let server = Setup::new().standalone();
    let mut command = rkcli(&server.connect_string(), &["stat", "/zookeeper/quota"]);
    command.env("TZ", "CST-8");
    let block = Running::start(command).finish().ok();
    assert!(
        block.starts_with("cZxid = 0x0\nctime = Thu Jan 01 08:00:00 CST 1970\nmZxid = 0x0\n"),
        "{block}"
    );
}

#[test]
fn deleteall_splits_a_subtree_that_is_too_large_for_one_request() {
    let server = Setup::new().standalone();
    let (servers, long) = (server.connect_string(), "n".repeat(8000));
    let script = format!("create /big\n{}", format!("create -s /big/{long}\n").repeat(150));
    run_with_input(&servers, &[], script).ok();
    assert_eq!(run(&servers, "--json deleteall /big").json()["deleted"], 151);
    run(&servers, "stat /big").fails(1, "Node does not exist");
}

#[test]
fn parents_transactions_and_the_causes_of_failures() {
    check(
        &Setup::new().standalone(),
        r#"
        $ create /a/b/c x
        ! Node does not exist: /a/b/c
        ! It is its parent, /a/b, that is missing; create -p makes parents.
        $ create -p /a/b/c x
        ! Created /a/b/c
        $ create -p /a/b
        $ create -p /a/b/c y
        ! Node already exists: /a/b/c
        $ create -p -s /q/
        ! Created /q/0000000000
        $ create -t 1000 /ttl
        ! KeeperErrorCode = Unimplemented for /ttl
        ! TTL nodes are off; set extendedTypesEnabled=true on every server.
        $ get /a /q
        ! This takes one path, which only the word watch may follow
        ! get [*
        $ multi set /a/b/c z ; delete /q/0000000000 ; check -v 7 /a
        ! version No is not valid : /a
        ! That is change 3 of 3, and none of them was made.
        $ multi set /a/b/c z ; deleteall /q
        ! A transaction takes create, set, delete and check, and not deleteall
        ! That is change 2 of 2, and none of them was made.
        $ get /a/b/c
        x
        $ multi check -v 0 /a ; set -v 0 /a/b/c ";" ; delete /q/0000000000 ; create -e /q/e
        ! Created /q/e
        $ get /a/b/c
        ;
        $ ls -1 /q
        e
        $ ls -1 /q/e
        $ exists /q/e
        true
        "#,
    );
}

//! The shell's watches, and the events that it prints.

use nix::sys::signal::Signal;
use ringkeeper_harness::{Proxy, Setup};

use crate::driver::{Running, check, rkcli, run};

#[test]
fn each_change_prints_one_event_until_its_watch_is_removed() {
    check(
        &Setup::new().standalone(),
        "
        $ stat -w /a
        ! Node does not exist: /a
        $ addWatch /a
        $ create /a
        ! Created /a
        WatchedEvent state:SyncConnected type:NodeCreated path:/a
        $ addWatch -m persistent /a
        $ create /a/b
        ! Created /a/b
        WatchedEvent state:SyncConnected type:NodeCreated path:/a/b
        WatchedEvent state:SyncConnected type:NodeChildrenChanged path:/a
        $ removewatches /a -r
        $ set /a/b unseen
        $ printwatches off
        $ set /a hidden
        $ printwatches on
        $ set /a seen
        WatchedEvent state:SyncConnected type:NodeDataChanged path:/a
        $ removewatches /a
        $ set /a unseen
        $ removewatches /a
        ! KeeperErrorCode = No such watcher for /a
        $ ls -R -w /a
        /a
        /a/b
        $ create /a/b/c
        ! Created /a/b/c
        WatchedEvent state:SyncConnected type:NodeChildrenChanged path:/a/b
        ",
    );
}

#[test]
fn events_print_while_the_shell_waits_and_after_a_reconnect() {
    let server = Setup::new().standalone();
    let (servers, proxy) = (&server.connect_string(), Proxy::to(server.address()));
    let mut shell = Running::start(rkcli(&proxy.address().to_string(), &[]));
    shell.send("create /a first\naddWatch /b\nget -w /a");
    shell.expect("first\n");
    proxy.reset();
    shell.expect("WatchedEvent state:SyncConnected type:None path:null\n");
    run(servers, "set /a second").ok();
    shell.expect("WatchedEvent state:SyncConnected type:NodeDataChanged path:/a\n");
    shell.send("sync /");
    shell.expect("Sync is OK");
    run(servers, "create /b").ok();
    shell.expect("WatchedEvent state:SyncConnected type:NodeCreated path:/b\n");
    assert!(!shell.finish().ok().contains("[zk:"), "a pipe gets no prompt");
}

#[test]
fn watch_follows_a_subtree() {
    let server = Setup::new().standalone();
    let servers = &server.connect_string();
    let counted = Running::start(rkcli(servers, &["watch", "-d", "-n", "2", "/a"]));
    let mut endless = Running::start(rkcli(servers, &["watch", "--json"]));
    counted.expect("Watching /a");
    endless.expect("Watching /");
    for line in ["create /other", "create /a one", "create /a/b two"] {
        run(servers, line).ok();
    }
    let created = "WatchedEvent state:SyncConnected type:NodeCreated path:";
    assert_eq!(counted.finish().ok(), format!("{created}/a\none\n{created}/a/b\ntwo\n"));
    endless.expect(r#""event":"NodeCreated","path":"/a/b""#);
    endless.process.signal(Signal::SIGINT as i32);
    assert_eq!(endless.finish().status, Some(130));
}

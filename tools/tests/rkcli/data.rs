//! Backing up, restoring, checking and repairing. Real ZooKeeper's files are in `tests/interop`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ringkeeper_harness::{Client, Server, Setup, op, wait_until};
use ringkeeper_protocol::{CreateMode, ErrorCode, Reader, Request, Zxid};
use tempfile::TempDir;

use crate::driver::{Done, run, run_with_input};

fn setup() -> Setup {
    Setup::new()
        .set("DigestAuthenticationProvider.superDigest", "super:D/InIHSb7yEEbrWz8b9l71RjZJU=")
}

fn super_user(server: &Server) -> Client {
    let mut client = server.client();
    client.ok(&Request::Auth { scheme: op::text("digest"), credential: Some(b"super:test") });
    client
}

fn offline(words: &str, paths: &[&Path]) -> Done {
    let paths = paths.iter().map(|path| path.to_str().unwrap());
    run_with_input("127.0.0.1:1", &Vec::from_iter(words.split(' ').chain(paths)), "")
}

fn back_up(server: &Server, name: &str) -> PathBuf {
    let file = server.dir().join(name);
    run(&server.connect_string(), &format!("-auth digest:super:test backup {}", file.display()))
        .ok();
    file
}

fn restore(backup: &Path, server: &Server) {
    offline("restore", &[backup, &server.data_dir()]).ok();
}

fn files_of(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir.join("ringkeeper")).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// Flips a bit in the first occurrence of `text` in the files whose names begin with `prefix`.
fn damage(dir: &Path, prefix: &str, text: &[u8]) -> PathBuf {
    let found = files_of(dir).into_iter().find_map(|(path, bytes)| {
        path.file_name()?.to_str()?.strip_prefix(prefix)?;
        Some((bytes.windows(text.len()).position(|window| window == text)?, path, bytes))
    });
    let (offset, path, mut bytes) = found.unwrap();
    bytes[offset] ^= 1;
    fs::write(&path, bytes).unwrap();
    path
}

#[test]
fn a_restore_keeps_the_tree_and_ends_the_sessions() {
    let mut server = setup().standalone();
    let mut old = server.client();
    old.all_ok(&[op::create("/kept", &[7; 300_000]), op::ephemeral("/lock")]);
    let kept = old.ok(&op::get("/kept")).body;
    let backup = back_up(&server, "backup");
    old.ok(&op::create("/lost", b""));
    offline("restore", &[&backup, &server.data_dir()]).fails(1, "exists already");

    server.wipe();
    restore(&backup, &server);
    server.start();
    assert!(old.resume(server.address()).unwrap().is_expired());
    let mut client = server.client();
    assert!(client.ok(&op::create("/new", b"")).header.zxid.epoch() > old.last_zxid.epoch() + 1000);
    server.restart();
    let mut client = client.resume(server.address()).unwrap();
    assert_eq!(client.ok(&op::children("/")).names(), ["kept", "new", "zookeeper"]);
    assert_eq!(client.ok(&op::get("/kept")).body, kept);
}

#[test]
fn fencing_tokens_rise_with_every_restore() {
    let (mut server, mut early) = (setup().standalone(), setup().stopped());
    let mut highest = Zxid(0);
    let mut assert_rises = |server: &mut Server| {
        for _start in 0..2 {
            server.restart();
            let create = op::create_as(CreateMode::PersistentSequential, "/n", b"");
            let token = server.client().ok(&create).header.zxid;
            assert!(token > std::mem::replace(&mut highest, token));
        }
    };
    let first = back_up(&server, "first");
    restore(&first, &early);
    server.wipe();
    restore(&first, &server);
    assert_rises(&mut server);
    let second = back_up(&server, "second");
    for backup in [&second, &second, &first] {
        server.wipe();
        restore(backup, &server);
        assert_rises(&mut server);
    }
    server.kill();
    server.spawn_command(server.command(&["--seed-new-cluster"]));
    assert!(server.process().wait().success());
    assert_rises(&mut server);
    server.kill();
    assert_rises(&mut early);
}

#[test]
fn a_restore_is_not_undone_by_the_log_that_was_left_behind() {
    let (logs, source) = (TempDir::new().unwrap(), setup().standalone());
    let (backup, mut server) =
        (back_up(&source, "backup"), setup().set("dataLogDir", logs.path().display()).stopped());
    restore(&backup, &server);
    server.start();
    server.client().ok(&op::create("/mistake", b""));
    server.wipe();
    restore(&backup, &server);
    server.spawn();
    assert_eq!(server.process().wait().code(), Some(3));
    server.wait_for_log(&["still holds an earlier log"]);
}

#[test]
fn only_the_super_user_gets_a_backup() {
    let server = setup().standalone();
    let (servers, dir) = (server.connect_string(), TempDir::new().unwrap());
    for auth in ["", "-auth digest:super:wrong "] {
        run(&servers, &format!("{auth}backup {}/b", dir.path().display())).fails(1, "superDigest");
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    let taken = back_up(&server, "backup");
    run(&servers, &format!("backup {}", taken.display())).fails(1, "exists already");
}

#[test]
fn a_backup_is_of_one_moment_and_holds_up_no_write() {
    let server = setup().standalone();
    let (mut writer, mut taker) = (server.client(), super_user(&server));
    let paths = Vec::from_iter((0..20).map(|number| format!("/{number}")));
    writer.all_ok(&Vec::from_iter(paths.iter().map(|path| op::create(path, &[1; 20_000]))));
    let (mut bytes, mut chunks) = (ringkeeper_storage::snapshot::file_header(0), 0);
    while let Some(chunk) =
        Reader::new(&taker.ok(&Request::Backup { chunk: chunks }).body).buffer().unwrap()
    {
        bytes.extend(chunk);
        chunks += 1;
        writer.all_ok(&Vec::from_iter(paths.iter().map(|path| op::set(path, b"later"))));
    }
    assert!(chunks > 10);
    let (file, mut restored) = (server.dir().join("backup"), setup().stopped());
    fs::write(&file, bytes).unwrap();
    restore(&file, &restored);
    restored.start();
    let replies = restored.client().all_ok(&Vec::from_iter(paths.iter().map(|path| op::get(path))));
    assert!(replies.iter().all(|reply| reply.bytes() == [1; 20_000]));
}

#[test]
fn a_core_serves_few_backups_at_once() {
    let server = setup().standalone();
    let [mut first, mut second, mut third] = [(); 3].map(|()| super_user(&server));
    let begin = Request::Backup { chunk: 0 };
    assert_eq!(first.error(&Request::Backup { chunk: 1 }), Some(ErrorCode::BadArguments));
    first.ok(&begin);
    second.ok(&begin);
    assert_eq!(third.error(&begin), Some(ErrorCode::ThrottledOp));
    drop(first);
    wait_until("the closed connection's place", || third.error(&begin).is_none());
}

#[test]
fn a_cluster_is_restored_on_any_number_of_its_members() {
    let source = setup().standalone();
    source.client().ok(&op::create("/kept", b"data"));
    let backup = back_up(&source, "backup");
    for restored in 1..=3 {
        let mut ensemble = setup().stopped_ensemble(3, 0);
        ensemble[3 - restored..].iter().for_each(|member| restore(&backup, member));
        ensemble.start();
        ensemble[0].client().ok(&op::create("/new", b""));
        ensemble.iter_mut().for_each(Server::kill);
        ensemble.start();
        let mut configs = Vec::new();
        for member in ensemble.iter() {
            let mut client = member.client();
            assert_eq!(client.ok(&op::children("/")).names(), ["kept", "new", "zookeeper"]);
            configs.push(client.ok(&op::get("/zookeeper/config")).body);
        }
        assert!(configs.iter().all(|config| *config == configs[0]));
        assert!(String::from_utf8_lossy(&configs[0]).contains(&ensemble.server_line(1)));
    }
}

#[test]
fn members_with_different_states_neither_found_nor_join() {
    let source = setup().standalone();
    let earlier = back_up(&source, "earlier");
    source.client().ok(&op::create("/later", b""));
    let later = back_up(&source, "later");
    let mut ensemble = setup().stopped_ensemble(3, 0);
    for (member, backup) in ensemble.iter_mut().zip([&later, &later, &earlier]) {
        restore(backup, member);
        member.spawn();
    }
    for member in ensemble.iter() {
        member.wait_for_log(&["refusing to form a cluster", "different state"]);
        assert_eq!(member.mode(), None);
    }
    ensemble[2].wipe();
    ensemble.start();
    ensemble[2].client().ok(&op::get("/later"));

    ensemble[2].wipe();
    restore(&earlier, &ensemble[2]);
    ensemble[2].spawn();
    ensemble[2].wait_for_log(&["refusing to join cluster"]);
    assert_eq!(ensemble[2].mode(), None);
}

#[test]
fn verify_reads_every_file_and_names_the_damaged_one() {
    let mut server = setup().set("snapCount", 2).set("autopurge.purgeInterval", 0).standalone();
    let (dir, mut client) = (server.data_dir(), server.client());
    client.ok(&op::create("/a", b"needle"));
    wait_until("a snapshot that holds the node", || {
        client.ok(&op::create_as(CreateMode::PersistentSequential, "/b", b""));
        let has_it = |path: PathBuf| {
            path.extension().is_none() && path.to_str().unwrap().contains("snapshot-")
        };
        fs::read_dir(dir.join("ringkeeper"))
            .unwrap()
            .flatten()
            .filter(|one| has_it(one.path()))
            .count()
            > 1
    });
    let backup = back_up(&server, "backup");
    offline("verify", &[&dir]).fails(1, "running server");
    server.kill();
    assert!(offline("verify", &[&dir]).ok().contains("is sound"));
    assert!(offline("verify", &[&backup]).ok().contains("is sound"));
    offline("verify", &[server.dir()]).fails(1, "none of Ringkeeper's files");

    let damaged = damage(&dir, "snapshot-", b"needle");
    let done = offline("verify", &[&dir]);
    assert!(done.out.contains(&format!("BAD  {} is corrupt", damaged.display())), "{done:?}");
    done.fails(1, "can still start");
}

#[test]
fn log_shows_each_request_with_its_zxid_and_outcome() {
    let mut server = setup().standalone();
    let mut client = server.client();
    client.ok(&op::create_as(CreateMode::PersistentSequential, "/n-", b"secret"));
    client.error(&op::delete("/\u{1b}[2J"));
    client.ok(&op::multi([op::create("/a", b""), op::set_if("/a", b"x", 5)]));
    client.ok(&Request::CloseSession);
    server.terminate();
    let log = offline("log", &[&server.data_dir()]).ok().replace(&client.id().to_string(), "S");
    assert_eq!(
        Vec::from_iter(log.lines().map(|line| line.split_once("Z ").unwrap().1)),
        [
            "- - raise the rules to version 2",
            "0x1 S createSession timeout=120000 -> ok",
            r#"0x2 S create "/n-" PersistentSequential 6 bytes -> "/n-0000000000""#,
            r#"0x3 S delete "/\u{1b}[2J" version=-1 -> NoNode"#,
            r#"0x4 S multi [create "/a" Persistent 0 bytes; setData "/a" version=5 1 bytes] -> BadVersion"#,
            "0x5 S closeSession -> ok",
        ]
    );
}

#[test]
fn repair_keeps_what_precedes_the_damage_and_the_original_files() {
    // The second time the log has several segments, and the damage is not in the last.
    for restarts in [false, true] {
        let mut server = setup().standalone();
        let (dir, mut old) = (server.data_dir(), server.client());
        for (path, data) in [("/before", "a"), ("/hit", "needle"), ("/after", "b"), ("/last", "c")]
        {
            old.ok(&op::create(path, data.as_bytes()));
            if restarts {
                server.restart();
                old = old.resume(server.address()).unwrap();
            }
        }
        server.terminate();
        let mut repaired = setup().stopped();
        offline("repair", &[&dir, &repaired.data_dir()]).fails(1, "needs no repair");
        let damaged = damage(&dir, "log-", b"needle");
        server.spawn();
        assert_eq!(server.process().wait().code(), Some(3));
        server.wait_for_log(&[damaged.to_str().unwrap(), "rkcli repair"]);
        offline("verify", &[&dir]).fails(1, "rkcli repair");
        let log = offline("log", &[&dir]);
        assert!(log.out.contains("/after") && !log.out.contains("/hit"), "{log:?}");
        log.fails(1, damaged.to_str().unwrap());

        let originals = files_of(&dir);
        offline("repair", &[&dir, &dir.join("inside")]).fails(1, "must not change");
        let report = offline("--json repair", &[&dir, &repaired.data_dir()]).json();
        assert_eq!(report["readableRequestsGivenUp"], 2);
        assert!(files_of(&dir) == originals);
        repaired.start();
        assert!(old.resume(repaired.address()).unwrap().is_expired());
        assert_eq!(repaired.client().ok(&op::children("/")).names(), ["before", "zookeeper"]);
    }
}

#[test]
fn verify_misses_the_end_of_the_log() {
    let mut server = setup().standalone();
    server.restart();
    server.client().ok(&op::create("/a", b""));
    server.terminate();
    let newest = server.data_dir().join("ringkeeper/log-0000000000000002");
    for length in [8192, 0] {
        fs::File::options().write(true).open(&newest).unwrap().set_len(length).unwrap();
        offline("verify", &[&server.data_dir()]).fails(1, newest.to_str().unwrap());
    }
}

/// Stops `source`, and puts its data into `server`'s `version-2` as ZooKeeper would have left it.
fn export_with_log(source: &mut Server, server: &Server) -> [PathBuf; 2] {
    source.kill();
    let new = TempDir::new().unwrap();
    let last = offline("--json export-zookeeper", &[&source.data_dir(), new.path()]).json();
    let last = i64::from_str_radix(&last["lastZxid"].as_str().unwrap()[2..], 16).unwrap();
    let (dir, name) = (server.data_dir().join("version-2"), format!("snapshot.{last:x}"));
    fs::create_dir_all(&dir).unwrap();
    let (snapshot, log) = (dir.join(&name), dir.join(format!("log.{:x}", last + 1)));
    fs::copy(new.path().join("version-2").join(name), &snapshot).unwrap();
    fs::write(&log, "").unwrap();
    [snapshot, log]
}

fn assert_refuses(server: &mut Server, causes: &[&str]) {
    server.kill();
    server.spawn();
    assert_eq!(server.process().wait().code(), Some(3));
    server.wait_for_log(causes);
}

#[test]
fn a_damaged_snapshot_or_a_missing_log_stops_the_import() {
    let (mut source, mut server) = (setup().standalone(), setup().stopped());
    let mut client = source.client();
    client.ok(&op::create("/a", b"needle"));
    let node = client.ok(&op::get("/a")).body;
    let [snapshot, log] = export_with_log(&mut source, &server);

    let bytes = fs::read(&snapshot).unwrap();
    fs::write(&snapshot, &bytes[..bytes.len() - 1]).unwrap();
    assert_refuses(&mut server, &["cannot import", "snapshot.2 is damaged"]);
    fs::write(&snapshot, bytes).unwrap();
    fs::remove_file(log).unwrap();
    assert_refuses(&mut server, &["holds no log.* file", "dataLogDir", "--snapshot-only"]);

    offline("import-zookeeper --snapshot-only", &[snapshot.parent().unwrap(), &server.data_dir()])
        .ok();
    server.start();
    assert_eq!(server.client().ok(&op::get("/a")).body, node);
}

#[test]
fn a_trial_is_not_served_once_zookeeper_has_gone_on() {
    // The trial began empty, imported by itself, or was imported and never started.
    for trial in ["empty", "automatic", "rkcli"] {
        let (mut zookeeper, mut server) = (setup().standalone(), setup().stopped());
        let old = server.data_dir().join("version-2");
        zookeeper.client().ok(&op::create("/before", b""));
        if trial != "empty" {
            export_with_log(&mut zookeeper, &server);
        }
        match trial {
            "rkcli" => _ = offline("import-zookeeper", &[&old, &server.data_dir()]).ok(),
            _ => server.start(),
        }
        zookeeper.restart();
        zookeeper.client().ok(&op::create("/after", b""));
        for file in export_with_log(&mut zookeeper, &server) {
            // As a copy from another machine may have it.
            fs::File::open(file).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        assert_refuses(&mut server, &["hold changes that", "move the ringkeeper directories"]);

        fs::rename(server.data_dir().join("ringkeeper"), server.dir().join("trial")).unwrap();
        server.start();
        server.client().all_ok(&[op::get("/after"), op::create("/ours", b"")]);
        // Files that were only touched, or tidied away, hold nothing new.
        for file in fs::read_dir(&old).unwrap().map(|entry| entry.unwrap().path()) {
            fs::File::open(file).unwrap().set_modified(SystemTime::now()).unwrap();
        }
        server.restart();
        fs::remove_dir_all(old).unwrap();
        server.restart();
        server.client().ok(&op::get("/ours"));
    }
}

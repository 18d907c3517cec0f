//! A directory that is not mounted, and a log whose end has gone.

use std::fs::{self, File};
use std::path::Path;

use ringkeeper_harness::{Server, Setup, op, wait_until};

use crate::support::{assert_refused, files, name, populate, tree};

with_both_backends![
    members_that_all_start_once_without_a_disk_lose_nothing,
    a_standalone_server_refuses_a_log_whose_end_has_gone,
    a_member_gets_the_end_of_its_log_back_from_its_peers,
];

const LOSSES: [fn(&Path); 3] = [
    |segment| fs::remove_file(segment).unwrap(),
    |segment| fs::write(segment, "").unwrap(),
    |segment| File::options().write(true).open(segment).unwrap().set_len(8192).unwrap(),
];

fn names_in(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir.join("ringkeeper")).unwrap().map(Result::unwrap);
    let mut names: Vec<_> = entries.map(|entry| name(&entry.path()).to_owned()).collect();
    names.sort();
    names
}

fn members_that_all_start_once_without_a_disk_lose_nothing(setup: Setup) {
    let mut ensemble = setup.clone().set("snapCount", 5).stopped_ensemble(3, 0);
    let use_own_log = |server: &mut Server| {
        let log_dir = server.dir().join("log");
        server.set("dataLogDir", log_dir.display());
    };
    ensemble.iter_mut().for_each(use_own_log);
    ensemble.start();
    let mut client = ensemble[0].client();
    populate(&mut client, "/n", 40);
    wait_until("snapshots", || {
        client.ok(&op::set("/n", b""));
        ensemble.iter().all(|server| !files(&server.data_dir(), "snapshot").is_empty())
    });
    let before = tree(&ensemble[0]);
    for server in ensemble.iter_mut() {
        server.terminate();
        let (names, unmounted) = (names_in(&server.data_dir()), server.dir().join("unmounted"));
        server.set("dataLogDir", unmounted.display());
        server.spawn();
        assert_refused(server, 3, &["holds no log", "nothing was changed", "dataLogDir"]);
        assert_eq!(names_in(&server.data_dir()), names);
        assert!(!unmounted.exists());

        use_own_log(server);
        let (own, aside) = (server.data_dir().join("ringkeeper"), server.dir().join("aside"));
        fs::rename(&own, &aside).unwrap();
        server.spawn();
        assert_refused(server, 3, &["holds a server's log", "nothing was changed", "dataDir"]);
        assert!(!own.exists());
        fs::rename(aside, own).unwrap();
    }
    ensemble.start();
    ensemble.iter().for_each(|server| assert_eq!(tree(server), before));
}

fn a_standalone_server_refuses_a_log_whose_end_has_gone(setup: Setup) {
    for lose in LOSSES {
        let mut server = setup.standalone();
        server.restart();
        populate(&mut server.client(), "/n", 40);
        server.terminate();
        let newest = files(&server.data_dir(), "log").pop().unwrap();
        let whole = fs::read(&newest).unwrap();
        lose(&newest);
        server.spawn();
        assert_refused(&mut server, 3, &[name(&newest), "nothing was changed"]);
        fs::write(newest, whole).unwrap();
        server.start();
        assert_eq!(server.client().ok(&op::children("/n")).names().len(), 40);
    }
}

fn a_member_gets_the_end_of_its_log_back_from_its_peers(setup: Setup) {
    let mut ensemble = setup.ensemble(3);
    for (member, lose) in LOSSES.into_iter().enumerate() {
        populate(&mut ensemble[member].client(), &format!("/{member}"), 40);
        let server = &mut ensemble[member];
        let before = tree(server);
        server.terminate();
        let is_used = |path: &&_| fs::read(path).unwrap()[4096..][..16] != [0; 16];
        lose(files(&server.data_dir(), "log").iter().rfind(is_used).unwrap());
        server.start();
        server.wait_for_log(&["recovering from the other members"]);
        assert_eq!(tree(server), before);
        assert!(names_in(&server.data_dir()).contains(&"damaged-1-in-use".into()));
    }
}

//! The rules of `docs/architecture.md` for what each part of the source may name.

use std::fs;
use std::path::Path;

use regex_lite::Regex;

/// Each may import only those before it, so there is no circle.
const LAYERS: [&str; 20] = [
    "allocator",
    "time",
    "histogram",
    "config",
    "probe",
    "identity",
    "messages",
    "load",
    "locks",
    "report",
    "shard",
    "cluster",
    "sequencer",
    "startup",
    "io",
    "core",
    "steward",
    "serve",
    "local_cluster",
    "lib",
];

/// Libraries, and the only layers that may name them.
const PRIVATE: [(&str, &[&str]); 6] = [
    ("raft", &["cluster"]),
    ("glommio", &["io"]),
    ("io_uring", &["io"]),
    ("mio", &["io"]),
    ("socket2", &["io"]),
    ("rustix", &["io"]),
];

/// Without comments, which may refer to anything.
fn code_in(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| code_in(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path)
            .unwrap()
            .lines()
            .filter(|it| !it.trim().starts_with("//"))
            .collect(),
    }
}

#[test]
fn imports_run_one_way() {
    let import = Regex::new(r"\bcrate::([a-z_]+|\{)").unwrap();
    let source = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap();
    for path in source.map(|entry| entry.unwrap().path()).filter(|it| !it.ends_with("main.rs")) {
        let (name, code) = (path.file_stem().unwrap().to_str().unwrap(), code_in(&path));
        let place = LAYERS.iter().position(|layer| *layer == name).expect(name);
        for found in import.captures_iter(&code) {
            assert!(LAYERS[..=place].contains(&&found[1]), "{name} imports {}", &found[1]);
        }
        for (library, users) in PRIVATE.into_iter().filter(|(_, users)| !users.contains(&name)) {
            let is_named = Regex::new(&format!(r"\b{library}::")).unwrap().is_match(&code);
            assert!(!is_named, "{name} names {library}, which is only for {users:?}");
        }
    }
}

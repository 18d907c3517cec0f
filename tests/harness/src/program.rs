//! Which server to run, and where its binary is.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::SystemTime;
use std::{env, fs};

/// What the server is built from, relative to the workspace.
const SOURCES: [&str; 12] = [
    "Cargo.lock",
    "Cargo.toml",
    "protocol/Cargo.toml",
    "protocol/src",
    "sasl/Cargo.toml",
    "sasl/src",
    "server/Cargo.toml",
    "server/src",
    "storage/Cargo.toml",
    "storage/src",
    "tls/Cargo.toml",
    "tls/src",
];

/// Ringkeeper, or the ZooKeeper that it is compared with.
#[derive(Clone, Debug)]
pub enum Program {
    Ringkeeper { binary: PathBuf },
    ZooKeeper { classpath: OsString },
}

impl Program {
    /// ZooKeeper if `RINGKEEPER_TEST_ZOOKEEPER` is set, and otherwise [`ringkeeper_binary`].
    pub fn from_env() -> Program {
        Program::zookeeper().unwrap_or_else(|| Program::Ringkeeper { binary: ringkeeper_binary() })
    }

    /// The ZooKeeper that `RINGKEEPER_TEST_ZOOKEEPER` names, if any.
    pub fn zookeeper() -> Option<Program> {
        env::var_os("RINGKEEPER_TEST_ZOOKEEPER").map(|classpath| Program::ZooKeeper { classpath })
    }

    /// The command up to its last argument, the configuration file.
    pub(crate) fn command(&self, settings: &[(String, String)]) -> Command {
        match self {
            Program::Ringkeeper { binary } => Command::new(binary),
            Program::ZooKeeper { classpath } => {
                let mut java = Command::new("java");
                java.args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]);
                java.arg("-Dzookeeper.admin.enableServer=false");
                // ZooKeeper reads some settings only from properties, and ignores the others there.
                java.args(settings.iter().map(|(key, value)| format!("-D{key}={value}")));
                java.arg("-cp").arg(classpath);
                java.arg("org.apache.zookeeper.server.quorum.QuorumPeerMain");
                java
            }
        }
    }
}

/// `RINGKEEPER_BIN`, or this workspace's server in the running test's profile, built if stale.
pub fn ringkeeper_binary() -> PathBuf {
    static BINARY: OnceLock<PathBuf> = OnceLock::new();
    let find = || env::var_os("RINGKEEPER_BIN").map_or_else(workspace_binary, PathBuf::from);
    BINARY.get_or_init(find).clone()
}

fn workspace_binary() -> PathBuf {
    let test = env::current_exe().expect("the test's own path");
    let profile_dir = test.ancestors().nth(2).expect("tests run from target/<profile>/deps");
    let binary = profile_dir.join("ringkeeper");
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    // Cargo is not asked first: `cargo build` unifies features differently from `cargo test
    // --workspace`, and would compile a second time the server that the latter has just built.
    let changed = SOURCES.iter().map(|source| last_change(&workspace.join(source))).max().flatten();
    if last_change(&binary) < changed {
        build(&workspace, profile_dir);
    }
    binary
}

fn build(workspace: &Path, profile_dir: &Path) {
    let profile = profile_dir.file_name().expect("a profile's name");
    let output = Command::new(env!("CARGO"))
        .current_dir(workspace)
        .args(["build", "--package", "ringkeeper", "--bin", "ringkeeper", "--profile"])
        .arg(if profile == "debug" { "dev".as_ref() } else { profile })
        .arg("--target-dir")
        .arg(profile_dir.parent().expect("a target directory"))
        .output()
        .expect("cargo runs");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "cannot build the server:\n{errors}");
}

fn last_change(path: &Path) -> Option<SystemTime> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().filter_map(|entry| last_change(&entry.path())).max(),
        Err(_) => fs::metadata(path).and_then(|file| file.modified()).ok(),
    }
}

//! The files in `deploy/`, run round the real server.

mod container;
mod zk_server;

use std::path::{Path, PathBuf};

fn deploy_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

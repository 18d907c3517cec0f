//! Paths, and walking a subtree.

use std::collections::HashMap;

use futures_util::stream::{self, StreamExt};

use crate::error::retry;
use crate::zk::{self, Client};

/// How many requests a walk keeps in flight.
pub const PIPELINE_DEPTH: usize = 256;

/// The path of `parent`'s child `name`.
pub fn join(parent: &str, name: &str) -> String {
    format!("{}/{name}", if parent == "/" { "" } else { parent })
}

/// The last segment of a path.
pub fn name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// The names in a subtree. Each node is read once, so this is not a snapshot of one moment.
pub struct Subtree {
    root: String,
    children: HashMap<String, Vec<String>>,
    /// Nodes whose ACL kept their children from being listed.
    pub denied: Vec<String>,
}

impl Subtree {
    /// Lists `root` and what is under it, down to `max_depth` levels below it.
    pub async fn read(client: &Client, root: &str, max_depth: usize) -> Result<Self, zk::Error> {
        let mut subtree =
            Self { root: root.to_owned(), children: HashMap::new(), denied: Vec::new() };
        let mut level = vec![root.to_owned()];
        for depth in 0..max_depth {
            let list =
                |path: String| async move { (retry(|| client.list_children(&path)).await, path) };
            let mut answers =
                stream::iter(std::mem::take(&mut level)).map(list).buffered(PIPELINE_DEPTH);
            while let Some((answer, path)) = answers.next().await {
                match answer {
                    Ok(mut names) => {
                        names.sort_unstable();
                        level.extend(names.iter().map(|name| join(&path, name)));
                        subtree.children.insert(path, names);
                    }
                    Err(zk::Error::NoNode) if depth > 0 => {}
                    Err(zk::Error::NoAuth) if depth > 0 => subtree.denied.push(path),
                    Err(error) => return Err(error),
                }
            }
            if level.is_empty() {
                break;
            }
        }
        Ok(subtree)
    }

    /// The sorted names under `path`.
    pub fn children(&self, path: &str) -> &[String] {
        self.children.get(path).map_or(&[], Vec::as_slice)
    }

    /// Every path, each followed by its own descendants.
    pub fn paths(&self) -> Vec<String> {
        let (mut paths, mut pending) = (Vec::new(), vec![self.root.clone()]);
        while let Some(path) = pending.pop() {
            pending.extend(self.children(&path).iter().rev().map(|name| join(&path, name)));
            paths.push(path);
        }
        paths
    }
}

//! One look at a lock's line.

use crate::error::found;
use crate::virtual_child::PROBE;
use crate::zk::{self, Client, StateWatcher};

/// A lock's children, and whether the server that listed them knows `granted`.
pub(crate) struct Look {
    pub children: Vec<String>,
    pub has_grants: bool,
    /// Tells of a change of connection since, after which another server may answer.
    pub states: StateWatcher,
}

impl Look {
    /// Sends its requests at once, so that they share a round trip with any that came just before.
    pub fn take<'a>(
        client: &'a Client,
        lock: &str,
    ) -> impl Future<Output = Result<Look, zk::Error>> + Send + use<'a> {
        let mut states = client.state_watcher();
        states.state();
        let (children, probe) = (client.list_children(lock), client.check_stat(PROBE));
        async move {
            let children = found(children.await)?.unwrap_or_default();
            Ok(Look { children, has_grants: probe.await?.is_some(), states })
        }
    }
}

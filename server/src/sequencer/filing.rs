//! Keeping the dynamic configuration file up to date, where reconfig changes the members.

use std::path::PathBuf;

use ringkeeper_storage::State;

use crate::cluster::Cluster;
use crate::config::{Config, Rewrite};

/// Asks for one rewrite at a time, and for each version of the membership once.
pub(super) struct Filing {
    /// `None` where no file is rewritten.
    config_file: Option<PathBuf>,
    version: i64,
    is_under_way: bool,
}

impl Filing {
    pub fn new(config: &Config) -> Self {
        let ensemble = config.ensemble.as_ref().filter(|_| config.has_reconfig());
        Filing {
            config_file: ensemble.and_then(|it| it.config_file.clone()),
            version: ensemble.map_or(0, |it| it.version),
            is_under_way: false,
        }
    }

    /// Only for a member that serves, since one that catches up passes through old memberships.
    pub fn poll(&mut self, config: &Config, cluster: &Cluster, state: &State) -> Option<Rewrite> {
        let version = state.membership().version;
        let config_file =
            self.config_file.as_ref().filter(|_| version != self.version && !self.is_under_way)?;
        let (config_file, members) = (config_file.clone(), cluster.lines_to_file(state)?);
        (self.version, self.is_under_way) = (version, true);
        Some(Rewrite { config_file, me: config.me(), version, members })
    }

    pub fn note_ended(&mut self) {
        self.is_under_way = false;
    }
}

//! Counting and limiting what subtrees hold. The figures live in the quota nodes' own data.

use std::fmt;

use ringkeeper_protocol::path;
use ringkeeper_protocol::quota::{self, Figures, LIMITS, MEASURES, STATS, UNLIMITED};

use super::nodes::Nodes;
use crate::tree::{Node, NodeRef};

/// A change in the count of nodes and in the bytes of data, in the order of [`MEASURES`].
pub(super) type Growth = [i64; 2];

/// A write that passed a soft limit, or was refused by a hard one.
#[derive(Debug)]
pub struct Excess {
    pub path: String,
    pub is_hard: bool,
    measure: &'static str,
    usage: i64,
    limit: i64,
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Excess { path, measure, usage, limit, .. } = self;
        let (outcome, kind) = if self.is_hard { ("refused", "hard") } else { ("allowed", "soft") };
        write!(
            f,
            "{outcome} a write that takes {path:?} to {measure}={usage}, over its {kind} quota of \
             {limit}; delete from it, or raise the limit with setquota"
        )
    }
}

fn figures(node: &Node) -> Figures {
    Figures::parse(node.data().map_or(&[], |data| data))
}

impl Nodes {
    /// The nearest path at or above `path` that has a quota, and its stats node.
    #[inline]
    fn quota_over<'a>(&self, path: &'a str) -> Option<(&'a str, &Node)> {
        if self.limited.is_empty() {
            return None;
        }
        let mut candidates = std::iter::once(path).chain(path::ancestors(path));
        let limited = candidates.find(|candidate| self.limited.contains(*candidate))?;
        Some((limited, self.tree.get(&quota::node_for(limited, STATS))?))
    }

    /// The worst limit that `path`'s quota would be over after `growth`.
    pub(super) fn excess(&self, path: &str, growth: Growth) -> Option<Excess> {
        let (limited, stats) = self.quota_over(path)?;
        let limits = figures(self.tree.get(&quota::node_for(limited, LIMITS))?);
        let used = figures(stats);
        let changed = MEASURES.into_iter().zip(growth).filter(|(_, change)| *change != 0);
        let checks = changed.flat_map(|((measure, hard), change)| {
            let usage = used.get(measure).saturating_add(change);
            [(false, measure), (true, hard)].map(|(is_hard, key)| Excess {
                path: limited.into(),
                is_hard,
                measure,
                usage,
                limit: limits.get(key),
            })
        });
        checks.filter(|it| it.limit > UNLIMITED && it.usage > it.limit).max_by_key(|it| it.is_hard)
    }

    /// The next version of the stats node that counts `path`, if there is one.
    #[inline]
    pub(super) fn charged(&self, path: &str, growth: Growth) -> Option<NodeRef> {
        let (_, stats) = self.quota_over(path).filter(|_| growth != [0, 0])?;
        let mut used = figures(stats);
        for ((measure, _), change) in MEASURES.into_iter().zip(growth) {
            used.0.insert(measure.into(), used.get(measure).saturating_add(change));
        }
        Some(stats.with_data(Some(used.to_string().as_bytes())).into())
    }

    /// If `path` is a stats node, a version of it that holds a fresh count of its subtree.
    #[inline]
    pub(crate) fn recounted(&self, path: &str) -> Option<NodeRef> {
        let subtree = self.tree.subtree(quota::limited_by(path, STATS)?);
        let (count, bytes) = subtree.fold((0, 0), |sum, node| (sum.0 + 1, sum.1 + node.data_len()));
        let text = format!("count={count},bytes={bytes}");
        Some(self.tree.get(path)?.with_data(Some(text.as_bytes())).into())
    }

    /// For a tree that was put together without [`Self::charged`].
    pub(crate) fn recount_quotas(&mut self) {
        let stats = self.limited.iter().map(|limited| quota::node_for(limited, STATS));
        for node in stats.filter_map(|stats| self.recounted(&stats)).collect::<Vec<_>>() {
            self.put(node);
        }
    }
}

//! Visiting a subtree a few nodes at a time, without borrowing the tree in between.

use super::{Index, Name, Node, WARMED};

/// So many are taken for each search among the parent's names.
const CHILDREN_AT_ONCE: usize = WARMED;

/// Some siblings that are still to be visited.
struct Level {
    /// `None` once `ahead` has its last child.
    parent: Option<Node>,
    /// In reverse order.
    ahead: Vec<Node>,
}

impl Level {
    fn look_up<'a>(parent: &'a Node, names: impl Iterator<Item = Name<'a>>, index: &Index) -> Self {
        let names = Vec::from_iter(names.take(CHILDREN_AT_ONCE));
        if names.len() > 1 {
            index.warm_children(parent, &names);
        }
        let ahead = Vec::from_iter(index.children(parent, names.into_iter().rev()).cloned());
        Level { parent: (ahead.len() == CHILDREN_AT_ONCE).then(|| parent.clone()), ahead }
    }
}

/// Yields each node before its children, and siblings in order.
pub(crate) struct Walk {
    levels: Vec<Level>,
}

impl Walk {
    pub fn from(top: &Node) -> Self {
        Walk { levels: vec![Level { parent: None, ahead: vec![top.clone()] }] }
    }

    pub fn is_finished(&self) -> bool {
        self.levels.is_empty()
    }

    /// `index` must hold the tree as it was when the walk began.
    pub fn next(&mut self, index: &Index) -> Option<Node> {
        let level = self.levels.last_mut()?;
        let node = level.ahead.pop().expect("an emptied level is dropped");
        if level.ahead.is_empty()
            && let Some(parent) = level.parent.take()
        {
            *level = Level::look_up(&parent, parent.child_names_after(node.name()), index);
        }
        self.levels.pop_if(|level| level.ahead.is_empty());
        self.levels.extend(node.children().map(|it| Level::look_up(&node, it.names(), index)));
        Some(node)
    }
}

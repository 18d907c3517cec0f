//! Values by path, for work on all of a path's ancestors in time that is linear in its length.
//!
//! Clients choose the depth, so nothing here recurses.

use std::collections::BTreeMap;
use std::fmt;

/// A path whose value is the default is not stored, and all paths below it must be so too.
#[derive(Default)]
pub(super) struct Trie<T> {
    value: T,
    below: BTreeMap<Box<str>, Trie<T>>,
}

/// Each name in `path`, with the part of `path` that ends in it.
fn steps(path: &str) -> impl Iterator<Item = (&str, &str)> {
    path.split('/').skip(1).scan(0, move |end, name| {
        *end += 1 + name.len();
        Some((name, path.get(..*end)?))
    })
}

impl<T: Copy + Default + PartialEq> Trie<T> {
    pub fn is_empty(&self) -> bool {
        self.below.is_empty()
    }

    /// The stored ones among `path` and its ancestors, from the top down and without the root.
    pub fn along<'a>(&self, path: &'a str) -> impl Iterator<Item = (&'a str, T)> {
        steps(path).scan(self, |trie, (name, so_far)| {
            *trie = trie.below.get(name)?;
            Some((so_far, trie.value))
        })
    }

    /// Changes the values of `path` and its ancestors, but for the root's.
    pub fn edit_along(&mut self, path: &str, change: impl Fn(&str, T) -> T) {
        let mut trie = self;
        for (name, so_far) in steps(path) {
            let old = trie.below.get(name).map(|next| next.value);
            let new = change(so_far, old.unwrap_or_default());
            if new == T::default() {
                return drop(trie.below.remove(name));
            }
            trie = match old {
                Some(_) => trie.below.get_mut(name).expect("it was just found"),
                None => trie.below.entry(name.into()).or_default(),
            };
            trie.value = new;
        }
    }
}

impl<T: Copy> Clone for Trie<T> {
    fn clone(&self) -> Self {
        let shallow = |trie: &Self| Trie { value: trie.value, below: BTreeMap::new() };
        let mut copy = shallow(self);
        let mut unfilled = vec![(self, &mut copy)];
        while let Some((from, to)) = unfilled.pop() {
            to.below = from.below.iter().map(|(name, it)| (name.clone(), shallow(it))).collect();
            unfilled.extend(from.below.values().zip(to.below.values_mut()));
        }
        copy
    }
}

impl<T> Drop for Trie<T> {
    fn drop(&mut self) {
        let mut rest = Vec::from_iter(std::mem::take(&mut self.below).into_values());
        while let Some(mut trie) = rest.pop() {
            rest.extend(std::mem::take(&mut trie.below).into_values());
        }
    }
}

impl<T> fmt::Debug for Trie<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trie").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_depth_is_stored_copied_and_removed() {
        let (path, mut trie) = ("/a".repeat(100_000), Trie::<usize>::default());
        trie.edit_along(&path, |so_far, _| so_far.len());
        let copy = trie.clone();
        trie.edit_along(&path, |_, _| 0);
        assert!(trie.is_empty());
        assert_eq!(copy.along(&format!("{path}/b")).last(), Some((&*path, path.len())));
    }
}

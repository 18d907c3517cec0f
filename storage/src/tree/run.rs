//! A few names in order, in one string. [`super::Children`] is made of these.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;

use triomphe::Arc;

/// Follows every name in a list. No name has one.
const END: u8 = b'/';

/// A child's name, in the two parts in which it is stored.
#[derive(Clone, Copy)]
pub struct Name<'a>(pub [&'a str; 2]);

impl Name<'_> {
    #[inline]
    pub fn byte_count(&self) -> usize {
        self.0[0].len() + self.0[1].len()
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|part| f.write_str(part))
    }
}

/// The bounds of the name that has, or ends at, the byte `at`.
#[inline]
fn name_around(list: &str, at: usize) -> (usize, usize) {
    let (before, rest) = list.as_bytes().split_at(at);
    let start = memchr::memrchr(END, before).map_or(0, |end| end + 1);
    (start, at + memchr::memchr(END, rest).expect("every name has its end"))
}

/// Where `name` starts in `list`, or else where it would.
fn find(list: &str, name: &str) -> Result<usize, usize> {
    let (mut low, mut high) = (0, list.len());
    while low < high {
        let (start, end) = name_around(list, low.midpoint(high));
        match list[start..end].cmp(name) {
            Ordering::Less => low = end + 1,
            Ordering::Greater => high = start,
            Ordering::Equal => return Ok(start),
        }
    }
    Err(low)
}

#[inline]
fn split(list: &str) -> impl Iterator<Item = &str> {
    let ends = memchr::memchr_iter(END, list.as_bytes());
    ends.scan(0, |start, end| Some(&list[std::mem::replace(start, end + 1)..end]))
}

#[inline]
fn last_of(list: &str) -> Option<&str> {
    let (start, end) = name_around(list, list.len().checked_sub(1)?);
    Some(&list[start..end])
}

/// Names that all begin with `stem`, which `list` leaves out.
#[derive(Clone, Copy)]
pub(super) struct Names<'a> {
    stem: &'a str,
    list: &'a str,
}

impl<'a> Names<'a> {
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Name<'a>> {
        split(self.list).map(move |rest| Name([self.stem, rest]))
    }

    pub fn is_empty(self) -> bool {
        self.list.is_empty()
    }

    pub fn contains(self, name: &str) -> bool {
        name.strip_prefix(self.stem).is_some_and(|rest| find(self.list, rest).is_ok())
    }

    /// Those that sort after `name`.
    pub fn after(self, name: &str) -> Self {
        let start = match name.strip_prefix(self.stem) {
            Some(rest) => find(self.list, rest).map_or_else(|at| at, |at| at + rest.len() + 1),
            None if name < self.stem => 0,
            None => self.list.len(),
        };
        Names { list: &self.list[start..], ..self }
    }
}

/// Names that are spelt out, so that they can be changed.
#[derive(Clone, Default)]
pub(super) struct OpenRun(String);

impl OpenRun {
    pub fn names(&self) -> Names<'_> {
        Names { stem: "", list: &self.0 }
    }

    pub fn byte_count(&self) -> usize {
        self.0.len()
    }

    /// Adds `name` only if it has some, and that follows them all, as a sequential one does.
    #[inline]
    pub fn try_append(&mut self, name: &str) -> bool {
        let follows = last_of(&self.0).is_some_and(|last| last < name);
        if follows {
            self.0.push_str(name);
            self.0.push(END.into());
        }
        follows
    }

    /// Returns false if it has `name` already.
    pub fn insert(&mut self, name: &str) -> bool {
        let Err(at) = find(&self.0, name) else { return false };
        self.0.reserve(name.len() + 1);
        self.0.insert(at, END.into());
        self.0.insert_str(at, name);
        true
    }

    /// Returns false if it lacks `name`.
    pub fn remove(&mut self, name: &str) -> bool {
        find(&self.0, name).map(|at| drop(self.0.drain(at..=at + name.len()))).is_ok()
    }

    /// Halves it until each part has one name, or no more than `bytes` when spelt out.
    pub fn seal(&self, bytes: usize, take: &mut impl FnMut(Run)) {
        seal(&self.0, bytes, take);
    }
}

fn seal(list: &str, bytes: usize, take: &mut impl FnMut(Run)) {
    let (Some(first), Some(last)) = (split(list).next(), last_of(list)) else { return };
    if list.len() > bytes && list.len() != first.len() + 1 {
        let (start, end) = name_around(list, list.len() / 2);
        let (left, right) = list.split_at(if start == 0 { end + 1 } else { start });
        return [left, right].into_iter().for_each(|half| seal(half, bytes, take));
    }
    let shared = first.bytes().zip(last.bytes()).take_while(|(one, other)| one == other).count();
    let stem_len = first.floor_char_boundary(shared);
    let mut text = String::with_capacity(list.len());
    text.push_str(&first[..stem_len]);
    for name in split(list) {
        text.push_str(&name[stem_len..]);
        text.push(END.into());
    }
    take(Run { text: (*text).into(), stem_len: stem_len as u32, first_len: first.len() as u32 });
}

/// Names that never change, with their common beginning stored once. Numbered ones take a few
/// bytes each. Runs are ordered by their first names.
#[derive(Clone)]
pub(super) struct Run {
    text: Arc<str>,
    stem_len: u32,
    first_len: u32,
}

impl Run {
    pub fn first(&self) -> &str {
        &self.text[..self.first_len as usize]
    }

    pub fn names(&self) -> Names<'_> {
        let (stem, list) = self.text.split_at(self.stem_len as usize);
        Names { stem, list }
    }

    pub fn open(&self) -> OpenRun {
        let mut list = String::with_capacity(4 * self.text.len());
        for Name(parts) in self.names().iter() {
            list.extend(parts);
            list.push(END.into());
        }
        OpenRun(list)
    }
}

impl Borrow<str> for Run {
    fn borrow(&self) -> &str {
        self.first()
    }
}

impl Ord for Run {
    fn cmp(&self, other: &Self) -> Ordering {
        self.first().cmp(other.first())
    }
}

impl PartialOrd for Run {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.first() == other.first()
    }
}

impl Eq for Run {}

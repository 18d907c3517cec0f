//! Who holds a lock and who waits, each judged by the rule of its own library.

use super::{Access, Contender, FIXED_NAME, Family, in_order};

/// All that decides whom a contender waits for, and who waits for it.
type Kind = (Family, Access);

/// The contenders of one lock, for showing to people.
#[derive(Debug)]
pub struct Survey<'a> {
    /// Several that are not all readers mean that the lock has failed, as `warning` then says.
    pub holders: Vec<Contender<'a>>,
    /// In order of arrival.
    pub waiters: Vec<Contender<'a>>,
    /// Set if some of them would not wait for others.
    pub warning: Option<String>,
}

impl<'a> Survey<'a> {
    /// `session_of` gives the owner of a child that is ephemeral.
    pub fn of<Name: AsRef<str> + ?Sized + 'a, Session: PartialEq>(
        children: impl IntoIterator<Item = &'a Name>,
        session_of: impl Fn(&str) -> Option<Session>,
    ) -> Self {
        let parse = |name: &'a str| {
            let bare = || Contender::bare(name).filter(|_| session_of(name).is_some());
            Contender::parse(name).or_else(bare)
        };
        let mut line = in_order(children.into_iter().map(Name::as_ref).filter_map(parse).collect());
        if let Some(session) = session_of(FIXED_NAME) {
            // The holder of an `ExclusiveLock` has the fixed node as well as the head of the line.
            let head = line.first().filter(|head| head.family == Family::Ringkeeper);
            if head.and_then(|head| session_of(head.name)) != Some(session) {
                line.insert(0, Contender::fixed());
            }
        }
        let (mut holders, mut waiters, mut kinds) = (Vec::new(), Vec::new(), Vec::<Kind>::new());
        for contender in line {
            let kind = (contender.family, contender.access);
            let waits = kinds.iter().any(|ahead| waits_for(kind, *ahead));
            if waits { &mut waiters } else { &mut holders }.push(contender);
            if !kinds.contains(&kind) {
                kinds.push(kind);
            }
        }
        Self { holders, waiters, warning: warning(&kinds) }
    }
}

impl Contender<'_> {
    fn fixed() -> Self {
        let (access, family) = (Access::Exclusive, Family::Fixed);
        Self { name: FIXED_NAME, access, nodes: 1, id: "", family, sequence: 0 }
    }
}

fn waits_for(later: Kind, earlier: Kind) -> bool {
    // To kazoo, even our readers look like writers.
    (later.0, earlier.0) == (Family::Kazoo, Family::Ringkeeper)
        || (conflict(later, earlier) && heeds(later.0, earlier.0))
}

fn conflict(one: Kind, other: Kind) -> bool {
    one.1 != Access::Shared || other.1 != Access::Shared
}

/// Whether a contender of the family `later` sees one of `earlier` that is ahead of it.
fn heeds(later: Family, earlier: Family) -> bool {
    use Family::*;
    match later {
        // go-zookeeper reads a number from every child, and gives up if one has none.
        Go => true,
        Ringkeeper => earlier != Bare,
        CuratorMutex => matches!(earlier, CuratorMutex | Go | Ringkeeper),
        CuratorReadWrite | Kazoo => earlier == later || earlier == Ringkeeper,
        Latch | Bare | Fixed => earlier == later,
    }
}

fn warning(kinds: &[Kind]) -> Option<String> {
    let pairs = kinds.iter().flat_map(|one| kinds.iter().map(move |other| (*one, *other)));
    let blind = pairs.filter(|(one, other)| conflict(*one, *other) && !heeds(one.0, other.0));
    let mut families = Vec::from_iter(blind.flat_map(|(one, other)| [one.0, other.0]));
    families.sort();
    families.dedup();
    let names = Vec::from_iter(families.into_iter().map(Family::name));
    let (last, others) = names.split_last()?;
    Some(format!(
        "clients that ignore each other share this path, so two can hold it at once: {} and \
         {last}. Have them all use one kind of lock.",
        others.join(", ")
    ))
}

impl Family {
    fn name(self) -> &'static str {
        match self {
            Family::Ringkeeper => "Ringkeeper's lock",
            Family::CuratorMutex => "Curator's mutex",
            Family::CuratorReadWrite => "Curator's read/write lock",
            Family::Latch => "a leader latch",
            Family::Kazoo => "kazoo's lock",
            Family::Go => "go-zookeeper's lock",
            Family::Bare => "a queue of bare numbers",
            Family::Fixed => "a plain node called lock",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: &str = "a-lock- a-also-__WRIT__ a-also-__lock__";
    const GO: &str = "_c_0123456789abcdef0123456789abcdef-lock-";

    /// Numbers the names in order. Returns how many hold, how many wait, and whether it warns.
    fn check(prefixes: &str, session_of: fn(&str) -> Option<u8>) -> (usize, usize, bool) {
        let names = prefixes.split(' ').zip(0..).map(|(name, at)| format!("{name}{at:010}"));
        let names = Vec::from_iter(names);
        let survey = Survey::of(&names, session_of);
        (survey.holders.len(), survey.waiters.len(), survey.warning.is_some())
    }

    #[test]
    fn each_contender_is_judged_by_its_own_library() {
        for (line, expected) in [
            (format!("{OURS} k__lock__"), (1, 1, false)),
            (format!("c-__READ__ {OURS}"), (1, 1, false)),
            (format!("{GO} c-lock- {OURS}"), (1, 2, false)),
            ("c-__READ__ k__rlock__".to_owned(), (2, 0, false)),
            ("a-__READ__ a-also-read-__lock__ k__rlock__".to_owned(), (1, 1, false)),
            ("c-lock- k__lock__".to_owned(), (2, 0, true)),
            ("c-__WRIT__ d-lock-".to_owned(), (2, 0, true)),
            (format!("{GO} k__lock__"), (2, 0, true)),
            (format!("k__lock__ {GO}"), (1, 1, true)),
            (format!("{OURS} c-lock- k__lock__"), (1, 2, true)),
            (format!("{OURS} c-latch-"), (2, 0, true)),
        ] {
            assert_eq!(check(&line, |_| None), expected, "{line}");
        }
    }

    #[test]
    fn the_fixed_node_is_a_holder_unless_it_is_the_heads() {
        assert_eq!(check(OURS, |_| Some(1)), (1, 0, false));
        assert_eq!(check(OURS, |name| Some(u8::from(name == FIXED_NAME))), (1, 1, true));
    }
}

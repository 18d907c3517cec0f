//! A cluster member's use of its disk, with a record of all that a restart may find there.
//!
//! An entry is a function of its index and term, so a log is written here as a list of terms.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use fastrand::Rng;
use ringkeeper_protocol::{OpCode, Request, Write};
use ringkeeper_storage::command::{Directive, Entry, Switches};
use ringkeeper_storage::disk::MemoryDisk;
use ringkeeper_storage::files::Files;
use ringkeeper_storage::log::{LogWriter, Record, Ticket, Vote};
use ringkeeper_storage::membership::{Enrolment, MemberId, Membership};
use ringkeeper_storage::recovery::Recovered;
use ringkeeper_storage::snapshot::{self, Encoder};
use ringkeeper_storage::{State, StoreError, store};

use crate::support::*;

/// Room for seven small groups.
const SEGMENT_BYTES: u64 = 32 << 10;

pub type Done = Result<(), StoreError>;

/// Creates a node, and now and then opens a session or spans several blocks.
fn entry_at(index: u64, term: u64) -> Entry {
    let path = format!("/n{index}-{term}");
    let data = vec![index as u8; if (index + term).is_multiple_of(7) { 9000 } else { 10 }];
    let create = Write::Create(create(&path, OpCode::Create, index as i32 % 2));
    let mut batch = batch(Switches::default());
    batch.handshakes.extend((index % 4 == 1).then(|| handshake(index << 32 | term)));
    batch.callers.push(caller(FIRST_SESSION));
    batch.push(index - 1, &body(&Request::Multi(vec![create, set_data("/", &data)]), 1));
    entry(index, term, START_MS, Directive::None, batch)
}

fn shared_prefix(left: &[u64], right: &[u64]) -> usize {
    left.iter().zip(right).take_while(|(left, right)| left == right).count()
}

/// What the log says after some record.
#[derive(Clone, Debug)]
struct Image {
    enrolment: Enrolment,
    vote: Vote,
    terms: Vec<u64>,
    commit: usize,
}

pub struct Member {
    pub disk: MemoryDisk,
    pub files: Files,
    /// Whether some snapshot came from a leader, so that the log cannot stand in for it.
    pub has_received: bool,
    /// What a start may purge down to.
    pub retain: Option<usize>,
    /// Whether it writes over the files of purged segments.
    pub reuses: bool,
    is_copy: bool,
    /// The cluster's committed entries, and its state before the first and after each.
    committed: Vec<u64>,
    states: Vec<State>,
    cluster_term: u64,
    log: Option<LogWriter>,
    now: Image,
    /// The acknowledged image, then those that may have reached the disk too.
    possible: Vec<(Ticket, Image)>,
}

impl Member {
    pub fn new(shares_directory: bool) -> Self {
        let (disk, founding) =
            (MemoryDisk::default(), founding(Membership::of(members(&[1, 2, 3]))));
        let log_dir = if shares_directory { "/data" } else { "/log" }.into();
        let files = Files { disk: Arc::new(disk.clone()), snapshot_dir: "/data".into(), log_dir };
        let (states, enrolment) = (vec![State::founded(&founding)], enrolment(founding));
        let now = Image { enrolment, vote: Vote::default(), terms: Vec::new(), commit: 0 };
        Member {
            disk,
            files,
            has_received: false,
            retain: Some(3),
            reuses: true,
            is_copy: false,
            committed: Vec::new(),
            states,
            cluster_term: 1,
            log: None,
            possible: vec![(Ticket::default(), now.clone())],
            now,
        }
    }

    /// Reads the directory, and panics if it has lost or invented anything.
    pub fn start(&mut self) -> Done {
        let found = store::read(&self.files)?.unwrap_or_else(|| {
            assert!(self.log.is_none(), "a used directory passes for a new one");
            store::fresh(self.now.enrolment.clone())
        });
        let image = self.explain(&found);
        assert!(!found.is_copy || self.is_copy, "the directory passes for a copy");
        let rng = Rng::with_seed(self.cluster_term);
        self.cluster_term += 1;
        store::make_room(&self.files, &found, self.retain)?;
        let log = store::resume(&self.files, &found, SEGMENT_BYTES, rng)?;
        self.possible = vec![(log.durable(), image.clone())];
        (self.log, self.now) = (Some(log), image);
        Ok(())
    }

    fn explain(&self, found: &Recovered) -> Image {
        let applied = found.state.applied().index as usize;
        let expected = &self.states[applied];
        assert_eq!(found.state.applied(), expected.applied());
        assert_eq!(found.state.digest(), expected.digest());
        assert_eq!(found.state.sessions().sorted(), expected.sessions().sorted());
        let mut terms = self.committed[..applied].to_vec();
        for entry in &found.tail {
            terms.push(entry.term);
            assert!(*entry == entry_at(terms.len() as u64, entry.term));
        }
        let (summary, last_term) = (&found.summary, terms.last().copied().unwrap_or(0));
        assert_eq!((summary.last.index, summary.last.term), (terms.len() as u64, last_term));

        let fits = |image: &&Image| {
            let is_outdated = shared_prefix(&image.terms, &self.committed) < applied;
            let raised = Vote { term: last_term, voted_for: None };
            (image.terms == terms || (is_outdated && found.tail.is_empty()))
                && summary.vote == if image.vote.term < last_term { raised } else { image.vote }
                && summary.enrolment == image.enrolment
                && applied >= image.commit
        };
        let Some(image) = self.possible.iter().map(|(_, image)| image).find(fits) else {
            let acknowledged = &self.possible[0].1;
            panic!("found {summary:?} and {terms:?}, {applied} applied, after {acknowledged:?}");
        };
        Image { vote: summary.vote, terms, ..image.clone() }
    }

    pub fn writer(&mut self) -> &mut LogWriter {
        self.log.as_mut().expect("it has started")
    }

    fn log(&mut self, record: Record) {
        let ticket = self.writer().append(record);
        self.possible.push((ticket, self.now.clone()));
    }

    /// How many of this member's entries the cluster has committed.
    fn agreed(&self) -> usize {
        shared_prefix(&self.now.terms, &self.committed)
    }

    fn commit_in_cluster(&mut self, term: u64) {
        self.committed.push(term);
        let mut state = self.states.last().unwrap().clone();
        state.apply(&entry_at(self.committed.len() as u64, term), None).unwrap();
        self.states.push(state);
    }

    /// A new leader commits entries of its own, in place of those that it lacks.
    pub fn elect(&mut self, entries: usize) {
        self.cluster_term += 1;
        (0..entries).for_each(|_| self.commit_in_cluster(self.cluster_term));
    }

    pub fn vote(&mut self, voted_for: Option<MemberId>) {
        self.now.vote = Vote { term: self.cluster_term, voted_for };
        self.log(Record::Vote(self.now.vote));
    }

    pub fn enrol(&mut self, votes_from: u64) {
        self.now.enrolment.votes_from = Some(votes_from);
        self.log(Record::Enrolment(self.now.enrolment.clone().into()));
    }

    /// Takes the leader's next entry, which may replace some of this member's.
    pub fn append(&mut self) {
        if self.now.vote.term < self.cluster_term {
            self.vote(None);
        }
        let term = self.committed.get(self.agreed()).copied();
        if term.is_some() {
            self.now.terms.truncate(self.agreed());
        }
        let term = term.unwrap_or(self.cluster_term);
        self.now.terms.push(term);
        let entry = entry_at(self.now.terms.len() as u64, term);
        self.log(Record::Entry { entry, commit: self.now.commit as u64 });
    }

    /// Learns that all but the last `except` of its entries are committed, if they can be.
    pub fn commit(&mut self, except: usize) {
        while self.agreed() == self.committed.len() && self.agreed() + except < self.now.terms.len()
        {
            self.commit_in_cluster(self.now.terms[self.agreed()]);
        }
        self.now.commit = self.agreed();
        self.log(Record::Commit(self.now.commit as u64));
    }

    /// Acknowledges all that was logged.
    pub fn flush(&mut self) -> Done {
        let files = self.files.clone();
        self.writer().flush_now(&files)?;
        let durable = self.writer().durable();
        self.possible.retain(|(ticket, _)| *ticket >= durable);
        Ok(())
    }

    pub fn prepare_spare(&mut self) -> Done {
        let Some(request) = self.writer().spare_request() else { return Ok(()) };
        let spare = request.prepare(&self.files)?;
        self.writer().spare_ready(spare);
        Ok(())
    }

    /// Records how far the log is flushed, as a server does after a roll-over and when it stops.
    pub fn mark(&mut self) -> Done {
        let reach = self.writer().reach();
        store::mark(&self.files, reach)
    }

    /// Every file, with all that it holds.
    pub fn contents(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let in_dir = |dir: &PathBuf| {
            let names = self.files.disk.list(dir).unwrap();
            Vec::from_iter(names.iter().map(|name| dir.join(name)))
        };
        let with_bytes = |path: PathBuf| (path.clone(), self.disk.tamper(&path, |it| it.clone()));
        self.files.directories().flat_map(in_dir).map(with_bytes).collect()
    }

    /// Goes on with a copy of its files.
    pub fn move_to(&mut self, disk: MemoryDisk) {
        (self.files.disk, self.disk) = (Arc::new(disk.clone()), disk);
        self.is_copy = true;
    }

    /// Of what is committed and on its own disk, as a server applies nothing else.
    pub fn snapshot(&mut self, retain: usize) -> Done {
        let applied = shared_prefix(&self.possible[0].1.terms, &self.committed);
        if applied == 0 {
            return Ok(());
        }
        snapshot::save(&self.files, Encoder::new(&self.states[applied]))?;
        let durable_segment = self.writer().durable_segment();
        store::purge(&self.files, retain, durable_segment, self.reuses.then_some(SEGMENT_BYTES))
    }

    /// Saves the leader's state. Raft may then no longer want it.
    pub fn receive(&mut self, is_wanted: bool) -> Done {
        if self.agreed() == self.committed.len() {
            return Ok(());
        }
        self.has_received = true;
        let state = &self.states[self.committed.len()];
        let position = state.applied();
        snapshot::save(&self.files, Encoder::new(state))?;
        if is_wanted {
            self.vote(None);
            self.now.terms.clone_from(&self.committed);
            self.log(Record::Reset(position));
        }
        Ok(())
    }

    /// Commits `count` entries, a group each, rolling over as segments fill.
    pub fn work(&mut self, count: usize) -> Done {
        (0..count).try_for_each(|_| {
            self.append();
            self.commit(0);
            self.flush()?;
            self.prepare_spare()
        })
    }

    pub fn rot_newest_snapshot(&self, rng: &mut Rng) {
        let Some(&index) = self.files.snapshots().unwrap().last() else { return };
        self.disk.tamper(&self.files.snapshot(index), |bytes| {
            // Past the version, where damage reads as a newer format.
            let at = rng.usize(12..bytes.len().max(13));
            match bytes.get_mut(at) {
                Some(byte) if rng.bool() => *byte = byte.wrapping_add(1),
                _ => bytes.truncate(at),
            }
        });
    }
}

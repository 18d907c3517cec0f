//! A real shard and a real state joined by function calls, with no sockets, Raft or disk.

use std::net::Ipv4Addr;

use rand::SeedableRng;
use rand::rngs::StdRng;
use ringkeeper::config::{Config, Properties};
use ringkeeper::messages::{Feed, ToSequencer};
use ringkeeper::shard::{Lane, Shard, Start};
use ringkeeper::time::Moment;
use ringkeeper_protocol::wire::split_frame;
use ringkeeper_protocol::{ConnectRequest, Put, Reader, ReplyHeader, Request};
use ringkeeper_storage::State;
use ringkeeper_storage::command::{ConnectionId, Directive, Entry, ProcessId, ShardId, Stamp};
use ringkeeper_storage::membership::{ClusterId, Founding, Membership};

const NOW: Moment = Moment::START;

pub struct Rig {
    pub state: State,
    shard: Shard,
    process: ProcessId,
}

pub fn frames<'a>(requests: impl IntoIterator<Item = Request<'a>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    requests.into_iter().for_each(|request| request.encode_frame(1, &mut bytes));
    bytes
}

impl Rig {
    pub fn new() -> Rig {
        let config = Properties::parse(b"dataDir=unused\nclientPort=2181\ncores=1", "zoo.cfg");
        let config = Config::from_properties(config.unwrap()).unwrap();
        let state = State::founded(&Founding {
            cluster: ClusterId(1),
            lineage: ClusterId(1),
            membership: Membership::standalone(),
            disks: Vec::new(),
        });
        let mut rng = StdRng::seed_from_u64(1);
        let start = Start::new(&state, &mut rng);
        Rig { state, process: start.process, shard: Shard::new(&config, ShardId(0), start, rng) }
    }

    pub fn connect(&mut self) -> ConnectionId {
        let id = self.shard.accept((Ipv4Addr::LOCALHOST, 1).into(), NOW);
        let mut hello = Vec::new();
        hello.put_frame(|out| {
            ConnectRequest { timeout_ms: 30_000, ..Default::default() }.encode(out)
        });
        self.receive(id, &hello);
        self.commit();
        self.take_output(|_| ());
        id
    }

    pub fn receive(&mut self, id: ConnectionId, frames: &[u8]) {
        self.shard.receive(id, frames, NOW);
    }

    /// The shard's next batch of writes, as the entry that follows the last one applied.
    pub fn next_entry(&mut self) -> Option<Entry> {
        let batch = std::iter::from_fn(|| self.shard.next_message()).find_map(|it| match it {
            ToSequencer::Propose { proposal, .. } => Some(proposal.batch),
            _ => None,
        })?;
        let stamp = Stamp { time_ms: 1, directive: Directive::None }.encode();
        Some(Entry {
            index: self.state.applied().index + 1,
            term: 1,
            changes_voters: false,
            stamp,
            batch,
        })
    }

    pub fn apply(&mut self, entry: &Entry) -> Feed {
        Feed::Changes(self.state.apply(entry, Some(self.process)).unwrap())
    }

    pub fn follow(&mut self, feed: &Feed) {
        while !self.shard.handle_feed(feed, NOW) {}
    }

    fn commit(&mut self) {
        while let Some(entry) = self.next_entry() {
            let feed = self.apply(&entry);
            self.follow(&feed);
        }
    }

    /// Sends requests that must all succeed.
    pub fn call(&mut self, id: ConnectionId, frames: &[u8]) {
        self.receive(id, frames);
        self.commit();
        assert!(self.count_replies() > 0);
    }

    /// Takes all replies and notifications, none of which may be an error.
    pub fn count_replies(&mut self) -> usize {
        let mut output = Vec::new();
        self.take_output(|bytes| output.extend_from_slice(bytes));
        let (mut count, mut rest) = (0, output.as_slice());
        while let Some((frame, after)) = split_frame(rest, usize::MAX).unwrap() {
            assert_eq!(ReplyHeader::decode(&mut Reader::new(frame)).unwrap().err, 0);
            (count, rest) = (count + 1, after);
        }
        count
    }

    fn take_output(&mut self, mut sink: impl FnMut(&[u8])) {
        while let Some(id) =
            self.shard.next_due(Lane::Short).or_else(|| self.shard.next_due(Lane::Bulk))
        {
            while let bytes @ [_, ..] = self.shard.output(id) {
                let length = bytes.len();
                sink(bytes);
                self.shard.sent(id, length, NOW);
            }
        }
    }
}

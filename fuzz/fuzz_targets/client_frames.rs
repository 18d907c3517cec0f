//! Bytes from clients, through a real shard and apply. Parts go to two connections in turn.
#![no_main]

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use rand::SeedableRng;
use rand::rngs::StdRng;
use ringkeeper::config::{Config, Properties};
use ringkeeper::messages::{Feed, ToSequencer};
use ringkeeper::shard::{Lane, Shard, Start};
use ringkeeper::time::Moment;
use ringkeeper_storage::State;
use ringkeeper_storage::command::{Directive, Entry, RULES_VERSION, ShardId, Stamp};
use ringkeeper_storage::membership::{ClusterId, Founding, Membership};

const NOW: Moment = Moment::START;

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let text =
        b"dataDir=unused\nclientPort=1\ncores=1\nextendedTypesEnabled=true\nenforceQuota=true";
    Config::from_properties(Properties::parse(text, "zoo.cfg").unwrap()).unwrap()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (cluster, membership) = (ClusterId(1), Membership::standalone());
    let mut state =
        State::founded(&Founding { cluster, lineage: cluster, membership, disks: Vec::new() });
    let mut rng = StdRng::seed_from_u64(1);
    let start = Start::new(&state, &mut rng);
    let (process, mut shard) = (start.process, Shard::new(&CONFIG, ShardId(0), start, rng));
    let connections = [1, 2].map(|port| shard.accept((Ipv4Addr::LOCALHOST, port).into(), NOW));
    for (part, id) in ringkeeper_fuzz::parts(input).into_iter().zip(connections.iter().cycle()) {
        shard.receive(*id, part, NOW);
        while let Some(message) = shard.next_message() {
            let ToSequencer::Propose { proposal, .. } = message else { continue };
            let stamp =
                Stamp { time_ms: 1, directive: Directive::RaiseRules(RULES_VERSION) }.encode();
            let (index, batch) = (state.applied().index + 1, proposal.batch);
            let entry = Entry { index, term: 1, changes_voters: false, stamp, batch };
            let feed = Feed::Changes(
                state.apply(&entry, Some(process)).expect("no client can stop apply"),
            );
            while !shard.handle_feed(&feed, NOW) {}
        }
        while let Some(id) = shard.next_due(Lane::Short).or_else(|| shard.next_due(Lane::Bulk)) {
            let count = shard.output(id).len();
            if count != 0 {
                shard.sent(id, count, NOW);
            }
        }
    }
    assert_eq!(shard.replica().0.totals(), state.tree().totals());
});

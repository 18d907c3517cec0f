//! A model of a ZooKeeper that writes its files as the real one does, fuzzy snapshots included.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use fastrand::Rng;
use ringkeeper_protocol::{Put, path};
use ringkeeper_storage::State;
use ringkeeper_storage::tree::Kind;

const CONTAINER: i64 = i64::MIN;
const TTL: i64 = -1 << 56;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    data: Option<Vec<u8>>,
    /// Of the one entry in its ACL, and also that ACL's key.
    perms: i32,
    /// czxid, mzxid, ctime and mtime.
    longs: [i64; 4],
    /// version, counter and aversion.
    ints: [i32; 3],
    owner: i64,
    pzxid: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Model {
    /// The root's path is empty.
    nodes: BTreeMap<String, Node>,
    sessions: BTreeSet<i64>,
}

impl Model {
    pub fn of(state: &State) -> Model {
        let sessions = state.sessions().sorted().iter().map(|(id, _)| id.0).collect();
        let (mut nodes, mut unvisited) = (BTreeMap::new(), vec![state.tree().get("/").unwrap()]);
        while let Some(node) = unvisited.pop() {
            let children = state.tree().children_of(node);
            unvisited.extend(children.filter(|child| !child.path().starts_with("/zookeeper/")));
            let copy = Node {
                data: node.data().map(|data| data.to_vec()),
                perms: node.acl().entries[0].perms,
                longs: [node.czxid().0, node.mzxid().0, node.ctime(), node.mtime()],
                ints: [node.version(), node.counters().created_children, node.counters().aversion],
                owner: match node.kind() {
                    Kind::Persistent => 0,
                    Kind::Ephemeral(session) => session.0,
                    Kind::Container => CONTAINER,
                    Kind::Ttl { ttl_ms } => TTL + ttl_ms,
                },
                pzxid: node.counters().pzxid.0,
            };
            nodes.insert(node.path().trim_end_matches('/').to_owned(), copy);
        }
        Model { nodes, sessions }
    }

    fn children(&self, parent: &str) -> Vec<String> {
        self.nodes.keys().filter(|one| path::parent(one) == Some(parent)).cloned().collect()
    }

    fn digest(&self) -> u64 {
        let digests = self.nodes.iter().map(|(path, node)| {
            let mut bytes = [path.as_bytes(), node.data.as_deref().unwrap_or_default()].concat();
            let [czxid, mzxid, ctime, mtime] = node.longs;
            [czxid, mzxid, node.pzxid, ctime, mtime]
                .into_iter()
                .for_each(|one| bytes.put_long(one));
            node.ints.into_iter().for_each(|one| bytes.put_int(one));
            bytes.put_long(node.owner);
            u64::from(crc32fast::hash(&bytes))
        });
        digests.sum()
    }
}

pub struct History {
    rng: Rng,
    pub has_digests: bool,
    zxid: i64,
    pub model: Model,
    /// The model after each transaction.
    pub past: Vec<Model>,
    pub logs: Vec<(String, Vec<u8>)>,
    pub snapshots: Vec<(String, Vec<u8>)>,
}

fn put_acl(out: &mut Vec<u8>, perms: i32) {
    out.put_int(1);
    ringkeeper_protocol::Acl::new(perms, "world", "anyone").encode(out);
}

fn seal(out: &mut Vec<u8>) {
    out.put_long(adler2::adler32_slice(out).into());
    out.put_str("/");
}

impl History {
    pub fn new(seed: u64) -> History {
        let mut rng = Rng::with_seed(seed);
        let built_in = Node { data: Some(Vec::new()), perms: 31, ..Node::default() };
        let nodes = ["", "/zookeeper"].map(|path| (path.to_owned(), built_in.clone())).into();
        let model = Model { nodes, sessions: BTreeSet::new() };
        let (has_digests, past, (logs, snapshots)) =
            (rng.bool(), vec![model.clone()], Default::default());
        let mut history = History { rng, has_digests, zxid: 0, model, past, logs, snapshots };
        history.roll_log();
        for _ in 0..3 {
            (0..30).for_each(|_| history.transact());
            history.roll_log();
            history.snapshot();
        }
        (0..10).for_each(|_| history.transact());
        history.logs.iter_mut().for_each(|(_, log)| log.extend([0; 300]));
        history
    }

    fn roll_log(&mut self) {
        let header = [&b"ZKLG\0\0\0\x02"[..], &[0; 8]].concat();
        self.logs.push((format!("log.{:x}", self.zxid + 1), header));
    }

    fn transact(&mut self) {
        self.zxid += 1;
        // Those of server 255 look most like TTL markers.
        let session = TTL + self.rng.i64(1..4) * (1 << 20);
        let (kind, body) = match self.rng.u8(0..20) {
            _ if self.model.sessions.insert(session) => (-10, 4000i32.to_be_bytes().to_vec()),
            0 => (-11, self.close(session)),
            1..4 => (14, self.multi(session)),
            _ => self.write(session),
        };
        let mut payload = Vec::new();
        payload.put_long(session);
        payload.put_int(7);
        [self.zxid, 1000 + self.zxid].into_iter().for_each(|one| payload.put_long(one));
        payload.put_int(kind);
        payload.extend(body);
        if self.has_digests {
            payload.put_int(2);
            payload.put_long(self.model.digest() as i64);
        }
        let (_, log) = self.logs.last_mut().unwrap();
        log.put_long(adler2::adler32_slice(&payload).into());
        log.put_buffer(Some(&payload));
        log.push(0x42);
        self.past.push(self.model.clone());
    }

    fn close(&mut self, session: i64) -> Vec<u8> {
        self.model.sessions.remove(&session);
        let owned = self.model.nodes.iter().filter(|(_, node)| node.owner == session);
        let (owned, mut body) = (Vec::from_iter(owned.map(|(path, _)| path.clone())), Vec::new());
        owned.iter().for_each(|path| self.delete(path));
        body.put_list(Some(&owned), |out, path| out.put_str(path));
        body
    }

    fn multi(&mut self, session: i64) -> Vec<u8> {
        let (before, mut body) = (self.model.clone(), Vec::new());
        let parts = [self.write(session), self.write(session)];
        if parts.iter().any(|(kind, _)| *kind == -1) {
            self.model = before;
        }
        body.put_list(Some(&parts), |out, (kind, part)| {
            out.put_int(*kind);
            out.put_buffer(Some(part));
        });
        body
    }

    fn delete(&mut self, path: &str) {
        self.model.nodes.remove(path);
        self.model.nodes.get_mut(path::parent(path).unwrap()).unwrap().pzxid = self.zxid;
    }

    /// Few names, so that nodes are often deleted and made again during one snapshot.
    fn write(&mut self, session: i64) -> (i32, Vec<u8>) {
        let (rng, zxid, mut body) = (&mut self.rng, self.zxid, Vec::new());
        let path: String = (0..rng.u8(1..=3)).map(|_| ["/a", "/é"][rng.usize(0..2)]).collect();
        let data = rng.bool().then(|| vec![rng.u8(..); rng.usize(0..20)]);
        let (choice, perms, is_leaf) =
            (rng.u8(0..4), rng.i32(1..1000), self.model.children(&path).is_empty());
        body.put_str(&path);
        let kind = match (self.model.nodes.get_mut(&path), choice) {
            (Some(_), 0 | 1) if is_leaf => {
                self.delete(&path);
                2
            }
            (Some(node), 2) => {
                (node.perms, node.ints[2]) = (perms, node.ints[2] + 1);
                put_acl(&mut body, perms);
                body.put_int(node.ints[2]);
                7
            }
            (Some(node), _) => {
                body.put_buffer(data.as_deref());
                (node.data, node.longs[1], node.longs[3]) = (data, zxid, 1000 + zxid);
                node.ints[0] += 1;
                body.put_int(node.ints[0]);
                5
            }
            (None, _) => {
                let owner = [0, session, CONTAINER, TTL + 5000][usize::from(choice)];
                let longs = [zxid, zxid, 1000 + zxid, 1000 + zxid];
                return self.create(
                    path,
                    Node { data, perms, longs, ints: [0; 3], owner, pzxid: zxid },
                    body,
                );
            }
        };
        (kind, body)
    }

    fn create(&mut self, path: String, node: Node, mut body: Vec<u8>) -> (i32, Vec<u8>) {
        let Model { nodes, sessions } = &mut self.model;
        let parent = nodes.get_mut(path::parent(&path).unwrap());
        let Some(parent) = parent.filter(|parent| !sessions.contains(&parent.owner)) else {
            return (-1, (-101i32).to_be_bytes().to_vec());
        };
        (parent.ints[1], parent.pzxid) = (parent.ints[1] + 1, self.zxid);
        body.put_buffer(node.data.as_deref());
        put_acl(&mut body, node.perms);
        let kind = match node.owner {
            CONTAINER => 19,
            owner if owner == TTL + 5000 => 21,
            owner => {
                body.put_bool(owner != 0);
                1
            }
        };
        body.put_int(parent.ints[1]);
        if kind == 21 {
            body.put_long(5000);
        }
        nodes.insert(path, node);
        (kind, body)
    }

    /// Transactions go on between any two steps.
    fn snapshot(&mut self) {
        let name = format!("snapshot.{:x}", self.zxid);
        let mut out = [&b"ZKSN\0\0\0\x02"[..], &[0xff; 8]].concat();
        out.put_list(Some(&Vec::from_iter(self.model.sessions.iter().copied())), |out, id| {
            out.put_long(*id);
            out.put_int(4000);
        });
        let keys = BTreeSet::from_iter(self.model.nodes.values().map(|node| node.perms));
        out.put_list(Some(&Vec::from_iter(keys)), |out, &perms| {
            out.put_long(perms.into());
            put_acl(out, perms);
        });
        let mut unvisited = vec![String::new()];
        while let Some(path) = unvisited.pop() {
            (0..self.rng.u8(0..12)).for_each(|_| self.transact());
            let Some(node) = self.model.nodes.get(&path) else { continue };
            out.put_str(&path);
            out.put_buffer(node.data.as_deref());
            out.put_long(node.perms.into());
            node.longs.into_iter().for_each(|one| out.put_long(one));
            node.ints.into_iter().for_each(|one| out.put_int(one));
            [node.owner, node.pzxid].into_iter().for_each(|one| out.put_long(one));
            unvisited.extend(self.model.children(&path));
        }
        out.put_str("/");
        seal(&mut out);
        if self.has_digests {
            out.put_long(self.zxid);
            out.put_int(2);
            out.put_long(self.model.digest() as i64);
            seal(&mut out);
        }
        if self.rng.bool() {
            out.put_long(self.zxid);
            seal(&mut out);
        }
        self.snapshots.push(compress(name, out, &mut self.rng));
    }
}

fn compress(name: String, plain: Vec<u8>, rng: &mut Rng) -> (String, Vec<u8>) {
    match rng.u8(0..3) {
        0 => (name, plain),
        1 => {
            let mut encoder =
                flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(&plain).unwrap();
            (name + ".gz", encoder.finish().unwrap())
        }
        _ => {
            let mut out = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
            for block in plain.chunks(200) {
                out.put_buffer(Some(&snap::raw::Encoder::new().compress_vec(block).unwrap()));
            }
            (name + ".snappy", out)
        }
    }
}

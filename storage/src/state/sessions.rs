//! The replicated table of sessions. When they fall silent is the leader's business.

use hashbrown::{HashMap, HashSet};
use ringkeeper_protocol::SessionId;
use rkyv::{Archive, Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::command::{Handshake, PasswordHash};

const SERIAL_MASK: u64 = (1 << 56) - 1;

/// One session, as every member knows it.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Session {
    pub timeout_ms: u32,
    pub generation: u64,
    pub(crate) next_sequence: u64,
    pub(crate) password: PasswordHash,
    /// Of the handshake that began this generation.
    pub(crate) nonce: u64,
}

/// The live sessions, and the serial of the last that was opened.
#[derive(Clone, Debug, Default)]
pub struct Sessions {
    table: HashMap<SessionId, Session>,
    /// Passwords are random, so a known one marks a request for a new session as a repeat.
    passwords: HashSet<PasswordHash>,
    pub(crate) last_serial: u64,
}

impl Sessions {
    pub fn get(&self, id: SessionId) -> Option<&Session> {
        self.table.get(&id)
    }

    pub fn count(&self) -> usize {
        self.table.len()
    }

    /// In order of id.
    pub fn sorted(&self) -> Vec<(SessionId, Session)> {
        let mut all: Vec<_> = self.table.clone().into_iter().collect();
        all.sort_unstable_by_key(|(id, _)| *id);
        all
    }

    pub(crate) fn get_mut(&mut self, id: SessionId) -> Option<&mut Session> {
        self.table.get_mut(&id)
    }

    pub(crate) fn insert(&mut self, id: SessionId, session: Session) {
        self.passwords.insert(session.password);
        self.table.insert(id, session);
    }

    pub(crate) fn remove(&mut self, id: SessionId) {
        if let Some(session) = self.table.remove(&id) {
            self.passwords.remove(&session.password);
        }
    }

    /// Fences the session's connection, and lets no other resume it. Returns false for a repeat.
    pub(crate) fn revoke(&mut self, id: SessionId) -> bool {
        // Nobody knows a password with such a hash, and no two sessions get the same.
        let mut password = PasswordHash::default();
        password[..8].copy_from_slice(&id.0.to_be_bytes());
        let Some(old) = self.get(id).filter(|it| it.password != password).cloned() else {
            return false;
        };
        self.remove(id);
        self.insert(id, Session { password, generation: old.generation + 1, ..old });
        true
    }

    /// Returns `None` for a repeat.
    pub(crate) fn open(
        &mut self,
        handshake: &Handshake,
        prefix: u8,
        time_ms: i64,
    ) -> Option<SessionId> {
        let &Handshake { password, timeout_ms, nonce, .. } = handshake;
        if self.passwords.contains(&password) {
            return None;
        }
        if self.last_serial == 0 {
            // Starting from the clock keeps a new cluster from repeating an old one's ids.
            self.last_serial = (time_ms as u64) << 16;
        }
        let id = loop {
            self.last_serial = self.last_serial.wrapping_add(1) & SERIAL_MASK;
            let id = SessionId((u64::from(prefix) << 56 | self.last_serial) as i64);
            if id != SessionId::NONE && !self.table.contains_key(&id) {
                break id;
            }
        };
        self.insert(id, Session { timeout_ms, generation: 0, next_sequence: 0, password, nonce });
        Some(id)
    }

    pub(crate) fn digest(&self) -> u64 {
        self.table.iter().fold(self.last_serial, |sum, (id, session)| {
            let Session { timeout_ms, generation, next_sequence, nonce, .. } = *session;
            let fields = [id.0 as u64, timeout_ms.into(), generation, next_sequence, nonce];
            sum.wrapping_add(xxh3_64(fields.map(u64::to_le_bytes).as_flattened()))
        })
    }
}

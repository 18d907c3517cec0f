//! Telling whether ZooKeeper has run again since Ringkeeper took over its directories.

use rkyv::{Archive, Deserialize, Serialize};

use crate::archive;
use crate::error::StoreError;
use crate::files::Files;
use crate::store::marker::{Content, Marker};

const TAKEN_OVER: Marker = Marker("taken-over");

/// How far ZooKeeper's files went when Ringkeeper last found them to hold nothing that it lacks.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub last_zxid: i64,
    /// When any of them last changed. While that stays the same, they need not be read.
    pub changed_ns: i64,
}

impl Progress {
    pub fn read(files: &Files) -> Result<Option<Self>, StoreError> {
        Ok(match TAKEN_OVER.read(files)? {
            Content::Record(record) => archive::decode(&record).ok(),
            _ => None,
        })
    }

    pub fn write(&self, files: &Files) -> Result<(), StoreError> {
        TAKEN_OVER.put(files, |_| archive::append(self, Vec::new()))
    }
}

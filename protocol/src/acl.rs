//! Access control entries as they travel.

use crate::wire::{DecodeError, Put, Reader, Text};

pub mod perms {
    pub const READ: i32 = 1;
    pub const WRITE: i32 = 2;
    pub const CREATE: i32 = 4;
    pub const DELETE: i32 = 8;
    pub const ADMIN: i32 = 16;
    pub const ALL: i32 = 31;
}

/// One entry: these permissions for this identity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Acl<'a> {
    pub perms: i32,
    pub scheme: Text<'a>,
    pub id: Text<'a>,
}

impl<'a> Acl<'a> {
    pub fn new(perms: i32, scheme: &'a str, id: &'a str) -> Self {
        Acl { perms, scheme: Some(scheme.into()), id: Some(id.into()) }
    }

    /// Lets anyone do anything.
    pub fn open() -> Self {
        Acl::new(perms::ALL, "world", "anyone")
    }

    pub fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(Acl { perms: reader.int()?, scheme: reader.text()?, id: reader.text()? })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_int(self.perms);
        out.put_text(&self.scheme);
        out.put_text(&self.id);
    }
}

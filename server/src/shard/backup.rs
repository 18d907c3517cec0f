//! Serving a backup: a frozen copy of the shard's replica, one small chunk for each request.
//!
//! The caller asks for each chunk, so nothing queues for a slow one, and other clients get their
//! turn between any two.

use std::rc::Rc;

use ringkeeper_protocol::{ErrorCode, Put, Zxid};
use ringkeeper_storage::Tree;
use ringkeeper_storage::access::SUPER;
use ringkeeper_storage::snapshot::Encoder;

use super::connection::{Asker, Served};

/// On each core. A backup keeps alive every node that has changed since it began.
const MAX_BACKUPS: usize = 2;

/// How far a connection has come in its backup.
pub(super) struct Backup {
    encoder: Encoder,
    next_chunk: i32,
    /// Counts toward the shard's limit until this is dropped.
    _place: Rc<()>,
}

/// Counts the backups under way, each of which holds a reference.
#[derive(Default)]
pub(super) struct Backups(Rc<()>);

impl Backups {
    /// Answers with the chunk, or with a null buffer after the last.
    pub fn serve(&self, asker: Asker<'_>, chunk: i32, tree: &Tree, zxid: Zxid) -> Served {
        let Asker { connection, xid, who, .. } = asker;
        // It holds every node and every ACL, so no ACL can grant it.
        if !who.holds(SUPER) {
            connection.complain(format_args!("only the super user may take a backup"));
            return Err(ErrorCode::NoAuth);
        }
        let under_way = connection.backup.take().filter(|backup| backup.next_chunk == chunk);
        let mut backup = match under_way {
            Some(backup) => backup,
            None if chunk != 0 => return Err(ErrorCode::BadArguments),
            None if Rc::strong_count(&self.0) > MAX_BACKUPS => return Err(ErrorCode::ThrottledOp),
            None => {
                tracing::info!("{connection} is taking a backup at zxid {zxid}");
                let encoder = Encoder::backup(tree, zxid);
                Box::new(Backup { encoder, next_chunk: 0, _place: Rc::clone(&self.0) })
            }
        };
        let Some(bytes) = backup.encoder.next() else {
            connection.reply(xid, zxid, |out| out.put_buffer(None));
            return Ok(());
        };
        let output = connection.begin_reply(xid, zxid, 4 + bytes.len());
        output.bytes().put_int(bytes.len() as i32);
        output.put_blob(bytes.into());
        backup.next_chunk += 1;
        connection.backup = Some(backup);
        Ok(())
    }
}

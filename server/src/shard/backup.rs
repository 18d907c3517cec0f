//! Serving a backup: a frozen copy of the shard's replica, one small chunk for each request.
//!
//! The caller asks for each chunk, so nothing queues for a slow one, and other clients get their
//! turn between any two.

use std::rc::Rc;

use ringkeeper_protocol::{ErrorCode, Put};
use ringkeeper_storage::access::{Identity, SUPER};
use ringkeeper_storage::snapshot::Encoder;

use super::Common;
use super::connection::Connection;

/// On each core. A backup keeps alive every node that has changed since it began.
const MAX_BACKUPS: usize = 2;

pub(super) struct Backup {
    encoder: Encoder,
    next_chunk: i32,
    /// Counts toward the shard's limit until this is dropped.
    _place: Rc<()>,
}

impl Common {
    /// Answers with the chunk, or with a null buffer after the last.
    pub(super) fn back_up(
        &mut self,
        connection: &mut Connection,
        xid: i32,
        chunk: i32,
        who: &Identity,
    ) -> Result<(), ErrorCode> {
        // It holds every node and every ACL, so no ACL can grant it.
        if !who.holds(SUPER) {
            connection.complain(format_args!("only the super user may take a backup"));
            return Err(ErrorCode::NoAuth);
        }
        let under_way = connection.backup.take().filter(|backup| backup.next_chunk == chunk);
        let mut backup = match under_way {
            Some(backup) => backup,
            None if chunk == 0 => self.begin_backup(connection)?,
            None => return Err(ErrorCode::BadArguments),
        };
        let Some(bytes) = backup.encoder.next() else {
            connection.reply(xid, self.zxid, |out| out.put_buffer(None));
            return Ok(());
        };
        let output = connection.begin_reply(xid, self.zxid, 4 + bytes.len());
        output.bytes().put_int(bytes.len() as i32);
        output.put_blob(bytes.into());
        backup.next_chunk += 1;
        connection.backup = Some(backup);
        Ok(())
    }

    fn begin_backup(&self, connection: &Connection) -> Result<Box<Backup>, ErrorCode> {
        if Rc::strong_count(&self.backups) > MAX_BACKUPS {
            return Err(ErrorCode::ThrottledOp);
        }
        tracing::info!("{connection} is taking a backup at zxid {}", self.zxid);
        let encoder = Encoder::backup(&self.tree, self.zxid);
        Ok(Box::new(Backup { encoder, next_chunk: 0, _place: Rc::clone(&self.backups) }))
    }
}

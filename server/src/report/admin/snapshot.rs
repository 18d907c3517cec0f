//! The commands about snapshots.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use hyper::StatusCode;
use ringkeeper_storage::snapshot::{self, Encoder};
use serde_json::{Value, json};

use super::reply::{self, Refusal, Reply};
use super::{Admin, Call};
use crate::report::Inspector;

/// Sends what `rkcli backup` would save.
pub fn send(admin: &Admin, call: &Call) -> Result<Reply, Refusal> {
    if !admin.server.config.http.allows_snapshots {
        let why = "Snapshots are turned off by admin.snapshot.enabled";
        return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why));
    }
    if call.parameter("streaming").is_some_and(|value| !value.eq_ignore_ascii_case("true")) {
        let why = "The server decides when to write its own snapshots; leave out streaming";
        return Err(Refusal::new(StatusCode::BAD_REQUEST, why));
    }
    let turn = Arc::clone(&admin.snapshot_turn).try_acquire_owned().map_err(|_| {
        Refusal::new(StatusCode::TOO_MANY_REQUESTS, "Another snapshot is being sent; ask after it")
    })?;
    // The size goes first, and encoding twice takes less memory than holding the result.
    let (zxid, [measured, sent]) =
        admin.server.visit(|tree, zxid| (zxid, [(); 2].map(|()| Encoder::backup(tree, zxid))));
    let file = |encoder| std::iter::once(snapshot::file_header(0)).chain(encoder);
    let size = file(measured).map(|chunk| chunk.len()).sum();
    let chunks = file(sent).inspect(move |_| {
        let _until_the_last_chunk = &turn;
    });
    let mut reply = reply::stream("application/octet-stream", size, Box::new(chunks));
    let zxid = zxid.to_string().try_into().expect("digits are a valid header");
    reply.headers_mut().insert("last_zxid", zxid);
    reply.headers_mut().insert("snapshot_size", size.into());
    Ok(reply)
}

pub fn restore(_: &Inspector, _: &Call) -> Result<Value, Refusal> {
    let why = "A running server cannot be restored; stop it and use rkcli restore";
    Err(Refusal::new(StatusCode::NOT_IMPLEMENTED, why))
}

pub fn last(server: &Inspector, _: &Call) -> Result<Value, Refusal> {
    let newest = || -> Result<_, Box<dyn std::error::Error>> {
        let Some(&index) = server.files.snapshots()?.last() else { return Ok((-1, -1)) };
        let written = server.files.snapshot(index).metadata()?.modified()?;
        let seconds = written.duration_since(UNIX_EPOCH)?.as_secs() as i64;
        Ok((snapshot::zxid_of(&server.files, index)?.0, seconds))
    };
    let (zxid, seconds) = newest().map_err(|error| {
        Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, format!("No snapshot was read: {error}"))
    })?;
    Ok(json!({ "zxid": format!("{zxid:x}"), "timestamp": seconds }))
}

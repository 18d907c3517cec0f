//! The status page's tree browser.

use hyper::StatusCode;
use ringkeeper_protocol::path;
use ringkeeper_storage::tree::{Kind, Name};
use serde_json::{Value, json};

use super::Call;
use super::reply::Refusal;
use crate::identity::describe_acl;
use crate::report::{Inspector, Viewer};

const CHILDREN_PER_PAGE: usize = 200;
const MAX_DATA_SHOWN: usize = 16 << 10;

/// One node, and a page of its children's names.
pub fn read(server: &Inspector, call: &Call, viewer: Viewer) -> Result<Value, Refusal> {
    let wanted = call.parameter("path").unwrap_or(path::ROOT.into());
    let node = server.visit(move |tree, _| tree.get(&wanted).cloned());
    let node = node.ok_or(Refusal::new(StatusCode::NOT_FOUND, "There is no such node"))?;
    if !viewer.may_read(&node) {
        return Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "This node's ACL does not let you read it",
        ));
    }
    let [after, filter] = ["after", "filter"].map(|name| call.parameter(name).unwrap_or_default());
    let matches = |name: &Name<'_>| filter.is_empty() || name.to_string().contains(&filter);
    let matching = Vec::from_iter(node.child_names().filter(matches));
    let skipped = matching.partition_point(|name| name.to_string() <= after);
    let names =
        Vec::from_iter(matching[skipped..].iter().take(CHILDREN_PER_PAGE).map(Name::to_string));
    let previous = skipped
        .checked_sub(CHILDREN_PER_PAGE + 1)
        .map(|at| matching[at].to_string())
        .unwrap_or_default();
    let kind = match node.kind() {
        Kind::Persistent => "persistent".into(),
        Kind::Ephemeral(owner) => format!("ephemeral, of session {owner}"),
        Kind::Container => "container".into(),
        Kind::Ttl { ttl_ms } => format!("with a TTL of {ttl_ms} ms"),
    };
    let acl = node.acl().entries.iter().map(|it| describe_acl(&it.scheme, &it.id, it.perms));
    Ok(json!({
        "kind": kind,
        "data": node.data().map(|data| excerpt(data, MAX_DATA_SHOWN)),
        "dataBytes": node.data_len(),
        "version": node.version(),
        "czxid": node.czxid().to_string(),
        "mzxid": node.mzxid().to_string(),
        "ctime": node.ctime(),
        "mtime": node.mtime(),
        "acl": Value::from_iter(acl),
        "childCount": node.child_count(),
        "children": names,
        "matching": matching.len(),
        "skipped": skipped,
        "previousAfter": previous,
    }))
}

/// The first `limit` bytes, as text if they are text, and otherwise in hexadecimal.
pub fn excerpt(data: &[u8], limit: usize) -> Value {
    let (shown, is_cut) = (&data[..data.len().min(limit)], data.len() > limit);
    let text = match std::str::from_utf8(shown) {
        // The cut may fall inside a character.
        Err(error) if is_cut && error.error_len().is_none() => {
            std::str::from_utf8(&shown[..error.valid_up_to()]).ok()
        }
        text => text.ok(),
    };
    let text = text.filter(|text| !text.contains(|c: char| c.is_control() && !c.is_whitespace()));
    let hex = || shown.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ");
    json!({ "text": text.map_or_else(hex, Into::into), "isHex": text.is_none(), "isCut": is_cut })
}

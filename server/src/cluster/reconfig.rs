//! The leader's judgement of a reconfig request. It goes into the log beside the request,
//! because it rests on who is connected, which no replay could know.

use std::collections::BTreeMap;

use ringkeeper_protocol::{ErrorCode, Reader, Request, RequestHeader};
use ringkeeper_storage::archive;
use ringkeeper_storage::command::{ArchivedBatch, Directive};
use ringkeeper_storage::membership::{Member, MemberId, Membership, lines, participants};

use super::voters;

/// Judges the request that ends `batch`. `is_synced` says whether a member has caught up.
pub(super) fn judge(
    batch: &[u8],
    current: &Membership,
    min_voters: usize,
    is_synced: impl Fn(MemberId) -> bool,
) -> Result<Directive, ErrorCode> {
    let Some(Request::Reconfig { joining, leaving, new_members, from_config }) =
        last_request(batch)
    else {
        return Err(ErrorCode::MarshallingError);
    };
    if from_config != -1 && from_config != current.version {
        return Err(ErrorCode::BadVersion);
    }
    let [joining, leaving] = [&joining, &leaving].map(|text| text.as_deref().unwrap_or_default());
    let edited = match &new_members {
        Some(lines) => edit(&[], lines, "", min_voters),
        None => edit(&current.members, joining, leaving, min_voters),
    };
    let members = edited.map_err(|why| {
        tracing::warn!("refusing a reconfig: {why}");
        ErrorCode::BadArguments
    })?;
    // A newcomer is listed only by this change, so it cannot have caught up. It votes later.
    let voters = voters::ready(&members, current, &is_synced);
    let keeps_voters = current.voters.iter().all(|voter| voters.contains(voter));
    let counted = if keeps_voters { voters.len() } else { participants(&members).count() };
    if voters.iter().filter(|&&id| is_synced(id)).count() <= counted / 2 {
        tracing::warn!(
            "refusing a reconfig: a majority of the new participants has not caught up; add the \
             new members first, and remove the old ones once those show a Mode"
        );
        return Err(ErrorCode::NewConfigNoQuorum);
    }
    Ok(Directive::Reconfigure { voters: voters::choose(&members, current, is_synced), members })
}

fn last_request(batch: &[u8]) -> Option<Request<'_>> {
    let batch = archive::view::<ArchivedBatch>(batch).ok()?;
    let start =
        batch.bodies.len().checked_sub(batch.requests.last()?.length.to_native() as usize)?;
    let mut reader = Reader::new(&batch.bodies[start..]);
    Request::decode(RequestHeader::decode(&mut reader).ok()?.opcode, &mut reader).ok()
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty())
}

fn edit(
    current: &[Member],
    joining: &str,
    leaving: &str,
    min_voters: usize,
) -> Result<Vec<Member>, String> {
    let mut by_id: BTreeMap<_, _> =
        current.iter().map(|member| (member.id, member.clone())).collect();
    for id in items(leaving) {
        let id: i64 = id.parse().map_err(|_| format!("{id:?} is not a server id"))?;
        u64::try_from(id).ok().and_then(|id| by_id.remove(&MemberId(id)));
    }
    for line in items(joining) {
        let (key, value) =
            line.split_once('=').ok_or_else(|| format!("{line:?} is not server.N=…"))?;
        let member = lines::parse(key, value)?;
        if member.client.is_none() && !current.is_empty() {
            return Err(format!("{line:?} lacks a client port; add ;port"));
        }
        by_id.insert(member.id, member);
    }
    let members: Vec<_> = by_id.into_values().collect();
    for (position, member) in members.iter().enumerate() {
        lines::check_clash(member, &members[..position])
            .map_err(|why| format!("{member}: {why}"))?;
    }
    if participants(&members).count() < min_voters {
        return Err(format!("fewer than {min_voters} voters would remain; see standaloneEnabled"));
    }
    Ok(members)
}

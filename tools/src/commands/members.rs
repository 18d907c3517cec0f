//! Finding every member of a cluster from any one of them.

use std::net::SocketAddr;

use futures_util::future::join_all;
use ringkeeper_recipes::Keeper;
use ringkeeper_recipes::transport::split_servers;
use ringkeeper_recipes::virtual_child::MEMBERS;
use ringkeeper_recipes::zk::Client;
use serde_json::Value;
use tokio::time::timeout;

use super::ensemble::Member;
use crate::connect::{self, SILENCE_LIMIT};
use crate::failure::Outcome;
use crate::options::Options;

/// A member, or a named server that is not known to be one.
#[derive(Clone, Default)]
pub struct Seat {
    pub id: Option<String>,
    pub address: Option<String>,
    pub is_participant: bool,
    pub votes: bool,
    /// Its address is only inferred, and may not be one for this network. The other members say
    /// that they reach it.
    pub is_vouched_for: bool,
    /// The other members say that they do not reach it.
    pub is_missed: bool,
    is_asked: bool,
}

/// What Ringkeeper says of its members, or else what any server's `/zookeeper/config` does.
pub async fn listed_by(client: &Client) -> Option<Vec<Seat>> {
    let Ok((data, _)) = client.get_data(MEMBERS).await else {
        let members = Member::all(&String::from_utf8_lossy(&client.get_config().await.ok()?.0));
        let seat =
            |it: Member| Seat { address: it.client_address(), id: Some(it.id), ..Seat::default() };
        return Some(members.into_iter().map(seat).collect());
    };
    let seat = |it: &Value| Seat {
        id: it["id"].as_str().map(Into::into),
        address: it["address"].as_str().map(Into::into),
        is_participant: it["isObserver"] == false,
        votes: it["votes"] == true,
        is_vouched_for: it["isLinked"] == true && it["isPublished"] == false,
        is_missed: it["isLinked"] == false,
        is_asked: it["isMe"] == true,
    };
    Some(serde_json::from_slice::<Value>(&data).ok()?.as_array()?.iter().map(seat).collect())
}

/// The members, then the named servers that are none of those under another name. There are no
/// members without a quorum, which is when this is needed most; so no failure here is an error.
pub async fn survey(options: &Options) -> Outcome<Vec<Seat>> {
    let (named, connector) = (split_servers(&options.servers).0, connect::connector(options)?);
    let ask = async |address: &String| {
        let keeper =
            Keeper::connect_securely(connector.clone(), address, &options.security).await.ok()?;
        let seats = listed_by(&keeper.client().await.ok()?).await;
        keeper.close().await;
        seats
    };
    let answers = join_all(named.iter().map(|it| timeout(SILENCE_LIMIT, ask(it)))).await;
    let answers =
        Vec::from_iter(answers.into_iter().map(|it| it.ok().flatten().unwrap_or_default()));
    let mut seats = answers
        .iter()
        .max_by_key(|it| it.iter().filter(|it| it.address.is_some()).count())
        .cloned()
        .unwrap_or_default();
    // The name by which a member was just reached is better than the one that it goes by.
    for (address, answer) in named.iter().zip(&answers) {
        let id = answer.iter().find(|it| it.is_asked).map(|it| &it.id);
        for seat in seats.iter_mut().filter(|seat| Some(&seat.id) == id) {
            (seat.address, seat.is_vouched_for) = (Some(address.clone()), false);
        }
    }
    let mut known = join_all(seats.iter().flat_map(|it| &it.address).map(resolve)).await.concat();
    for (address, resolved) in named.iter().zip(join_all(named.iter().map(resolve)).await) {
        let is_listed = seats.iter().any(|seat| seat.address.as_ref() == Some(address));
        if !is_listed && !resolved.iter().any(|one| known.contains(one)) {
            known.extend(resolved);
            seats.push(Seat { address: Some(address.clone()), ..Seat::default() });
        }
    }
    Ok(seats)
}

async fn resolve(address: &String) -> Vec<SocketAddr> {
    let found = timeout(SILENCE_LIMIT, tokio::net::lookup_host(address)).await;
    found.ok().and_then(Result::ok).map(Vec::from_iter).unwrap_or_default()
}

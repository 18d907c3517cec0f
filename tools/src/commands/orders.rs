//! What only the super user may have a cluster do.

use std::time::{Duration, Instant};

use ringkeeper_protocol::srvr;
use ringkeeper_recipes::virtual_child::{LEADER, MEMBERS, SESSION_BY_ID};
use ringkeeper_recipes::zk::{self, Client};
use serde_json::json;
use tokio::time::sleep;

use super::arguments::Arguments;
use super::{Command, format, members};
use crate::connect;
use crate::failure::{At, Failure, Outcome, TIMEOUT};
use crate::output::{Output, Reply};
use crate::shell::Shell;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const HANDOVER_LIMIT: Duration = Duration::from_secs(10);

pub const COMMANDS: &[Command] = &[
    Command {
        usage: "end-session id",
        options: "",
        operands: 1..=1,
        about: "End another client's session, as the super user\n\
                The client is cut off at once. Its ephemeral nodes go one session timeout later, so that it\n\
                has had its warning if it holds or awaits a lock. The id is in hex, as top and locks show it.",
        examples: &["end-session 0x18bcfe568000001"],
        run: |shell, arguments| Box::pin(end_session(shell, arguments)),
    },
    Command {
        usage: "transfer-leader id",
        options: "",
        operands: 1..=1,
        about: "Hand leadership to the member with that id, as the super user\n\
                No client is disconnected. The member must vote, and have caught up.",
        examples: &["transfer-leader 3"],
        run: |shell, arguments| Box::pin(transfer_leader(shell, arguments)),
    },
];

async fn without_chroot(shell: &mut Shell) -> Outcome<Client> {
    let client = shell.client().await?.chroot("/").unwrap_or_else(|same| same);
    match client.get_data(MEMBERS).await {
        Err(zk::Error::NoNode) => {
            Err(Failure::new("Only Ringkeeper can do that, and this server is not"))
        }
        answer => answer.at("").map(|_| client),
    }
}

/// Returns false if there is no such session or voter.
async fn order(client: &Client, path: &str) -> Outcome<bool> {
    match client.delete(path, None).await {
        Err(zk::Error::NoAuth) => {
            let why = "Only the super user may do that; pass -auth digest:super:PASSWORD";
            Err(Failure::new(why).with_code("NoAuth"))
        }
        Err(zk::Error::NoNode) => Ok(false),
        answer => answer.at("").map(|()| true),
    }
}

async fn end_session(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let given = arguments.operands()[0].to_ascii_lowercase();
    let id = given.strip_prefix("0x").and_then(|hex| u64::from_str_radix(hex, 16).ok());
    let id = id.ok_or_else(|| {
        Failure::new("Give the session's id in hex, with its 0x, as top shows it")
    })?;
    let (client, path) = (without_chroot(shell).await?, format!("{SESSION_BY_ID}{id:x}"));
    let session = format::hex(id as i64);
    if !order(&client, &path).await? {
        return Err(Failure::new(format!(
            "There is no session {session}; rkcli top lists the busy ones"
        )));
    }
    Output::new(false).note(&format!(
        "Cut off session {session}. It ends when its timeout has passed, even if this command is stopped."
    ));
    while order(&client, &path).await? {
        sleep(POLL_INTERVAL).await;
    }
    Ok(Reply::new(json!({ "session": session })).line(format!("Session {session} has ended")))
}

async fn transfer_leader(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (id, client) = (&arguments.operands()[0], without_chroot(shell).await?);
    let seats = members::survey(&shell.options).await?;
    let seat = seats.iter().find(|seat| seat.id.as_ref() == Some(id) && seat.votes);
    let no_voter =
        || Failure::new(format!("No member with the id {id} votes; rkcli status lists them"));
    let address = seat.ok_or_else(no_voter)?.address.as_deref().unwrap_or_default();
    let mode = async || {
        Ok::<_, String>(
            srvr::mode(&connect::srvr(address, &shell.options.security).await?).map(str::to_owned),
        )
    };
    let remedy = "start it, or name its client port with -server";
    mode()
        .await
        .map_err(|why| Failure::new(format!("Server {id} does not answer: {why}; {remedy}")))?;
    order(&client, &format!("{LEADER}{id}")).await?.then_some(()).ok_or_else(no_voter)?;
    let deadline = Instant::now() + HANDOVER_LIMIT;
    while mode().await.ok().flatten().as_deref() != Some("leader") {
        if Instant::now() > deadline {
            return Err(Failure::new(format!(
                "Server {id} does not lead after 10 s; rkcli status shows whether it lags"
            ))
            .with_code(TIMEOUT));
        }
        sleep(POLL_INTERVAL / 10).await;
    }
    Ok(Reply::new(json!({ "leader": id })).line(format!("Server {id} leads")))
}

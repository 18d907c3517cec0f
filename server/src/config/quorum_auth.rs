//! The `quorum.auth.*` keys, by which members log in to each other.

use std::sync::Arc;

use ringkeeper_sasl::jaas;
use ringkeeper_sasl::members::Members;

use super::auth::Jaas;
use super::{ConfigError, Parsed, Properties};

/// In the order in which a running cluster turns them on. Each needs the one before it.
const STAGES: [&str; 3] =
    ["quorum.auth.enableSasl", "quorum.auth.learnerRequireSasl", "quorum.auth.serverRequireSasl"];

/// SASL between members. With it, a member takes a login from any caller that offers one.
#[derive(Clone, Debug)]
pub struct PeerSasl {
    pub members: Arc<Members>,
    /// It logs in to each member that it calls, which must prove itself in turn.
    pub logs_in: bool,
    /// It refuses a caller that does not log in.
    pub is_required: bool,
}

pub(super) fn read(
    given: &mut Properties,
    jaas: &Jaas<'_>,
    has_peers: bool,
) -> Parsed<Option<PeerSasl>> {
    let mut is_on = |stage: usize| Ok(given.flag_unless_blank(STAGES[stage])? == Some(true));
    let stages @ [is_enabled, logs_in, is_required] = [is_on(0)?, is_on(1)?, is_on(2)?];
    let mut text = |key, default: &str| given.text(key).unwrap_or(default.into());
    let server = text("quorum.auth.server.saslLoginContext", "QuorumServer");
    let learner = text("quorum.auth.learner.saslLoginContext", "QuorumLearner");
    let target = text("quorum.auth.kerberos.servicePrincipal", "zkquorum/localhost");
    if let Some(stage) =
        (1..3).find(|&stage| stages[stage] && !stages[stage - 1]).filter(|_| has_peers)
    {
        return Err(ConfigError::new(format!(
            "{} needs {}=true",
            STAGES[stage],
            STAGES[stage - 1]
        )));
    }
    if !is_enabled || !has_peers {
        return Ok(None);
    }
    if !is_required {
        tracing::warn!("members need not log in until {}=true is set too", STAGES[2]);
    }
    let section = |name: &str| {
        let why =
            format!("{} needs {} to name a JAAS file with a {name} section", STAGES[0], jaas::KEY);
        jaas.section(name)?.ok_or(ConfigError::new(why))
    };
    let members = Members::new([section(&server)?, section(&learner)?], target, jaas.data_dir);
    let members = members.map_err(|why| jaas.error(format!("{server} and {learner}: {why}")))?;
    Ok(Some(PeerSasl { members: members.into(), logs_in, is_required }))
}

//! How clients may prove who they are, and whether they must.

use std::path::Path;
use std::sync::Arc;

use ringkeeper_storage::access::{DIGEST, IP, Identity, SASL, SUPER, X509};

use super::jaas::{self, Users};
use super::properties::read_file;
use super::{ConfigError, Parsed, Properties};

const PROVIDER_PACKAGE: &str = "org.apache.zookeeper.server.auth.";
const PROVIDERS: [(&str, &str); 4] = [
    ("SASLAuthenticationProvider", SASL),
    ("X509AuthenticationProvider", X509),
    ("DigestAuthenticationProvider", DIGEST),
    ("IPAuthenticationProvider", IP),
];
const JAAS_KEY: &str = "java.security.auth.login.config";

/// The schemes, the users, and what is required of a client.
#[derive(Clone, Debug)]
pub struct AuthRules {
    /// Those that ACLs may name.
    pub schemes: Vec<&'static str>,
    /// Unless empty, a connection needs an identity in one of these before it may do anything.
    pub required_schemes: Vec<String>,
    pub x509_super_user: Option<String>,
    /// `None` when SASL is not set up.
    pub sasl_users: Option<Arc<Users>>,
    pub sasl_super_users: Vec<String>,
    pub keeps_failed_sasl_clients: bool,
}

impl AuthRules {
    #[inline]
    pub fn admits(&self, who: &Identity) -> bool {
        let required = &self.required_schemes;
        required.is_empty() || required.iter().any(|scheme| scheme == IP || who.holds(scheme))
    }

    pub fn requires(&self, scheme: &str) -> bool {
        self.required_schemes.iter().any(|required| required == scheme)
    }
}

pub(super) fn read(given: &mut Properties, has_tls: bool) -> Parsed<AuthRules> {
    let sasl_users = read_users(given)?.map(Arc::new);
    let mut schemes = vec![DIGEST, IP];
    schemes.extend(sasl_users.as_ref().map(|_| SASL).into_iter().chain(has_tls.then_some(X509)));
    let provable = schemes.clone();
    for provider in given.take_prefixed("authProvider.") {
        let is = |name| provider.value.eq_ignore_ascii_case(&format!("{PROVIDER_PACKAGE}{name}"));
        let known = PROVIDERS.iter().find(|(name, _)| is(name)).ok_or_else(|| {
            let names = PROVIDERS.map(|(name, _)| name).join(", ");
            provider.error(format!(
                "{:?} is not built in, and no Java class can be loaded; name one of {names} in \
                 {PROVIDER_PACKAGE}*, or remove this key",
                provider.value
            ))
        });
        schemes.push(known?.1);
    }
    let super_users = given.take("superUser").into_iter().chain(given.take_prefixed("superUser."));
    Ok(AuthRules {
        sasl_super_users: super_users.map(|setting| setting.value).collect(),
        schemes,
        required_schemes: read_required_schemes(given, &provable)?,
        x509_super_user: given.text("X509AuthenticationProvider.superUser"),
        sasl_users,
        keeps_failed_sasl_clients: given.switch("allowSaslFailedClients", false),
    })
}

fn read_users(given: &mut Properties) -> Parsed<Option<Users>> {
    let section = given.text("sasl.serverconfig").unwrap_or("Server".into());
    let super_password = given.secret("SASLAuthenticationProvider.superPassword");
    let Some(location) = given.text(JAAS_KEY) else { return Ok(None) };
    // Java takes a URL too, and a leading `=` to mean this file and no other.
    let path = location.trim_start_matches('=').trim_start_matches("file:");
    let wrong = |why| ConfigError::new(format!("{path}, {why}"));
    let text = String::from_utf8(read_file(Path::new(path))?);
    let text = text.map_err(|_| wrong("the JAAS file, is not UTF-8; save it as that".into()))?;
    let Some(mut users) = jaas::parse(&text, &section).map_err(wrong)? else {
        tracing::warn!("{path} has no {section} section, so no client can use SASL");
        return Ok(None);
    };
    if let (Some(listed), Some(password)) = (users.get_mut(SUPER), super_password) {
        *listed = password;
    }
    Ok(Some(users))
}

fn read_required_schemes(given: &mut Properties, provable: &[&str]) -> Parsed<Vec<String>> {
    let (listed, is_on) =
        (given.list("enforce.auth.schemes"), given.is_on("enforce.auth.enabled")?);
    // Many guides give this key as the way to keep strangers out, and ZooKeeper has never read it.
    let mistaken = given.take("requireClientAuthScheme").filter(|it| !it.value.is_empty());
    let (key, schemes) = match (given.flag("sessionRequireClientSASLAuth")?, mistaken) {
        (Some(true), _) => ("sessionRequireClientSASLAuth", vec![SASL.into()]),
        _ if is_on => ("enforce.auth.enabled", listed),
        (None, Some(setting)) => {
            return Err(setting.error(
                "it keeps nobody out, in ZooKeeper either. Set sessionRequireClientSASLAuth to \
                 true, or to false to let in clients without SASL",
            ));
        }
        _ => return Ok(Vec::new()),
    };
    let lacks = match schemes.iter().map(String::as_str).find(|it| !provable.contains(it)) {
        None if !schemes.is_empty() => return Ok(schemes),
        Some(SASL) => format!("{JAAS_KEY} to name a JAAS file with a Server section"),
        Some(X509) => "secureClientPort or client.portUnification for x509".into(),
        _ => "enforce.auth.schemes to list some of digest, ip, sasl and x509".into(),
    };
    Err(ConfigError::new(format!("{key} needs {lacks}")))
}

//! How clients may prove who they are, and whether they must.

use std::path::Path;
use std::sync::Arc;

use ringkeeper_sasl::NameRules;
use ringkeeper_sasl::jaas::{self, Section, Users};
use ringkeeper_sasl::kerberos::Service;
use ringkeeper_storage::access::{DIGEST, IP, Identity, SASL, SUPER, X509};

use super::{ConfigError, Parsed, Properties};

const PROVIDER_PACKAGE: &str = "org.apache.zookeeper.server.auth.";
const PROVIDERS: [(&str, &str); 4] = [
    ("SASLAuthenticationProvider", SASL),
    ("X509AuthenticationProvider", X509),
    ("DigestAuthenticationProvider", DIGEST),
    ("IPAuthenticationProvider", IP),
];
pub const KRB5_CONF_KEY: &str = "java.security.krb5.conf";

/// The JAAS file, if one is named.
pub(super) struct Jaas<'a> {
    location: Option<String>,
    /// Where Kerberos notes the tickets that it has seen.
    pub data_dir: &'a Path,
}

impl<'a> Jaas<'a> {
    pub fn read(given: &mut Properties, data_dir: &'a Path) -> Self {
        // `main` has acted on it.
        given.take(KRB5_CONF_KEY);
        Jaas { location: given.text(jaas::KEY), data_dir }
    }

    pub fn section(&self, name: &str) -> Parsed<Option<Section>> {
        let section = self.location.as_ref().map(|location| jaas::read(location, name));
        Ok(section.transpose().map_err(ConfigError::new)?.flatten())
    }

    pub fn error(&self, why: String) -> ConfigError {
        ConfigError::new(format!("{}: {why}", self.location.as_deref().unwrap_or_default()))
    }
}

/// How clients log in. As in ZooKeeper, a server has one way or the other.
#[derive(Clone, Debug)]
pub enum Sasl {
    Passwords(Arc<Users>),
    Kerberos(Arc<Service>, Arc<NameRules>),
}

/// The schemes, the users, and what is required of a client.
#[derive(Clone, Debug)]
pub struct AuthRules {
    /// Those that ACLs may name.
    pub schemes: Vec<&'static str>,
    /// Unless empty, a connection needs an identity in one of these before it may do anything.
    pub required_schemes: Vec<String>,
    pub x509_super_user: Option<String>,
    /// `None` when SASL is not set up.
    pub sasl: Option<Sasl>,
    pub sasl_super_users: Vec<String>,
    pub keeps_failed_sasl_clients: bool,
}

impl AuthRules {
    #[inline]
    pub fn admits(&self, who: &Identity) -> bool {
        let required = &self.required_schemes;
        required.is_empty() || required.iter().any(|scheme| scheme == IP || who.holds(scheme))
    }

    pub fn sasl_users(&self) -> Option<&Users> {
        if let Some(Sasl::Passwords(users)) = &self.sasl { Some(users) } else { None }
    }

    pub fn requires(&self, scheme: &str) -> bool {
        self.required_schemes.iter().any(|required| required == scheme)
    }
}

pub(super) fn read(given: &mut Properties, jaas: &Jaas<'_>, has_tls: bool) -> Parsed<AuthRules> {
    let sasl = read_sasl(given, jaas)?;
    let mut schemes = vec![DIGEST, IP];
    schemes.extend(sasl.as_ref().map(|_| SASL).into_iter().chain(has_tls.then_some(X509)));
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
        sasl,
        keeps_failed_sasl_clients: given.switch("allowSaslFailedClients", false),
    })
}

fn read_sasl(given: &mut Properties, jaas: &Jaas<'_>) -> Parsed<Option<Sasl>> {
    let name = given.text("sasl.serverconfig").unwrap_or("Server".into());
    let super_password = given.secret("SASLAuthenticationProvider.superPassword");
    let rules = given.take("security.auth_to_local");
    let removes_host = given.switch("kerberos.removeHostFromPrincipal", false);
    let removes_realm = given.switch("kerberos.removeRealmFromPrincipal", false);
    let Some(mut section) = jaas.section(&name)? else {
        if let Some(path) = &jaas.location {
            tracing::warn!("{path} has no {name} section, so no client can use SASL");
        }
        return Ok(None);
    };
    if !section.is_kerberos {
        if let (Some(listed), Some(password)) = (section.users.get_mut(SUPER), super_password) {
            *listed = password;
        }
        return Ok(Some(Sasl::Passwords(section.users.into())));
    }
    let service = Service::new(&section, jaas.data_dir);
    let service = service.map_err(|why| jaas.error(format!("the {name} section: {why}")))?;
    let mut names = match rules {
        Some(rules) => NameRules::parse(&rules.value).map_err(|why| rules.error(why))?,
        None => NameRules::parse("DEFAULT").map_err(ConfigError::new)?,
    };
    (names.removes_host, names.removes_realm) = (removes_host, removes_realm);
    Ok(Some(Sasl::Kerberos(service, names.into())))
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
        Some(SASL) => format!("{} to name a JAAS file with a Server section", jaas::KEY),
        Some(X509) => "secureClientPort or client.portUnification for x509".into(),
        _ => "enforce.auth.schemes to list some of digest, ip, sasl and x509".into(),
    };
    Err(ConfigError::new(format!("{key} needs {lacks}")))
}

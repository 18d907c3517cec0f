//! The keys that Ringkeeper does not act on, and what it says about each.

use super::properties::{Parsed, Properties, Setting};

/// Which values of a key a rule applies to.
enum When {
    Always,
    /// When the value is this flag.
    Is(bool),
    /// When the value is anything but this.
    Not(&'static str),
    /// When the value is none of these.
    NoneOf(&'static [&'static str]),
}

use When::*;

const NO_OCSP: &str = "OCSP is not spoken; check revocation by lists, with the key crl";
const NO_CLASSES: &str = "no Java class can be loaded";
const CONNECTION_FACTORIES: &[&str] = &[
    "org.apache.zookeeper.server.NIOServerCnxnFactory",
    "org.apache.zookeeper.server.NettyServerCnxnFactory",
];

/// Starting without these would leave the server less protected than its operator believes.
/// A key that ends in a dot stands for all that begin so.
const REFUSED: &[(&str, When, &str)] = &[
    ("serverCnxnFactory", NoneOf(CONNECTION_FACTORIES), NO_CLASSES),
    ("ssl.authProvider", Not("x509"), NO_CLASSES),
    ("ssl.context.supplier.class", Always, NO_CLASSES),
    ("ssl.ocsp", Is(true), NO_OCSP),
    ("ssl.clientHostnameVerification", Is(true), "clients' hosts are not checked; use x509 ACLs"),
    ("ssl.quorum.context.supplier.class", Always, NO_CLASSES),
    ("ssl.quorum.ocsp", Is(true), NO_OCSP),
    ("audit.impl.class", Not("org.apache.zookeeper.audit.Slf4jAuditLogger"), NO_CLASSES),
    ("DigestAuthenticationProvider.digestAlg", Not("SHA1"), "only SHA1 digests are supported"),
    ("DigestAuthenticationProvider.enabled", Is(false), "the digest scheme is always available"),
    ("emulate353TTLNodes", Is(true), "ZooKeeper 3.5.3's TTL nodes are not supported"),
    ("electionAlg", Not("3"), "members are elected by Raft"),
];

/// Ignoring a misspelling of one of these would cost a protection, or put data in the wrong place.
const VITAL: &[&str] = &[
    "admin.enableServer",
    "admin.forceHttps",
    "admin.needClientAuth",
    "admin.serverAddress",
    "audit.enable",
    "clientPortAddress",
    "dataLogDir",
    "dynamicConfigFile",
    "enforce.auth.enabled",
    "metricsProvider.httpHost",
    "metricsProvider.httpsPort",
    "quorum.auth.enableSasl",
    "quorum.auth.learnerRequireSasl",
    "quorum.auth.serverRequireSasl",
    "secureClientPortAddress",
    "sessionRequireClientSASLAuth",
    "ssl.crl",
    "ssl.crl.location",
    "ssl.quorum.crl",
    "ssl.quorum.crl.location",
    "sslQuorum",
    "standaloneEnabled",
];
const MAX_TYPOS: usize = 2;

/// Harmless, but the operator expects something that will not happen.
const NOTED: &[(&str, When, &str)] = &[
    ("forceSync", Is(false), "every write is flushed before it is acknowledged"),
    ("localSessionsUpgradingEnabled", Is(true), "sessions are local only in read-only mode"),
    ("peerType", Not("participant"), "a member's role comes from its server.N line"),
    ("oraclePath", Always, "a write always needs a majority, so two members cannot lose one"),
    ("multiAddress.enabled", Is(true), "only the first address of each member is used"),
    ("observerMasterPort", Always, "observers follow the leader directly"),
    ("snapshot.compression.method", Always, "snapshots are not compressed"),
];

/// These tune parts of ZooKeeper that have no counterpart here, or belong to a feature above.
const WITHOUT_EFFECT: &[&str] = &[
    "admin.httpVersion",
    "admin.rateLimiterIntervalInMS",
    "admin.restore.enabled",
    "auditlog.threshold",
    "closeSessionTxn.enabled",
    "cnxTimeout",
    "commitLogCount",
    "commitProcessor.",
    "connectToLearnerMasterLimit",
    "connection_",
    "digest.enabled",
    "fips-mode",
    "flushDelay",
    "jaasLoginRenew",
    "jvm.pause.",
    "kerberos.minReLoginTimeMs",
    "largeRequestMaxBytes",
    "largeRequestThreshold",
    "leaderServes",
    "learner.",
    "log.",
    "maxBatchSize",
    "maxGetChildrenResponseCacheSize",
    "maxResponseCacheSize",
    "maxWriteQueuePollTime",
    "metricsProvider.exportJvmInfo",
    "metricsProvider.maxQueueSize",
    "metricsProvider.numWorkerThreads",
    "metricsProvider.workerShutdownTimeoutMs",
    "multiAddress.",
    "netty.",
    "nio.",
    "observer.",
    "quorum.auth.learner.loginContext",
    "quorum.auth.server.loginContext",
    "quorum.cnxn.",
    "request_",
    "requireKerberosConfig",
    "root.logger",
    "snapshot.trust.empty",
    "snapshotSizeFactor",
    "ssl.allowReverseDnsLookup",
    "ssl.handshakeDetectionTimeoutMillis",
    "ssl.hostnameVerification",
    "ssl.protocol",
    "ssl.quorum.allowReverseDnsLookup",
    "ssl.quorum.clientHostnameVerification",
    "ssl.quorum.handshakeDetectionTimeoutMillis",
    "ssl.quorum.protocol",
    "ssl.quorum.sslProvider",
    "ssl.sslProvider",
    "syncEnabled",
    "tcpKeepAlive",
    "txnLogSizeLimitInKb",
    "watchManagerName",
];

/// Refuses, notes or warns of every setting that the configuration did not read.
pub(super) fn judge_the_rest(mut given: Properties) -> Parsed<()> {
    for (key, when, why) in REFUSED {
        if let Some(setting) = matching(&mut given, key, when)?.first() {
            return Err(setting.error(format!("{why}. Remove this key to start without it")));
        }
    }
    for (key, when, why) in NOTED {
        // Nothing rests on these, so a value that means nothing is no reason to stop either.
        for setting in matching(&mut given, key, when).unwrap_or_default() {
            tracing::warn!("{}", setting.error(format!("has no effect: {why}")));
        }
    }
    for key in WITHOUT_EFFECT {
        take(&mut given, key);
    }
    for unknown in given.take_prefixed("") {
        let written = unknown.key.to_ascii_lowercase();
        let distance = |key: &&str| strsim::osa_distance(&key.to_ascii_lowercase(), &written);
        let nearest =
            given.known.iter().map(String::as_str).min_by_key(distance).unwrap_or_default();
        if VITAL.contains(&nearest) && distance(&nearest) <= MAX_TYPOS {
            let why = format!("unknown key; write {nearest} if that is meant, or remove this line");
            return Err(unknown.error(why));
        }
        let why = format!("unknown key, ignored; the nearest known key is {nearest}");
        tracing::warn!("{}", unknown.error(why));
    }
    Ok(())
}

fn take(given: &mut Properties, key: &str) -> Vec<Setting> {
    match key.ends_with(['.', '_']) {
        true => given.take_prefixed(key),
        false => given.take(key).into_iter().collect(),
    }
}

fn matching(given: &mut Properties, key: &str, when: &When) -> Parsed<Vec<Setting>> {
    let mut found = Vec::new();
    for setting in take(given, key).into_iter().filter(|setting| !setting.value.is_empty()) {
        let applies = match when {
            Always => true,
            Is(flag) => setting.flag()? == *flag,
            NoneOf(harmless) => {
                !harmless.iter().any(|one| one.eq_ignore_ascii_case(&setting.value))
            }
            Not(harmless) => !setting.value.eq_ignore_ascii_case(harmless),
        };
        found.extend(applies.then_some(setting));
    }
    Ok(found)
}

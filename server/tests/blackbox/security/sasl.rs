//! SASL, through the `zookeeper-client` crate's own DIGEST-MD5.

use ringkeeper_harness::{Server, Setup, op};
use ringkeeper_protocol::ErrorCode::{AuthFailed, InvalidAcl, SessionClosedRequireSaslAuth};
use ringkeeper_protocol::{ErrorCode, Request};
use zookeeper_client::{Client, Error, SaslOptions};

use super::create_for;
use crate::rust_client::run;
use crate::support::setup;

const JAAS: &str = r#"Server {
    org.apache.zookeeper.server.auth.DigestLoginModule required
    user_ann="hunter2" user_bob="hunter3" user_root="hunter4" user_super="hunter5";
};"#;

fn start(setup: Setup) -> Server {
    let mut server = setup.set("java.security.auth.login.config", "jaas.conf").stopped();
    std::fs::write(server.dir().join("jaas.conf"), JAAS).unwrap();
    server.spawn_command(server.command(&["--log-level", "debug"]));
    server.wait_until_serving();
    server
}

async fn log_in(
    server: &Server,
    user: &'static str,
    password: &'static str,
) -> Result<Client, Error> {
    let connector = Client::connector().with_fail_eagerly();
    let connector = connector.with_sasl(SaslOptions::digest_md5(user, password));
    connector.connect(&server.connect_string()).await
}

/// Fails an exchange, and says how that was answered and whether the connection then serves.
fn fail(server: &Server) -> (Option<ErrorCode>, bool) {
    let mut client = server.client();
    assert!(client.ok(&Request::Sasl { token: Some(b"") }).text().contains("zk-sasl-md5"));
    let error = client.error(&Request::Sasl { token: Some(b"username=ann") });
    (error, client.call(&op::get("/")).is_ok())
}

#[test]
fn a_password_is_an_identity() {
    let server = start(setup().set("superUser.1", "root"));
    let mut plain = server.client();
    plain.all_ok(&[create_for("/ann", "sasl", "ann"), create_for("/none", "digest", "a:b")]);
    assert_eq!(plain.error(&create_for("/bad", "sasl", "a@b@c")), Some(InvalidAcl));
    run(async {
        for (user, password, may_read) in [
            ("ann", "hunter2", [true, false]),
            ("bob", "hunter3", [false, false]),
            ("root", "hunter4", [true, true]),
            ("super", "hunter5", [true, false]),
        ] {
            let client = log_in(&server, user, password).await?;
            for (path, may_read) in ["/ann", "/none"].into_iter().zip(may_read) {
                let expected = (!may_read).then_some(Error::NoAuth);
                assert_eq!(client.get_data(path).await.err(), expected, "{user} on {path}");
            }
        }
        log_in(&server, "ann", "hunter3").await.unwrap_err();
        log_in(&server, "hunter2", "ann").await.unwrap_err();
        Ok(())
    });
    server.wait_for_log(&["the wrong password for \"ann\""]);
    server.wait_for_log(&["not in the JAAS file"]);
    let shown = ["conf", "envi", "cons", "dump", "mntr"].map(|word| server.four_letter_word(word));
    assert!(!(server.log() + &shown.concat()).contains("hunter"));
}

#[test]
fn a_failed_exchange_ends_the_connection_unless_that_is_waived() {
    let server = start(setup());
    assert_eq!(fail(&server), (Some(AuthFailed), false));
    assert_eq!(
        server.client().error(&Request::Sasl { token: Some(b"\x60\x82") }),
        Some(AuthFailed)
    );
    server.wait_for_log(&["Kerberos"]);
    assert_eq!(fail(&start(setup().set("allowSaslFailedClients", true))), (None, true));
}

#[test]
fn sasl_can_be_required() {
    let setup = setup().set("allowSaslFailedClients", true);
    let server = start(setup.set("sessionRequireClientSASLAuth", true));
    assert_eq!(fail(&server), (Some(SessionClosedRequireSaslAuth), false));
    let mut client = server.client();
    client.ok(&Request::Auth { scheme: op::text("digest"), credential: Some(b"ann:hunter2") });
    assert_eq!(client.error(&op::get("/")), Some(SessionClosedRequireSaslAuth));
    assert_eq!(client.connection.until_closed(), b"");
    run(async { log_in(&server, "ann", "hunter2").await?.get_data("/").await.map(drop) });
}

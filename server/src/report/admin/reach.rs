//! Whether a caller of the admin port could also have connected to a client port.

use std::net::{IpAddr, SocketAddr};

/// The addresses that the client ports are bound to.
#[derive(Clone, Copy, Debug)]
pub struct ClientPorts {
    pub plain: Option<SocketAddr>,
    pub secure: Option<SocketAddr>,
}

impl ClientPorts {
    /// The plain and the secure one, with -1 for none.
    pub fn numbers(self) -> (i32, i32) {
        [self.plain, self.secure].map(|port| port.map_or(-1, |it| it.port().into())).into()
    }
}

/// How a caller has come to the admin port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// From this machine, which can reach all of its own addresses.
    Loopback,
    /// Over the network, to this address.
    To(IpAddr),
    /// Through a proxy, so from anywhere.
    Proxy,
}

impl Route {
    fn reaches(self, port: SocketAddr) -> bool {
        match (self, port.ip().to_canonical()) {
            (Route::Loopback, _) => true,
            // `::` takes both families, and `0.0.0.0` only its own.
            (Route::To(local), bound) if bound.is_unspecified() => {
                bound.is_ipv6() || local.is_ipv4()
            }
            (Route::To(local), bound) => local == bound && !bound.is_loopback(),
            (Route::Proxy, bound) => bound.is_unspecified(),
        }
    }
}

impl ClientPorts {
    /// Why nothing of the tree may go along `route`, and what to do instead.
    pub fn why_closed(
        self,
        route: Route,
        has_tls: bool,
        lacks_certificate: bool,
    ) -> Option<&'static str> {
        let reaches = |port: Option<SocketAddr>| port.is_some_and(|port| route.reaches(port));
        Some(match () {
            _ if reaches(self.plain) => return None,
            _ if !reaches(self.secure) => {
                "Clients cannot connect by the way that you came; ask at the client port's \
                 address, or on the server's own machine"
            }
            _ if lacks_certificate => {
                "Clients need a TLS certificate here; show one that the client port trusts, to an \
                 admin port with admin.forceHttps and admin.needClientAuth"
            }
            _ if has_tls || route == Route::Loopback => return None,
            _ => {
                "Clients must use TLS here; set admin.forceHttps, or ask on the server's own machine"
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_route_that_a_client_could_take_is_open() {
        let to = |address: &str| Route::To(address.parse().unwrap());
        let routes =
            [Route::Loopback, to("192.0.2.1"), to("192.0.2.2"), to("2001:db8::1"), Route::Proxy];
        for (plain, secure, needs_certificate, expected) in [
            ("[::]:1", "", false, "yyyyy"),
            ("0.0.0.0:1", "", false, "yyy-y"),
            ("192.0.2.1:1", "", false, "yy---"),
            ("[::ffff:192.0.2.1]:1", "", false, "yy---"),
            ("127.0.0.1:1", "", false, "y----"),
            ("127.0.0.1:1", "[::]:2", true, "y----"),
            ("[::]:1", "[::]:2", true, "yyyyy"),
            ("", "[::]:2", false, "y----"),
            ("", "[::]:2", true, "-----"),
            ("", "127.0.0.1:2", true, "-----"),
        ] {
            let ports = ClientPorts { plain: plain.parse().ok(), secure: secure.parse().ok() };
            let mark =
                |route| ports.why_closed(route, false, needs_certificate).map_or('y', |_| '-');
            assert_eq!(String::from_iter(routes.map(mark)), expected, "{ports:?}");
        }
        let ports = ClientPorts { plain: None, secure: "192.0.2.1:2".parse().ok() };
        let over_https = |lacks| routes.map(|it| ports.why_closed(it, true, lacks).is_none());
        assert_eq!(over_https(false), [true, true, false, false, false]);
        assert_eq!(over_https(true), [false; 5]);
    }
}

//! The ids of the `ip` scheme.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Ordered by family and length first, so that networks of one size lie together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Network {
    is_v6: bool,
    bits: u32,
    prefix: u128,
}

impl Network {
    pub fn parse(id: &str) -> Option<Network> {
        let (host, bits) = id.split_once('/').map_or((id, None), |(host, bits)| (host, Some(bits)));
        let (address, width) = if host.contains('.') {
            // ZooKeeper allows leading zeros, which the standard parser refuses.
            let octets: Vec<u8> =
                host.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
            (Ipv4Addr::from(<[u8; 4]>::try_from(octets).ok()?).into(), 32)
        } else {
            (host.parse::<Ipv6Addr>().ok()?.into(), 128)
        };
        let bits = bits.map_or(Some(width), |bits| bits.parse().ok())?;
        (bits <= width).then(|| Network::around(address, bits))
    }

    fn around(address: IpAddr, bits: u32) -> Network {
        let number = match address {
            IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
            IpAddr::V6(address) => address.to_bits(),
        };
        let prefix = number.checked_shr(128 - bits).unwrap_or(0);
        Network { is_v6: address.is_ipv6(), bits, prefix }
    }
}

/// Permissions by network. A look-up takes one search for each size of network that there is.
#[derive(Debug)]
pub(super) struct Networks(Box<[(Network, i32)]>);

impl Networks {
    pub fn new(mut grants: Vec<(Network, i32)>) -> Self {
        grants.sort_unstable();
        grants.dedup_by(|(network, perms), (kept, kept_perms)| {
            *kept_perms |= if network == kept { *perms } else { 0 };
            network == kept
        });
        Networks(grants.into())
    }

    pub fn perms_of(&self, address: IpAddr) -> i32 {
        let (mut rest, mut perms) = (&self.0[..], 0);
        while let Some(&(Network { is_v6, bits, .. }, _)) = rest.first() {
            let count = rest.partition_point(|(it, _)| (it.is_v6, it.bits) == (is_v6, bits));
            let (alike, own) = (&rest[..count], Network::around(address, bits));
            perms |= alike.binary_search_by_key(&own, |it| it.0).map_or(0, |at| alike[at].1);
            rest = &rest[count..];
        }
        perms
    }
}

//! Telling addresses on the public internet from all others.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Whether `ip` is an ordinary address on the public internet. This is the test of
/// [`public_addresses_only`](crate::client::ClientBuilder::public_addresses_only).
///
/// It is false for loopback, private, link-local, shared (`100.64.0.0/10`), multicast,
/// documentation, benchmarking and reserved addresses. An IPv6 address that stands for an IPv4 one
/// (mapped, NAT64 or 6to4) is judged as that.
///
/// ```
/// use zerohttp::client::is_public_address;
///
/// assert!(!is_public_address("::ffff:10.0.0.1".parse()?));
/// assert!(is_public_address("2600::1".parse()?));
/// # Ok::<(), std::net::AddrParseError>(())
/// ```
pub fn is_public_address(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => is_public_v4(ip),
        IpAddr::V6(ip) => is_public_v6(ip),
    }
}

/// The blocks are those of IANA's registry of special-purpose addresses (RFC 6890).
fn is_public_v4(ip: Ipv4Addr) -> bool {
    !matches!(
        ip.octets(),
        [0 | 10 | 127 | 224.., ..]
            | [100, 64..=127, ..]
            | [169, 254, ..]
            | [172, 16..=31, ..]
            | [192, 168, ..]
            | [192, 0, 0 | 2, _]
            | [192, 88, 99, _]
            | [198, 18 | 19, ..]
            | [198, 51, 100, _]
            | [203, 0, 113, _]
    )
}

fn is_public_v6(ip: Ipv6Addr) -> bool {
    let v4 = |high: u16, low: u16| Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low));
    match ip.segments() {
        // NAT64 (RFC 6052) and 6to4 (RFC 3056).
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_public_v4(v4(high, low))
        }
        // Protocol assignments, Teredo among them, and documentation.
        [0x2001, ..0x200 | 0xdb8, ..] | [0x3fff, ..0x1000, ..] => false,
        // Only `2000::/3` is allocated for global unicast.
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_special_block_ends_where_the_registry_says() {
        let blocks = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 \
                      192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 \
                      198.51.100.0/24 203.0.113.0/24 224.0.0.0/3";
        for block in blocks.split(' ') {
            let (first, prefix) = block.split_once('/').unwrap();
            let first = first.parse::<Ipv4Addr>().unwrap().to_bits();
            let last = first + (u32::MAX >> prefix.parse::<u32>().unwrap());
            let edges = [first.checked_sub(1), Some(first), Some(last), last.checked_add(1)];
            for (bits, is_public) in edges.into_iter().zip([true, false, false, true]) {
                let Some(bits) = bits else { continue };
                let wide = u128::from(bits);
                let v6 = [0xffff << 32 | wide, 0x64_ff9b << 96 | wide, 0x2002 << 112 | wide << 80];
                let forms = v6.map(|bits| Ipv6Addr::from_bits(bits).into());
                for ip in forms.into_iter().chain([Ipv4Addr::from_bits(bits).into()]) {
                    assert_eq!(is_public_address(ip), is_public, "{ip} by {block}");
                }
            }
        }
    }

    #[test]
    fn only_global_unicast_is_public_in_ipv6() {
        let others = ":: ::1 ::1.2.3.4 ::ffff:0:1.2.3.4 64:ff9b:1::1 100::1 2001::1 2001:1ff::1 \
                      2001:db8::1 3fff:fff::1 5f00::1 fc00::1 fd12::1 fe80::1 fec0::1 ff02::1";
        for (list, is_public) in [(others, false), ("2001:200::1 2001:db9::1 2a00::1", true)] {
            for ip in list.split(' ') {
                assert_eq!(is_public_address(ip.parse().unwrap()), is_public, "{ip}");
            }
        }
    }
}

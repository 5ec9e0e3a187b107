//! CEL's extension for IP addresses and CIDR ranges. Both are strings here, which `ip` and `cidr` check and put in their
//! canonical form, so that they can be passed between steps and stored.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Budget;
use super::encodings::failed;
use crate::error::EvalError;
use crate::value::Value;

/// Parsing and writing an address costs about this many operations.
const PARSE_COST: usize = 10;

/// An address and the length of its prefix, as in `192.168.0.1/24`.
#[derive(Clone, Copy)]
struct Cidr {
    address: IpAddr,
    prefix: u32,
}

/// Calls the function `name`. Returns `None` if it does not take arguments of these types.
pub(super) fn call(name: &str, arguments: &[Value], budget: &mut Budget) -> Result<Option<Value>, EvalError> {
    use Value::{Bool, Text};
    budget.spend(PARSE_COST)?;
    budget.scan(arguments.iter().map(Value::json_size).sum())?;
    let address =
        |text: &str| parse_address(text).ok_or_else(|| failed(name, "the string is not an IP address"));
    let range = |text: &str| {
        Cidr::parse(text).ok_or_else(|| failed(name, "the string is not a range such as `10.0.0.0/8`"))
    };
    Ok(Some(match (name, arguments) {
        ("isIP", [Text(text)]) => Bool(parse_address(text).is_some()),
        ("isCIDR", [Text(text)]) => Bool(Cidr::parse(text).is_some()),
        ("ip", [Text(text)]) if text.contains('/') => range(text)?.address.to_string().into(),
        ("ip", [Text(text)]) => address(text)?.to_string().into(),
        ("ip.isCanonical", [Text(text)]) => Bool(address(text)?.to_string() == **text),
        ("family", [Text(text)]) => Value::Int(if address(text)?.is_ipv4() { 4 } else { 6 }),
        ("isUnspecified", [Text(text)]) => Bool(address(text)?.is_unspecified()),
        ("isLoopback", [Text(text)]) => Bool(address(text)?.is_loopback()),
        ("isGlobalUnicast", [Text(text)]) => Bool(is_global_unicast(address(text)?)),
        ("isLinkLocalUnicast", [Text(text)]) => Bool(is_link_local_unicast(address(text)?)),
        ("isLinkLocalMulticast", [Text(text)]) => Bool(match address(text)? {
            IpAddr::V4(address) => matches!(address.octets(), [224, 0, 0, _]),
            IpAddr::V6(address) => address.segments()[0] & 0xff0f == 0xff02,
        }),
        ("cidr", [Text(text)]) => range(text)?.to_string().into(),
        ("masked", [Text(text)]) => range(text)?.masked().to_string().into(),
        ("prefixLength", [Text(text)]) => Value::Int(range(text)?.prefix.into()),
        ("containsIP", [Text(outer), Text(inner)]) => Bool(range(outer)?.contains(address(inner)?)),
        ("containsCIDR", [Text(outer), Text(inner)]) => {
            let (outer, inner) = (range(outer)?, range(inner)?);
            Bool(outer.prefix <= inner.prefix && outer.contains(inner.address))
        }
        _ => return Ok(None),
    }))
}

/// An IPv4 address that is mapped into IPv6 is that IPv4 address. CEL refuses its dotted spelling, `::ffff:1.2.3.4`.
fn parse_address(text: &str) -> Option<IpAddr> {
    let address: IpAddr = text.parse().ok()?;
    let canonical = address.to_canonical();
    (canonical == address || !text.contains('.')).then_some(canonical)
}

fn is_link_local_unicast(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

/// As in CEL, private addresses count.
fn is_global_unicast(address: IpAddr) -> bool {
    !(address.is_unspecified()
        || address.is_loopback()
        || address.is_multicast()
        || address == Ipv4Addr::BROADCAST
        || is_link_local_unicast(address))
}

impl Cidr {
    fn parse(text: &str) -> Option<Self> {
        let (address, digits) = text.split_once('/')?;
        let address: IpAddr = address.parse().ok()?;
        let prefix: u32 = digits.parse().ok()?;
        let bits = if address.is_ipv4() { Ipv4Addr::BITS } else { Ipv6Addr::BITS };
        let is_valid = prefix <= bits && prefix.to_string() == digits && address.to_canonical() == address;
        is_valid.then_some(Self { address, prefix })
    }

    /// The range with zeros after its prefix.
    fn masked(self) -> Self {
        let address = match self.address {
            IpAddr::V4(address) => {
                (address & Ipv4Addr::from_bits(!u32::MAX.unbounded_shr(self.prefix))).into()
            }
            IpAddr::V6(address) => {
                (address & Ipv6Addr::from_bits(!u128::MAX.unbounded_shr(self.prefix))).into()
            }
        };
        Self { address, ..self }
    }

    fn contains(self, address: IpAddr) -> bool {
        Self { address, ..self }.masked().address == self.masked().address
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix)
    }
}

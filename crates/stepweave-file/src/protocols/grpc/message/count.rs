//! Counts the values in a message before it is parsed, since one byte of it can become a hundred in memory.

use prost_reflect::prost::encoding::{WireType, decode_key, decode_varint};
use prost_reflect::{Kind, MessageDescriptor};
use stepweave_expr::MAX_DEPTH;

/// The fields and items at every depth. What is malformed ends the count, and parsing then reports it.
pub(super) fn count_values(descriptor: &MessageDescriptor, mut bytes: &[u8]) -> usize {
    let mut count = 0;
    add_fields(Some(descriptor), &mut bytes, 0, &mut count);
    count
}

/// Reads up to the end of `bytes`, or of the group that they begin in. `None` means that they are malformed.
fn add_fields(
    descriptor: Option<&MessageDescriptor>,
    bytes: &mut &[u8],
    depth: usize,
    count: &mut usize,
) -> Option<()> {
    if depth > MAX_DEPTH {
        return None;
    }
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(bytes).ok()?;
        let kind = || {
            let field = descriptor?.get_field(number).map(|field| field.kind());
            field.or_else(|| Some(descriptor?.get_extension(number)?.kind()))
        };
        *count += 1;
        match wire_type {
            WireType::Varint => drop(decode_varint(bytes).ok()?),
            WireType::SixtyFourBit => *bytes = bytes.get(8..)?,
            WireType::ThirtyTwoBit => *bytes = bytes.get(4..)?,
            WireType::StartGroup => {
                add_fields(kind().as_ref().and_then(Kind::as_message), bytes, depth + 1, count)?
            }
            WireType::EndGroup => break,
            WireType::LengthDelimited => {
                let length = usize::try_from(decode_varint(bytes).ok()?).ok()?;
                let mut content = bytes.split_off(..length)?;
                match kind() {
                    Some(Kind::Message(inner)) => add_fields(Some(&inner), &mut content, depth + 1, count)?,
                    Some(kind) => *count += packed_items(&kind, content),
                    None => {}
                }
            }
        }
    }
    Some(())
}

fn packed_items(kind: &Kind, content: &[u8]) -> usize {
    match kind.wire_type() {
        WireType::Varint => content.iter().filter(|&&byte| byte < 0x80).count(),
        WireType::SixtyFourBit => content.len() / 8,
        WireType::ThirtyTwoBit => content.len() / 4,
        _ => 0,
    }
}

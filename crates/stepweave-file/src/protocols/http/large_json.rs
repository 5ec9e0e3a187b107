//! Makes a large reply of JSON into a value where it lies, since a copy would double what the reply takes.

use http::header::CONTENT_ENCODING;
use stepweave::unstable::heavy::{Lane, Owner, offload};
use stepweave_expr::{Hold, MAX_DEPTH, Value};

use super::reply::{HttpReply, ReplyBody};
use crate::headers::{MediaType, ReadAs};
use crate::memory::HeldBytes;

/// Which of a call's replies are read as JSON.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum JsonRule {
    ByType,
    EverySuccess,
}

impl JsonRule {
    pub fn of(read_as: Option<ReadAs>) -> Option<Self> {
        match read_as {
            None => Some(Self::ByType),
            Some(ReadAs::Json) => Some(Self::EverySuccess),
            Some(ReadAs::Text | ReadAs::Bytes) => None,
        }
    }

    /// Whether the reply is large, and `decode` would give the same value for it if it is JSON in UTF-8.
    pub fn applies_to(self, HttpReply { head, body }: &HttpReply) -> bool {
        if !matches!(body, Ok(ReplyBody::Held(bytes)) if Lane::for_bytes(bytes.len()).is_some()) {
            return false;
        }
        let is_asked_for = self == Self::EverySuccess && (200..300).contains(&head.status);
        let fits = |media_type: MediaType<'_>| {
            (is_asked_for || media_type.is_json())
                && media_type.charset().is_none_or(|charset| charset.eq_ignore_ascii_case("utf-8"))
        };
        MediaType::of(&head.headers).is_none_or(fits) && !head.headers.contains_key(CONTENT_ENCODING)
    }
}

/// Leaves the body as it is unless it is a list or an object.
pub(super) async fn parse_in_place(reply: HttpReply, flow: &str) -> HttpReply {
    let HttpReply { head, body: Ok(ReplyBody::Held(held)) } = reply else { return reply };
    let lane = Lane::for_bytes(held.len()).unwrap_or(Lane::Short);
    HttpReply { head, body: Ok(offload(Owner::named(flow), lane, move |_| parse(held)).await) }
}

fn parse(HeldBytes { bytes, mut reservation }: HeldBytes) -> ReplyBody {
    match Value::parse_in_place(bytes, MAX_DEPTH) {
        Ok(mut value) => {
            // An allocator moves a block only if it has shrunk by half.
            if value.json_size() < reservation.bytes() / 2 {
                reservation.shrink_to(value.json_size());
            }
            value.keep(Hold::new(reservation));
            ReplyBody::Json(value)
        }
        Err(bytes) => ReplyBody::Held(HeldBytes { bytes, reservation }),
    }
}

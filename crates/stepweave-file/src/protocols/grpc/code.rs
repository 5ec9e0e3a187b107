//! gRPC's status codes, and what each says about a failed call.
//!
//! The statuses are those of `google/rpc/code.proto`. The classes follow gRPC's `doc/statuscodes.md`: a code that a
//! library or a proxy can give after the method has run leaves the outcome unknown.

use crate::connector::ErrorClass::{self, PermanentUnknownOutcome, Refused, UnknownOutcome};

/// A code other than `OK`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Code {
    pub number: u8,
    pub name: &'static str,
    /// The nearest HTTP status, which is `error.status`.
    pub status: u16,
    pub class: ErrorClass,
}

const fn code(number: u8, name: &'static str, status: u16, class: ErrorClass) -> Code {
    Code { number, name, status, class }
}

pub(super) const CANCELLED: Code = code(1, "CANCELLED", 499, UnknownOutcome);
const UNKNOWN: Code = code(2, "UNKNOWN", 500, UnknownOutcome);
pub(super) const DEADLINE_EXCEEDED: Code = code(4, "DEADLINE_EXCEEDED", 504, UnknownOutcome);
const PERMISSION_DENIED: Code = code(7, "PERMISSION_DENIED", 403, Refused);
/// A server also gives this for a reply that is too large for it to send.
pub(super) const RESOURCE_EXHAUSTED: Code = code(8, "RESOURCE_EXHAUSTED", 429, UnknownOutcome);
const FAILED_PRECONDITION: Code = code(9, "FAILED_PRECONDITION", 400, Refused);
/// This asks for a retry at a higher level, such as of a read and the write that follows from it.
pub(super) const ABORTED: Code = code(10, "ABORTED", 409, Refused);
const UNIMPLEMENTED: Code = code(12, "UNIMPLEMENTED", 501, Refused);
const INTERNAL: Code = code(13, "INTERNAL", 500, UnknownOutcome);
const UNAVAILABLE: Code = code(14, "UNAVAILABLE", 503, UnknownOutcome);
const UNAUTHENTICATED: Code = code(16, "UNAUTHENTICATED", 401, Refused);

pub(super) const CODES: [Code; 16] = [
    CANCELLED,
    UNKNOWN,
    code(3, "INVALID_ARGUMENT", 400, Refused),
    DEADLINE_EXCEEDED,
    code(5, "NOT_FOUND", 404, Refused),
    code(6, "ALREADY_EXISTS", 409, Refused),
    PERMISSION_DENIED,
    RESOURCE_EXHAUSTED,
    FAILED_PRECONDITION,
    ABORTED,
    code(11, "OUT_OF_RANGE", 400, Refused),
    UNIMPLEMENTED,
    INTERNAL,
    UNAVAILABLE,
    code(15, "DATA_LOSS", 500, PermanentUnknownOutcome),
    UNAUTHENTICATED,
];

impl Code {
    /// Reads `grpc-status`. `None` is `OK`, and what gRPC does not define is `UNKNOWN`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let number = str::from_utf8(text).ok().and_then(|text| text.parse::<u8>().ok());
        (number != Some(0))
            .then(|| CODES.into_iter().find(|code| Some(code.number) == number).unwrap_or(UNKNOWN))
    }

    /// The code of a reply that has no `grpc-status`, such as a proxy's, by gRPC's `doc/http-grpc-status-mapping.md`.
    pub fn of_http_reply(status: u16) -> Self {
        match status {
            400 => INTERNAL,
            401 => UNAUTHENTICATED,
            403 => PERMISSION_DENIED,
            404 => UNIMPLEMENTED,
            429 | 502..=504 => UNAVAILABLE,
            _ => UNKNOWN,
        }
    }

    /// The first code that has this status, or else one that is treated as the status would be.
    pub fn nearest(status: u16) -> Self {
        CODES.into_iter().find(|code| code.status == status).unwrap_or(match status {
            408 => DEADLINE_EXCEEDED,
            502 => UNAVAILABLE,
            500.. => UNKNOWN,
            _ => FAILED_PRECONDITION,
        })
    }
}

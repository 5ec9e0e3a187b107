//! Reads a `Content-Type` as servers write it, which is more loosely than its grammar allows.

use std::borrow::Cow;

use http::HeaderMap;
use http::header::CONTENT_TYPE;

use super::parameters::{parameter, parameters, split_unquoted};

const JSON: &str = "application/json";

/// The subtypes of `application` and `binary` that are not text, without any leading `x-`.
const BINARY_SUBTYPES: &str = "octet-stream pdf zip zip-compressed gzip tar bzip2 xz zstd 7z-compressed rar-compressed \
    vnd.rar java-archive wasm protobuf vnd.google.protobuf msgpack vnd.msgpack cbor bson avro parquet msword ogg \
    pkix-cert pkcs12 download force-download";
const BINARY_SUBTYPE_PREFIXES: &str =
    "vnd.openxmlformats- vnd.ms- vnd.oasis. vnd.apache.parquet vnd.apache.arrow";

pub(crate) struct MediaType<'a> {
    /// The type and the subtype in lower case, such as `text/plain`.
    pub essence: Cow<'a, str>,
    parameters: &'a str,
}

impl<'a> MediaType<'a> {
    /// Gives `None` if the text names no type. Of several types, as a proxy may join them, the first counts.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (essence, parameters) = split_unquoted(split_unquoted(text, b',').0, b';');
        let essence = Some(essence.trim()).filter(|essence| essence.contains('/'))?;
        let has_capitals = essence.bytes().any(|byte| byte.is_ascii_uppercase());
        Some(Self {
            essence: if has_capitals { essence.to_ascii_lowercase().into() } else { essence.into() },
            parameters,
        })
    }

    pub fn of(headers: &'a HeaderMap) -> Option<Self> {
        match headers.get(CONTENT_TYPE)?.as_bytes() {
            // Most replies have one of these.
            b"application/json" => Some(Self { essence: JSON.into(), parameters: "" }),
            b"application/json; charset=utf-8" => {
                Some(Self { essence: JSON.into(), parameters: " charset=utf-8" })
            }
            // A parameter may hold a file's name in any encoding.
            other => Self::parse(other.utf8_chunks().next()?.valid()),
        }
    }

    pub fn charset(&self) -> Option<&'a str> {
        self.parameter("charset")
    }

    pub fn parameter(&self, name: &str) -> Option<&'a str> {
        parameter(self.parameters, name).filter(|value| !value.is_empty())
    }

    /// Each parameter as it is written, such as `charset=utf-8`.
    pub fn parameters(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        parameters(self.parameters)
    }

    pub fn is_json(&self) -> bool {
        self.essence.ends_with("/json") || self.essence.ends_with("+json")
    }

    pub fn is_multipart(&self) -> bool {
        self.essence.starts_with("multipart/")
    }

    /// Whether the type is known to be text. Many types are known neither as that nor as binary.
    pub fn is_text(&self) -> bool {
        self.is_json()
            || self.essence.starts_with("text/")
            || self.essence.ends_with("/xml")
            || self.essence.ends_with("+xml")
    }

    /// Whether the type is known not to be text. Its `charset` does not count, as some servers add one to every type.
    pub fn is_binary(&self) -> bool {
        let Some((kind, subtype)) = self.essence.split_once('/').filter(|_| !self.is_text()) else {
            return false;
        };
        let subtype = subtype.trim_start_matches("x-");
        matches!(kind, "image" | "audio" | "video" | "font")
            || subtype.ends_with("+zip")
            || BINARY_SUBTYPES.split(' ').any(|known| known == subtype)
            || BINARY_SUBTYPE_PREFIXES.split(' ').any(|prefix| subtype.starts_with(prefix))
    }
}

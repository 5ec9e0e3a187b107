//! Reads the `Link` header of RFC 8288, in which many APIs give their next page.

use http::HeaderMap;
use http::header::LINK;
use indexmap::IndexMap;
use stepweave_expr::Value;

use super::parameters::{parameter, split_unquoted};

/// Each link's target as it was written, by its relation in lower case. The first link of a relation counts.
pub(crate) fn links_value(headers: Option<&HeaderMap>) -> Value {
    let mut links = IndexMap::new();
    for header in headers.into_iter().flat_map(|headers| headers.get_all(LINK)) {
        let header = String::from_utf8_lossy(header.as_bytes());
        let mut rest = &*header;
        while let Some((target, after)) = rest.split_once('<').and_then(|(_, link)| link.split_once('>')) {
            let parameters;
            (parameters, rest) = split_unquoted(after, b',');
            // A link with an anchor is about something else than this reply.
            if parameter(parameters, "anchor").is_some_and(|anchor| !anchor.is_empty()) {
                continue;
            }
            let target = Value::from(target.trim());
            for relation in parameter(parameters, "rel").unwrap_or_default().split_whitespace() {
                links.entry(relation.to_ascii_lowercase()).or_insert_with(|| target.clone());
            }
        }
    }
    Value::object(links)
}

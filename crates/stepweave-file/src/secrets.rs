//! Keeps the values of `env` and of forwarded headers out of messages, even when a backend echoes them.

use std::ops::Range;

use percent_encoding::percent_decode_str;
use url::{Position, Url};

use crate::http::encode;

const MASK: &str = "***";

/// A shorter value, such as `5` or `eu`, is hidden only where it stands alone: it is also part of other words.
const SHORTEST_DISTINCT: usize = 6;

#[derive(Debug, Clone, Default)]
pub(crate) struct Secrets {
    spellings: Vec<String>,
    /// Those of URLs in `env`. They are what tells an operator which backend failed.
    origins: Vec<String>,
}

impl Secrets {
    pub fn add_env(&mut self, value: &str) {
        let Some(url) = Url::parse(value).ok().filter(|url| matches!(url.scheme(), "http" | "https")) else {
            return self.add(value);
        };
        self.origins.push(url.origin().ascii_serialization());
        let segments = url.path().split('/').filter(|segment| segment.len() >= 2 * SHORTEST_DISTINCT);
        let values =
            url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split('=').next_back());
        let whole = [
            url[Position::BeforePath..].trim_matches('/'),
            url.username(),
            url.password().unwrap_or_default(),
        ];
        for part in whole.into_iter().chain(segments).chain(values) {
            self.add(part);
            self.add(&percent_decode_str(part).decode_utf8_lossy());
        }
    }

    /// Also its long words: a backend may echo the token of `Bearer token`, or one cookie of several.
    pub fn add(&mut self, value: &str) {
        let words = value.split([' ', ';', ',', '=', '\n']).filter(|word| word.len() > SHORTEST_DISTINCT);
        for secret in words.chain([value.trim()]).filter(|secret| !secret.is_empty()) {
            let json = serde_json::Value::from(secret).to_string();
            let json = &json[1..json.len() - 1];
            let encoded = encode(secret).to_string();
            let spellings =
                [secret.into(), json.replace('/', "\\/"), json.into(), encoded.replace("%20", "+"), encoded];
            for spelling in spellings {
                if !self.spellings.contains(&spelling) {
                    self.spellings.push(spelling);
                }
            }
        }
    }

    /// The length of the longest, so that a caller can scrub a little past where it means to cut.
    pub fn longest(&self) -> usize {
        self.spellings.iter().map(String::len).max().unwrap_or(0)
    }

    /// The first `limit` bytes of `text`, with every secret that begins there hidden whole.
    pub fn scrub(&self, text: &str, limit: usize) -> String {
        let end = text.floor_char_boundary(limit);
        let searched = &text[..text.ceil_char_boundary(end + self.longest() + 1)];
        let public: Vec<_> = self.origins.iter().flat_map(|origin| places(searched, origin)).collect();
        let mut hidden: Vec<_> = self.spellings.iter().flat_map(|secret| places(searched, secret)).collect();
        hidden.retain(|place| {
            let joined = searched[..place.start].ends_with(char::is_alphanumeric)
                || searched[place.end..].starts_with(char::is_alphanumeric);
            let in_origin =
                public.iter().any(|origin| origin.start <= place.start && place.end <= origin.end);
            place.start < end && !in_origin && (place.len() >= SHORTEST_DISTINCT || !joined)
        });
        hidden.sort_by_key(|place| place.start);
        let (mut scrubbed, mut copied) = (String::new(), 0);
        for place in hidden {
            if place.start >= copied {
                scrubbed.extend([&text[copied..place.start], MASK]);
            }
            copied = copied.max(place.end);
        }
        scrubbed.extend([&text[copied.min(end)..end], if copied.max(end) < text.len() { "…" } else { "" }]);
        scrubbed
    }
}

fn places<'a>(text: &'a str, part: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    text.match_indices(part).map(|(start, part)| start..start + part.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrub(env: &[&str], text: &str, limit: usize) -> String {
        let mut secrets = Secrets::default();
        env.iter().for_each(|value| secrets.add_env(value));
        secrets.scrub(text, limit)
    }

    #[test]
    fn a_secret_is_hidden_however_it_is_spelt() {
        let echoed = r#"a/b "c" a\/b \"c\" a%2Fb%20%22c%22 a%2Fb+%22c%22"#;
        assert_eq!(scrub(&[r#"a/b "c""#], echoed, 100), "*** *** *** ***");
    }

    #[test]
    fn a_url_keeps_only_its_origin() {
        let url = "https://ann:hunter22@hooks.test:8443/services/T0123456789AB?sig=0a1b2c3d";
        let echoed = "https://hooks.test:8443/services/T0123456789AB?sig=0a1b2c3d: ann, hunter22, 0a1b2c3d";
        assert_eq!(scrub(&[url], echoed, 200), "https://hooks.test:8443/***: ***, ***, ***");
    }

    #[test]
    fn a_short_value_is_hidden_only_where_it_stands_alone() {
        assert_eq!(
            scrub(&["5", "http://10.0.0.5"], "http://10.0.0.5/5 answered 500", 100),
            "http://10.0.0.5/*** answered 500"
        );
    }

    #[test]
    fn a_cut_never_leaves_the_start_of_a_secret() {
        assert_eq!(scrub(&["s3cr3t-token"], "bad key s3cr3t-token given", 12), "bad key ***…");
    }
}

//! What a call sends to prove who is asking, and how a backend's echo of that is masked.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, COOKIE, InvalidHeaderValue};
use http::{HeaderMap, HeaderName, HeaderValue};
use stepweave_expr::Value;

use crate::headers::is_credential_header;
use crate::json::Head;
use crate::mask::{Masker, is_credential_variable, words};

/// A shorter value of a cookie is taken for a setting, such as a language, if the header has several.
const SHORTEST_SESSION: usize = 16;

/// What a name says of its value, from the least likely to be a token to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Named {
    /// Who logs in, or how, as in `x-auth-email` and `token_type`.
    Detail,
    Unknown,
    Token,
}

#[derive(Default)]
pub(crate) struct Credentials {
    pub headers: HeaderMap,
    pub query: Vec<(String, String)>,
    /// The values that prove something, without a scheme or a cookie's name. A login may also give a tenant or a
    /// version, which a reply holds as data.
    tokens: Vec<String>,
    /// Masks those tokens, and the ones that they replaced.
    masker: Masker,
}

impl Credentials {
    /// `not_secret` names the headers and parameters that are no tokens, whatever they look like.
    pub fn new(mut headers: HeaderMap, query: Vec<(String, String)>, not_secret: &[&str]) -> Self {
        headers.values_mut().for_each(|value| value.set_sensitive(true));
        let mut found = Vec::new();
        for (name, value) in &headers {
            let named = match Named::by(name.as_str()) {
                Named::Unknown if is_credential_header(name) => Named::Token,
                named => named,
            };
            let value = String::from_utf8_lossy(value.as_bytes());
            let tokens = tokens_in(name, &value).into_iter();
            found.extend(tokens.map(|token| (named, name.as_str(), token.to_owned())));
        }
        found.extend(query.iter().map(|(name, value)| (Named::by(name), name.as_str(), value.clone())));
        found.retain(|(_, name, _)| !not_secret.iter().any(|listed| listed.eq_ignore_ascii_case(name)));
        let likeliest = found.iter().map(|&(named, ..)| named).max();
        found.retain(|(named, _, value)| {
            Some(*named) == likeliest || (*named == Named::Unknown && looks_like_token(value))
        });
        let tokens = Vec::from_iter(found.into_iter().map(|(.., token)| token));
        let mut masker = Masker::default();
        tokens.iter().for_each(|token| masker.add_token(token));
        Self { headers, query, tokens, masker }
    }

    pub fn authorization(value: &str) -> Result<Self, InvalidHeaderValue> {
        let value = HeaderValue::from_bytes(value.as_bytes())?;
        Ok(Self::new(HeaderMap::from_iter([(AUTHORIZATION, value)]), Vec::new(), &[]))
    }

    /// A backend may still echo the token that these credentials replace.
    pub(super) fn replacing(mut self, old: &Self) -> Self {
        old.tokens.iter().for_each(|token| self.masker.add_token(token));
        self
    }

    /// The token, if there is exactly one.
    pub fn only_token(&self) -> Option<&str> {
        let (first, others) = self.tokens.split_first()?;
        others.iter().all(|other| other == first).then_some(first)
    }

    /// Adds the tokens to the masker of an error.
    pub fn add_tokens_to(&self, masker: &mut Masker) {
        self.tokens.iter().for_each(|token| masker.add(token));
        masker.add_all(&self.masker);
    }

    /// Adds every value to the masker of what people read.
    pub fn add_values_to(&self, masker: &mut Masker) {
        self.headers.values().for_each(|value| masker.add(&String::from_utf8_lossy(value.as_bytes())));
        self.query.iter().for_each(|(_, value)| masker.add(value));
    }

    /// Masks the tokens in a reply that came as a success.
    pub fn mask_value(&self, value: Value) -> Value {
        let may_hold_token = value.has_bytes() || self.masker.finds_any(&value.to_text());
        if may_hold_token { self.masker.mask_value(&value) } else { value }
    }

    pub fn mask_head(&self, head: &mut Arc<Head>) {
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let holds_token = |value: &HeaderValue| self.masker.finds_any(&text(value));
        if let Some(path) = head.path.as_deref().filter(|path| self.masker.finds_any(path)) {
            let masked = self.masker.mask(path).to_string();
            Arc::make_mut(head).path = Some(masked.into());
        }
        if head.headers.values().any(holds_token) {
            for value in Arc::make_mut(head).headers.values_mut().filter(|value| holds_token(value)) {
                let masked = self.masker.mask(&text(value));
                *value = HeaderValue::from_bytes(masked.as_bytes()).unwrap_or(HeaderValue::from_static(""));
            }
        }
    }
}

/// The value of an `Authorization` header for a user and a password.
pub(crate) fn basic_header(username: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}")))
}

impl Named {
    fn by(name: &str) -> Self {
        const DETAILS: &str = "email mail user username userid login name account tenant org organization company \
            client project realm domain region role scope type method version expires expiry timestamp locale language";
        /// Further things whose ids are data. Any other id may be that of a session.
        const OWNERS: &str = "key app application business customer environment group location member merchant \
            partner seller shop site store subscription team workspace";
        const TOKENS: &str =
            "sess session sid ticket csrf xsrf auth authorization authentication sig signature";
        /// For names whose words run together, such as `JSESSIONID`.
        const ENDINGS: &str = "session sessionid sessid sessionkey authkey ticket";
        let is_among = |known: &str, word: &str| known.split(' ').any(|known| known == word);
        let is_token =
            |word: &String| is_among(TOKENS, word) || ENDINGS.split(' ').any(|ending| word.ends_with(ending));
        let words = words(name);
        let is_owner = |word: &str| is_among(DETAILS, word) || is_among(OWNERS, word);
        let is_detail = match &words[..] {
            [.., owner, last] if is_among("id uuid guid", last) => is_owner(owner),
            [.., last] => is_among(DETAILS, last) || last.strip_suffix("id").is_some_and(is_owner),
            [] => false,
        };
        if is_detail {
            Self::Detail
        } else if is_credential_variable(name) || words.iter().any(is_token) {
            Self::Token
        } else {
            Self::Unknown
        }
    }
}

/// Whether a value whose name says nothing is long and random.
fn looks_like_token(value: &str) -> bool {
    value.len() >= SHORTEST_SESSION
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_.-".contains(&byte))
        && !value.starts_with("application/")
        && value.bytes().any(|byte| byte.is_ascii_alphabetic())
        && value.bytes().any(|byte| byte.is_ascii_digit())
}

fn tokens_in<'a>(name: &HeaderName, value: &'a str) -> Vec<&'a str> {
    if name == COOKIE {
        let cookies = value.split(';').filter_map(|cookie| cookie.trim().split_once('='));
        let is_only = !value.contains(';');
        let sessions = cookies.filter(|(name, value)| match Named::by(name) {
            Named::Detail => is_only,
            Named::Unknown => is_only || value.len() >= SHORTEST_SESSION,
            Named::Token => true,
        });
        return sessions.map(|(_, value)| value.trim_matches('"')).collect();
    }
    let token = value.split_once(' ').map_or(value, |(_scheme, token)| token.trim());
    // As in `Token token="abc"`. The padding of base64 is at its end.
    let parameters = token.split(',').filter_map(|parameter| parameter.split_once('='));
    let named = parameters
        .filter(|(name, value)| Named::by(name) == Named::Token && !value.trim_matches('=').is_empty());
    std::iter::once(token).chain(named.map(|(_, value)| value.trim().trim_matches('"'))).collect()
}

//! Tells credentials from other settings and data, by their names and by what their values look like.

use std::sync::LazyLock;

use regex::Regex;
use url::Url;

/// A shorter value, such as `5` or `eu`, gets no stand-in, because ordinary data holds it too.
const SHORTEST_CONCEALED: usize = 8;

/// A shorter part of a credential is more likely a word, such as `Bearer`, than a secret.
const SHORTEST_PART: usize = 12;

/// A text of this many letters is taken for a generated password, and not for a word.
const TOO_LONG_FOR_A_WORD: usize = 16;

/// The words of a name, in lower case. It is split at punctuation, and before each capital that follows a small letter.
pub(crate) fn words(name: &str) -> Vec<String> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new("[A-Z]+[a-z]*|[a-z]+").expect("it is valid"));
    WORD.find_iter(name).map(|word| word.as_str().to_ascii_lowercase()).collect()
}

/// Whether a field of data is named as a credential, as `access_token`, `clientSecret` and `PGPASSWORD` are. `key`
/// alone is too common in data to count.
pub(crate) fn is_credential_field(name: &str) -> bool {
    const ENDINGS: &[&str] =
        &["token", "secret", "password", "passwd", "passphrase", "credential", "credentials", "apikey"];
    const KEYS: &[&str] = &["api", "access", "private", "app", "auth"];
    let words = words(name);
    words
        .iter()
        .any(|word| matches!(&**word, "pwd" | "jwt") || ENDINGS.iter().any(|ending| word.ends_with(ending)))
        || words.windows(2).any(|pair| KEYS.contains(&&*pair[0]) && pair[1] == "key")
}

/// Whether a variable is named as a key, a token, a secret or a password.
pub(crate) fn is_credential_variable(name: &str) -> bool {
    is_credential_field(name) || words(name).iter().any(|word| matches!(&**word, "key" | "keys" | "pass"))
}

/// The passwords in a URL of any scheme, or in a connection string of `name=value` pairs.
pub(super) fn passwords_in(value: &str) -> Vec<&str> {
    static IN_URL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"://[^:/\s]*:(\S+)@").expect("it is valid"));
    static PAIR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"([\w-]+) ?= ?['"]?([^&;'"\s]+)"#).expect("it is valid"));
    let named = PAIR
        .captures_iter(value)
        .filter(|pair| is_credential_variable(&pair[1]))
        .filter_map(|pair| pair.get(2));
    let in_url = IN_URL.captures_iter(value).filter_map(|url| url.get(1));
    in_url.chain(named).map(|password| password.as_str()).collect()
}

/// The parts of a variable's value that get stand-ins in stored JSON.
///
/// Those are the passwords in any value. For a credential they are also the whole value, and the parts that a backend
/// may echo alone, such as the token of `Bearer token`. Ordinary words and short texts are left out.
pub(super) fn concealed_parts(value: &str, is_credential: bool) -> Vec<&str> {
    let mut parts = passwords_in(value);
    // A password that is an ordinary word is not concealed alone, but the whole URL that holds it is.
    if parts.iter().any(|password| is_word_credential(password)) {
        parts.push(value);
    }
    let url = Url::parse(value).ok();
    let is_origin =
        url.as_ref().is_some_and(|url| url.origin().ascii_serialization() == value.trim_end_matches('/'));
    if is_credential && !is_origin {
        let host = url.as_ref().and_then(Url::host_str);
        let is_separator =
            |character: char| character.is_whitespace() || (host.is_some() && "/:@?&=#".contains(character));
        parts.extend(
            value.split(is_separator).filter(|part| part.len() >= SHORTEST_PART && Some(*part) != host),
        );
        parts.push(value);
    }
    parts.retain(|part| part.len() >= SHORTEST_CONCEALED && !is_ordinary_word(part));
    parts
}

/// Whether a credential is long enough to conceal, but is an ordinary word.
pub(super) fn is_word_credential(value: &str) -> bool {
    value.len() >= SHORTEST_CONCEALED && is_ordinary_word(value)
}

/// Whether a text is a word or a name, such as `postgres`, `Shanghai` or `Hong Kong`. Data holds these by chance, and a
/// stand-in there would alter that data when the variable changes.
pub(super) fn is_ordinary_word(text: &str) -> bool {
    let is_word = |word: &str| {
        word.chars().all(char::is_alphabetic)
            && (!word.chars().skip(1).any(char::is_uppercase) || !word.chars().any(char::is_lowercase))
    };
    let is_name = |word: &str| is_word(word) && word.starts_with(char::is_uppercase);
    text.chars().count() < TOO_LONG_FOR_A_WORD && (is_word(text) || text.split(' ').all(is_name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_a_credential_by_a_word_of_its_name() {
        for name in ["API_KEY", "STRIPE_SECRET", "PGPASSWORD", "GITHUB_TOKEN", "db_pass", "apiKey"] {
            assert!(is_credential_variable(name), "{name}");
        }
        for name in ["WAREHOUSE", "TURKEY_OFFICE", "KEYBOARD", "SHOP_URL", "AUTH_REALM", "PASSENGER"] {
            assert!(!is_credential_variable(name), "{name}");
        }
    }

    #[test]
    fn passwords_are_found_in_urls_and_connection_strings() {
        for value in [
            "postgres://app:s3cr3t@db:5432/shop",
            "redis://:s3cr3t@cache",
            "mongodb://app:s3cr3t@a:1,b:2/shop",
            "jdbc:postgresql://db/shop?user=app&password=s3cr3t&ssl=true",
            "host=db password='s3cr3t' user=app",
            "Server=db;Pwd=s3cr3t;",
        ] {
            assert_eq!(passwords_in(value), ["s3cr3t"]);
        }
        assert!(passwords_in("http://shop:8080/a?user=ann").is_empty());
    }
}

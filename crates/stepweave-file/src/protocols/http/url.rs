//! Builds URLs so that a run's data can change neither their origin nor their structure.

use percent_encoding::{AsciiSet, utf8_percent_encode};
use stepweave_expr::{EvalError, Expression, Lookup, PERCENT_ENCODED, Part, Span, Value, percent_encode};
use url::{Host, Url};

use crate::connector::LinkError;

/// What is encoded in a URL's credentials. `:` is not, since one variable may hold `user:password`.
const IN_CREDENTIALS: &AsciiSet = &PERCENT_ENCODED.remove(b':');

/// What ends a URL's authority, which is its user, password, host and port.
const AFTER_AUTHORITY: [char; 4] = ['/', '\\', '?', '#'];

pub(super) const MAX_LENGTH: usize = 60_000;
const USUAL_DATA_LENGTH: usize = 64;

/// Whether a part is filled in for each run. A plain `env` variable is filled in at load.
fn is_data(part: &Part) -> bool {
    part.expression().is_some_and(|expression| expression.as_env().is_none())
}

/// Makes as much of [`origin`]'s check as it can without the environment.
pub(super) fn check_origin(parts: &[Part], span: Span) -> Result<(), LinkError> {
    let mut fixed = parts.iter().take_while(|part| !is_data(part));
    let Some(first) = parts.first() else { return Ok(()) };
    // A variable may hold anything from a port to a whole URL.
    if fixed.any(|part| part.expression().is_some()) {
        return Ok(());
    }
    let text = if let Part::Text(text) = first { text } else { "" };
    origin(text, parts.iter().find(|part| is_data(part)), span)?;
    Ok(())
}

/// Checks a service's `url`, to which its calls add their paths.
pub(super) fn check_base(parts: &[Part], span: Span, env: impl Fn(&str) -> String) -> Result<(), LinkError> {
    let base = UrlTemplate::new(parts, span, env)?;
    if base.chunks.iter().any(|chunk| chunk.text.contains(['?', '#'])) {
        return Err(LinkError {
            span,
            message: "a service's `url` cannot have a query or a fragment, as each call adds its path".into(),
            help: "put the parameters in each call's `query`",
        });
    }
    Ok(())
}

/// Checks that `fixed`, which is the text before the first `data`, holds the whole origin. `span` is the URL's.
fn origin(fixed: &str, data: Option<&Part>, span: Span) -> Result<Url, LinkError> {
    let after_scheme = fixed.split_once("://").map(|(_, rest)| rest.trim_start_matches(['/', '\\']));
    if let Some(data) = data.and_then(Part::expression)
        && !after_scheme.map_or(fixed.contains('/'), |rest| rest.contains(['/', '?', '#']))
    {
        return Err(LinkError {
            span: data.span,
            message: "a URL's scheme, host and port must come from the file or from `env`".into(),
            help: "put data after a `/`, as in `${env.SHOP_URL}/users/${input.id}`",
        });
    }
    let not_a_url = |reason: &str| LinkError {
        span,
        message: format!("this is not a URL: {reason}"),
        help: "write `https://host/path`, or `${env.NAME}/path` with such a URL in NAME",
    };
    let scheme = fixed.split_once("://").map(|(scheme, _)| scheme.trim().to_lowercase());
    if !matches!(scheme.as_deref(), Some("http" | "https")) {
        return Err(not_a_url("it must begin with `http://` or `https://`"));
    }
    Url::parse(fixed).map_err(|error| not_a_url(&error.to_string()))
}

/// Adds a variable that comes before any data, and so may bear on the host. `after` is the rest of the URL.
fn push_to_start(
    url: &mut String,
    name: &str,
    value: &str,
    span: Span,
    after: &[Part],
) -> Result<(), LinkError> {
    if is_past_host(url) {
        url.push_str(value);
    } else if url.contains("://") && ends_credentials(after) {
        url.extend(utf8_percent_encode(value, IN_CREDENTIALS));
    } else {
        let at_sign = value.rfind('@').map(|at| url.len() + at);
        url.push_str(value);
        if at_sign.is_some_and(|at| is_past_host(&url[..at])) && may_be_split_password(url) {
            return Err(LinkError {
                span,
                message: format!("the variable `{name}` has an `@` that leaves the host in doubt"),
                help: "in a password or a path write `%40` for `@`; in a password also `%2F` for `/`, \
                    `%3F` for `?` and `%23` for `#`",
            });
        }
    }
    Ok(())
}

fn is_past_host(url: &str) -> bool {
    url.split_once("://").is_some_and(|(_, rest)| rest.contains(AFTER_AUTHORITY))
}

/// Whether the file's own text comes to an `@` before it comes to the path.
fn ends_credentials(parts: &[Part]) -> bool {
    let texts = parts.iter().filter_map(|part| if let Part::Text(text) = part { Some(text) } else { None });
    texts.flat_map(|text| text.chars()).find(|mark| *mark == '@' || AFTER_AUTHORITY.contains(mark))
        == Some('@')
}

/// In `http://ann:p@ss/word@shop` and `http://ann:12/34@shop`, a piece of the credentials is read as the host.
fn may_be_split_password(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| {
        let is_bare =
            matches!(url.host(), Some(Host::Domain(name)) if !name.contains('.') && name != "localhost");
        url.password().is_some() || (is_bare && url.port().is_some())
    })
}

/// A URL with its variables filled in, and gaps for its data.
pub(super) struct UrlTemplate {
    chunks: Vec<Chunk>,
    /// The URL up to its first data, which has the origin.
    pub start: Url,
    /// How many bytes of the first chunk come before the path.
    origin_length: usize,
}

/// Fixed text, and the data that follows it.
struct Chunk {
    text: String,
    /// The index of that data among the URL's parts. The last chunk has none.
    data: Option<usize>,
}

impl UrlTemplate {
    pub fn new(parts: &[Part], span: Span, env: impl Fn(&str) -> String) -> Result<Self, LinkError> {
        let mut chunks = Vec::new();
        let mut fixed = String::new();
        let mut follows_variable = false;
        for (index, part) in parts.iter().enumerate() {
            match part {
                // `SHOP_URL=http://shop/` is as common as `http://shop`.
                Part::Text(text) if follows_variable && fixed.ends_with('/') && text.starts_with('/') => {
                    fixed += &text[1..]
                }
                Part::Text(text) => fixed += text,
                Part::Expression(expression) => match expression.as_env() {
                    Some(name) if chunks.is_empty() => {
                        push_to_start(&mut fixed, name, &env(name), expression.span, &parts[index + 1..])?;
                    }
                    Some(name) => fixed += &env(name),
                    None => chunks.push(Chunk { text: std::mem::take(&mut fixed), data: Some(index) }),
                },
            }
            follows_variable = !is_data(part) && part.expression().is_some();
        }
        chunks.push(Chunk { text: fixed, data: None });
        let start = origin(&chunks[0].text, chunks[0].data.map(|index| &parts[index]), span).map_err(
            |mut error| {
                let mut variables = parts.iter().filter_map(|part| part.expression()?.as_env());
                if let Some(name) = variables.find(|name| env(name).is_empty()) {
                    error.message += &format!(" (the variable `{name}` is empty)");
                }
                error
            },
        )?;
        Ok(Self { origin_length: origin_length(&chunks[0].text), chunks, start })
    }

    /// `parts` are those that the template was made from, and `query` is encoded already.
    pub fn render(&self, parts: &[Part], query: &str, scope: &dyn Lookup) -> Result<Url, EvalError> {
        let mut text = String::with_capacity(self.chunks[0].text.len() + USUAL_DATA_LENGTH);
        let mut data_offsets = Vec::new();
        for chunk in &self.chunks {
            text += &chunk.text;
            let Some(expression) = chunk.data.and_then(|index| parts[index].expression()) else { continue };
            let value = expression.evaluate(scope)?;
            let segments = match &value {
                Value::List(items) if !items.is_empty() && !text.contains(['?', '#']) => &items[..],
                _ => std::slice::from_ref(&value),
            };
            for (index, segment) in segments.iter().enumerate() {
                if matches!(segment, Value::Null | Value::List(_) | Value::Object(_)) {
                    return Err(unfit_for_url(expression, &value, segment));
                } else if text.len() > MAX_LENGTH {
                    break;
                } else if index > 0 {
                    text.push('/');
                }
                data_offsets.push((text.len(), expression));
                if expression.is_url_encoded() {
                    text += &segment.to_text();
                } else {
                    text.extend(percent_encode(&segment.to_text()).take(MAX_LENGTH + 1));
                }
            }
        }
        if text.len() + query.len() > MAX_LENGTH {
            return Err(EvalError::new(format!(
                "the URL is longer than {MAX_LENGTH} bytes; send the data in a body"
            )));
        }
        let path = &text[..text.bytes().position(|byte| matches!(byte, b'?' | b'#')).unwrap_or(text.len())];
        for (offset, expression) in data_offsets.into_iter().filter(|&(offset, _)| offset <= path.len()) {
            check_segment(path, offset, expression)?;
        }
        let mut url = self.with_origin(&text[self.origin_length..]);
        if !query.is_empty() {
            let whole = url.query().filter(|own| !own.is_empty()).map(|own| format!("{own}&{query}"));
            url.set_query(Some(whole.as_deref().unwrap_or(query)));
        }
        Ok(url)
    }

    /// The URL whose path, query and fragment are `rest`. Parsing the host again would take longer than all of that.
    fn with_origin(&self, rest: &str) -> Url {
        // A parser of whole URLs trims these too.
        let rest = rest.trim_end_matches(|last| last <= ' ');
        let (rest, fragment) = split_at_mark(rest, b'#');
        let (path, query) = split_at_mark(rest, b'?');
        let mut url = self.start.clone();
        url.set_fragment(None);
        url.set_query(None);
        url.set_path(path);
        url.set_query(query);
        url.set_fragment(fragment);
        url
    }
}

fn split_at_mark(text: &str, mark: u8) -> (&str, Option<&str>) {
    text.bytes().position(|byte| byte == mark).map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])))
}

/// The length of the scheme and the authority of a URL that [`origin`] has accepted.
fn origin_length(url: &str) -> usize {
    let after_scheme = url.split_once("://").map_or("", |(_, rest)| rest);
    let authority = after_scheme.trim_start_matches(['/', '\\', '\t', '\r', '\n']);
    url.len() - authority.len() + authority.find(AFTER_AUTHORITY).unwrap_or(authority.len())
}

/// The error for `part`, which is `value` or one of its items.
fn unfit_for_url(data: &Expression, value: &Value, part: &Value) -> EvalError {
    let name = &data.display_name;
    EvalError::new(match value {
        Value::List(items) if items.is_empty() => {
            format!("{name} is an empty list, which cannot stand in a URL")
        }
        Value::List(_) if std::ptr::eq(value, part) => {
            format!("{name} is a list, which can stand only in a URL's path; give it in `query`")
        }
        Value::List(_) => format!("an item of {name} is {}, which cannot stand in a URL", part.kind()),
        _ => format!("{name} is {}, which cannot stand in a URL", value.kind()),
    })
}

/// Refuses data at `offset` that leaves its path segment empty, `.` or `..`, which would name another resource.
fn check_segment(path: &str, offset: usize, data: &Expression) -> Result<(), EvalError> {
    if path.as_bytes().get(offset).is_some_and(|first| !b"./\\%2eE".contains(first)) {
        return Ok(());
    }
    let start = path[..offset].rfind(['/', '\\']).map_or(0, |slash| slash + 1);
    let segment = path[start..].split(['/', '\\']).next().unwrap_or_default();
    let found = match segment.to_lowercase().replace("%2e", ".").as_str() {
        "" => "empty".to_owned(),
        "." | ".." => format!("`{segment}`"),
        _ => return Ok(()),
    };
    let name = &data.display_name;
    Err(EvalError::new(format!("{name} makes a path segment that is {found}, which would change the path")))
}

#[cfg(test)]
mod tests {
    use percent_encoding::percent_decode_str;
    use proptest::prelude::*;
    use stepweave_expr::{Declarations, EvalLimits, Name, VisibleNames};

    use super::*;

    struct Item(Value);

    impl Lookup for Item {
        fn get(&self, _: &Name) -> Value {
            self.0.clone()
        }

        fn eval_limits(&self) -> EvalLimits {
            EvalLimits::default()
        }
    }

    /// `@` stands for the item.
    fn render(pattern: &str, item: &str) -> Option<Url> {
        let declarations = Declarations::default();
        let names = VisibleNames { item: true, ..VisibleNames::new(&declarations) };
        let data = || Part::Expression(Expression::compile("item", names, Span::default(), "test").unwrap());
        let parts: Vec<_> =
            pattern.split('@').flat_map(|text| [data(), Part::Text(text.into())]).skip(1).collect();
        let template = UrlTemplate::new(&parts, Span::default(), |_| String::new()).ok()?;
        template.render(&parts, "", &Item(item.into())).ok()
    }

    #[test]
    fn data_cannot_reach_the_origin() {
        for pattern in
            ["@", "@/a", "http://@/a", "http://shop.test@", "http://shop.test:@/a", "http:///@", "http:/@"]
        {
            assert!(render(pattern, "1").is_none(), "{pattern}");
        }
    }

    /// Parses a URL with this password. Nothing is sent.
    fn with_password(password: &str) -> Url {
        let declarations = Declarations::default();
        let variable =
            Expression::compile("env.PW", VisibleNames::new(&declarations), Span::default(), "test");
        let (before, after) = (Part::Text("http://bob:".into()), Part::Text("@127.0.0.1:81/a".into()));
        let parts = [before, Part::Expression(variable.unwrap()), after];
        UrlTemplate::new(&parts, Span::default(), |_| password.into()).unwrap().start
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

        #[test]
        fn any_password_stays_the_password(password in r"[/\\%2?#@:a1\[ é]{1,8}") {
            let url = with_password(&password);
            prop_assert_eq!((url.host_str(), url.port(), url.path()), (Some("127.0.0.1"), Some(81), "/a"));
            prop_assert_eq!(percent_decode_str(url.password().unwrap()).decode_utf8_lossy(), password);
        }

        #[test]
        fn a_url_is_what_parsing_its_whole_text_gives(
            origin in r" ?https?://[/\\]?(ann:p%40@)?(Shop\.test|127\.0\.0\.1|\[::1\])(:80|:81)?",
            rest in r"([/\\?#]([/\\?#@:.a é'\t\n]|%2e){0,8})?",
        ) {
            let text = origin + &rest;
            let parts = [Part::Text(text.as_str().into())];
            let template = UrlTemplate::new(&parts, Span::default(), |_| String::new()).unwrap();
            prop_assert_eq!(template.render(&parts, "", &Item(Value::Null)).unwrap(), Url::parse(&text).unwrap());
        }

        #[test]
        fn any_value_arrives_whole_in_its_own_place(item in prop_oneof![r"[./\\%2eE?#&=+@: \t\n;]{0,5}", ".{0,12}"]) {
            let Some(url) = render("https://shop.test/a/@/z?q=@&end=1", &item) else {
                prop_assert!(matches!(item.as_str(), "" | "." | ".."));
                return Ok(());
            };
            let segments: Vec<_> = url.path_segments().unwrap().map(|part| percent_decode_str(part).decode_utf8_lossy()).collect();
            prop_assert_eq!(segments, ["a", &item, "z"]);
            let query: Vec<_> = url.query_pairs().map(|(name, value)| format!("{name}:{value}")).collect();
            prop_assert_eq!(query, [format!("q:{item}"), "end:1".into()]);
            prop_assert_eq!((url.host_str(), url.fragment()), (Some("shop.test"), None));
        }
    }
}

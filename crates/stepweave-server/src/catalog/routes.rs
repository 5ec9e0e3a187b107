//! Finds the flow that a request's method and path stand for.
//!
//! Each method has a `matchit` router, in which a literal segment wins over a parameter, from left to right. `matchit`
//! compares raw text, gives braces a meaning, and lets a parameter match an empty segment. So routes and requests are
//! both rewritten before it sees them: see [`push_literal`].

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use percent_encoding::{
    AsciiSet, NON_ALPHANUMERIC, PercentEncode, percent_decode, percent_decode_str, percent_encode,
    utf8_percent_encode,
};
use stepweave_file::unstable::serving::ServedFile;

/// The server's own route, which gives a stored run's status.
pub const RUN_ROUTE: &str = "GET /runs/{id}";
/// `matchit` panics on a route with more parameters than this.
const MAX_PARAMETERS: usize = 25;
/// Every byte but the unreserved characters of a URL.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// Begins each segment that is not empty. A parameter's pattern begins with it too, so it matches no empty segment.
const NOT_EMPTY: char = '=';

#[derive(Clone, Copy)]
pub enum Target {
    /// The flow at this index in the catalog.
    Flow(usize),
    StoredRun,
}

pub struct Routes {
    by_method: BTreeMap<String, matchit::Router<Route>>,
}

struct Route {
    /// Link checkers send `HEAD`, and a proxy's rule for `GET` may not cover it, so it runs only a flow that reads.
    allows_head: bool,
    segments: Vec<Segment>,
    target: Target,
}

enum Segment {
    /// The text as the route has it, with its escapes.
    Literal(String),
    /// The parameter's name.
    Parameter(String),
}

/// The name and the decoded value of each of a path's parameters.
pub type Parameters<'a> = Vec<(&'a str, Cow<'a, [u8]>)>;

/// Why a request has no route.
pub enum NoRoute {
    NoSuchPath,
    /// The path has routes, but only for these methods, which are joined as for an `Allow` header.
    OtherMethod(String),
}

/// Why two flows cannot both be served, or one cannot be served at its route.
#[derive(Debug, thiserror::Error)]
pub enum RouteError {
    #[error("{} and {} are both named `{name}`; give one another `name`", first.display(), second.display())]
    SameName { first: PathBuf, second: PathBuf, name: String },
    #[error("{} and {} both have the route `{route}`", first.display(), second.display())]
    SameRoute { first: PathBuf, second: PathBuf, route: String },
    #[error("{} has the route `{route}`, which the server keeps for stored runs", file.display())]
    Reserved { file: PathBuf, route: String },
    #[error("{} has a route with more than {MAX_PARAMETERS} parameters; take some from the query", file.display())]
    TooManyParameters { file: PathBuf },
}

/// Escapes text so that it can be one segment of a path, or one word in a header.
pub fn percent_encoded(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, ESCAPED)
}

/// The route that runs a file, unless only its schedule does. A file has at most one, since a second would get round a
/// proxy that guards the first.
pub fn route_of(file: &ServedFile) -> Option<String> {
    let by_name = || format!("POST /flows/{}", percent_encoded(file.flow.name()));
    file.is_callable().then(|| file.route.clone().unwrap_or_else(by_name))
}

/// What starts a file's runs, for people to read: its route, its schedule, or both.
pub fn triggers_of(file: &ServedFile) -> String {
    let schedule = file.schedule.as_ref().map(|schedule| schedule.timing.to_string());
    Vec::from_iter(route_of(file).into_iter().chain(schedule)).join(", and ")
}

impl Routes {
    pub fn new(files: &[ServedFile]) -> Result<Self, RouteError> {
        let mut routes = Self { by_method: BTreeMap::new() };
        let (method, path) = RUN_ROUTE.split_once(' ').unwrap_or_default();
        let route = Route { allows_head: true, segments: parse_path(path), target: Target::StoredRun };
        // `matchit` refuses a conflicting route too, but does not say whose the other route is.
        let mut taken = HashMap::from([((method.to_owned(), route.pattern()), route.target)]);
        routes.insert(method, route);
        let mut names = HashMap::new();
        for (index, file) in files.iter().enumerate() {
            let name = file.flow.name();
            if let Some(first) = names.insert(name, &file.path) {
                return Err(RouteError::SameName {
                    first: first.clone(),
                    second: file.path.clone(),
                    name: name.into(),
                });
            }
            let Some(text) = route_of(file) else { continue };
            let (method, path) = text.split_once(' ').unwrap_or_default();
            let route = Route {
                allows_head: !file.can_write,
                segments: parse_path(path),
                target: Target::Flow(index),
            };
            if route.parameter_count() > MAX_PARAMETERS {
                return Err(RouteError::TooManyParameters { file: file.path.clone() });
            }
            match taken.insert((method.to_owned(), route.pattern()), route.target) {
                None => routes.insert(method, route),
                Some(Target::Flow(other)) => {
                    let first = files[other].path.clone();
                    return Err(RouteError::SameRoute { first, second: file.path.clone(), route: text });
                }
                Some(Target::StoredRun) => {
                    return Err(RouteError::Reserved { file: file.path.clone(), route: text });
                }
            }
        }
        Ok(routes)
    }

    fn insert(&mut self, method: &str, route: Route) {
        let router = self.by_method.entry(method.into()).or_default();
        router
            .insert(route.pattern(), route)
            .expect("patterns are well formed, and only equal ones conflict");
    }

    pub fn find<'a>(&'a self, method: &str, path: &'a str) -> Result<(Target, Parameters<'a>), NoRoute> {
        let normalized = normalize(path);
        let route = match method {
            "HEAD" => self.lookup("GET", &normalized).filter(|route| route.allows_head),
            _ => self.lookup(method, &normalized),
        };
        let route = route.ok_or_else(|| self.why_not_found(&normalized))?;
        let mut parameters = Vec::new();
        for (segment, given) in route.segments.iter().zip(path.split('/')) {
            match segment {
                Segment::Parameter(name) => parameters.push((&**name, percent_decode_str(given).into())),
                // A proxy that does not decode paths would not take `/%61dmin` for `/admin`, so neither may a route.
                Segment::Literal(own) if own != given && needless_escapes(own) != needless_escapes(given) => {
                    return Err(NoRoute::NoSuchPath);
                }
                Segment::Literal(_) => {}
            }
        }
        Ok((route.target, parameters))
    }

    fn lookup(&self, method: &str, normalized: &str) -> Option<&Route> {
        Some(self.by_method.get(method)?.at(normalized).ok()?.value)
    }

    fn why_not_found(&self, normalized: &str) -> NoRoute {
        let mut allowed = BTreeSet::new();
        for method in self.by_method.keys() {
            let Some(route) = self.lookup(method, normalized) else { continue };
            allowed.insert(method.as_str());
            if method == "GET" && route.allows_head {
                allowed.insert("HEAD");
            }
        }
        if allowed.is_empty() {
            NoRoute::NoSuchPath
        } else {
            NoRoute::OtherMethod(Vec::from_iter(allowed).join(", "))
        }
    }
}

impl Route {
    /// The route's path as `matchit` takes it. Parameters are named by position, so two routes that match the same
    /// requests have equal patterns.
    fn pattern(&self) -> String {
        let mut pattern = String::new();
        for (index, segment) in self.segments.iter().enumerate() {
            match segment {
                Segment::Literal(text) => push_literal(&mut pattern, text),
                Segment::Parameter(_) => pattern += &format!("/{NOT_EMPTY}{{{index}}}"),
            }
        }
        pattern
    }

    fn parameter_count(&self) -> usize {
        self.segments.iter().filter(|segment| matches!(segment, Segment::Parameter(_))).count()
    }
}

fn parse_path(path: &str) -> Vec<Segment> {
    let parse = |segment: &str| match segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
        Some(name) => Segment::Parameter(name.into()),
        None => Segment::Literal(segment.into()),
    };
    path.split('/').map(parse).collect()
}

/// A request's path in the form that patterns are matched against.
fn normalize(path: &str) -> String {
    let mut normalized = String::with_capacity(2 * path.len());
    for segment in path.split('/') {
        push_literal(&mut normalized, segment);
    }
    normalized
}

/// Appends a slash and a segment, which is decoded and then escaped in one fixed way. Segments that decode to the same
/// bytes become equal, and none holds a slash or a brace.
fn push_literal(path: &mut String, segment: &str) {
    path.push('/');
    if !segment.is_empty() {
        path.push(NOT_EMPTY);
        if segment.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return path.push_str(segment);
        }
        let decoded: Cow<'_, [u8]> = percent_decode_str(segment).into();
        path.extend(percent_encode(&decoded, ESCAPED));
    }
}

/// The characters that a segment escapes though it need not, each with its offset in the decoded segment.
fn needless_escapes(segment: &str) -> Vec<(usize, u8)> {
    let mut found = Vec::new();
    let mut rest = segment.as_bytes();
    let mut offset = 0;
    while let Some(at) = rest.iter().position(|&byte| byte == b'%') {
        let escape = &rest[at..rest.len().min(at + 3)];
        let decoded = percent_decode(escape).next().unwrap_or(b'%');
        if decoded.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:@".contains(&decoded) {
            found.push((offset + at, decoded));
        }
        rest = &rest[at + escape.len()..];
        offset += at + 1;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every path of one to three of these segments.
    fn paths(segments: &[&str]) -> Vec<String> {
        let mut all = Vec::new();
        let mut shorter = vec![String::new()];
        for _ in 0..3 {
            shorter = shorter
                .iter()
                .flat_map(|path| segments.iter().map(move |last| format!("{path}/{last}")))
                .collect();
            all.extend(shorter.clone());
        }
        all
    }

    /// The rule that `matchit` has to follow, written as a plain search.
    fn best_match(routes: &[&String], path: &str) -> Option<usize> {
        let matches = |route: &str| {
            let mut pairs = route.split('/').zip(path.split('/'));
            route.split('/').count() == path.split('/').count()
                && pairs.all(|(own, given)| if own == "{x}" { !given.is_empty() } else { own == given })
        };
        let parameter_positions = |route: &str| Vec::from_iter(route.split('/').map(|own| own == "{x}"));
        (0..routes.len())
            .filter(|&index| matches(routes[index]))
            .min_by_key(|&index| parameter_positions(routes[index]))
    }

    #[test]
    fn any_mix_of_routes_gives_the_match_with_the_leftmost_literals() {
        let all_routes = paths(&["", "a", "ab", "{x}"]);
        let requests = paths(&["", "a", "ab", "abc", "="]);
        for stride in 1..=13 {
            for skipped in 0..stride {
                let chosen = Vec::from_iter(all_routes.iter().rev().skip(skipped).step_by(stride));
                let mut routes = Routes { by_method: BTreeMap::new() };
                for (index, path) in chosen.iter().enumerate() {
                    routes.insert(
                        "GET",
                        Route { allows_head: true, segments: parse_path(path), target: Target::Flow(index) },
                    );
                }
                for path in &requests {
                    let found = match routes.find("GET", path) {
                        Ok((Target::Flow(index), _)) => Some(index),
                        _ => None,
                    };
                    assert_eq!(found, best_match(&chosen, path), "{path} among {chosen:?}");
                }
            }
        }
    }
}

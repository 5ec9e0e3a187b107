//! Groups the items of a fan-out and the rounds of a loop, whose paths differ only in a number, as in `lock/3/reserve`.

use std::borrow::Cow;

/// Replaces each item's or round's number with `*`, as in `lock/*/reserve`.
#[inline]
pub fn pattern(path: &str) -> Cow<'_, str> {
    if !path.contains('/') {
        return path.into();
    }
    // The server does this for each step of each run, so it allocates only once.
    let mut pattern = String::with_capacity(path.len() + 1);
    for name in step_names(path) {
        pattern.push_str(name.unwrap_or("*"));
        pattern.push('/');
    }
    pattern.pop();
    pattern.into()
}

/// Leaves out each item's or round's number, as in `lock/reserve`.
pub fn without_numbers(path: &str) -> String {
    Vec::from_iter(step_names(path).flatten()).join("/")
}

/// The path's segments, with `None` for a number. The first segment is a step's name, even if it is all digits.
fn step_names(path: &str) -> impl Iterator<Item = Option<&str>> {
    let segments = path.split('/').enumerate();
    segments.map(|(index, segment)| (index == 0 || segment.parse::<usize>().is_err()).then_some(segment))
}

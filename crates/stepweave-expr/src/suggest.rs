//! Help for a name that may be misspelt. A wrong guess sends its reader astray, so only a near one is offered.

/// A comparison costs the product of two lengths, so both the choices and their lengths are capped.
const MAX_CHOICES: usize = 500;
const MAX_LENGTH: usize = 64;

/// Up to this many choices are listed when none is near.
const MAX_LISTED: usize = 30;

/// The help for an unknown name: "did you mean" the closest of the `choices`, or else all of them if they are few.
pub fn suggest<'a>(unknown: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    let choices: Vec<_> = choices.into_iter().take(MAX_CHOICES).collect();
    let misspelt = choices.iter().filter(|choice| is_misspelling_of(unknown, choice));
    let closest = misspelt.min_by_key(|choice| strsim::osa_distance(&folded(unknown), &folded(choice)));
    let related: Vec<_> = choices.iter().copied().filter(|choice| are_related(unknown, choice)).collect();
    match closest {
        Some(&choice) => did_you_mean(&[choice]),
        None if matches!(related.len(), 1 | 2) => did_you_mean(&related),
        None if choices.is_empty() => "there are none".into(),
        None if choices.len() <= MAX_LISTED => format!("the choices are {}", quoted(choices)),
        None => "no name is like it".into(),
    }
}

pub(crate) fn did_you_mean(names: &[&str]) -> String {
    format!("did you mean `{}`?", names.join("` or `"))
}

/// Whether `unknown` is `choice` with a slip of the keyboard or two.
pub(crate) fn is_misspelling_of(unknown: &str, choice: &str) -> bool {
    let (unknown, choice) = (folded(unknown), folded(choice));
    let lengths = [&unknown, &choice].map(|name| name.chars().count());
    let swaps_letters = strsim::levenshtein(&unknown, &choice) == 2;
    let begins_alike = unknown.chars().next() == choice.chars().next();
    match (strsim::osa_distance(&unknown, &choice), lengths[0].max(lengths[1])) {
        (0, _) => true,
        // Short words that begin differently are different words, as `sin` and `min` are.
        (1, 2..=4) => begins_alike || swaps_letters,
        (1, 5..) => true,
        (2, 7..) => begins_alike,
        _ => false,
    }
}

/// Whether one name is the other with more words, as `timeout_ms` is, or with another ending, as `retries` is.
fn are_related(unknown: &str, choice: &str) -> bool {
    let (mut few, mut many) = (words(unknown), words(choice));
    if few.len() > many.len() {
        std::mem::swap(&mut few, &mut many);
    }
    match (&few[..], &many[..]) {
        ([left], [right]) => {
            let shared = left.chars().zip(right.chars()).take_while(|(left, right)| left == right).count();
            let shorter = left.chars().count().min(right.chars().count());
            matches!((shared, shorter - shared), (3.., 0) | (4.., 1) | (5.., 2))
        }
        ([], _) => false,
        _ => few.iter().all(|word| many.contains(word)),
    }
}

/// The name in lower case, without the marks that part its words.
fn folded(name: &str) -> String {
    words(name).concat()
}

/// The words of `user_id`, `user-id` or `userId`, in lower case.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for character in name.chars().take(MAX_LENGTH) {
        if previous.is_lowercase() && character.is_uppercase() {
            spaced.push(' ');
        }
        spaced.extend(character.to_lowercase());
        previous = character;
    }
    spaced.split([' ', '_', '-', '.']).filter(|word| !word.is_empty()).map(Into::into).collect()
}

/// Lists names for a message, each in backticks.
pub fn quoted<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

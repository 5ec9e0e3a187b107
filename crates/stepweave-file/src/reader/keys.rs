//! Describes a key of a flow file once, for both the unknown-key check and the JSON Schema.

#[derive(Clone, Copy)]
pub(crate) struct KeySpec {
    pub name: &'static str,
    pub shape: Shape,
    /// The text that an editor shows for the key.
    pub description: &'static str,
}

/// What a key's value may be, as far as the JSON Schema says.
#[derive(Clone, Copy)]
pub(crate) enum Shape {
    Any,
    Text,
    Flag,
    Count,
    Number,
    Duration,
    Expression,
    Word(&'static [&'static str]),
    /// A list, or one item on its own.
    Several(&'static Shape),
    /// A map whose keys the file's author chooses.
    Named(&'static Shape),
    Table(&'static [KeySpec]),
    Either(&'static [Shape]),
    /// The keys of a step, an undo and a reminder depend on the connectors, so no constant can list them.
    Step,
    Undo,
    Remind,
}

pub(crate) const NAMES: Shape = Shape::Several(&Shape::Text);
pub(crate) const CONDITION: Shape = Shape::Either(&[Shape::Expression, Shape::Flag]);

pub(crate) const fn key(name: &'static str, shape: Shape, description: &'static str) -> KeySpec {
    KeySpec { name, shape, description }
}

pub(crate) fn key_names(keys: &[KeySpec]) -> impl Iterator<Item = &'static str> {
    keys.iter().map(|key| key.name)
}

pub(crate) fn has_key(keys: &[KeySpec], name: &str) -> bool {
    keys.iter().any(|key| key.name == name)
}

/// The help for a key that other tools use, if ours for the same thing is among the `known` ones.
pub(super) fn help_for_foreign_key(foreign: &str, known: &[&str]) -> Option<String> {
    let ours = match foreign {
        "url" | "method" if known.contains(&"get") => {
            return Some(
                "the method is the key and the URL its value, as in `get: https://host/path`".into(),
            );
        }
        "timeout" | "remind" | "fallback" if known.contains(&"until") => {
            return Some(format!("`{foreign}` is the step's, so it goes beside `wait`, and not in it"));
        }
        "for" | "duration" if known.contains(&"until") => {
            return Some("write the time alone, as in `wait: 15m`".into());
        }
        "grpc" if known.contains(&"get") => {
            return Some("this build has no gRPC: build with the cargo feature `grpc`".into());
        }
        "sleep" | "delay" | "pause" => "wait",
        "depends_on" | "needs" => "after",
        "if" | "condition" => "when",
        "json" => "body",
        "params" => "query",
        "compensate" | "rollback" => "undo",
        _ => return None,
    };
    known.contains(&ours).then(|| format!("did you mean `{ours}`?"))
}

//! The example flows, which the demo writes to a temporary folder.

use tempfile::TempDir;

use crate::exit::CommandError;

/// A package holds only what is in its own folder, so these are copies of the repository's examples.
macro_rules! examples {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("flows/", $name)))),*]
    };
}

/// The name and the text of each file.
const FILES: &[(&str, &str)] = examples![
    "_services.yaml",
    "_sync-page.yaml",
    "approval.yaml",
    "approval-decision.yaml",
    "checkout.yaml",
    "checkout-callback.yaml",
    "data-sync.yaml",
    "nightly-sync.yaml",
    "order.yaml",
    "product-page.yaml",
    "user-home.yaml",
];

/// The folder is deleted when it is dropped.
pub fn write_to_new_folder() -> Result<TempDir, CommandError> {
    let unwritable =
        |error| CommandError::refused(format!("cannot write the flows to a temporary folder: {error}"));
    let folder = tempfile::Builder::new().prefix("stepweave-demo-").tempdir().map_err(unwritable)?;
    for (name, text) in FILES {
        std::fs::write(folder.path().join(name), text).map_err(unwritable)?;
    }
    Ok(folder)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flows_are_those_of_the_examples() {
        for (name, text) in super::FILES {
            let example = format!("{}/../../examples/{name}", env!("CARGO_MANIFEST_DIR"));
            assert_eq!(std::fs::read_to_string(example).unwrap(), *text, "copy {name} to src/demo/flows");
        }
    }
}

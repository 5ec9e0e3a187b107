//! Finds the files that a command's paths stand for.

use std::path::PathBuf;

use walkdir::WalkDir;

use crate::exit::Stop;

pub const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Each file as it is, and each folder's YAML and JSON files at any depth, but for hidden ones.
pub fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Stop> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let before = files.len();
        let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
        for entry in entries
            .filter_entry(|entry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.'))
        {
            let file = entry
                .map_err(|error| Stop::refusal(format!("cannot read {}: {error}", path.display())))?
                .into_path();
            let is_wanted = file
                .extension()
                .is_some_and(|own| EXTENSIONS.iter().any(|known| own.eq_ignore_ascii_case(known)));
            files.extend((is_wanted && file.is_file()).then_some(file));
        }
        if files.len() == before {
            return Err(Stop::refusal(format!("{} holds no .yaml, .yml or .json files", path.display())));
        }
    }
    Ok(files)
}

//! Finds a folder's flow files.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use stepweave_file::unstable::tooling::is_test_file;
use walkdir::WalkDir;

use super::CatalogError;

/// The extensions that a flow file can have.
pub const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// A folder, or something inside it, cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {reason}", path.display())]
pub struct ReadFolderError {
    path: PathBuf,
    reason: io::Error,
}

/// Lists a folder's YAML and JSON files at any depth, sorted by name. Hidden files and folders are left out.
///
/// # Errors
///
/// If the folder cannot be read.
pub fn flow_files_in(folder: &Path) -> Result<Vec<PathBuf>, ReadFolderError> {
    let is_hidden = |name: &OsStr| name.as_encoded_bytes().starts_with(b".");
    let is_flow_file = |path: &Path| {
        path.extension().is_some_and(|own| EXTENSIONS.iter().any(|known| own.eq_ignore_ascii_case(known)))
    };
    let is_stray_link =
        |path: &Path| !path.exists() && (!is_flow_file(path) || path.file_name().is_some_and(is_hidden));
    let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in entries.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.file_name())) {
        match entry {
            Ok(entry) if entry.file_type().is_file() && is_flow_file(entry.path()) => {
                files.push(entry.into_path())
            }
            Ok(_) => {}
            // A link to nothing, such as an editor's lock, gives an error before the filter sees it.
            Err(error) if error.depth() > 0 && error.path().is_some_and(is_stray_link) => {}
            Err(error) => {
                let path = error.path().unwrap_or(folder).to_owned();
                // The only error that is not one of I/O is a loop of links, which has a message of its own.
                let message = error.to_string();
                let reason = error.into_io_error().unwrap_or_else(|| io::Error::other(message));
                return Err(ReadFolderError { path, reason });
            }
        }
    }
    Ok(files)
}

/// A folder's flow files, without its tests.
pub struct FlowFiles {
    pub to_serve: Vec<PathBuf>,
    /// The files whose own name or whose folder's name begins with `_`, which are parts of other flows.
    pub parts: Vec<PathBuf>,
}

pub fn flow_files(folder: &Path) -> Result<FlowFiles, CatalogError> {
    if folder.is_file() {
        return Err(CatalogError::NotAFolder(folder.into()));
    }
    let is_part = |file: &Path| {
        file.strip_prefix(folder).unwrap_or(file).iter().any(|name| name.as_encoded_bytes().starts_with(b"_"))
    };
    let files = flow_files_in(folder)?.into_iter().filter(|file| !is_test_file(file));
    let (parts, to_serve): (Vec<_>, Vec<_>) = files.partition(|file| is_part(file));
    if to_serve.is_empty() {
        return Err(CatalogError::NoFlows(folder.into()));
    }
    Ok(FlowFiles { to_serve, parts })
}

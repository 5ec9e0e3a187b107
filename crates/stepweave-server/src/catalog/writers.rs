//! Finds a process that has a file open for writing. Half of a flow is often a valid flow, so such a file must not be
//! served.

use std::path::PathBuf;

/// A file, and the id of a process that has it open for writing.
pub struct OpenWriter {
    pub file: PathBuf,
    pub process: u32,
}

/// Looks through `/proc`, which blocks. That shows only the processes of this container and, except to root, of this user.
#[cfg(target_os = "linux")]
pub fn find_writer(files: &[PathBuf]) -> Option<OpenWriter> {
    use std::collections::HashSet;
    use std::fs;
    use std::os::unix::fs::MetadataExt;
    use std::path::Path;

    /// The link for a descriptor has this permission if the descriptor can write.
    const OWNER_WRITES: u32 = 0o200;

    let identity = |path: &Path| fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()));
    let names: HashSet<_> =
        files.iter().filter_map(|file| Some(file.canonicalize().ok()?.file_name()?.to_owned())).collect();
    let written_through = |link: &Path| {
        // The name is compared first, since asking about another process's file can hang on a dead network mount.
        let is_named = names.contains(fs::read_link(link).ok()?.file_name()?);
        let writes = is_named && fs::symlink_metadata(link).ok()?.mode() & OWNER_WRITES != 0;
        let written = if writes { identity(link)? } else { return None };
        files.iter().find(|file| identity(file) == Some(written))
    };
    fs::read_dir("/proc").ok()?.flatten().find_map(|entry| {
        let process = entry.file_name().to_str()?.parse().ok()?;
        let mut descriptors = fs::read_dir(entry.path().join("fd")).ok()?.flatten();
        let file = descriptors.find_map(|descriptor| written_through(&descriptor.path()))?;
        Some(OpenWriter { file: file.clone(), process })
    })
}

#[cfg(not(target_os = "linux"))]
pub fn find_writer(_files: &[PathBuf]) -> Option<OpenWriter> {
    None
}

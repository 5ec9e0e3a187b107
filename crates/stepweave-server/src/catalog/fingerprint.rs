//! Tells whether flow files have changed, from their metadata.
//!
//! The server polls, since change notifications miss swapped links, renames and network mounts.

use std::fs;
#[cfg(unix)]
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use stepweave_file::unstable::tooling::is_test_file;

use super::folder::flow_files_in;

/// For how long a file that was written in place must rest before it is loaded, in case its writer closes it between
/// parts. One that has become shorter is the likeliest to be unfinished.
const REST_IF_REWRITTEN: Duration = Duration::from_secs(1);
const REST_IF_SHORTENED: Duration = Duration::from_secs(3);

/// Each file's path and metadata, or `None` for a file that cannot be read.
#[derive(Clone, Default, PartialEq)]
pub struct Fingerprint(Vec<(PathBuf, Option<FileMetadata>)>);

#[derive(Clone, PartialEq)]
struct FileMetadata {
    size: u64,
    modified: Option<SystemTime>,
    /// A copy can keep a file's size and modification time, but not its inode and change time.
    #[cfg(unix)]
    inode: u64,
    /// Seconds and nanoseconds.
    #[cfg(unix)]
    changed: (i64, i64),
}

impl Fingerprint {
    /// Covers the folder's files, and the `sources` that flows were loaded from, which may lie outside it. This blocks.
    pub fn take(folder: &Path, sources: &[PathBuf]) -> Self {
        let mut files = flow_files_in(folder).unwrap_or_default();
        files.retain(|file| !is_test_file(file));
        files.extend_from_slice(sources);
        files.sort();
        files.dedup();
        Self(files.into_iter().map(|file| (file.clone(), FileMetadata::of(&file))).collect())
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.0.iter().map(|(file, _)| file.clone()).collect()
    }

    pub fn covers(&self, file: &Path) -> bool {
        self.get(file).is_some()
    }

    /// Whether the file has changed since this was taken. This blocks.
    pub fn is_outdated_for(&self, file: &Path) -> bool {
        self.get(file) != Some(&FileMetadata::of(file))
    }

    /// For how long the files must stay as they are here before they replace those that are `served`.
    pub fn rest_needed(&self, served: &Self) -> Duration {
        let rests = self.0.iter().filter_map(|(file, now)| {
            let now = now.as_ref()?;
            match served.get(file) {
                Some(Some(before)) if before == now => None,
                #[cfg(unix)]
                Some(Some(before)) if before.inode != now.inode => None,
                _ if now.was_renamed() => None,
                Some(Some(before)) if now.size < before.size => Some(REST_IF_SHORTENED),
                _ => Some(REST_IF_REWRITTEN),
            }
        });
        rests.max().unwrap_or_default()
    }

    fn get(&self, file: &Path) -> Option<&Option<FileMetadata>> {
        let index = self.0.binary_search_by(|(known, _)| known.as_path().cmp(file)).ok()?;
        Some(&self.0[index].1)
    }
}

impl FileMetadata {
    /// Whether something has been done to the file since it was last written, as a rename is. Timestamps are coarse, so
    /// this misses a rename that follows at once.
    #[cfg(unix)]
    fn was_renamed(&self) -> bool {
        let written = self.modified.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        written.is_some_and(|written| {
            (written.as_secs().cast_signed(), written.subsec_nanos().into()) < self.changed
        })
    }

    #[cfg(not(unix))]
    fn was_renamed(&self) -> bool {
        false
    }

    fn of(file: &Path) -> Option<Self> {
        let metadata = fs::metadata(file).ok()?;
        Some(Self {
            size: metadata.len(),
            modified: metadata.modified().ok(),
            #[cfg(unix)]
            inode: metadata.ino(),
            #[cfg(unix)]
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// One file, which was last written and last changed at these seconds.
    fn file(size: u64, written: u64, changed: i64) -> Fingerprint {
        let modified = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(written));
        Fingerprint(vec![(
            "a.yaml".into(),
            Some(FileMetadata { size, modified, inode: 1, changed: (changed, 0) }),
        )])
    }

    #[test]
    fn a_file_that_may_be_unfinished_must_rest_for_longer() {
        let served = file(100, 1, 1);
        let (same, renamed, longer, shorter) =
            (file(100, 1, 1), file(50, 2, 3), file(150, 2, 2), file(50, 2, 2));
        let rests = [same, renamed, longer, shorter].map(|now| now.rest_needed(&served).as_secs());
        assert_eq!(rests, [0, 0, 1, 3]);
        assert_eq!(served.rest_needed(&Fingerprint::default()).as_secs(), 1);
    }
}

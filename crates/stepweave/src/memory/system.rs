//! Finds how much memory the process may use, from what Linux says in `/proc` and `/sys`.

use std::path::{Path, PathBuf};

/// What a machine is taken to have if it does not say.
const ASSUMED: u64 = 4 << 30;

pub(super) fn usable_memory() -> usize {
    let least = least_limit(&|path| std::fs::read_to_string(path).ok());
    usize::try_from(least.unwrap_or(ASSUMED)).unwrap_or(usize::MAX)
}

type Read<'a> = &'a dyn Fn(&Path) -> Option<String>;

fn least_limit(read: Read<'_>) -> Option<u64> {
    let number_after = |path: &str, label: &str| {
        let text = read(Path::new(path))?;
        text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse::<u64>().ok()
    };
    let of_machine = number_after("/proc/meminfo", "MemTotal:").map(|kib| kib.saturating_mul(1024));
    // These limits also count the address space that an allocator keeps with no memory behind it.
    let of_process = ["Max address space", "Max data size"]
        .map(|label| number_after("/proc/self/limits", label).map(|bytes| bytes / 3 * 2));
    let of_cgroups = cgroup_files(read).into_iter().filter_map(|path| read(&path)?.trim().parse().ok());
    of_process.into_iter().chain([of_machine]).flatten().chain(of_cgroups).min()
}

/// The files that may hold a limit for the process's cgroup, or for one above it.
fn cgroup_files(read: Read<'_>) -> Vec<PathBuf> {
    let [groups, mounts] =
        ["/proc/self/cgroup", "/proc/self/mountinfo"].map(|path| read(Path::new(path)).unwrap_or_default());
    let has_memory = |list: &str| list.split(',').any(|name| name == "memory");
    let mut files = Vec::new();
    for group in groups.lines() {
        let (kind, names, path) = match Vec::from_iter(group.splitn(3, ':'))[..] {
            [_, "", path] => ("cgroup2", &["memory.max", "memory.high"][..], path),
            [_, controllers, path] if has_memory(controllers) => {
                ("cgroup", &["memory.limit_in_bytes"][..], path)
            }
            _ => continue,
        };
        for mount in mounts.lines() {
            let fields = Vec::from_iter(mount.split(' '));
            let [_, _, _, root, point, .., mounted, _, options] = fields[..] else { continue };
            if mounted != kind || (kind == "cgroup" && !has_memory(options)) {
                continue;
            }
            // A container's mount has the container's own cgroup as its root.
            let own = Path::new(path).strip_prefix(root).unwrap_or(Path::new(""));
            for folder in own.ancestors() {
                files.extend(names.iter().map(|name| Path::new(point).join(folder).join(name)));
            }
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    const MACHINE: (&str, &str) = ("/proc/meminfo", "MemTotal:        8000 kB\nMemFree: 1 kB\n");

    fn least(files: &[(&str, &str)]) -> Option<u64> {
        least_limit(&|path| Some(files.iter().find(|(name, _)| Path::new(name) == path)?.1.to_owned()))
    }

    #[test]
    fn two_thirds_of_a_soft_limit_of_the_process_count_if_that_is_below_the_machine() {
        let limits = "Max data size             unlimited   unlimited   bytes\n\
                      Max address space         6000        unlimited   bytes\n";
        assert_eq!(least(&[]), None);
        assert_eq!(least(&[MACHINE]), Some(8_192_000));
        assert_eq!(least(&[MACHINE, ("/proc/self/limits", limits)]), Some(4000));
    }

    #[test]
    fn the_limit_of_a_cgroup_above_counts() {
        let files = [
            MACHINE,
            ("/proc/self/cgroup", "0::/pods/a/b\n"),
            ("/proc/self/mountinfo", "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"),
            ("/sys/fs/cgroup/pods/a/b/memory.max", "max\n"),
            ("/sys/fs/cgroup/pods/a/memory.max", "3000\n"),
            ("/sys/fs/cgroup/pods/memory.max", "4000\n"),
        ];
        assert_eq!(least(&files), Some(3000));
    }

    #[test]
    fn a_container_of_version_1_finds_its_cgroup_at_the_root_of_its_mount() {
        let mounts = "37 36 0:33 /docker/x /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu\n\
                      40 36 0:36 /docker/x /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n";
        let files = [
            MACHINE,
            ("/proc/self/cgroup", "4:memory:/docker/x\n1:cpu:/docker/x\n0::/\n"),
            ("/proc/self/mountinfo", mounts),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "2000\n"),
        ];
        assert_eq!(least(&files), Some(2000));
    }
}

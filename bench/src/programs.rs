//! Other programs, each on the cores that it is given.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;

pub const BOTH_CORES: &str = "0,1";

/// It is killed when this is dropped.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        Self(child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}

/// `cores` is a list, such as `0` or `0,1`.
pub fn on(cores: &str, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", cores]).arg(program);
    command
}

pub fn peer(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("peers").join(file)
}

/// The text of one of the repository's flow files.
pub fn example(name: &str) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(name);
    std::fs::read_to_string(path).expect("this runs in the repository")
}

/// A file in the folder that this program was built into.
pub fn built(name: &str) -> PathBuf {
    std::env::current_exe().expect("a program has a path").with_file_name(name)
}

/// Gives the first `count` URLs that a program prints, and then whatever else it has said by its end.
pub fn urls_in(output: impl Read + Send + 'static, count: usize) -> (Vec<String>, JoinHandle<Vec<String>>) {
    let mut lines = BufReader::new(output).lines().map_while(Result::ok);
    let urls = Vec::from_iter(
        lines.by_ref().filter_map(|line| Some(line[line.find("http://")?..].to_owned())).take(count),
    );
    assert_eq!(urls.len(), count, "a server did not start");
    (urls, std::thread::spawn(move || lines.filter(|line| !line.is_empty()).collect()))
}

/// A line of `/proc/PROCESS/status`, in KiB.
pub fn memory(process: &str, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).expect("this is Linux");
    let line = status.lines().find(|line| line.starts_with(field));
    line.and_then(|line| line.split_whitespace().nth(1)?.parse().ok()).expect("the field is there")
}

/// The seconds of CPU that a process has had.
pub fn cpu_of(process: u32) -> f64 {
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).expect("this is Linux");
    let user_and_system = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().expect("it is a number")).sum::<f64>() / TICKS_A_SECOND
}

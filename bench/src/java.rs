//! The peers in Java. Each stays up between rounds, so that its code stays compiled.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command};

use crate::programs::{BOTH_CORES, Running, on, peer};

const WARM_UPS: usize = 3;
/// Its CPU clock may move in steps of 10 ms, so a round must be long.
const RUNS: u64 = 1_000_000;

pub struct Java {
    program: Running,
    answers: BufReader<ChildStdout>,
}

impl Java {
    pub fn start(java: &Path, cores: usize, file: &str) -> Self {
        Self::of(on(if cores == 1 { "0" } else { BOTH_CORES }, java).arg(peer(file)))
    }

    /// A peer in `peers/jdk25`, on two cores. A preview API is there only in the release that it was written for.
    pub fn start_preview(file: &str) -> Self {
        let is_25 = |java: &PathBuf| {
            let printed = Command::new(java).arg("--version").output().map(|output| output.stdout);
            let printed = String::from_utf8_lossy(&printed.unwrap_or_default()).into_owned();
            printed.split([' ', '.']).nth(1) == Some("25")
        };
        let java = jdks().into_iter().find(is_25).expect("JDK 25 is installed");
        Self::of(
            on(BOTH_CORES, java).args(["--enable-preview", "--source", "25"]).arg(peer("jdk25").join(file)),
        )
    }

    fn of(command: &mut Command) -> Self {
        let mut program = Running::start(command);
        Self { answers: BufReader::new(program.0.stdout.take().expect("it is piped")), program }
    }

    /// Of every JDK at hand, and every kind of pool, warmed up.
    pub fn fastest_at_the_fan(cores: usize) -> Self {
        let tried = jdks()
            .into_iter()
            .flat_map(|jdk| ["fork-join", "fixed"].map(|pool| (jdk.clone(), pool)))
            .map(|(jdk, pool)| {
                let mut java = Self::start(&jdk, cores, "Fan.java");
                java.ask(pool);
                let best = (0..WARM_UPS).map(|_| java.fan()).fold(f64::INFINITY, f64::min);
                (best, java, jdk, pool)
            });
        let (_, java, jdk, pool) =
            tried.min_by(|one, other| one.0.total_cmp(&other.0)).expect("a JDK is installed");
        eprintln!("(on {cores} core(s), Java is fastest with {} and a {pool} pool)", jdk.display());
        java
    }

    /// Microseconds of CPU for a run.
    pub fn fan(&mut self) -> f64 {
        self.ask(&RUNS.to_string())[0]
    }

    /// Sends a line, and gives the numbers on the line that comes back.
    pub fn ask(&mut self, question: &str) -> Vec<f64> {
        let mut line = String::new();
        writeln!(self.program.0.stdin.as_mut().expect("it is piped"), "{question}").expect("Java is running");
        assert!(self.answers.read_line(&mut line).is_ok_and(|bytes| bytes > 0), "Java gave no answer");
        line.split_whitespace().map(|number| number.parse().expect("it answers in numbers")).collect()
    }
}

/// Those that are installed where Linux keeps them, and the one on the path.
pub fn jdks() -> BTreeSet<PathBuf> {
    let installed =
        std::fs::read_dir("/usr/lib/jvm").into_iter().flatten().flatten().map(|jdk| jdk.path().join("bin"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let compilers = installed
        .chain(std::env::split_paths(&path))
        .filter_map(|folder| folder.join("javac").canonicalize().ok());
    compilers.map(|javac| javac.with_file_name("java")).collect()
}

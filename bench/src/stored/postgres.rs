//! A PostgreSQL server of the benchmark's own, with the default settings, which sync every commit.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use super::folder_on_disk;
use crate::programs::{Running, on};

/// PostgreSQL refuses to run as root, so root runs it as this user and group.
const NOBODY: u32 = 65534;

/// It listens only on a socket in its private folder, and stops when this is dropped.
pub struct Postgres {
    _server: Running,
    installation: Installation,
}

struct Installation {
    cores: String,
    folder: TempDir,
    is_root: bool,
}

impl Installation {
    fn new(cores: &str) -> Self {
        let folder = folder_on_disk();
        let is_root = fs::metadata(&folder).expect("the folder is there").uid() == 0;
        if is_root {
            chown(&folder, Some(NOBODY), Some(NOBODY)).expect("root can give a folder away");
        }
        Self { cores: cores.into(), folder, is_root }
    }

    /// One of PostgreSQL's programs, which is told where the data and the socket are.
    fn command(&self, program: &str) -> Command {
        let setting = |name| std::env::var(name).expect("`bench/run` says where PostgreSQL is");
        let mut command = on(&self.cores, "setpriv");
        if self.is_root {
            command.args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}"), "--clear-groups".into()]);
        }
        command.arg(program).current_dir(&self.folder);
        command
            .env_clear()
            .env("PATH", setting("POSTGRES_PATH"))
            .env("LD_LIBRARY_PATH", setting("POSTGRES_LIBRARIES"));
        command.env("PGDATA", "data").env("PGHOST", self.folder.path()).env("PGUSER", "bench");
        command
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Result<String, String> {
        let output = self.command(program).args(arguments).output().map_err(|error| error.to_string())?;
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }
}

impl Postgres {
    pub fn start(cores: &str) -> Self {
        let installation = Installation::new(cores);
        let arguments = ["--username=bench", "--auth=trust", "--encoding=UTF8", "--no-locale"];
        installation.run("initdb", &arguments).expect("a database can be made");
        let mut server = installation.command("postgres");
        server.args(["-h", "", "-k"]).arg(installation.folder.path()).stderr(Stdio::null());
        let postgres = Self { _server: Running::start(&mut server), installation };
        let is_up = (0..200).any(|_| {
            std::thread::sleep(Duration::from_millis(50));
            postgres.installation.run("pg_isready", &[]).is_ok()
        });
        assert!(is_up, "PostgreSQL did not start");
        assert_eq!(
            ["fsync", "synchronous_commit"].map(|name| postgres.select(&format!("SHOW {name}"))),
            ["on"; 2]
        );
        postgres
    }

    pub fn url(&self) -> String {
        let socket_folder = self.installation.folder.path().to_string_lossy().replace('/', "%2F");
        format!("postgresql://bench@{socket_folder}/postgres")
    }

    /// The one value that a statement gives.
    pub fn select(&self, sql: &str) -> String {
        let arguments = ["--no-psqlrc", "--tuples-only", "--no-align", "--command", sql, "postgres"];
        self.installation.run("psql", &arguments).expect("the statement works")
    }
}

impl Drop for Postgres {
    /// A server that was killed would leave its shared memory behind.
    fn drop(&mut self) {
        drop(self.installation.run("pg_ctl", &["stop", "--mode=immediate"]));
    }
}

//! A server under test, ours or a peer.

use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::JoinHandle;

use crate::measure::runtime;
use crate::programs::{Running, built, on, urls_in};

pub struct Server {
    running: Running,
    /// Ours has the flows' address, and then the admin address.
    pub urls: Vec<String>,
    /// Gives what the server has logged, once it has ended.
    log: JoinHandle<Vec<String>>,
}

impl Server {
    /// The command that serves the flow files in `folder`. It prints two addresses.
    pub fn stepweave(cores: &str, folder: &Path) -> Command {
        let mut serve = on(cores, built("stepweave"));
        serve.current_dir(folder).args(["serve", ".", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]);
        serve
    }

    /// Starts a server that prints this many `addresses` to stderr once it listens.
    pub fn start(command: &mut Command, addresses: usize) -> Self {
        let mut running = Running::start(command.stderr(Stdio::piped()));
        let (urls, log) = urls_in(running.0.stderr.take().expect("it is piped"), addresses);
        Self { running, urls, log }
    }

    pub fn id(&self) -> u32 {
        self.running.0.id()
    }

    /// Panics if the server has logged anything, such as a call that fell back behind a status of 200.
    pub fn stop(self) {
        drop(self.running);
        assert_eq!(self.log.join().expect("its output was read"), [""; 0]);
    }
}

pub fn fetch(url: &str) -> String {
    let client = reqwest::Client::builder().no_proxy().build().expect("a client can be made");
    runtime(1).block_on(async { client.get(url).send().await?.text().await }).expect("the server answers")
}

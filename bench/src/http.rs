//! `stepweave serve` on user-home, beside the same by hand in Rust and in Node. Each server has one core to itself,
//! and nginx and wrk share the other.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::{Value, json};

use crate::measure::{Effort, Figure, runtime};
use crate::programs::{Running, built, cpu_of, example, memory, on, peer, urls_in};

const SERVER_CORE: &str = "1";
const LOAD_CORE: &str = "0";
const REPLY_BYTES: usize = 900;
const PAGE: &str = "/users/1001/home";

/// Has the fields that the page uses, among others of the usual kinds.
fn reply() -> Value {
    let order = |number: u32| json!({"id": 7000 + number, "sku": format!("teapot-{number}"), "price": 12.5, "paid": true});
    let mut reply = json!({
        "id": 1001, "name": "Ann Example", "email": "ann@example.com", "amount": 1250, "count": 3, "active": true,
        "address": {"street": "1 High Street", "city": "Springfield", "postcode": "12345", "country": "GB"},
        "tags": ["tea", "coffee", "returning", "newsletter"], "orders": Vec::from_iter((0..9).map(order)), "note": "",
    });
    reply["note"] = "n".repeat(REPLY_BYTES - reply.to_string().len()).into();
    reply
}

fn nginx(folder: &Path) -> (Running, String) {
    let address =
        TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).expect("a loopback port is free");
    let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path .;"))
        .concat();
    let settings = format!(
        "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 4096; }}
         http {{ {scratch} access_log off; keepalive_requests 1000000000; default_type application/json;
                 server {{ listen {address} backlog=4096; location / {{ return 200 '{}'; }} }} }}",
        reply()
    );
    std::fs::write(folder.join("nginx.conf"), settings).expect("the folder can be written");
    let nginx =
        Running::start(on(LOAD_CORE, "nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder));
    let is_up = (0..100)
        .any(|_| (std::thread::sleep(Duration::from_millis(50)), TcpStream::connect(address).is_ok()).1);
    assert!(is_up, "nginx did not start");
    (nginx, format!("http://{address}"))
}

struct Server {
    running: Running,
    urls: Vec<String>,
    said: JoinHandle<Vec<String>>,
}

impl Server {
    fn start(command: &mut Command, shop: &str, addresses: usize) -> Self {
        let mut running = Running::start(command.env("SHOP_URL", shop).stderr(Stdio::piped()));
        let (urls, said) = urls_in(running.0.stderr.take().expect("it is piped"), addresses);
        let page: Value =
            serde_json::from_str(&fetch(&format!("{}{PAGE}", urls[0]))).expect("the page is JSON");
        assert_eq!(page, json!({"profile": reply(), "balance": 1250, "coupons": 3}), "{command:?}");
        Self { running, urls, said }
    }

    /// Each logs a call that falls back, which would have made a page wrong with a right status.
    fn stop(self) {
        drop(self.running);
        assert_eq!(self.said.join().expect("its output was read"), [""; 0]);
    }

    /// Requests a second, the 99th percentile in milliseconds, and how much of its core it used.
    fn load(&self, time: Duration) -> (f64, f64, f64) {
        let cpu_before = cpu_of(self.running.0.id());
        let mut wrk = on(LOAD_CORE, "wrk");
        wrk.args([
            "--threads",
            "1",
            "--connections",
            "64",
            "--latency",
            "--duration",
            &time.as_secs().to_string(),
        ]);
        let said =
            String::from_utf8(wrk.arg(format!("{}{PAGE}", self.urls[0])).output().expect("wrk runs").stdout)
                .expect("it prints text");
        assert!(!said.contains("Non-2xx") && !said.contains("Socket errors"), "{said}");
        let after = |label| {
            said.lines().find_map(|line| line.trim().strip_prefix(label)).expect("wrk is installed").trim()
        };
        let (number, unit) =
            after("99%").split_at(after("99%").find(char::is_alphabetic).expect("a time has a unit"));
        let in_millis = match unit {
            "us" => 1e-3,
            "ms" => 1.0,
            _ => 1e3,
        };
        let [rate, p99] =
            [after("Requests/sec:"), number].map(|text| text.parse::<f64>().expect("it is a number"));
        (rate, p99 * in_millis, (cpu_of(self.running.0.id()) - cpu_before) / time.as_secs_f64())
    }
}

fn fetch(url: &str) -> String {
    let client = reqwest::Client::builder().no_proxy().build().expect("a client can be made");
    runtime(1).block_on(async { client.get(url).send().await?.text().await }).expect("the server answers")
}

pub fn compare(Effort { long_rounds, time, .. }: Effort) -> Vec<Figure> {
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    let (_nginx, shop) = nginx(folder.path());
    std::fs::write(folder.path().join("user-home.yaml"), example("user-home.yaml"))
        .expect("the folder can be written");
    let mut serve = on(SERVER_CORE, built("stepweave"));
    serve.current_dir(&folder).args(["serve", ".", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]);
    let servers = [
        Server::start(&mut serve, &shop, 2),
        Server::start(&mut on(SERVER_CORE, built("plain")), &shop, 1),
        Server::start(on(SERVER_CORE, "node").arg(peer("home.mjs")), &shop, 1),
        Server::start(&mut on(SERVER_CORE, built("tuned")), &shop, 1),
    ];
    let mut rounds =
        Vec::from_iter((0..=long_rounds).map(|_| servers.each_ref().map(|server| server.load(time))));
    rounds.remove(0);
    assert!(
        fetch(&format!("{}/metrics", servers[0].urls[1])).contains("stepweave_runs_total"),
        "metrics are off"
    );
    let peak = memory(&servers[0].running.0.id().to_string(), "VmHWM") / 1024.0;
    servers.into_iter().for_each(Server::stop);
    let against = |key, side: usize| {
        Figure::ratio(key, "a second", rounds.iter().map(|round| (round[0].0, round[side].0)))
    };
    vec![
        against("http_rps_vs_handwritten", 1),
        against("http_rps_vs_handwritten_tuned", 3),
        against("http_rps_vs_node", 2),
        Figure::of("http_p99_ms", rounds.iter().map(|round| round[0].1)),
        Figure::of("http_peak_mib", [peak]),
        Figure::of(
            "http_least_share_of_core",
            rounds.iter().map(|round| round.iter().map(|side| side.2).fold(f64::INFINITY, f64::min)),
        ),
    ]
}

//! `stepweave serve` on user-home, beside the same by hand in Rust, in Node and in nginx with Lua. Each server has one
//! core to itself, and the backend and wrk share the other.

use std::io::{Write, read_to_string};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::measure::{Effort, Figure};
use crate::nginx::{Backend, reply, start_lua_rival};
use crate::programs::{built, cpu_of, example, memory, on, peer};
use crate::server::{Server, fetch};
use crate::wrk::{CONNECTIONS, Load, load};

const SERVER_CORE: &str = "1";
const LOAD_CORE: &str = "0";
const PAGE: &str = "/users/1001/home";

/// One server's page, and the process that serves it.
struct Side {
    origin: String,
    process: u32,
}

struct Round {
    load: Load,
    share_of_core: f64,
}

impl Side {
    fn checked(origin: &str, process: u32) -> Self {
        let url = format!("{origin}{PAGE}");
        let page: Value = serde_json::from_str(&fetch(&url)).expect("the page is JSON");
        assert_eq!(page, json!({"profile": reply("/users/1001"), "balance": 1251, "coupons": 5}), "{url}");
        Self { origin: origin.into(), process }
    }

    fn round(&self, time: Duration) -> Round {
        self.fill_pool();
        let cpu_before = cpu_of(self.process);
        let load = load(LOAD_CORE, &format!("{}{PAGE}", self.origin), None, time);
        Round { load, share_of_core: (cpu_of(self.process) - cpu_before) / time.as_secs_f64() }
    }

    /// Sends ever larger bursts. wrk ends a round by dropping its requests, which closes the server's connections to its
    /// backend, and a round is too short to include opening them all.
    fn fill_pool(&self) {
        let host = self.origin.trim_start_matches("http://");
        let request = request_to(host);
        for size in (4..=CONNECTIONS).step_by(4).chain([CONNECTIONS; 4]) {
            let mut burst =
                Vec::from_iter((0..size).map(|_| TcpStream::connect(host).expect("the server listens")));
            burst
                .iter_mut()
                .for_each(|stream| stream.write_all(request.as_bytes()).expect("the server reads"));
            for stream in burst {
                assert!(read_to_string(stream).is_ok_and(|answer| answer.starts_with("HTTP/1.1 200")));
            }
        }
    }
}

pub fn compare(Effort { long_rounds, time, .. }: Effort) -> Vec<Figure> {
    let backend = Backend::start(LOAD_CORE);
    let folders = [(); 4].map(|()| tempfile::tempdir().expect("there is a temporary folder"));
    let start_ours = |folder: usize, shop: &str| {
        let folder = folders[folder].path();
        std::fs::write(folder.join("user-home.yaml"), example("user-home.yaml")).expect("it can be written");
        let mut serve = Server::stepweave(SERVER_CORE, folder);
        Server::start(serve.env("SHOP_URL", shop).env("SSL_CERT_FILE", backend.certificate()), 2)
    };
    let start_peer = |command: &mut Command| Server::start(command.env("SHOP_URL", &backend.url), 1);
    let servers = [
        start_ours(0, &backend.url),
        start_ours(1, &backend.tls_url),
        start_ours(2, &backend.http2_url),
        start_peer(&mut on(SERVER_CORE, built("bare"))),
        start_peer(&mut on(SERVER_CORE, built("tuned"))),
        start_peer(&mut on(SERVER_CORE, built("plain"))),
        start_peer(on(SERVER_CORE, "node").arg(peer("home.mjs"))),
    ];
    let (lua_rival, lua_url) = start_lua_rival(SERVER_CORE, folders[3].path(), &backend);
    let [ours, tls, http2, bare, tuned, plain, node] =
        servers.each_ref().map(|server| Side::checked(&server.urls[0], server.id()));
    let sides = [http2, tls, ours, Side::checked(&lua_url, lua_rival.0.id()), bare, tuned, plain, node];

    let mut rounds = sides.each_ref().map(|_| Vec::new());
    for number in 0..=long_rounds {
        // The order alternates, so that a machine which is slowing down favours no side. Round 0 only warms up.
        let mut turns = Vec::from_iter(sides.iter().zip(&mut rounds));
        if number % 2 == 1 {
            turns.reverse();
        }
        for (side, rounds) in turns {
            rounds.extend(Some(side.round(time)).filter(|_| number > 0));
        }
    }

    servers[..3].iter().for_each(assert_is_observed);
    let peak = memory(&servers[0].id().to_string(), "VmHWM") / 1024.0;
    servers.into_iter().for_each(Server::stop);
    let lua_log = std::fs::read_to_string(folders[3].path().join("error.log")).expect("nginx keeps a log");
    assert_eq!(lua_log, "");

    let [http2, tls, ours, lua, bare, tuned, plain, node] = &rounds;
    let least_share =
        |round: usize| rounds.iter().map(|side| side[round].share_of_core).fold(f64::INFINITY, f64::min);
    vec![
        rates("http_rps_vs_nginx_lua", ours, lua),
        rates("http_rps_vs_bare_hyper", ours, bare),
        rates("http_rps_vs_handwritten_tuned", ours, tuned),
        rates("http_rps_vs_handwritten", ours, plain),
        rates("http_rps_vs_node", ours, node),
        rates("https_rps_vs_http", tls, ours),
        rates("https_http2_rps_vs_http", http2, ours),
        Figure::of("http_p99_ms", ours.iter().map(|round| round.load.p99)),
        Figure::of("http_peak_mib", [peak]),
        Figure::of("http_least_share_of_core", (0..long_rounds).map(least_share)),
    ]
}

fn request_to(host: &str) -> String {
    format!("GET {PAGE} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\n\r\n")
}

/// Ours must be measured with all that it does by default.
fn assert_is_observed(Server { urls, .. }: &Server) {
    let host = urls[0].trim_start_matches("http://");
    let mut stream = TcpStream::connect(host).expect("the server listens");
    stream.write_all(request_to(host).as_bytes()).expect("the server reads");
    assert!(
        read_to_string(stream).is_ok_and(|answer| answer.contains("server-timing:")),
        "`Server-Timing` is off"
    );
    assert!(fetch(&format!("{}/metrics", urls[1])).contains("stepweave_runs_total"), "metrics are off");
    assert!(fetch(&format!("{}/api/runs", urls[1])).contains("user-home"), "the dashboard has no runs");
}

fn rates(key: &str, side: &[Round], other: &[Round]) -> Figure {
    Figure::ratio(
        key,
        "a second",
        side.iter().zip(other).map(|(side, other)| (side.load.rate, other.load.rate)),
    )
}

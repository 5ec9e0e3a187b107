use serde_json::json;

use crate::run::DOUBLE;
use crate::support::*;

const NOISY: &str =
    "{input: {text: string}, steps: {a: {value: 1}, b: {fail: '${input.text}', optional: true}}}";

#[tokio::test]
async fn json_logs_are_flat_objects_whose_numbers_are_numbers() {
    let workdir = Workdir::with(&[("flow.yaml", NOISY)]).env("RUST_LOG", "info");
    let arguments = [
        "--log-format",
        "json",
        "run",
        "flow.yaml",
        "--input",
        r#"{"text": "no"}"#,
        "-H",
        "x-request-id: r7",
    ];
    let lines = json_lines(&workdir.run(&arguments).await.err);
    let told = Vec::from_iter(lines.iter().map(|line| json!([line["level"], line["message"], line["step"]])));
    let expected = json!([
        ["INFO", "a step ended", "a"],
        ["WARN", "a step degraded", "b"],
        ["INFO", "a run ended", null]
    ]);
    assert_eq!(json!(told), expected);
    for line in &lines {
        assert!(
            line.as_object().unwrap().values().all(|value| value.is_string() || value.is_number()),
            "{line}"
        );
        assert!(line["elapsed_ms"].is_number() && line["request_id"] == "r7", "{line}");
        assert_eq!(line["trace_id"].as_str().unwrap(), lines[0]["trace_id"]);
    }
    assert_eq!(lines[1]["attempts"], 1);
}

#[tokio::test]
async fn with_json_the_commands_own_messages_are_json_too() {
    let workdir = Workdir::with(&[("double.yaml", DOUBLE), ("broken.yaml", "steps: {a: {gett: 1}}")])
        .env("STEPWEAVE_LOG_FORMAT", "json")
        .env("CLICOLOR_FORCE", "1");
    let [failed] =
        &json_lines(&workdir.run(&["run", "double.yaml", "--input", r#"{"n": -1}"#]).await.err)[..]
    else {
        panic!("a failed run is told once")
    };
    assert_eq!([&failed["level"], &failed["message"]], ["ERROR", "step `negative` failed: -1 is negative"]);
    assert!(failed["run_id"].is_string());

    let batch = json_lines(
        &workdir.pipe(b"{\"n\": 1}\nnonsense\n", &["run", "double.yaml", "--inputs", "-"]).await.err,
    );
    assert_eq!(Vec::from_iter(batch.iter().map(|line| &line["level"])), ["ERROR", "INFO"]);

    let broken = json_lines(&workdir.run(&["run", "broken.yaml"]).await.err);
    let message = broken[0]["message"].as_str().unwrap();
    assert!(message.contains("broken.yaml:1") && !message.contains('\x1b'), "{message}");
}

#[tokio::test]
async fn others_text_cannot_forge_a_line_or_steer_a_terminal() {
    let input = json!({"text": "a\nERROR forged\r\u{1b}[2J\u{9b}2J\u{7f}\u{2028}\u{202e}\" outcome=fine"})
        .to_string();
    let fatal = NOISY.replace(", optional: true", "");
    let workdir = Workdir::with(&[("degrades.yaml", NOISY), ("fails.yaml", &fatal)]);
    for (file, format) in
        ["degrades.yaml", "fails.yaml"].into_iter().flat_map(|file| [(file, "text"), (file, "json")])
    {
        let ended = workdir.run(&["run", file, "--input", &input, "--log-format", format]).await;
        let line = ended.err.strip_suffix('\n').unwrap();
        assert!(line.contains("forged") && line.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{line:?}");
    }
}

#[tokio::test]
async fn rust_log_chooses_what_is_logged_and_a_malformed_one_is_pointed_out() {
    for (filter, lines, is_malformed) in [
        ("", 1, false),
        ("off", 0, false),
        ("warn, stepweave::run=info", 2, false),
        ("stepweave", 4, false),
        ("another_program=debug", 1, false),
        ("inof", 2, true),
        ("stepweave=loud", 2, true),
        ("stepweave[run]=info", 2, true),
    ] {
        let workdir = Workdir::with(&[("flow.yaml", NOISY)]).env("RUST_LOG", filter);
        let ended = workdir.run(&["run", "flow.yaml", "--input", r#"{"text": "no"}"#]).await;
        let found = (ended.code, ended.err.lines().count(), ended.err.contains("RUST_LOG is ignored"));
        assert_eq!(found, (0, lines, is_malformed), "{filter}: {ended:?}");
    }
}

#[cfg(unix)]
mod unread {
    use tokio::io::{AsyncBufReadExt, BufReader, Lines};
    use tokio::process::{Child, ChildStderr};

    use crate::daemon::{ANY_PORTS, ask, client, soon};
    use crate::support::{Workdir, send};

    /// Each request logs 200 lines of over a kilobyte.
    const FLOW: &str = "
route: GET /noisy
steps: {a: {for_each: '${range(200)}', fail: '${range(300).map(n, \"no \").join(\"\")}', optional: true}}
output: 1";

    struct Server {
        child: Child,
        log: Lines<BufReader<ChildStderr>>,
        url: String,
        admin_url: String,
    }

    impl Server {
        async fn start(workdir: &Workdir) -> Self {
            let mut child = workdir.command(&[&["serve", "."], &ANY_PORTS[..]].concat()).spawn().unwrap();
            let log = BufReader::new(child.stderr.take().unwrap()).lines();
            let mut server = Self { child, log, url: String::new(), admin_url: String::new() };
            server.url = server.read_until("Serving ").await.1;
            server.admin_url = server.read_until("The dashboard is at ").await.1;
            server
        }

        /// Gives how many lines came before the one with these words, and that line's last word.
        async fn read_until(&mut self, words: &str) -> (u64, String) {
            for before in 0.. {
                let line = soon(self.log.next_line()).await.unwrap().expect(words);
                if line.contains(words) {
                    return (before, line.rsplit([' ', '=']).next().unwrap().into());
                }
            }
            unreachable!()
        }

        async fn log_200_lines(&self) {
            assert_eq!(ask(client().get(format!("{}/noisy", self.url))).await.0, 200);
        }

        async fn dropped(&self) -> u64 {
            let metrics = client().get(format!("{}/metrics", self.admin_url)).send().await.unwrap();
            let metrics = metrics.text().await.unwrap();
            let counted =
                metrics.lines().find_map(|line| line.strip_prefix("stepweave_log_lines_dropped_total "));
            counted.unwrap().parse().unwrap()
        }
    }

    #[tokio::test]
    async fn a_server_whose_log_is_not_read_goes_on_and_says_how_many_lines_it_dropped() {
        let workdir = Workdir::with(&[("noisy.yaml", FLOW)]);
        let mut server = Server::start(&workdir).await;
        let mut logged = 0;
        while server.dropped().await == 0 {
            server.log_200_lines().await;
            logged += 200;
            assert!(logged < 10_000, "the queue has no bound");
        }
        let dropped = server.dropped().await;
        assert_eq!(
            server.read_until("log lines were dropped").await,
            (logged - dropped, dropped.to_string())
        );

        // More than a pipe holds is left unread.
        server.log_200_lines().await;
        send("-TERM", &server.child);
        assert!(soon(server.child.wait()).await.unwrap().success());
    }

    #[tokio::test]
    async fn what_is_queued_at_exit_is_written() {
        let workdir = Workdir::with(&[("noisy.yaml", FLOW)]);
        let mut server = Server::start(&workdir).await;
        server.log_200_lines().await;
        send("-TERM", &server.child);
        assert_eq!(server.read_until("Shutting down").await.0, 200);
    }
}

//! `stepweave runs` and `stepweave schedules`, as an operator uses them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::post;
use serde_json::{Value, json};

use crate::daemon::*;
use crate::support::*;

const PAYMENT: &str = "
key: ${input.number}
input: {number: string}
sequential: true
steps:
  lock: {post: '${env.URL}/lock', undo: {post: '${env.URL}/unlock'}}
  pay: {post: '${env.URL}/pay', commit: true}
  ship: {post: '${env.URL}/ship'}
output: ${steps.pay}
";
const APPROVAL: &str = "
key: ${input.number}
input: {number: string}
steps: {decision: {wait: {signal: 'go-${input.number}'}, timeout: 3d}}
output: 1
";

/// A backend's route, which answers with the status that the test has set.
#[derive(Default)]
struct Route {
    failure: AtomicU16,
    calls: AtomicUsize,
    /// No call is answered while the test holds this.
    gate: tokio::sync::Mutex<()>,
    called: tokio::sync::Notify,
}

struct Shop {
    workdir: Workdir,
    url: String,
    pay: Arc<Route>,
    ship: Arc<Route>,
    _server: Daemon,
}

impl Shop {
    async fn open() -> Self {
        let (pay, ship) = (Arc::<Route>::default(), Arc::<Route>::default());
        let handler = |route: Arc<Route>| {
            post(async move || {
                route.calls.fetch_add(1, Ordering::SeqCst);
                route.called.notify_one();
                drop(route.gate.lock().await);
                StatusCode::from_u16(route.failure.load(Ordering::SeqCst)).unwrap_or(StatusCode::OK)
            })
        };
        let backend = Router::new()
            .route("/pay", handler(pay.clone()))
            .route("/ship", handler(ship.clone()))
            .fallback(async || ());
        let files = [
            ("payment.yaml", PAYMENT),
            ("approval.yaml", APPROVAL),
            ("nightly.yaml", "{schedule: {cron: '0 0 29 2 *'}, output: 1}"),
        ];
        let workdir = Workdir::with(&files).env("URL", &serve(backend).await);
        let server = Daemon::serve(&workdir, &[]);
        let workdir = workdir.env("STEPWEAVE_ADMIN", &server.admin_url().await);
        Self { workdir, url: server.url().await, pay, ship, _server: server }
    }

    async fn start(&self, flow: &str, number: &str) -> String {
        let request = client().post(format!("{}/flows/{flow}", self.url)).header("x-request-id", "request-1");
        let response = request.body(json!({"number": number}).to_string()).send().await.unwrap();
        response.headers()["stepweave-run-id"].to_str().unwrap().into()
    }

    /// Starts a payment during which this route answers `status`.
    async fn failing(&self, route: &Route, status: u16, number: &str) -> String {
        route.failure.store(status, Ordering::SeqCst);
        let id = self.start("payment", number).await;
        route.failure.store(0, Ordering::SeqCst);
        id
    }

    /// The arguments are split at spaces.
    async fn runs(&self, arguments: &str) -> Ended {
        self.answering("", arguments).await
    }

    async fn answering(&self, answer: &str, arguments: &str) -> Ended {
        let arguments = Vec::from_iter(["runs"].into_iter().chain(arguments.split(' ')));
        self.workdir.pipe(answer.as_bytes(), &arguments).await
    }

    async fn count(&self, status: &str) -> Value {
        json_lines(&self.runs(&format!("list --status {status} --json")).await.out)[0]["count"].take()
    }
}

#[track_caller]
fn check(ended: &Ended, code: i32, words: &[&str]) {
    let said = format!("{}{}", ended.out, ended.err);
    assert!(ended.code == code && words.iter().all(|words| said.contains(words)), "{}: {said}", ended.code);
}

#[tokio::test]
async fn an_order_is_found_by_its_number_and_its_unknown_payment_is_resolved() {
    let shop = Shop::open().await;
    let (paid, unpaid) =
        (shop.failing(&shop.pay, 504, "n12345").await, shop.failing(&shop.pay, 504, "n6").await);
    let found = shop.runs("list --key n12345 --request-id request-1 --since 1h").await;
    check(&found, 0, &[&paid, "stuck", "n12345"]);
    assert!(!found.out.contains(&unpaid));
    let shown = shop.runs(&format!("show {}", &paid[..10])).await;
    check(
        &shown,
        0,
        &["`pay` may have been applied", &format!("stepweave runs resolve {paid} pay --not-applied\n")],
    );

    check(&shop.runs(&format!("resolve {paid} pay")).await, 2, &["--applied"]);
    check(&shop.runs(&format!("resolve {paid} lock --not-applied")).await, 2, &["`lock`"]);
    check(
        &shop.runs(&format!("resolve {paid} pay --not-applied --dry-run")).await,
        0,
        &["`lock`", "Nothing was done"],
    );
    check(&shop.runs(&format!("resolve {paid} pay --applied 7 --wait 1m")).await, 0, &["has succeeded"]);
    check(
        &shop.runs(&format!("resolve {unpaid} pay --not-applied --wait 1m")).await,
        0,
        &["ended as failed"],
    );
    check(&shop.runs(&format!("show {paid}")).await, 0, &["`pay` was resolved as applied"]);
    assert_eq!([&shop.pay, &shop.ship].map(|route| route.calls.load(Ordering::SeqCst)), [2, 1]);
}

#[tokio::test]
async fn a_cancellation_says_what_it_waits_for_and_that_it_came_too_late() {
    let shop = Shop::open().await;
    let gate = shop.pay.gate.lock().await;
    let cancel = async {
        shop.pay.called.notified().await;
        let cancelled = shop.runs("cancel --key n1 --yes --wait 0s").await;
        check(
            &cancelled,
            0,
            &["Waits for the commit `pay`", "If it does fail, stops the run, and undoes `lock`."],
        );
        drop(gate);
    };
    let (id, ()) = tokio::join!(shop.start("payment", "n1"), cancel);
    check(&shop.runs(&format!("show {id}")).await, 0, &["succeeded", "too late to stop it"]);
    check(&shop.runs(&format!("cancel {id}")).await, 2, &["has ended already"]);
}

#[tokio::test]
async fn an_action_by_filter_shows_its_count_and_needs_a_filter_and_a_yes() {
    let shop = Shop::open().await;
    for number in ["a", "b", "c"] {
        shop.failing(&shop.ship, 403, number).await;
    }
    let in_doubt = shop.failing(&shop.pay, 504, "d").await;
    check(&shop.runs("discard --yes").await, 2, &["--all"]);
    check(&shop.runs("discard --yes --key=").await, 2, &["--key"]);
    check(&shop.runs(&format!("discard --yes {in_doubt} --status stuck")).await, 2, &["cannot be used with"]);
    check(
        &shop.runs("retry --status stuck --resend").await,
        3,
        &["4 runs to retry", "1 run would send a write again", "--yes"],
    );
    check(&shop.answering("no\n", "discard --all").await, 3, &["4 runs to discard", "nothing was done"]);
    check(&shop.runs("discard --all --yes --dry-run").await, 0, &["Nothing was done"]);
    assert_eq!(shop.count("stuck").await, 4);

    shop.ship.failure.store(403, Ordering::SeqCst);
    check(&shop.runs("retry --key a --yes --wait 1m").await, 5, &["1 run was retried", ": stuck"]);
    shop.ship.failure.store(0, Ordering::SeqCst);
    let retried = shop.answering("y\n", "retry --flow payment --wait 1m").await;
    check(&retried, 4, &["3 runs were retried", "and 2 more: succeeded", &in_doubt, "--resend"]);
    check(&shop.runs(&format!("retry --id {in_doubt} --yes")).await, 2, &["1 run left out"]);
    assert_eq!(shop.pay.calls.load(Ordering::SeqCst), 4);
    check(&shop.runs("retry --status succeeded --yes").await, 2, &["3 runs left out"]);
    let discarded = shop.runs("discard --status stuck --yes --json").await;
    assert_eq!(json_lines(&discarded.out)[0]["runs"], json!([{"id": in_doubt, "status": "discarded"}]));
    check(&shop.runs("discard --status stuck").await, 0, &["no run to discard"]);
}

#[tokio::test]
async fn digits_that_could_mean_several_runs_list_them_and_change_nothing() {
    let shop = Shop::open().await;
    let mut ids: Vec<String> = Vec::new();
    // Of 17 ids, two begin with the same digit.
    let (first, second) = loop {
        let id = shop.start("approval", &format!("n{}", ids.len())).await;
        if let Some(earlier) = ids.iter().find(|earlier| earlier[..1] == id[..1]) {
            break (earlier.clone(), id);
        }
        ids.push(id);
    };
    check(&shop.runs(&format!("cancel {}", &first[..1])).await, 2, &["ambiguous", &first, &second]);
    let keyed = shop.start("approval", &first[..12]).await;
    check(&shop.runs(&format!("cancel {}", &first[..12])).await, 2, &["both a key", &first, &keyed]);
    assert_eq!(shop.count("waiting").await, ids.len() + 2);
    check(&shop.runs(&format!("cancel {} --wait 1m", &first[..13])).await, 0, &["is cancelled"]);
    check(&shop.runs("show order-1").await, 2, &["--search"]);
}

#[tokio::test]
async fn users_text_can_neither_steer_the_terminal_nor_forge_a_line() {
    let shop = Shop::open().await;
    // With colour forced, nothing is stripped on the way out.
    let shop = Shop { workdir: shop.workdir.env("CLICOLOR_FORCE", "1"), ..shop };
    let key = "a\u{9b}2J\u{202e}\u{1b}]0;x\u{7}\r\nFORGED";
    let id = shop.failing(&shop.pay, 504, key).await;
    for arguments in
        ["list", "list --json", &format!("show {id}"), &format!("show {id} --json"), &format!("discard {id}")]
    {
        let ended = shop.runs(arguments).await;
        check(&ended, 0, &["FORGED"]);
        for forbidden in ["\u{9b}", "\u{202e}", "\u{1b}]", "\u{7}", "\r", "\nFORGED"] {
            assert!(!ended.out.contains(forbidden) && !ended.err.contains(forbidden), "{ended:?}");
        }
    }
    assert_eq!(json_lines(&shop.runs("list --json").await.out)[0]["runs"][0]["key"], key);
    let id = shop.start("approval", "$(it's)").await;
    check(&shop.runs(&format!("show {id}")).await, 0, &[r"'go-$(it'\''s)' JSON", "(in 3 days)"]);
}

#[tokio::test]
async fn schedules_are_listed_with_their_ticks() {
    let shop = Shop::open().await;
    let listed = shop.workdir.run(&["schedules"]).await;
    check(&listed, 0, &["nightly: `0 0 29 2 *`", "-02-29T00:00:00Z (in ", "Last tick     none"]);
    assert!(!listed.out.contains("payment"));
}

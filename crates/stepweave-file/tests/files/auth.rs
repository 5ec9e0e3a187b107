//! A service's `auth`, against a backend that is also its token endpoint.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use stepweave::{Status, StepError};
use stepweave_file::unstable::serving::Generation;
use stepweave_file::unstable::stored::StoredFile;
use stepweave_file::{FlowFile, Loader};

use crate::backend::*;
use crate::flow_tests::{checked, passes_with, refuses};
use crate::{folder, loader, result};

const SECRET: &str = "s3cr3t+of/the client";
const OAUTH2: &str = "
services:
  shop:
    url: ${env.URL}
    auth:
      oauth2: {token_url: '${env.URL}/token', client_id: app, client_secret: '${env.PLAIN}', scope: [a, b]}
";

/// Issues `access-token-1`, `-2` and so on, and takes those above `revoked`. Like a careless backend, it echoes them.
struct Shop {
    backend: Backend,
    revoked: Arc<AtomicUsize>,
}

impl Shop {
    async fn start() -> Self {
        Self::with(|_| None).await
    }

    async fn with(special: impl Fn(&Request) -> Option<Vec<u8>> + Clone + Send + Sync + 'static) -> Self {
        let (issued, revoked) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let oldest_refused = Arc::clone(&revoked);
        let backend = Backend::start(move |request| {
            if let Some(reply) = special(request) {
                return reply;
            } else if request.line == "POST /token" {
                let number = issued.fetch_add(1, Ordering::SeqCst) + 1;
                return json(
                    200,
                    &format!(r#"{{"access_token": "access-token-{number}", "expires_in": "3600"}}"#),
                );
            }
            let sent = format!("{} {}", request.line, request.header("authorization").concat());
            let number = sent.rsplit_once("access-token-").and_then(|(_, number)| number.trim().parse().ok());
            let status = if number > Some(oldest_refused.load(Ordering::SeqCst)) { 200 } else { 401 };
            reply(status, &format!("content-type: application/json\nx-seen: {sent}"), format!("\"{sent}\""))
        });
        Self { backend: backend.await, revoked }
    }

    fn loader(&self) -> Loader {
        self.backend.loader().env("PLAIN", SECRET)
    }

    fn flow(&self, step: &str) -> FlowFile {
        let text = format!("{OAUTH2}steps: {{a: {{service: shop, {step}}}}}\noutput: ${{steps.a}}");
        self.loader().load_text("flow.yaml", &text).unwrap()
    }

    fn logins(&self) -> usize {
        self.backend.lines().iter().filter(|line| *line == "POST /token").count()
    }

    fn last_token(&self) -> String {
        let mut calls = self.backend.requests().into_iter().filter(|request| request.line != "POST /token");
        calls.next_back().unwrap().header("authorization").concat()
    }
}

async fn run(flow: &FlowFile) -> String {
    result(&flow.run(&()).unwrap().await)
}

async fn error_of(flow: &FlowFile) -> StepError {
    flow.run(&()).unwrap().await.into_result().unwrap_err().cause().clone()
}

/// The clock runs between these jumps, since a paused one would jump to a time limit while a socket is being read.
pub async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

#[tokio::test]
async fn a_token_or_a_password_is_sent_and_its_echo_is_masked() {
    for (auth, header, seen) in [
        ("bearer: '${env.PLAIN}'", "Bearer access-token-7", "Bearer ***"),
        ("basic: {username: ann, password: 'open sesame'}", "Basic YW5uOm9wZW4gc2VzYW1l", "Basic ***"),
    ] {
        let backend =
            Backend::start(|request| reply(200, "", request.header("authorization").concat())).await;
        let flow = format!(
            "services: {{shop: {{url: '${{env.URL}}', auth: {{{auth}}}}}}}\nsteps: {{a: {{service: shop, get: /a}}}}"
        );
        let run = crate::run_with(backend.loader().env("PLAIN", "access-token-7\n"), &flow, "{}").await;
        assert_eq!(result(&run), format!(r#"{{"a":"{seen}"}}"#));
        assert_eq!(backend.requests()[0].header("authorization"), [header]);
    }
}

#[tokio::test]
async fn a_hundred_calls_make_one_token_request_at_first_at_expiry_and_after_a_revocation() {
    let shop = Shop::start().await;
    let flow = shop.flow("get: /a");
    for round in 1..=3 {
        let outputs = join_all((0..100).map(|_| run(&flow))).await;
        assert!(outputs.iter().all(|output| output == "\"GET /a Bearer ***\""), "{outputs:?}");
        assert_eq!((shop.logins(), shop.last_token()), (round, format!("Bearer access-token-{round}")));
        match round {
            1 => skip(3600).await,
            _ => shop.revoked.store(2, Ordering::SeqCst),
        }
    }
    let request = &shop.backend.requests()[0];
    assert_eq!(request.body, "grant_type=client_credentials&scope=a+b");
    // `app:s3cr3t%2Bof%2Fthe+client`
    assert_eq!(request.header("authorization"), ["Basic YXBwOnMzY3IzdCUyQm9mJTJGdGhlK2NsaWVudA=="]);
}

#[tokio::test]
async fn a_token_is_renewed_before_it_expires_and_no_call_waits_for_that() {
    let shop = Shop::start().await;
    let flow = shop.flow("get: /a");
    run(&flow).await;
    skip(3400).await;
    run(&flow).await;
    assert_eq!(shop.last_token(), "Bearer access-token-1");
    for _ in 0..1000 {
        if shop.last_token() == "Bearer access-token-1" {
            run(&flow).await;
        }
    }
    assert_eq!((shop.logins(), &*shop.last_token()), (2, "Bearer access-token-2"));
}

#[tokio::test]
async fn a_write_is_sent_again_after_a_401_with_its_key_and_only_once() {
    let shop = Shop::start().await;
    let flow = shop.flow("post: /a, body: 1");
    shop.revoked.store(1, Ordering::SeqCst);
    assert_eq!(run(&flow).await, "\"POST /a Bearer ***\"");
    let [_, first, _, second] = &shop.backend.requests()[..] else { panic!("{:?}", shop.backend.lines()) };
    assert_eq!(first.header("idempotency-key"), second.header("idempotency-key"));

    shop.revoked.store(usize::MAX, Ordering::SeqCst);
    let failed = flow.run(&()).unwrap().await;
    let told = format!("{} {}", result(&failed), serde_json::to_string(failed.report()).unwrap());
    assert!(told.contains("answered 401") && !told.contains("access-token"), "{told}");
    assert_eq!(shop.backend.lines()[4..], ["POST /a", "POST /token", "POST /a"]);
    join_all((0..20).map(|_| run(&flow))).await;
    assert!(shop.logins() < 6, "a backend that refuses every token brought {} logins", shop.logins());
}

#[tokio::test]
async fn a_401_that_follows_an_applied_write_brings_no_second_write() {
    let shop = Shop::with(|request| match &*request.line {
        "POST /a" => Some(reply(303, "location: /result", "")),
        "GET /result" => Some(json(401, "1")),
        _ => None,
    });
    let shop = shop.await;
    assert!(error_of(&shop.flow("post: /a, follow_redirects: true")).await.is_outcome_unknown());
    assert_eq!(shop.backend.lines(), ["POST /token", "POST /a", "GET /result"]);
}

#[tokio::test]
async fn what_fail_when_makes_of_a_writes_result_brings_no_second_write() {
    for status in [401, 408, 422, 429] {
        let shop =
            Shop::with(|request| (request.line == "POST /a").then(|| reply(303, "location: /result", "")));
        let shop = shop.await;
        let rule = format!("fail_when: {{condition: '${{reply != null}}', status: {status}}}");
        let flow = shop.flow(&format!("post: /a, follow_redirects: true, retry: 2, {rule}"));
        assert!(error_of(&flow).await.is_outcome_unknown(), "{status}");
        assert_eq!(shop.backend.lines(), ["POST /token", "POST /a", "GET /result"]);
    }
}

#[tokio::test]
async fn a_link_is_followed_without_the_token_that_it_held() {
    let shop = Shop::with(|request| {
        let next = r#"{"next": "/a?t=access-token-1&q=***&page=2"}"#;
        (request.line == "GET /first").then(|| json(200, next))
    });
    let shop = shop.await;
    let steps = "steps:
  a: {service: shop, get: /first}
  b: {service: shop, get: /a, query: {q: '***'}, link: '${steps.a.next}'}";
    run(&shop.loader().load_text("flow.yaml", &format!("{OAUTH2}{steps}")).unwrap()).await;
    assert_eq!(shop.backend.lines()[2..], ["GET /a?q=***&page=2"]);
    assert_eq!(shop.last_token(), "Bearer access-token-1");
}

#[tokio::test]
async fn a_token_inside_a_link_is_sent_and_is_in_no_value() {
    let shop = Shop::with(|request| match &*request.line {
        "GET /first" => Some(json(200, r#"{"next": "/s/access-token-1/a?cursor=7.access-token-1"}"#)),
        "GET /s/access-token-1/a?cursor=7.access-token-1" => Some(json(200, r#"{"next": "b"}"#)),
        "GET /s/access-token-1/b" => Some(json(200, r#"{"next": null}"#)),
        _ => None,
    });
    let shop = shop.await;
    let steps = "steps:
  pages:
    service: shop
    get: /first
    link: ${previous.?next}
    repeat: {while: '${previous.next != null}'}
output: ${steps.pages}";
    let output = run(&shop.loader().load_text("flow.yaml", &format!("{OAUTH2}{steps}")).unwrap()).await;
    assert_eq!(output, r#"[{"next":"/s/***/a?cursor=7.***"},{"next":"b"},{"next":null}]"#);
}

/// A flow with one call, to a service that `login` logs in to.
fn logging_in_by(login: &str, mut loader: Loader) -> FlowFile {
    let page = "
services: {shop: {url: '${env.URL}', auth: {flow: _login.yaml}}}
steps: {a: {service: shop, get: /a}}
output: ${steps.a}";
    let folder = folder(&[("_login.yaml", login), ("page.yaml", page)]);
    loader.load(folder.path().join("page.yaml")).unwrap()
}

#[tokio::test]
async fn only_a_logins_tokens_are_masked_in_a_reply() {
    let backend = Backend::always(json(200, r#"["ops@shop.example","t0ken-123"]"#)).await;
    for output in [
        "headers: {x-auth-email: ops@shop.example, x-auth-key: t0ken-123}",
        "headers: {x-auth-user-id: ops@shop.example, x-erp: t0ken-123}",
        "headers: {x-author: ops@shop.example, x-session-id: t0ken-123}",
        "headers: {cookie: 'username=ops@shop.example; JSESSIONID=t0ken-123'}",
        "query: {assignee: ops@shop.example, authUsername: ops@shop.example, sid: t0ken-123}",
        "headers: {x-login: t0ken-123}",
    ] {
        let flow = logging_in_by(&format!("output: {{{output}}}"), backend.loader());
        assert_eq!(run(&flow).await, r#"["ops@shop.example","***"]"#, "{output}");
    }
}

#[tokio::test]
async fn a_random_value_beside_a_named_token_is_one_too_unless_it_is_known_as_data() {
    const RANDOM: &str = "00D5g000004Hb2xEAC";
    let backend = Backend::always(json(200, &format!(r#"["{RANDOM}","t0ken-123"]"#))).await;
    for (name, more, shown) in [
        ("x-erp", "", "***"),
        ("x-erp-id", "", "***"),
        ("x-conversation-id", "", "***"),
        ("connid", "", "***"),
        ("x-workspace-id", "", RANDOM),
        ("x-account-uuid", "", RANDOM),
        ("tenantid", "", RANDOM),
        ("X-Erp-Id", "not_secret: [X-Erp-Id]", RANDOM),
        ("x-session-id", "not_secret: x-session-id", RANDOM),
    ] {
        for part in ["headers", "query"] {
            let login = format!("output: {{{part}: {{{name}: {RANDOM}, x-token: t0ken-123}}, {more}}}");
            let output = run(&logging_in_by(&login, backend.loader())).await;
            assert_eq!(output, format!(r#"["{shown}","***"]"#), "{login}");
        }
    }
}

#[tokio::test]
async fn a_failed_login_flow_tells_only_its_step_and_status() {
    for (second, cause) in [
        ("{post: '${env.URL}/token', fail_when: '${reply != null}'}", "step `b` failed with the status 422"),
        ("{post: '${env.URL}/pick/${steps.a.access_token}/x'}", "step `b` failed with the status 401"),
        ("{value: '${int(steps.a.access_token)}'}", "step `b` failed;"),
    ] {
        let login = format!(
            "steps: {{a: {{post: '${{env.URL}}/token'}}, b: {second}}}\noutput: {{query: {{t: '${{steps.b}}'}}}}"
        );
        let shop = Shop::start().await;
        let failed = logging_in_by(&login, shop.loader()).run(&()).unwrap().await;
        let told = format!("{} {}", result(&failed), serde_json::to_string(failed.report()).unwrap());
        assert!(told.contains(cause) && !told.contains("access-token"), "{told}");
    }
}

#[tokio::test]
async fn a_server_that_wants_the_secret_in_the_body_gets_it_there_from_then_on() {
    let shop = Shop::with(|request| {
        let is_wrong =
            request.line == "POST /token" && !request.body.contains("client_id=app&client_secret=s3");
        is_wrong.then(|| json(401, r#"{"error": "invalid_client"}"#))
    });
    let shop = shop.await;
    let flow = shop.flow("get: /a");
    run(&flow).await;
    skip(3600).await;
    assert_eq!(run(&flow).await, "\"GET /a Bearer ***\"");
    assert_eq!(shop.backend.lines(), ["POST /token", "POST /token", "GET /a", "POST /token", "GET /a"]);
    assert!(shop.backend.requests()[1].header("authorization").is_empty());
}

#[tokio::test]
async fn a_failed_login_names_its_cause_holds_no_secret_and_has_sent_nothing() {
    let echo = format!(r#"{{"error": "invalid_client", "error_description": "not {SECRET}"}}"#);
    for (answer, cause, is_permanent) in [
        (json(401, &echo), "answered 401 Unauthorized: invalid_client: not ***", true),
        (json(503, "down"), "answered 503 Service Unavailable", false),
        (json(200, r#"{"accessToken": "access-token-1"}"#), "answered 200 OK with no `access_token`", false),
        (
            json(200, r#"{"access_token": "access-token-1\n"}"#),
            "an `access_token` that no header can hold",
            true,
        ),
        (HANG, "the step's time ran out first", false),
    ] {
        let shop = Shop::with(move |_| Some(answer.clone())).await;
        let timeout = if cause.contains("ran out") { "1s" } else { "20s" };
        let flow = shop.flow(&format!("post: /a, timeout: {timeout}, undo: {{service: shop, delete: /a}}"));
        let run = flow.run(&()).unwrap().await;
        let (message, error) = (result(&run), run.result().unwrap_err().cause());
        assert!(
            message.contains("`a`") && message.contains("could not log in to the service `shop`"),
            "{message}"
        );
        assert!(message.ends_with(cause), "{message}");
        assert_eq!((error.is_permanent(), error.is_outcome_unknown()), (is_permanent, false), "{message}");
        assert_eq!((run.status(), run.report().steps[0].undo), (Status::Failed, None));
        assert_eq!(shop.logins(), shop.backend.lines().len());
    }
}

#[tokio::test]
async fn a_token_endpoint_that_is_down_is_left_alone_for_as_long_as_it_asks() {
    let requests = Arc::new(AtomicUsize::new(0));
    let first_fails = move |_: &Request| {
        (requests.fetch_add(1, Ordering::SeqCst) == 0).then(|| reply(503, "retry-after: 50", ""))
    };
    let shop = Shop::with(first_fails).await;
    let flow = shop.flow("get: /a");
    for _ in 0..50 {
        assert!(error_of(&flow).await.retry_after().is_some());
    }
    assert_eq!(shop.logins(), 1);
    skip(50).await;
    assert_eq!(run(&flow).await, "\"GET /a Bearer ***\"");
}

#[tokio::test]
async fn a_steps_own_authorization_needs_no_login() {
    let shop = Shop::start().await;
    run(&shop.flow("get: /a, headers: {authorization: null}")).await;
    assert_eq!((shop.backend.lines(), &*shop.last_token()), (vec!["GET /a".to_owned()], ""));
}

const SERVICES: &str =
    "shop: {url: '${env.URL}', pool: {limit: 1}, auth: {flow: _auth/login.yaml, with: {user: ann}}}";
const LOGIN: &str = "
services: ../_services.yaml
input: {user: string}
steps: {login: {service: shop, post: /token, body: '${input.user}'}}
output:
  query: {access_token: '${steps.login.access_token}'}
  headers: {x-tenant: north-east}
  expires_in: ${steps.login.expires_in}
";

#[tokio::test]
async fn a_flow_logs_in_through_its_own_service_and_is_kept_across_reloads_and_in_an_archive() {
    let shop = Shop::with(|request| match request.line.split('?').next() {
        Some("GET /old") => Some(reply(307, "location: /north-east?access_token=old&page=2", "")),
        _ => None,
    });
    let shop = shop.await;
    let page = "
services: shared/_services.yaml
steps: {a: {service: shop, get: /old, follow_redirects: true}}
output: ['${steps.a}', '${info.a.headers[\"x-seen\"]}']";
    let folder = folder(&[
        ("page.yaml", page),
        ("shared/_services.yaml", SERVICES),
        ("shared/_auth/login.yaml", LOGIN),
    ]);
    let (loader, paths) = (shop.loader(), [folder.path().join("page.yaml")]);
    let expected =
        r#"["GET /north-east?page=2&access_token=*** ","GET /north-east?page=2&access_token=***"]"#;
    let mut archive = String::new();
    for _ in 0..2 {
        let generation = Generation::load(&loader, &paths, &[]).unwrap();
        generation.adopt(&loader);
        let page = &generation.flows[0];
        assert_eq!((&*run(&page.flow).await, shop.logins()), (expected, 1));
        assert!(!StoredFile(page.flow.clone()).can_write());
        archive = StoredFile(page.flow.clone()).archive().to_owned();
    }
    let [login, call, ..] = &shop.backend.requests()[..] else { panic!() };
    assert_eq!((&*login.body, call.header("x-tenant")), ("\"ann\"", vec!["north-east"]));

    drop(folder);
    assert_eq!(
        (&*run(&StoredFile::restore(&loader, &archive).unwrap().0).await, shop.logins()),
        (expected, 1)
    );
    let restored = StoredFile::restore(&shop.loader(), &archive).unwrap();
    assert_eq!((&*run(&restored.0).await, shop.logins()), (expected, 2));
}

#[test]
fn a_login_that_no_flow_names_is_refused_among_the_files_to_serve() {
    const STEPS: &str = "steps: {a: {post: 'http://a.test/session'}}";
    for (rest, is_refused) in [
        ("output: {headers: {x-token: '${steps.a}'}, expires_in: 60}", true),
        ("output: {query: '${steps.a}'}", true),
        ("output: {headers: '${steps.a}'}\nroute: POST /flows/alone", false),
        ("output: {query: tea, results: '${steps.a}'}", false),
    ] {
        let folder = folder(&[("alone.yaml", &format!("{STEPS}\n{rest}"))]);
        match Generation::load(&loader(), &[folder.path().join("alone.yaml")], &[]) {
            Ok(generation) => assert!(!is_refused && generation.flows.len() == 1, "{rest}"),
            Err(error) => {
                let says_why = error.to_string().contains("alone.yaml has the output of a login flow");
                assert!(is_refused && says_why, "{rest}: {error}");
            }
        }
    }
}

#[test]
fn a_login_or_a_part_of_one_is_refused_among_the_files_to_serve() {
    let services =
        |login: &str| format!("services: {{shop: {{url: 'http://a.test', auth: {{flow: {login}}}}}}}\n");
    let folder = folder(&[
        ("idle.yaml", &(services("login.yaml") + "output: 1")),
        ("page.yaml", &(services("_login.yaml") + "steps: {a: {service: shop, get: /a}}\noutput: 1")),
        ("login.yaml", "output: {headers: {x-token: secret}}"),
        ("_login.yaml", "steps: {a: {flow: part.yaml}}\noutput: {headers: {x-token: '${steps.a}'}}"),
        ("part.yaml", "output: secret"),
    ]);
    for names in [["idle.yaml", "login.yaml"], ["page.yaml", "part.yaml"]] {
        let paths = names.map(|name| folder.path().join(name));
        let message = Generation::load(&loader(), &paths, &[]).err().unwrap().to_string();
        assert!(
            message.contains(&format!("{} logs in", names[1])) && message.contains("put `_` before"),
            "{message}"
        );
        assert_eq!(Generation::load(&loader(), &paths[..1], &[]).unwrap().flows.len(), 1);
    }
}

#[tokio::test]
async fn a_login_outlasts_the_caller_that_began_it() {
    let shop = Shop::start().await;
    let (logins, release) = (Arc::new(tokio::sync::Semaphore::new(0)), Arc::new(tokio::sync::Notify::new()));
    let (began, released) = (Arc::clone(&logins), Arc::clone(&release));
    let mut loader = shop.loader().function("log_in", async move |_, (): ()| {
        began.add_permits(1);
        released.notified().await;
        Ok("Bearer access-token-1")
    });
    let folder = folder(&[
        ("login.yaml", "steps: {a: {call: log_in}}\noutput: {headers: {authorization: '${steps.a}'}}"),
        (
            "page.yaml",
            "services: {shop: {url: '${env.URL}', auth: {flow: login.yaml}}}\nsteps: {a: {service: shop, get: /a}}",
        ),
    ]);
    let flow = loader.load(folder.path().join("page.yaml")).unwrap();
    tokio::select! {
        output = run(&flow) => panic!("{output}"),
        permit = logins.acquire() => permit.unwrap().forget(),
    }
    let (output, ()) = tokio::join!(biased; run(&flow), async { release.notify_one() });
    assert_eq!((&*output, logins.available_permits()), (r#"{"a":"GET /a Bearer ***"}"#, 0));
}

#[tokio::test]
async fn a_login_that_gives_no_token_fails_and_is_not_kept() {
    for (output, cause) in [
        ("{headers: {authorization: 'Bearer ${steps.a.token}'}}", "has no value for `headers.authorization`"),
        ("{query: {token: '${steps.a.token}'}}", "has no value for `query.token`"),
        ("{query: {token: a}, expires_in: soon}", "`expires_in` must be seconds"),
        ("{query: {token: a}, not_secret: [b]}", "only names from its `headers` and `query`"),
    ] {
        let folder = folder(&[
            ("login.yaml", &format!("steps: {{a: {{call: echo, with: {{token: null}}}}}}\noutput: {output}")),
            (
                "page.yaml",
                "services: {shop: {url: '${env.URL}', auth: {flow: login.yaml}}}\nsteps: {a: {service: shop, get: /a}}",
            ),
        ]);
        let shop = Shop::start().await;
        let message = run(&shop.loader().load(folder.path().join("page.yaml")).unwrap()).await;
        assert!(message.contains(cause) && shop.backend.lines().is_empty(), "{message}");
    }
}

#[test]
fn mistakes_are_found_when_the_file_is_loaded() {
    let flow = |settings: &str| {
        format!(
            "services: {{shop: {{url: 'http://a.test', {settings}}}}}\nsteps: {{a: {{service: shop, get: /a}}}}"
        )
    };
    for (settings, inner, cause) in [
        ("auth: {}", "", "needs one of `bearer`, `basic`, `oauth2`"),
        ("auth: {bearer: a, flow: inner.yaml}", "", "`flow` does not go with `bearer`"),
        ("auth: {bearer: '${request.headers.a}'}", "", "can use only `env`"),
        ("auth: {bearer: '${input.token}'}", "", "can use only `env`"),
        ("auth: {bearer: ''}", "", "`bearer` is empty"),
        ("auth: {bearer: '${env.ABSENT_TOKEN}'}", "", "`ABSENT_TOKEN` is not set"),
        ("auth: {bearer: a}, headers: {Authorization: b}", "", "`auth` sets this header"),
        ("auth: {basic: {user: a}}", "", "unknown key `user`"),
        ("auth: {oauth2: {token_url: 'http://a.test', client_id: a}}", "", "needs `client_secret`"),
        (
            "auth: {oauth2: {token_url: /token, client_id: a, client_secret: b}}",
            "",
            "not an http or https URL",
        ),
        ("auth: {flow: absent.yaml}", "", "cannot read"),
        ("auth: {flow: inner.yaml}", "output: {token: a}", "needs an `output` with `headers` or `query`"),
        ("auth: {flow: inner.yaml}", "steps: {a: {value: 1}}\noutput: ${steps.a}", "written as its keys"),
        ("auth: {flow: inner.yaml}", "output: {query: {a: b}, expires: 5}", "unknown field `expires`"),
        ("auth: {flow: inner.yaml}", "route: GET /a\noutput: {query: {a: b}}", "only its service runs it"),
        ("auth: {flow: inner.yaml}", "input: {a: string}\noutput: {query: {a: b}}", "needs the input `a`"),
    ] {
        refuses(inner, &[(&flow(settings), cause)]);
    }
    let wrong = "shop: {url: 'http://a.test', auth: {beerer: a}}";
    assert!(checked(&[("_services.yaml", wrong)]).contains("did you mean `bearer`"));
}

#[tokio::test(start_paused = true)]
async fn a_flow_test_needs_no_token_endpoint_and_runs_no_login() {
    let flow = format!(
        "{OAUTH2}  erp: {{url: 'http://erp.test', auth: {{flow: login.yaml}}}}
steps: {{a: {{service: shop, get: /a}}, b: {{service: erp, get: /b}}}}"
    );
    let login = "steps: {a: {post: 'http://erp.test/login'}}\noutput: {query: {token: '${steps.a}'}}";
    let tests = "
tests:
  a token that is refused is renewed:
    mocks: {a: [{status: 401}, {reply: 1}], b: {reply: 2}}
    expect:
      output: {a: 1, b: 2}
      calls: {a: [{path: /a}, {headers: {authorization: Bearer test-token}}], b: [{path: /b}]}
";
    passes_with(&[("flow.yaml", &flow), ("login.yaml", login)], tests).await;
}

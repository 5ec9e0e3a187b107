//! `services`: a backend's URL and defaults, written once.

use std::path::Path;

use stepweave::Status;
use stepweave_file::Limits;
use stepweave_file::unstable::serving::Generation;
use stepweave_file::unstable::stored::StoredFile;
use stepweave_file::unstable::tooling::{render, review};

use crate::backend::*;
use crate::flow_tests::passes;
use crate::{folder, loader, result};

fn errors(flow: &str) -> String {
    loader().load_text("flow.yaml", flow).unwrap_err().to_string()
}

/// What `check` says of these files in `folder`.
fn check(folder: &Path, names: &[&str]) -> String {
    let paths: Vec<_> = names.iter().map(|name| folder.join(name)).collect();
    render(&review(&paths, &Limits::default()).problems, false)
}

#[tokio::test]
async fn a_path_is_added_to_the_url_of_its_service() {
    for (url, path, line) in [
        ("${env.URL}", "/a/${'b/c'}", "GET /a/b%2Fc"),
        ("${env.URL}/v1/", "/a", "GET /v1/a"),
        ("${env.SLASHED}", "/a", "GET /v1/a"),
        ("${env.URL}/graphql", "", "GET /graphql"),
        ("${env.URL}/v1/", "?a=1", "GET /v1/?a=1"),
        ("${env.URL}", "//a@b/c", "GET //a@b/c"),
    ] {
        let backend = Backend::always(json(200, "1")).await;
        let flow =
            format!("services: {{shop: {{url: '{url}'}}}}\nsteps: {{a: {{service: shop, get: \"{path}\"}}}}");
        let run =
            crate::run_with(backend.loader().env("SLASHED", format!("{}/v1/", backend.url)), &flow, "{}")
                .await;
        assert_eq!(result(&run), r#"{"a":1}"#);
        assert_eq!(backend.lines(), [line]);
    }
}

#[tokio::test]
async fn headers_are_merged_by_name_and_can_wait_for_a_step() {
    let backend = Backend::always(json(200, r#"{"token": "t-1"}"#)).await;
    let flow = "
services:
  shop:
    url: ${env.URL}
    headers:
      Authorization: Bearer ${steps.login.token}
      Content-Type: application/json
      x-a: service
      x-b: service
steps:
  read: {service: shop, get: /read, headers: {X-A: step}}
  login: {service: shop, post: /login, form: {user: ann}, headers: {authorization: null}}
";
    assert_eq!(backend.run(flow, "{}").await.status(), Status::Succeeded);
    let [login, read] = &backend.requests()[..] else { panic!("{:?}", backend.lines()) };
    assert!(login.header("authorization").is_empty());
    assert_eq!(login.header("content-type"), ["application/x-www-form-urlencoded"]);
    assert_eq!(
        ["authorization", "x-a", "x-b"].map(|name| read.header(name)),
        [["Bearer t-1"], ["step"], ["service"]]
    );
}

#[tokio::test]
async fn the_retry_of_a_service_covers_writes_only_if_it_is_idempotent() {
    for (idempotent, step, calls) in [
        (false, "get: /a", 3),
        (false, "post: /a, read_only: true", 3),
        (false, "post: /a", 1),
        (false, "put: /a", 1),
        (false, "get: /a, commit: true", 1),
        (false, "post: /a, retry: {attempts: 2, backoff: 0s}", 2),
        (false, "get: /a, retry: 1", 1),
        (true, "post: /a", 3),
    ] {
        let backend = Backend::always(reply(503, "", "")).await;
        let flow = format!(
            "services: {{shop: {{url: '${{env.URL}}', idempotent: {idempotent}, retry: {{backoff: 0s}}}}}}\n\
             steps: {{a: {{service: shop, {step}}}}}"
        );
        backend.result(&flow, "{}").await;
        assert_eq!(backend.lines().len(), calls, "{step}");
    }
}

#[tokio::test]
async fn fail_when_is_a_default_for_steps_and_undos() {
    let backend =
        Backend::start(|request| json(200, if request.line == "POST /lock" { "0" } else { "7" })).await;
    let flow = "
services: {shop: {url: '${env.URL}', fail_when: '${reply != 0}'}}
sequential: true
steps:
  lock: {service: shop, post: /lock, undo: {service: shop, post: /unlock}}
  exempt: {service: shop, get: /exempt, fail_when: false}
  judged: {service: shop, get: /judged}
";
    assert_eq!(backend.run(flow, "{}").await.status(), Status::Stuck);
    assert_eq!(backend.lines(), ["POST /lock", "GET /exempt", "GET /judged", "POST /unlock"]);
}

#[tokio::test]
async fn the_fail_when_of_a_service_lets_a_204_and_a_file_pass() {
    let flow = "
services: {shop: {url: '${env.URL}', fail_when: '${reply.code != 0}'}}
steps: {a: {service: shop, get: /a}}
";
    for (reply, status) in [
        (reply(204, "", ""), Status::Succeeded),
        (reply(200, "content-type: application/pdf", "%PDF"), Status::Succeeded),
        (reply(200, "content-type: text/html", "<p>Log in</p>"), Status::Failed),
        (json(200, ""), Status::Failed),
    ] {
        assert_eq!(Backend::always(reply).await.run(flow, "{}").await.status(), status);
    }
}

#[tokio::test(start_paused = true)]
async fn the_timeout_of_a_service_bounds_a_call_and_not_a_poll_or_an_undo() {
    let flow = "
services:
  shop: {url: '${env.URL}', timeout: 1s, retry: 2, idempotent: true, pool: {limit: 2}, breaker: {min_calls: 50}}
sequential: true
steps:
  lock: {service: shop, post: /lock, undo: {service: shop, post: /unlock}}
  poll: {service: shop, get: /job, repeat: {while: '${!previous}', every: 2s, max: 5}}
  slow: {service: shop, get: /slow, timeout: 5s}
  last: {service: shop, get: /last}
";
    let tests = "
tests:
  all:
    mocks:
      lock: {}
      poll: [{reply: false}, {reply: false}, {reply: true}]
      slow: {delay: 3s}
      last: {hang: true}
      undo lock: [{hang: true}, {status: 503}, {status: 503}, {status: 204}]
    expect: {status: failed, error: {step: last, kind: timeout}, calls: {poll: 3, undo lock: 4}, within: 12s}
";
    passes(flow, tests).await;
    let folder = folder(&[("flow.yaml", flow)]);
    let review = review(&[folder.path().join("flow.yaml")], &Limits::default());
    assert_eq!(render(&review.problems, false), "");
    let table = review.outlines[0].policy_table();
    assert_eq!((&*table[1][3], &*table[1][5]), ("1s, pool shop, breaker shop", "POST shop"));
    assert_eq!(table[2][3], "1s a round, 5 rounds, pool shop, breaker shop");
}

#[test]
fn mistakes_are_named() {
    for (services, step, expected) in [
        ("{shop: {url: 'http://a.test'}}", "service: shpo, get: /a", "did you mean `shop`?"),
        ("{shop: {url: 'http://a.test'}}", "service: shop, get: .b.test/a", "must begin with `/`"),
        ("{shop: {url: 'http://a.test'}}", "service: shop, get: 'http://b.test/a'", "must begin with `/`"),
        ("{shop: {url: 'http://a.test'}}", "service: shop, get: '${run.id}'", "must begin with `/`"),
        ("{shop: {url: 'http://a.test'}}", "service: shop, value: 1", "`service` does not go with `value`"),
        ("{shop: {url: 'http://a.test'}}", "get: /a", "the step has no `service`"),
        (
            "{shop: {url: 'http://${run.id}'}}",
            "service: shop, get: /a",
            "must come from the file or from `env`",
        ),
        ("{shop: {url: 'http://a.test?b=1'}}", "service: shop, get: /a", "cannot have a query"),
        ("{shop: {url: 'ftp://a.test'}}", "service: shop, get: /a", "one of the schemes `http`, `https`"),
        ("{shop: 'http://a.test'}", "service: shop, get: /a", "write `shop: {url: \"http://a.test\"}`"),
        ("{shop: {timeout: 1s}}", "service: shop, get: /a", "needs a `url`"),
        ("{shop: {url: 'http://a.test', timeout: 5}}", "service: shop, get: /a", "needs a unit"),
        ("{shop: {url: 'http://a.test', pool: p}}", "service: shop, get: /a", "unknown pool `p`"),
        ("[shop]", "service: shop, get: /a", "must be a map"),
        ("absent.yaml", "service: shop, get: /a", "cannot read absent.yaml"),
    ] {
        let error = errors(&format!("services: {services}\nsteps: {{a: {{{step}}}}}"));
        assert!(error.contains(expected) && error.matches("error:").count() == 1, "{error}");
    }
}

#[test]
fn problems_point_into_the_file_of_services() {
    let flow = "services: shared/_services.yaml\nsteps: {a: {service: shop, get: /a}}\noutput: 1";
    for (services, expected) in [
        ("shop:\n  url: http://a.test\n  timout: 1s", "_services.yaml:3:3"),
        ("shop:\n  url: ${env.ABSENT_URL}", "_services.yaml:2:10"),
        ("shop:\n  url: http://a.test\n  headers: {a: '${nothing}'}", "_services.yaml:3:19"),
        ("services:\n  shop: {url: 'http://a.test'}", "has their names at its top"),
        ("shop: [", "_services.yaml:1"),
    ] {
        let folder = folder(&[("flow.yaml", flow), ("shared/_services.yaml", services)]);
        let error = loader().load(folder.path().join("flow.yaml")).unwrap_err().to_string();
        assert!(error.contains(expected) && error.matches("error:").count() == 1, "{error}");
    }
}

#[test]
fn a_file_of_services_can_lie_among_flows() {
    let folder = folder(&[
        ("flow.yaml", "services: services.yaml\nsteps: {a: {service: shop, get: /a}}\noutput: 1"),
        ("services.yaml", "shop: {url: 'http://a.test', timeout: 1s}"),
        ("wrong.yaml", "shop: {url: 'http://a.test', timeout: 1}"),
    ]);
    assert_eq!(check(folder.path(), &["flow.yaml", "services.yaml"]), "");
    assert!(check(folder.path(), &["wrong.yaml"]).contains("`timeout` needs a unit"));
    let paths = ["flow.yaml", "services.yaml"].map(|name| folder.path().join(name));
    assert_eq!(Generation::load(&loader(), &paths, &[]).unwrap().flows.len(), 1);
    assert!(loader().load(&paths[1]).unwrap_err().to_string().contains("a file of services, and not a flow"));
}

#[test]
fn one_name_is_one_service_in_all_files() {
    let flow =
        |settings| format!("services: {{shop: {{{settings}}}}}\nsteps: {{a: {{service: shop, get: /a}}}}");
    let folder = folder(&[
        ("a.yaml", &flow("url: 'http://a.test', timeout: 1s")),
        ("same.yaml", &flow("timeout: 1s, url: 'http://a.test'")),
        ("other.yaml", &flow("url: 'http://b.test', timeout: 1s")),
    ]);
    assert_eq!(check(folder.path(), &["a.yaml", "same.yaml"]), "");
    let error = check(folder.path(), &["a.yaml", "other.yaml"]);
    assert!(error.contains("the service `shop` has other settings at a.yaml:1"), "{error}");
}

#[tokio::test]
async fn a_file_of_services_is_watched_and_stored_and_needs_only_the_variables_in_use() {
    let backend = Backend::always(json(200, "1")).await;
    let services =
        |version| format!("shop: {{url: '${{env.URL}}/{version}'}}\nunused: {{url: '${{env.ABSENT_URL}}'}}");
    let folder = folder(&[
        ("flow.yaml", "services: _services.yaml\nsteps: {a: {service: shop, get: /a}}\noutput: ${steps.a}"),
        ("_services.yaml", &services("v1")),
    ]);
    let (loader, paths) = (backend.loader(), [folder.path().join("flow.yaml")]);
    let first = Generation::load(&loader, &paths, &[]).unwrap();
    first.adopt(&loader);
    assert!(first.flows[0].sources.contains(&folder.path().join("_services.yaml")));

    std::fs::write(folder.path().join("_services.yaml"), services("v2")).unwrap();
    let second = Generation::load(&loader, &paths, &[]).unwrap();
    second.adopt(&loader);
    assert_eq!(result(&second.flows[0].flow.run(&()).unwrap().await), "1");

    let archive = StoredFile(first.flows[0].flow.clone()).archive().to_owned();
    drop(folder);
    let restored = StoredFile::restore(&loader, &archive).unwrap();
    assert_eq!(result(&restored.0.run(&()).unwrap().await), "1");
    assert_eq!(backend.lines(), ["GET /v2/a", "GET /v1/a"]);
}

#[tokio::test(start_paused = true)]
async fn the_steps_of_a_service_share_its_pool_unless_they_name_their_own() {
    let flow = "
pools: {own: {limit: 2}}
services: {shop: {url: '${env.URL}', pool: {limit: 1}}}
steps:
  a: {service: shop, get: /a}
  b: {service: shop, get: /b}
  c: {service: shop, get: /c, pool: own}
";
    let tests =
        "{mocks: {a: {delay: 1s}, b: {delay: 1s}, c: {delay: 1500ms}}, tests: {a: {expect: {elapsed: 2s}}}}";
    passes(flow, tests).await;
}

#[tokio::test]
async fn the_steps_of_a_service_share_its_breaker_unless_they_name_their_own() {
    let backend = Backend::always(reply(503, "", "")).await;
    let flow = "
breakers: {own: {min_calls: 1}}
services: {shop: {url: '${env.URL}', breaker: {min_calls: 1}}}
sequential: true
steps:
  a: {service: shop, get: /a, fallback: '${error.kind}'}
  b: {service: shop, get: /b, fallback: '${error.kind}'}
  c: {service: shop, get: /c, fallback: '${error.kind}', breaker: own}
";
    assert_eq!(backend.result(flow, "{}").await, r#"{"a":"failed","b":"breaker_open","c":"failed"}"#);
    assert_eq!(backend.lines(), ["GET /a", "GET /c"]);
}

//! `check`, `test`, `graph`, `schema` and `completions`.

use crate::support::*;

fn examples() -> [String; 2] {
    ["examples", "crates/stepweave-file/examples"].map(|folder| in_repository(folder).display().to_string())
}

#[tokio::test]
async fn every_example_checks_clean_without_its_environment_and_passes_its_tests() {
    let (workdir, [top, with_functions]) = (Workdir::with(&[]), examples());
    let checked = workdir.run(&["check", "--strict", &top, &with_functions]).await;
    assert_eq!((checked.code, &*checked.err), (0, "32 files checked: no problems\n"));
    let tested = workdir.run(&["test", &top, &with_functions]).await;
    assert!(tested.code == 0 && tested.out.matches(".test.yaml").count() == 15, "{tested:?}");
}

#[tokio::test]
async fn a_warning_fails_only_a_strict_check() {
    let workdir = Workdir::with(&[
        ("risky.yaml", "steps: {a: {get: 'http://a.test'}}"),
        ("wrong.yml", "steps: {a: {gte: 1}}"),
    ]);
    assert_eq!(workdir.run(&["check", "risky.yaml"]).await.code, 0);
    assert_eq!(workdir.run(&["check", "--strict", "risky.yaml"]).await.code, 2);
    let both = workdir.run(&["check", "."]).await;
    assert!(both.code == 2 && both.err.ends_with("2 files checked: 1 error, 1 warning\n"), "{both:?}");
}

#[tokio::test]
async fn a_flow_is_explained_and_drawn() {
    let (workdir, order) = (Workdir::with(&[]), in_repository("examples/order.yaml").display().to_string());
    insta::assert_snapshot!(
        workdir.run(&["check", "--explain", &order]).await.out + &workdir.run(&["graph", &order]).await.out
    );
}

#[tokio::test]
async fn keys_tokens_loops_waits_and_every_kind_of_call_are_explained_and_drawn() {
    let proto = "syntax = 'proto3'; message Id { string id = 1; } service Api { rpc Read(Id) returns (Id); }";
    let flow = "
route: POST /all
key: ${input.id}
caller: ${request.claims.sub}
jwt: {jwks_url: 'https://id.test/keys', issuer: 'https://id.test', audience: shop}
expires: 7d
input: {id: string}
services:
  shop: {url: 'http://shop.test', timeout: 1s, idempotent: true, retry: 2}
  db: {url: 'postgres://app@127.0.0.1/shop', timeout: 1s}
  api: {url: 'grpc://api.test', proto: api.proto, timeout: 1s}
sequential: true
steps:
  early: {when: '${size(input.id) == 0}', return: false}
  pages:
    service: shop
    get: /pages
    link: ${info.pages.links.next}
    repeat: {while: '${info.pages.links.next != null}', keep: last, max: 3}
  row: {service: db, sql: 'select ${input.id} as id', rows: one, read_only: true}
  rpc: {service: api, grpc: Api/Read, body: {id: '${input.id}'}, read_only: true}
  upload: {service: shop, post: /files, multipart: {a: b}, fail_when: '${reply != 0}'}
  nap: {wait: 15m}
output: true
";
    let workdir = Workdir::with(&[("all.yaml", flow), ("api.proto", proto)]);
    insta::assert_snapshot!(
        workdir.run(&["check", "--explain", "all.yaml"]).await.out
            + &workdir.run(&["graph", "all.yaml"]).await.out
    );
}

const FLOW: &str = "
input: {id: integer}
steps:
  user: {get: '${env.API}/users/${input.id}', headers: {x-key: '${env.KEY}'}}
  greet: {post: '${env.API}/greetings', body: {name: '${steps.user.name}'}}
output: {name: '${steps.user.name}', tags: [a]}
";

#[tokio::test]
async fn each_kind_of_expectation_can_fail_and_says_what_was_found() {
    let tests = "input: {id: 1}
env: {KEY: k}
mocks: {user: {reply: {name: Ann}, delay: 1h}}
tests:
  an unmocked call:
    mocks: {user: {reply: {name: Ann}}}
    expect: {status: failed}
  a failure that is not asked for:
    expect: {calls: {greet: 0}}
  a wrong error:
    expect: {error: {kind: failed}}
  a wrong input:
    input: {id: one}
    expect: {status: failed}
  everything else:
    mocks: {user: {reply: {name: Ann}, delay: 5ms}, greet: {}}
    expect:
      output: {name: Ann, tags: [b]}
      outcomes: {greet: skipped}
      calls:
        user: {headers: {X-Key: other}}
        greet: 2
      within: 4ms
  this one passes:
    expect: {error: {kind: timeout}, elapsed: 30s}
";
    let workdir = Workdir::with(&[("flow.yaml", FLOW), ("flow.test.yaml", tests)]);
    let ended = workdir.run(&["test", "flow.yaml"]).await;
    insta::assert_snapshot!(ended.out);
    assert_eq!((ended.code, workdir.run(&["test", ".", "--only", "passes"]).await.code), (1, 0));
}

#[tokio::test]
async fn a_test_that_could_not_fail_is_refused() {
    for (tests, cause) in [
        ("tests: {t: {expect: {calls: {gret: 0}}}}", "did you mean `greet`?"),
        ("tests: {t: {expect: {calls: {undo greet: 0}}}}", "`greet` has no undo"),
        ("tests: {t: {expect: {outptu: 1}}}", "did you mean `output`?"),
        ("tests: {t: {input: {id: 1}}}", "expects nothing"),
        ("tests: {t: {expect: {}}}", "expects nothing"),
        ("tests: {t: {expect: {calls: {}}}}", "expects nothing"),
        ("tests: {t: {expect: {error: {kind: timout}}}}", "did you mean `timeout`?"),
        ("tests: {t: {expect: {status: invalid, output: 1}}}", "nothing runs"),
        ("tests: {t: {mocks: {user: []}, expect: {status: failed}}}", "`{reply: []}`"),
        ("mocks: {}", "has no `tests`"),
    ] {
        let ended =
            Workdir::with(&[("flow.yaml", FLOW), ("flow.test.yaml", tests)]).run(&["test", "."]).await;
        assert!(ended.code == 2 && ended.err.contains(cause), "{ended:?}");
    }
    assert_eq!(Workdir::with(&[("flow.yaml", FLOW)]).run(&["test", "."]).await.code, 2);
}

const LOCKS: &str = "
input: {skus: list}
steps:
  lock: {for_each: '${input.skus}', post: '${env.API}/locks', undo: {delete: '${env.API}/locks/${key}'}}
  pair: {for_each: [1, 2], value: 1}
";

#[tokio::test]
async fn a_test_can_lose_a_connection_or_expect_a_refusal_and_must_use_its_items() {
    for (test, code, said) in [
        ("mocks: {lock: {lost: reset}}, expect: {status: failed, calls: {undo lock: 1}}", 0, ""),
        ("mocks: {lock: {error: refused}}, expect: {status: failed, calls: {undo lock: 0}}", 0, ""),
        ("input: {skus: 1}, expect: {status: invalid, error: {message: must be a list}}", 0, ""),
        ("input: {skus: 1}, expect: {status: invalid, error: {message: missing}}", 1, "must be a list"),
        ("expect: {status: invalid}", 1, "the status is succeeded"),
        (
            "mocks: {lock/7: {status: 500}}, expect: {status: succeeded}",
            1,
            "`lock/7` has a mock, but was never",
        ),
        ("mocks: {lock/7: {status: 500}}, expect: {calls: {lock/7: 0}}", 0, ""),
        ("expect: {outcomes: {pair/2: not_started}}", 2, "`pair` has no item 2"),
        ("expect: {calls: {lock/0/0: 0}}", 2, "unknown step `0`"),
    ] {
        let tests =
            format!("input: {{skus: [a]}}\nmocks: {{lock: {{}}, undo lock: {{}}}}\ntests: {{t: {{{test}}}}}");
        let ended =
            Workdir::with(&[("flow.yaml", LOCKS), ("flow.test.yaml", &tests)]).run(&["test", "."]).await;
        assert!(
            ended.code == code && (ended.out.contains(said) || ended.err.contains(said)),
            "{test}: {ended:?}"
        );
    }
    assert!(Workdir::with(&[]).run(&["test", "nope.yaml"]).await.err.contains("cannot read nope.yaml"));
}

#[tokio::test]
async fn the_schema_describes_every_key_and_the_manual_covers_each() {
    let schema: serde_json::Value =
        serde_json::from_str(&Workdir::with(&[]).run(&["schema"]).await.out).unwrap();
    let manual = std::fs::read_to_string(in_repository("docs/reference/flow-files/syntax.md")).unwrap();
    let tables =
        [&schema, &schema["definitions"]["step"]].map(|table| table["properties"].as_object().unwrap());
    assert!(tables.iter().all(|table| table.len() > 10));
    for (key, property) in tables.into_iter().flatten() {
        assert!(property["description"].is_string() && manual.contains(&format!("`{key}")), "{key}");
    }
}

#[tokio::test]
async fn the_schema_has_the_keys_inside_services_schedules_waits_and_policies() {
    let schema: serde_json::Value =
        serde_json::from_str(&Workdir::with(&[]).run(&["schema"]).await.out).unwrap();
    let (file, step) = (&schema["properties"], &schema["definitions"]["step"]["properties"]);
    for (table, keys) in [
        (file, "key caller deadline expires"),
        (&file["schedule"], "cron zone every input overlap missed"),
        (&file["jwt"], "jwks_url issuer audience"),
        (&file["response"], "status headers"),
        (&file["services"], "url headers timeout retry pool breaker fail_when idempotent proto"),
        (&file["services"], "auth bearer basic oauth2 token_url client_id client_secret scope flow"),
        (step, "return sql rows grpc service read_only link follow_redirects multipart"),
        (&step["wait"], "until signal"),
        (&step["remind"], "every max"),
        (&step["signal"], "flow key name caller"),
        (&step["fail_when"], "condition status message"),
        (&step["cache"], "ttl stale"),
        (&step["repeat"], "keep"),
    ] {
        let text = table.to_string();
        for key in keys.split(' ') {
            assert!(text.contains(&format!("\"{key}\":{{")), "{key}");
        }
    }
}

#[tokio::test]
async fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let ended = Workdir::with(&[]).run(&["completions", shell]).await;
        assert!(ended.code == 0 && ended.out.contains("explain"), "{shell}");
    }
}

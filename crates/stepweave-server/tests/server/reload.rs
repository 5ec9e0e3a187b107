//! Files that change under a running server.

use std::fs;

use tokio::io::AsyncWriteExt;

use crate::support::*;

fn version(number: u32) -> String {
    format!("{{route: GET /v, deadline: 1h, steps: {{a: {{call: work, with: a}}}}, output: {number}}}")
}

async fn comes_to_serve(served: &Served, number: u32) {
    eventually(async || {
        let answer = served.request("GET /v").ask().await;
        assert_eq!(answer.status, 200, "{answer:?}");
        answer.json == number
    })
    .await;
}

#[tokio::test]
async fn files_that_are_saved_in_place_renamed_over_added_or_removed_are_noticed() {
    let site = Site::with(&[("v.yaml", &version(1))]);
    let served = Served::start(site.builder().watch(true)).await;
    site.write("v.yaml", &version(2));
    comes_to_serve(&served, 2).await;
    site.write(".v.yaml.tmp", &version(3));
    fs::rename(site.path(".v.yaml.tmp"), site.path("v.yaml")).unwrap();
    comes_to_serve(&served, 3).await;
    site.write("more/quick.yaml", QUICK.1);
    eventually(async || served.request("GET /quick").ask().await.status == 200).await;
    fs::remove_file(site.path("more/quick.yaml")).unwrap();
    eventually(async || served.request("GET /quick").ask().await.status == 404).await;
}

#[tokio::test]
async fn a_nested_file_outside_the_folder_is_watched_too() {
    let outer = "{route: GET /v, steps: {a: {flow: ../part.yaml}}, output: '${steps.a}'}";
    let site = Site::with(&[("v.yaml", outer), ("../part.yaml", &version(1))]);
    let served = Served::start(site.builder().watch(true)).await;
    site.write("../part.yaml", &version(2));
    comes_to_serve(&served, 2).await;
}

#[cfg(unix)]
#[tokio::test]
async fn so_is_the_swap_of_a_link_as_kubernetes_does_it() {
    use std::os::unix::fs::symlink;

    let site = Site::with(&[("..2026_01/v.yaml", &version(1))]);
    symlink("..2026_01", site.path("..data")).unwrap();
    symlink("..data/v.yaml", site.path("v.yaml")).unwrap();
    let served = Served::start(site.builder().watch(true)).await;
    site.write("..2026_02/v.yaml", &version(2));
    symlink("..2026_02", site.path("..data_tmp")).unwrap();
    fs::rename(site.path("..data_tmp"), site.path("..data")).unwrap();
    fs::remove_dir_all(site.path("..2026_01")).unwrap();
    comes_to_serve(&served, 2).await;
}

#[tokio::test]
async fn one_emptied_file_keeps_all_the_last_good_ones_serving_and_is_shown() {
    let site = Site::with(&[("v.yaml", &version(1)), QUICK]);
    let served = Served::start(site.builder().watch(true)).await;
    let is_shown = async || served.admin("GET /").ask().await.text.contains("quick.yaml");
    site.write("quick.yaml", "");
    site.write("v.yaml", &version(2));
    eventually(async || {
        assert_eq!(served.request("GET /quick").ask().await.status, 200);
        is_shown().await
    })
    .await;
    assert_eq!(served.request("GET /v").ask().await.json, 1);

    site.write("quick.yaml", QUICK.1);
    comes_to_serve(&served, 2).await;
    eventually(async || !is_shown().await).await;
}

#[tokio::test]
async fn runs_under_way_finish_on_their_own_version() {
    let site = Site::with(&[("v.yaml", &version(1))]);
    let served = site.start().await;
    site.backend.hold("a", true);
    let old =
        [served.request("GET /v").begin(), served.request("GET /v").header("idempotency-key", "k").begin()];
    site.backend.until_running("a", 2).await;
    site.write("v.yaml", &version(2));
    served.server.reload().await.unwrap();
    site.backend.hold("a", false);
    assert_eq!(served.request("GET /v").ask().await.json, 2);
    for caller in old {
        assert_eq!(caller.await.unwrap().json, 1);
    }
}

#[tokio::test]
async fn pools_and_breakers_keep_their_state_until_their_settings_change() {
    let flow = |limit, open_for| {
        format!(
            "
deadline: 1h
input: {{job: string}}
pools: {{db: {{limit: {limit}, queue: 0}}}}
breakers: {{db: {{failure_rate: 50%, min_calls: 1, open_for: {open_for}}}}}
steps:
  pooled: {{when: \"${{input.job == 'held'}}\", call: work, with: '${{input.job}}', pool: db}}
  guarded: {{when: \"${{input.job == 'broken'}}\", call: work, with: '${{input.job}}', breaker: db}}
output: 1"
        )
    };
    let site = Site::with(&[("f.yaml", &flow(1, "1h"))]);
    let served = site.start().await;
    let run = |job| served.request(&format!("POST /flows/f?job={job}"));
    site.backend.hold("held", true);
    site.backend.fail("broken", true);
    let _holder = run("held").begin();
    site.backend.until_running("held", 1).await;
    assert_eq!(run("broken").ask().await.status, 502);

    site.write("f.yaml", &flow(2, "2h"));
    site.write("bad.yaml", "steps: {");
    served.server.reload().await.unwrap_err();
    site.write("f.yaml", &flow(1, "1h"));
    site.write("bad.yaml", QUICK.1);
    served.server.reload().await.unwrap();
    run("held").ask().await.is_problem(503, "rejected", "pooled");
    run("broken").ask().await.is_problem(503, "breaker_open", "guarded");

    site.write("f.yaml", &flow(2, "2h"));
    served.server.reload().await.unwrap();
    let _second = run("held").begin();
    site.backend.until_running("held", 2).await;
    assert_eq!(run("broken").ask().await.status, 502);
}

#[tokio::test]
async fn a_backlog_obeys_a_pool_that_has_changed() {
    let flow = |limit| {
        let step = "{for_each: [1, 2], call: work, with: a, pool: db}";
        format!(
            "{{background: true, deadline: 1h, pools: {{db: {{limit: {limit}}}}}, steps: {{a: {step}}}, output: 1}}"
        )
    };
    let site = Site::with(&[("f.yaml", &flow(1))]);
    let served = Served::start(site.builder_with(site.store().in_flight(1))).await;
    site.backend.hold("a", true);
    let first = served.request("POST /flows/f").ask().await.json;
    served.request("POST /flows/f").ask().await;
    site.backend.until_running("a", 1).await;
    site.write("f.yaml", &flow(2));
    served.server.reload().await.unwrap();
    served.admin(&format!("POST /api/stored/{}/cancel", first["id"].as_str().unwrap())).ask().await;
    site.backend.until_running("a", 2).await;
}

#[tokio::test]
async fn a_failed_reload_is_mended_by_a_file_that_appears_outside_the_folder() {
    let site = Site::with(&[("v.yaml", &version(1))]);
    #[cfg(unix)]
    std::os::unix::fs::symlink("nowhere", site.path("README.md")).unwrap();
    let served = Served::start(site.builder().watch(true)).await;
    site.write("v.yaml", "{route: GET /v, steps: {a: {flow: ../part.yaml}}, output: '${steps.a}'}");
    served.server.reload().await.unwrap_err();
    site.write("../part.yaml", &version(2));
    comes_to_serve(&served, 2).await;
}

#[tokio::test]
async fn and_keeps_to_one_whose_file_is_gone() {
    let flow = "{background: true, deadline: 1h, pools: {db: {limit: 1, queue: 0}}, steps: {a: {call: work, with: a, pool: db}}, output: 1}";
    let site = Site::with(&[("f.yaml", flow), QUICK]);
    let served = Served::start(site.builder_with(site.store().in_flight(2))).await;
    site.backend.hold("a", true);
    served.request("POST /flows/f").ask().await;
    site.backend.until_running("a", 1).await;
    // This request is routed before the reload, and stored after it.
    let mut late = tokio::net::TcpStream::connect(served.server.address()).await.unwrap();
    late.write_all(b"POST /flows/f HTTP/1.1\r\nhost: a\r\ncontent-length: 2\r\n\r\n{").await.unwrap();
    eventually(async || served.admin("GET /").ask().await.text.contains("1 of 1024 in flight")).await;
    fs::remove_file(site.path("f.yaml")).unwrap();
    served.server.reload().await.unwrap();
    late.write_all(b"}").await.unwrap();
    let failed = async || served.admin("GET /api/stored?status=failed").ask().await.json["runs"].take();
    eventually(async || failed().await[0]["error"]["kind"] == "rejected").await;
}

const FIRST_HALF: &str = "route: POST /orders\noutput: 1\nsteps:\n  reserve: {call: work, with: reserve}\n";
const SECOND_HALF: &str = "  pay: {call: work, with: pay}\n";

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_file_that_is_open_for_writing_is_not_served_until_it_is_closed() {
    use std::io::Write;

    let outer = "{route: GET /v, steps: {a: {flow: ../part.yaml}}, output: 1}";
    let whole = format!("{FIRST_HALF}{SECOND_HALF}");
    let with_services = "{route: GET /s, services: _services.yaml, steps: {a: {value: 1}}, output: 1}";
    let services = "mail: {url: 'http://127.0.0.1:1'}\n";
    let site = Site::with(&[
        ("order.yaml", &whole),
        ("v.yaml", outer),
        ("../part.yaml", &whole),
        ("s.yaml", with_services),
        ("_services.yaml", services),
    ]);
    let served = site.start().await;
    for (name, text) in
        [("../part.yaml", FIRST_HALF), ("_services.yaml", services), ("order.yaml", FIRST_HALF)]
    {
        let mut file = fs::File::create(site.path(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
        let error = served.server.reload().await.unwrap_err().to_string();
        assert!(error.contains(&format!("{name} may be half written")), "{error}");
    }
    assert_eq!(served.request("POST /orders").ask().await.status, 200);
    assert_eq!(site.backend.begun("pay"), 1);
    served.server.reload().await.unwrap();
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_server_starts_once_its_files_are_closed() {
    use std::io::Write;

    let site = Site::with(&[("order.yaml", "")]);
    let mut file = fs::File::create(site.path("order.yaml")).unwrap();
    file.write_all(FIRST_HALF.as_bytes()).unwrap();
    let mut starting = std::pin::pin!(site.start());
    assert!(tokio::time::timeout(std::time::Duration::from_millis(300), &mut starting).await.is_err());
    file.write_all(SECOND_HALF.as_bytes()).unwrap();
    drop(file);
    assert_eq!(starting.await.request("POST /orders").ask().await.status, 200);
    assert_eq!(site.backend.begun("pay"), 1);
}

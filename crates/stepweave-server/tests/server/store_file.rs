//! When the store's file is made, and how the admin address backs it up.

use std::fs;

use stepweave_durable::Store;

use crate::support::*;

#[tokio::test]
async fn a_server_needs_no_file_until_a_request_or_a_reload_does() {
    let site = Site::with(&[QUICK]);
    let folder = site.store_path().with_file_name("later");
    let builder = || site.builder_with(Store::sqlite(folder.join("runs.db")));
    let served = Served::start(builder()).await;
    let with_key = async || served.request("GET /quick").header("prefer", "respond-async").ask().await;
    with_key().await.is_problem(503, "rejected", "store");
    for line in ["GET /readyz", "GET /", "GET /api/stored", "GET /flows/quick"] {
        assert_eq!(served.admin(line).ask().await.status, 200, "{line}");
    }
    served.admin("POST /api/store/backup").ask().await.is_problem(409, "invalid", "nothing to back up");

    site.write(ORDER.0, ORDER.1);
    for error in [served.server.reload().await.unwrap_err(), builder().start().await.unwrap_err()] {
        let message = error.to_string();
        assert!(message.contains("order.yaml") && message.contains("cannot open the store"), "{message}");
    }
    assert_eq!(
        (served.order().ask().await.status, served.request("GET /quick").ask().await.status),
        (404, 200)
    );

    fs::create_dir(&folder).unwrap();
    served.server.reload().await.unwrap();
    assert!(folder.join("runs.db").exists());
    assert_eq!((served.order().ask().await.status, with_key().await.status), (200, 202));
}

#[tokio::test]
async fn the_first_request_with_a_key_makes_the_file_and_the_next_server_opens_it() {
    let site = Site::with(&[(
        "count.yaml",
        "{route: POST /count, steps: {a: {call: work, with: a}}, output: '${steps.a}'}",
    )]);
    for (has_file, unkeyed) in [(false, 1), (true, 3)] {
        let served = site.start().await;
        assert_eq!(served.request("POST /count").ask().await.json, unkeyed);
        assert_eq!(
            (site.store_path().exists(), site.store_path().with_extension("db-wal").exists()),
            (has_file, has_file)
        );
        assert_eq!(served.request("POST /count").header("idempotency-key", "k").ask().await.json, 2);
        served.server.shutdown(TIMEOUT).await;
    }
}

#[tokio::test]
async fn a_backup_is_sent_only_to_one_who_has_the_admin_token() {
    let site = Site::with(&[ORDER]);
    let beside = site.store_path().with_extension("db-backup");
    let served = site.start().await;
    assert_eq!(served.order().ask().await.status, 200);
    let answer = served.admin("POST /api/store/backup?path=elsewhere.db").ask().await;
    assert_eq!(answer.json["path"].as_str(), beside.canonicalize().unwrap().to_str());
    assert_eq!(Store::check(&beside).await, Ok(1));
    served.server.shutdown(TIMEOUT).await;

    let served = Served::start(site.builder().admin_token("secret")).await;
    assert_eq!(served.order().ask().await.status, 200);
    assert_eq!(served.admin("POST /api/store/backup").ask().await.status, 401);
    let response = served.admin("POST /api/store/backup").bearer_auth("secret").send().await.unwrap();
    assert!(!beside.exists());
    fs::write(&beside, response.bytes().await.unwrap()).unwrap();
    assert_eq!(Store::check(&beside).await, Ok(2));
}

/// A backend that is opened only when the test says so stands in for a slow disk.
#[tokio::test]
async fn the_server_is_alive_and_not_ready_while_its_store_opens() {
    use stepweave_durable::unstable::backend::{builder_with_backend, errors};

    let site = Site::with(&[ORDER]);
    let (begun, has_begun) = tokio::sync::oneshot::channel();
    let (fail, failed) = tokio::sync::oneshot::channel::<()>();
    let store = builder_with_backend(Box::new(move |_| {
        let _ = begun.send(());
        Box::pin(
            async move { Err(failed.await.map_or(errors::shut_down(), |()| errors::invalid("no disk"))) },
        )
    }));
    // This socket never listens. It keeps the port from other tests, and `SO_REUSEADDR` lets the server bind it too.
    let reserved = tokio::net::TcpSocket::new_v4().unwrap();
    reserved.set_reuseaddr(true).unwrap();
    reserved.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let admin = reserved.local_addr().unwrap();
    let _reserved = cfg!(target_os = "linux").then_some(reserved);
    let starting = tokio::spawn(site.builder_with(store).admin(admin.to_string()).start());
    soon(has_begun).await.unwrap();

    let get =
        |path| reqwest::Client::builder().no_proxy().build().unwrap().get(format!("http://{admin}{path}"));
    let listing = get("/api/stored").begin();
    assert_eq!((get("/healthz").ask().await.status, get("/readyz").ask().await.status), (200, 503));
    assert!(!listing.is_finished());
    fail.send(()).unwrap();
    assert_eq!(listing.await.unwrap().status, 503);
    assert!(starting.await.unwrap().unwrap_err().to_string().contains("no disk"));
}

//! `serve --store temporal://…`.

use crate::support::*;

#[cfg(feature = "temporal")]
pub mod cluster;
#[cfg(feature = "temporal")]
mod credentials;
#[cfg(feature = "temporal")]
mod waiting;

const FLOW: (&str, &str) = ("one.yaml", "{steps: {one: {value: 1}}, output: {one: '${steps.one}'}}");

#[tokio::test]
async fn an_address_that_cannot_be_used_is_refused_with_what_to_do() {
    let refused = Workdir::with(&[FLOW])
        .run(&[
            "serve",
            ".",
            "--listen",
            "127.0.0.1:0",
            "--admin",
            "127.0.0.1:0",
            "--store",
            "temporal://127.0.0.1:1",
        ])
        .await;
    let advice =
        if cfg!(feature = "temporal") { "temporal://HOST:PORT/NAMESPACE" } else { "--features temporal" };
    assert!(refused.code == 2 && refused.err.contains(advice), "{refused:?}");
}

#[cfg(feature = "temporal")]
#[tokio::test]
async fn the_store_key_is_read_from_its_variable_and_a_short_one_is_refused_without_being_shown() {
    let unused = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let store = format!("temporal://{}/default", unused.local_addr().unwrap());
    let workdir = Workdir::with(&[FLOW]).env("STEPWEAVE_STORE_KEY", "hunter2");
    let arguments = [&["serve", ".", "--store", &store], &crate::daemon::ANY_PORTS[..]].concat();
    let refused = crate::daemon::soon(workdir.run(&arguments)).await;
    assert!(refused.code == 2 && refused.err.contains("each key in STEPWEAVE_STORE_KEY"), "{refused:?}");
    assert!(!refused.err.contains("hunter2"), "{refused:?}");
}

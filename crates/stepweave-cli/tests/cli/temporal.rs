//! `serve --store temporal://…`.

use crate::support::*;

#[cfg(feature = "temporal")]
mod cluster;
#[cfg(feature = "temporal")]
mod credentials;

const FLOW: (&str, &str) = ("one.yaml", "steps: {one: {value: 1}}");

#[tokio::test]
async fn an_address_that_cannot_be_used_is_refused_with_what_to_do() {
    let refused = Desk::with(&[FLOW])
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

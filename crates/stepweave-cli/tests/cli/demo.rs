use crate::support::*;

#[tokio::test]
#[ignore = "runs on the real clock, so it needs a machine that is doing nothing else"]
async fn the_demo_shows_every_scene_from_any_folder() {
    let ended = Workdir::with(&[]).run(&["demo"]).await;
    assert_eq!(ended.code, 0, "{ended:?}");
    let mut rest = &*ended.out;
    for shown in [
        "user-home degraded",
        "the caller closed /coupons/1001",
        "teapot has 999 in stock, 1 lock, 1 order and 0 alerts",
        "Only 0 of kettle left",
        "succeeded, 2 attempts",
        "mug has 999 in stock, 1 lock, 1 order and 0 alerts",
        "undo lock",
        "vase has 1000 in stock, 0 locks, 0 orders and 1 alert",
        r#""notified":false"#,
        "product-page degraded",
        "its warehouse holds 207 customers",
        "its warehouse holds 230 customers",
        "the run is waiting for `decision`",
        "it sent 1 mail and made 1 payout",
        "checkout succeeded",
        "teapot has 998 in stock, 2 locks, 2 orders",
        "did not come within 30m",
        "teapot has 998 in stock, 2 locks, 2 orders",
    ] {
        rest = rest.split_once(shown).unwrap_or_else(|| panic!("no `{shown}` in\n{}", ended.out)).1;
    }
}

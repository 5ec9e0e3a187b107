//! The same uses of the dashboard, with the runs on Temporal.

use super::shop::Shop;
use super::{actions, finding, progress};
use crate::support::Workdir;
use crate::temporal::cluster::Temporal;

async fn on_temporal(prepare: fn(Workdir) -> Workdir, use_dashboard: impl AsyncFnOnce(Shop)) {
    let mut temporal = Temporal::stopped().await;
    temporal.start().await;
    use_dashboard(Shop::with(prepare, &["--store", &temporal.store()]).await).await;
}

#[tokio::test]
#[ignore = "needs the programs `temporal`, chromium and chromedriver"]
async fn runs_are_found() {
    on_temporal(|workdir| workdir, finding::find_runs).await;
}

#[tokio::test]
#[ignore = "needs the programs `temporal`, chromium and chromedriver"]
async fn runs_show_where_they_are() {
    on_temporal(progress::with_schedule, progress::follow_runs).await;
}

#[tokio::test]
#[ignore = "needs the programs `temporal`, chromium and chromedriver"]
async fn single_runs_are_acted_on() {
    on_temporal(|workdir| workdir, actions::act_on_single_runs).await;
}

#[tokio::test]
#[ignore = "needs the programs `temporal`, chromium and chromedriver"]
async fn the_runs_of_a_filter_are_acted_on() {
    on_temporal(|workdir| workdir, actions::act_by_filter).await;
}

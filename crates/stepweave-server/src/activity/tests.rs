use std::time::Duration;

use stepweave::{Flow, Step};

use super::*;

/// The report of a run that has this many items.
async fn fan_out(name: &str, items: usize) -> Arc<Report> {
    let (mut flow, list) = Flow::builder::<Vec<u8>>(name.to_owned());
    flow.for_each(list, |item| Step::new("each", item, async |_, _| Ok(())));
    flow.build(()).unwrap().run(vec![0; items]).await.report().clone().into()
}

fn bytes_of(reports: Vec<Arc<Report>>) -> usize {
    reports.into_iter().map(|report| SizedReport::sharing(report).bytes).sum()
}

#[tokio::test]
async fn the_reports_of_all_flows_are_bounded_in_bytes_and_a_small_flow_keeps_its_own() {
    let activity = Activity::new(0);
    activity.record(&fan_out("small", 1).await);
    for run in 0..40 {
        activity.record(&fan_out(&format!("large-{}", run % 8), 200).await);
        activity.keep_shown(&activity.recent(None));
        assert!(bytes_of(activity.recent(None)) <= MIN_BYTES / 2);
        assert!(bytes_of(activity.matching(|_| true)) <= MIN_BYTES);
    }
    assert_eq!(activity.recent(Some("small")).len(), 1);
    assert!(activity.recent(None).iter().filter(|report| report.steps.len() == 201).count() >= 2);
}

#[tokio::test]
async fn a_report_that_is_too_large_keeps_its_outermost_steps_and_counts_the_rest() {
    let activity = Activity::new(0);
    activity.record(&fan_out("huge", 2000).await);
    let kept = activity.recent(None).remove(0);
    assert_eq!((kept.steps.len(), kept.steps[0].children_omitted), (1, 2000));
    assert!(kept.critical_path.iter().all(|name| kept.step(name).is_some()));
    assert_eq!(activity.stats("huge").steps["each/*"].calls, 2000);
}

#[tokio::test(start_paused = true)]
async fn a_report_that_was_shown_outlasts_later_runs_for_ten_minutes() {
    let activity = Activity::new(0);
    // The first run is kept as the slowest.
    activity.record(&fan_out("f", 1).await);
    let shown = fan_out("f", 1).await;
    activity.record(&shown);
    activity.keep_shown(&activity.recent(None));
    for _ in 0..25 {
        activity.record(&fan_out("f", 1).await);
    }
    for (minutes, is_kept) in [(9, true), (1, false)] {
        tokio::time::advance(Duration::from_secs(60 * minutes)).await;
        activity.drop_expired();
        assert_eq!(activity.find(shown.run_id).is_some(), is_kept);
    }
}

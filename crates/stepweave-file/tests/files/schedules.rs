//! The `schedule` key: the times of its ticks, its mistakes, and what runs and flow tests see of it.

use std::time::{Duration, SystemTime};

use stepweave_file::Limits;
use stepweave_file::unstable::serving::{Timing, schedule_of};
use stepweave_file::unstable::tooling::{Suite, render, review};

use crate::{folder, loader, result, run};

fn timing(schedule: &str) -> Timing {
    let flow = loader().load_text("flow.yaml", &format!("schedule: {schedule}\noutput: 1")).unwrap();
    schedule_of(&flow).unwrap().timing.clone()
}

fn time(text: &str) -> SystemTime {
    humantime::parse_rfc3339(text).unwrap()
}

fn next_three(schedule: &str, after: &str) -> String {
    let timing = timing(schedule);
    Vec::from_iter(timing.ticks_after(time(after)).take(3).map(|tick| timing.show(tick))).join(" ")
}

#[test]
fn a_time_of_day_comes_once_on_both_nights_when_the_clocks_change() {
    let daily = "{cron: 30 2 * * *, zone: Europe/Berlin}";
    assert_eq!(
        next_three(daily, "2026-03-28T00:00:00Z"),
        "2026-03-28T02:30:00+01:00 2026-03-29T03:00:00+02:00 2026-03-30T02:30:00+02:00"
    );
    assert_eq!(
        next_three(daily, "2026-10-24T00:00:00Z"),
        "2026-10-24T02:30:00+02:00 2026-10-25T02:30:00+02:00 2026-10-26T02:30:00+01:00"
    );
    // A server that starts in the repeated hour does not find that night's tick a second time.
    assert!(next_three(daily, "2026-10-25T01:10:00Z").starts_with("2026-10-26T02:30"));
    assert_eq!(
        next_three("{cron: '30 1,13 * * *', zone: America/New_York}", "2026-11-01T00:00:00Z"),
        "2026-11-01T01:30:00-04:00 2026-11-01T13:30:00-05:00 2026-11-02T01:30:00-05:00"
    );
    assert_eq!(
        next_three("{cron: '@daily', zone: America/Santiago}", "2026-09-05T00:00:00Z"),
        "2026-09-05T00:00:00-04:00 2026-09-06T01:00:00-03:00 2026-09-07T00:00:00-03:00"
    );
}

#[test]
fn an_hourly_pattern_keeps_its_pace_when_the_clocks_change() {
    let hourly = timing("{cron: 0 * * * *, zone: Europe/Berlin}");
    for night in ["2026-03-28T22:00:00Z", "2026-10-24T22:00:00Z"] {
        let expected = (1..=6).map(|hours| time(night) + Duration::from_secs(hours * 3600));
        assert!(hourly.ticks_after(time(night)).take(6).eq(expected), "{night}");
    }
}

#[test]
fn ticks_do_not_depend_on_when_a_server_starts() {
    let expected = "2026-01-01T10:15:00Z 2026-01-01T10:30:00Z 2026-01-01T10:45:00Z";
    for schedule in ["{every: 15m}", "{cron: '*/15 * * * *'}", "{cron: '0 */15 * * * *', zone: utc}"] {
        for start in ["2026-01-01T10:00:00Z", "2026-01-01T10:14:59.999Z"] {
            assert_eq!(next_three(schedule, start), expected, "{schedule}");
        }
    }
}

#[test]
fn the_last_ticks_of_a_long_outage_are_found_without_listing_all() {
    let (after, until) = (time("1990-01-01T00:00:00Z"), time("2026-01-01T00:00:00Z"));
    for (schedule, seconds) in
        [("{every: 1s}", 1), ("{cron: '* * * * * *'}", 1), ("{cron: 0 0 * * *}", 86_400)]
    {
        let expected = [2, 1, 0].map(|back| until - Duration::from_secs(back * seconds));
        assert_eq!(timing(schedule).last_ticks(after, until, 3), expected);
    }
    assert_eq!(timing("{cron: 0 0 29 2 *}").last_ticks(after, until, 100).len(), 9);
}

#[test]
fn each_mistake_in_a_schedule_is_named() {
    for (schedule, expected) in [
        ("\n  cron: */5 * * * *", r#"write `cron: "*/5 * * * *"`"#),
        ("\n  cron: * * * * *", "this cron pattern needs quotes"),
        ("{cron: */5 * * * *, zone: UTC}", r#"write `cron: "*/5 * * * *"`"#),
        ("{cron: @daily}", r#"write `cron: "@daily"`"#),
        ("0 2 * * *", r#"write `schedule: {cron: "0 2 * * *"}`"#),
        ("1h", "write `schedule: {every: 1h}`"),
        ("{}", "needs `cron` or `every`"),
        ("{cron: 0 2 * * *, every: 1h}", "not both"),
        ("{every: 1d, zone: Europe/Berlin}", "`zone` goes only with `cron`"),
        ("{every: 0s}", "at least 100ms"),
        ("{cron: 0 2 * *}", "it needs 5 fields, and has 4"),
        ("{cron: 0 25 * * *}", "this `cron` cannot be used"),
        ("{cron: 0 0 30 2 *}", "no date has that day and month"),
        ("{cron: '@reboot'}", "@reboot is not supported"),
        ("{cron: '${env.CRON}'}", "cannot hold an expression"),
        ("{cron: 0 2 * * *, zone: new york}", "did you mean `America/New_York`?"),
        ("{every: 1h, overlap: skipp}", "did you mean `skip`?"),
        ("{every: 1h, input: {day: '${run.scheduled_at}'}}", "cannot hold an expression"),
        ("{every: 1h, input: {days: 1}}", "`days` is not an input of this flow"),
        ("{every: 1h}", "input `day` is missing"),
    ] {
        let text = format!("input: {{day: string}}\nschedule: {schedule}\noutput: 1");
        let error = loader().load_text("flow.yaml", &text).unwrap_err().to_string();
        assert!(error.contains(expected), "{schedule}: {error}");
    }
}

#[test]
fn a_review_gives_the_next_three_ticks() {
    let folder = folder(&[("sync.yaml", "schedule: {cron: 0 6 * * MON}\nsteps: {a: {value: 1}}")]);
    let found = review(&[folder.path().join("sync.yaml")], &Limits::default());
    let outline = &found.outlines[0];
    assert_eq!(
        outline.next_ticks(time("2026-01-01T00:00:00Z")).unwrap(),
        "sync runs next at 2026-01-05T06:00:00Z, 2026-01-12T06:00:00Z, 2026-01-19T06:00:00Z (`0 6 * * MON` in UTC)"
    );
    assert!(outline.heading().ends_with("schedule: `0 6 * * MON` in UTC, overlap: skip, missed: latest"));
    assert!(outline.mermaid().contains("schedule -.-> s0"));
}

#[test]
fn a_review_warns_of_what_would_fail_with_nobody_watching() {
    for (step, expected) in [
        ("get: 'http://a.test/${run.last_success_at}'", "null until one has succeeded"),
        ("post: http://a.test", "unrepeatable-write"),
        ("get: \"http://a.test/${run.last_success_at.orValue('0')}\"", ""),
        ("get: http://a.test, query: {since: '${run.last_success_at}'}", ""),
    ] {
        let flow = format!("schedule: {{every: 1h}}\nsteps: {{a: {{{step}, timeout: 1s}}}}");
        let folder = folder(&[("sync.yaml", &flow)]);
        let found = render(&review(&[folder.path().join("sync.yaml")], &Limits::default()).problems, false);
        assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{step}: {found}");
    }
}

#[tokio::test]
async fn a_run_without_a_tick_is_scheduled_for_its_start() {
    let flow =
        "schedule: {every: 1h}\noutput: ['${run.scheduled_at == run.started_at}', '${run.last_success_at}']";
    assert_eq!(result(&run(flow, "{}").await), "[true,null]");
}

#[tokio::test(start_paused = true)]
async fn a_flow_test_has_the_schedules_input_and_can_give_a_tick() {
    let flow = "
input: {shop: string}
schedule: {every: 1d, input: {shop: north}}
output: ['${input.shop}', '${run.scheduled_at}', '${run.last_success_at}']";
    let tests = "
run: {scheduled_at: 2026-03-02T02:00:00+02:00}
tests:
  first: {expect: {output: [north, 2026-03-02T00:00:00.000Z, null]}}
  later:
    input: {shop: south}
    run: {last_success_at: 2026-03-01T00:00:00Z}
    expect: {output: [south, 2026-03-02T00:00:00.000Z, 2026-03-01T00:00:00.000Z]}";
    let folder = folder(&[("sync.yaml", flow), ("sync.test.yaml", tests)]);
    let suite = Suite::read(&folder.path().join("sync.test.yaml"), &Limits::default())
        .unwrap_or_else(|problems| panic!("{}", render(&problems, false)));
    for case in suite.cases() {
        let problems = suite.run(case).await;
        assert!(problems.is_empty(), "{}", render(&problems, false));
    }
}

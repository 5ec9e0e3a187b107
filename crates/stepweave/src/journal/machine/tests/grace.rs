//! What outages add to a wait for a signal. Times are in minutes.

use super::*;
use crate::journal::entry::moment_of;

const MINUTE_US: u64 = 60_000_000;

fn minute(minutes: u64) -> Moment {
    moment_of(minutes * MINUTE_US)
}

impl Harness<'_> {
    /// `read` waits for a signal until minute 30.
    fn wait(&mut self, expires: Option<u64>) {
        let expires_us = expires.map(|minutes| minutes * MINUTE_US);
        let fields = json!({"until_us": 30 * MINUTE_US, "signal": "go", "expires_us": expires_us});
        self.step_with("read", json!({"waiting": fields}));
    }

    /// Extends the wait if the outages allow that, and gives its new due time.
    fn extend(&mut self, now: u64, outages: &[(u64, u64)]) -> Option<Moment> {
        let outages = Vec::from_iter(outages.iter().map(|&(began, ended)| Outage {
            began: Duration::from_mins(began),
            ended: Duration::from_mins(ended),
        }));
        let extended = self.machine.extension(&self.schedule, READ, minute(now), &outages)?;
        self.replay(&Entry::new(minute(now), "read".into(), extended));
        self.machine.next_wake()
    }
}

#[test]
fn a_wait_gets_back_the_time_that_it_lost_up_to_its_own_timeout() {
    let graph = graph();
    for (now, outage, due) in [
        (30, (5, 10), None),
        (30, (20, 27), Some(34)),
        (34, (20, 27), None),
        (39, (29, 39), Some(49)),
        (600, (29, 600), Some(630)),
        (40, (31, 40), None),
    ] {
        let mut run = Harness::new(&graph, Topology::Local);
        run.wait(None);
        assert_eq!(run.extend(now, &[outage]), due.map(minute), "{outage:?} at {now}");
    }
}

#[test]
fn only_outages_soon_after_the_first_extend_a_wait_again() {
    let graph = graph();
    let mut run = Harness::new(&graph, Topology::Local);
    run.wait(None);
    // The first outage changes nothing, so the second sets the limit: minute 69.
    assert_eq!(run.extend(39, &[(10, 20), (29, 39)]), Some(minute(49)));
    assert_eq!(run.extend(58, &[(48, 58)]), Some(minute(68)));
    assert_eq!(run.extend(77, &[(67, 77)]), Some(minute(87)));
    assert_eq!(run.extend(96, &[(86, 96)]), None);
}

#[test]
fn no_outage_keeps_a_wait_open_past_an_expiry_that_still_applies() {
    let graph = graph_with_write(json!({"effect": "commit"}));
    for (commits_before, commits_after, due) in [(false, false, 45), (true, false, 45), (false, true, 49)] {
        let waiting = || {
            let mut run = Harness::new(&graph, Topology::Local);
            if commits_before {
                run.step("write", "succeeded");
            }
            run.wait(Some(45));
            if commits_after {
                run.step("write", "succeeded");
            }
            run
        };
        assert_eq!(waiting().extend(39, &[(29, 39)]), Some(minute(due)));
        let mut run = waiting();
        run.machine.postpone(&run.schedule, READ, minute(49));
        assert_eq!(run.machine.next_wake(), Some(minute(due)));
    }
}

#[test]
fn a_timer_is_not_among_the_waits_that_an_outage_extends() {
    let graph = graph();
    let mut run = Harness::new(&graph, Topology::Local);
    run.step_with("write", json!({"waiting": {"until_us": MINUTE_US}}));
    assert_eq!(run.machine.next_signal_timeout(), None);
    run.wait(None);
    assert_eq!(run.machine.next_signal_timeout(), Some(minute(30)));
    assert_eq!([29, 30].map(|now| run.machine.overdue_signal_waits(minute(now))), [vec![], vec![READ]]);
}

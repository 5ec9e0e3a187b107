//! Work keeps to its time limits, and is tried again just when its policy says.

use stepweave::ErrorKind;

use super::failure::wanted_until;
use crate::backend::{Call, Reply, Role, may_have_written};
use crate::case::{StepPlan, Tries};
use crate::history::{History, NEVER, Node};
use crate::limits::{self, Limit};

pub fn check(run: &History) {
    for (node, plan) in run.workers().filter(|(node, _)| node.has_started()) {
        let work = node.work();
        ensure!(
            run,
            node,
            node.report.unwrap().attempts as usize == work.len(),
            "its attempts are miscounted"
        );
        keeps_time(run, node, plan);
        // Nothing but its own policy stands between it and its work.
        let is_free = node.pool.is_none() && !plan.has_breaker;
        let limits = limits::possible(run, node);
        let until = limits.iter().map(|limit| limit.unsent).fold(wanted_until(run, node), u64::min);
        let began = |index: usize| work.get(index).map(|call| call.began.at);
        let is_due = is_free && plan.is_wanted && node.started < until;
        ensure!(run, node, !is_due || began(0) == Some(node.started), "it did not begin at once");
        match plan.tries {
            Tries::Once => ensure!(run, node, work.len() <= 1, "it ran twice"),
            Tries::Hedge { delay } => {
                let Some(first) = work.first() else { continue };
                let due = first.began.at + delay;
                ensure!(run, node, work.len() <= 2 && began(1).is_none_or(|at| at >= due), "it hedged early");
                let is_due = is_free && due < until.min(first.ended.at);
                ensure!(run, node, !is_due || began(1) == Some(due), "it did not hedge");
            }
            Tries::Retry { attempts, has_budget, .. } => {
                retries(run, node, &work, attempts, if is_free && !has_budget { until } else { 0 });
            }
        }
    }
    for node in &run.nodes {
        for call in node.calls(Role::Fallback) {
            let limit = call.deadline.unwrap_or(NEVER);
            let possible = limits::of_fallback(run, node, call.began.at);
            let is_in_time = possible.contains(&limit) && call.ended.at <= limit.max(call.began.at);
            ensure!(
                run,
                node,
                is_in_time,
                format!("its fallback had until {limit}, and not one of {possible:?}")
            );
        }
    }
}

fn keeps_time(run: &History, node: &Node, plan: &StepPlan) {
    let faults =
        Vec::from_iter(limits::possible(run, node).into_iter().map(|limit| fault_of_time(node, plan, limit)));
    ensure!(run, node, faults.contains(&None), faults[0].unwrap_or_default());
}

fn fault_of_time(node: &Node, plan: &StepPlan, limit: Limit) -> Option<&'static str> {
    let each = if let Tries::Retry { attempt_timeout, .. } = plan.tries { attempt_timeout } else { None };
    let work = node.work();
    for (index, call) in work.iter().enumerate() {
        let of_call = limit.sent.min(each.map_or(NEVER, |each| call.began.at + each));
        if call.deadline.unwrap_or(NEVER) != of_call {
            return Some("it was told a wrong deadline");
        } else if call.began.at >= of_call || call.ended.at > of_call {
            return Some("it ran past its limit");
        } else if call.began.at >= limit.unsent && !may_have_written(&work[..index]) {
            return Some("it was first sent after the deadline");
        }
    }
    let report = node.report.unwrap();
    let kind = report.original_error.as_ref().or(report.error.as_ref()).map(|error| error.kind);
    let end = if node.took_effect() { limit.sent } else { limit.unsent };
    let timed_out = node.ended >= end || work.iter().any(|call| call.reply == Reply::Dropped);
    let latest = work.last().map_or(end, |last| end.max(last.ended.at)).max(node.started);
    if kind == Some(ErrorKind::Timeout) && !timed_out {
        Some("it timed out early")
    } else if !plan.has_fallback && node.ended > latest {
        Some("it ended late")
    } else {
        None
    }
}

/// Before `sure_until`, nothing may keep a retry from coming when it is due.
pub fn retries(run: &History, node: &Node, calls: &[&Call], attempts: u32, sure_until: u64) {
    for (index, call) in calls.iter().enumerate() {
        let may_retry =
            call.attempt < attempts && matches!(call.reply, Reply::Refused | Reply::Unknown | Reply::Dropped);
        let (due, next) = (call.ended.at + call.pause, calls.get(index + 1));
        let is_allowed = |next: &&Call| {
            may_retry && call.ended < next.began && due <= next.began.at && call.attempt < next.attempt
        };
        ensure!(run, node, next.is_none_or(is_allowed), "it was retried against its policy");
        let is_due = may_retry && due < sure_until;
        ensure!(
            run,
            node,
            !is_due || next.is_some_and(|next| next.began.at == due),
            "it was not retried in time"
        );
    }
}

//! Says where each moment of a run is drawn.
//!
//! To scale, a wait of three days would squeeze the work around it into a sliver. So if a run was mostly idle, the stretches
//! in which no listed step worked are shortened, and share a fixed part of the width.

use std::ops::Range;
use std::time::Duration;

use crate::tree::{Interval, Node, Tree, attempt_interval};

/// A shorter stretch without work counts as part of the work around it.
const MIN_GAP: Duration = Duration::from_millis(100);
/// The axis is to scale, unless the run was idle for this long in all, and for this many times as long as it worked.
const MIN_IDLE: Duration = Duration::from_millis(500);
const MIN_IDLE_PER_WORK: f64 = 2.0;
/// The width of all the gaps together, as a share of the width of the work.
const GAPS_PER_WORK: f64 = 0.4;
/// No stretch of work is narrower than this share of the average one, so that a quick retry can be read beside a slow try.
const MIN_SHARE_OF_AVERAGE: f64 = 0.35;

pub struct Axis {
    /// The whole run, in order and with no holes. There is at least one part.
    pub parts: Vec<Part>,
}

/// A stretch of the run, within which time is drawn evenly.
pub struct Part {
    pub interval: Interval,
    /// Where the stretch is drawn, from 0 at the axis's left to 1 at its right.
    pub span: Range<f64>,
    pub is_shortened: bool,
}

impl Axis {
    pub fn new(tree: &Tree<'_>) -> Self {
        let earlier =
            Vec::from_iter(tree.report.tries.iter().map(|each| Tree::flat(tree.report, &each.failed_steps)));
        let nodes = tree.nodes.iter().chain(earlier.iter().flat_map(|tree| &tree.nodes));
        Self::around(nodes.flat_map(work_of).collect(), tree.report.elapsed.max(Duration::from_micros(1)))
    }

    fn around(work: Vec<Interval>, total: Duration) -> Self {
        let gaps = gaps_between(work, total);
        let idle: Duration = gaps.iter().map(length).sum();
        let busy = (total - idle).as_secs_f64();
        if idle < MIN_IDLE || idle.as_secs_f64() < MIN_IDLE_PER_WORK * busy || busy == 0.0 {
            return Self {
                parts: vec![Part { interval: Duration::ZERO..total, span: 0.0..1.0, is_shortened: false }],
            };
        }
        let widest_gap = widest_gap(&gaps, busy * GAPS_PER_WORK);
        let narrowest_work = MIN_SHARE_OF_AVERAGE * busy / (gaps.len() + 1) as f64;
        let mut parts: Vec<Part> = Vec::new();
        let mut add = |interval: Interval, width: f64, is_shortened| {
            let left = parts.last().map_or(0.0, |last| last.span.end);
            if !interval.is_empty() {
                parts.push(Part { interval, span: left..left + width, is_shortened });
            }
        };
        let mut work_start = Duration::ZERO;
        for gap in gaps.into_iter().chain([total..total]) {
            add(work_start..gap.start, (gap.start - work_start).as_secs_f64().max(narrowest_work), false);
            work_start = gap.end;
            let seconds = length(&gap).as_secs_f64();
            add(gap, seconds.min(widest_gap), seconds > widest_gap);
        }
        let width = parts.last().map_or(1.0, |last| last.span.end);
        for Part { span, .. } in &mut parts {
            *span = span.start / width..span.end / width;
        }
        Self { parts }
    }

    pub fn is_to_scale(&self) -> bool {
        self.parts.len() == 1
    }

    /// Where a moment is drawn, from 0 to 1.
    pub fn position(&self, time: Duration) -> f64 {
        let Some(part) = self.parts.get(self.parts.partition_point(|part| part.interval.end < time)) else {
            return 1.0;
        };
        let share = time.saturating_sub(part.interval.start).div_duration_f64(part.length());
        part.span.start + share * (part.span.end - part.span.start)
    }
}

impl Part {
    pub fn length(&self) -> Duration {
        length(&self.interval)
    }
}

fn length(interval: &Interval) -> Duration {
    interval.end - interval.start
}

/// When the step itself, or its undo, was working or queued.
fn work_of(node: &Node<'_>) -> Vec<Interval> {
    let step = node.step;
    let mut work = Vec::new();
    if !node.is_container() && !step.is_wait {
        work.extend(step.attempt_log.iter().map(attempt_interval));
        work.extend(node.interval().filter(|_| step.attempt_log.is_empty()));
    }
    if node.undo_children.is_empty() {
        work.extend(step.undo_attempt_log.iter().map(attempt_interval));
        work.extend(node.undo_interval().filter(|_| step.undo_attempt_log.is_empty()));
    }
    work
}

fn gaps_between(mut work: Vec<Interval>, total: Duration) -> Vec<Interval> {
    work.sort_unstable_by_key(|interval| interval.start);
    let mut gaps = Vec::new();
    let mut busy_until = Duration::ZERO;
    for interval in work.into_iter().chain([total..total]) {
        let start = interval.start.min(total);
        if start.saturating_sub(busy_until) >= MIN_GAP {
            gaps.push(busy_until..start);
        }
        busy_until = busy_until.max(interval.end);
    }
    gaps
}

/// The width to which the longer gaps must be cut, so that all of them fit in `room`. Widths are in seconds of work.
fn widest_gap(gaps: &[Interval], mut room: f64) -> f64 {
    let mut lengths = Vec::from_iter(gaps.iter().map(length));
    lengths.sort_unstable();
    for (index, length) in lengths.iter().enumerate() {
        let share = room / (lengths.len() - index) as f64;
        if length.as_secs_f64() > share {
            return share;
        }
        room -= length.as_secs_f64();
    }
    f64::INFINITY
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: u64 = 86_400_000;

    fn axis(work: &[Range<u64>], total: u64) -> Axis {
        let work =
            work.iter().map(|millis| Duration::from_millis(millis.start)..Duration::from_millis(millis.end));
        Axis::around(work.collect(), Duration::from_millis(total))
    }

    fn width(axis: &Axis, millis: &Range<u64>) -> f64 {
        axis.position(Duration::from_millis(millis.end)) - axis.position(Duration::from_millis(millis.start))
    }

    #[test]
    fn a_run_that_mostly_works_or_never_does_is_to_scale() {
        assert!(axis(&[0..900, 2000..3000], 3000).is_to_scale());
        assert!(axis(&[0..5, 300..305], 305).is_to_scale());
        assert!(axis(&[], DAY).is_to_scale());
    }

    #[test]
    fn work_keeps_most_of_the_width_however_long_or_many_the_waits() {
        let around_a_wait = vec![0..1500, 3 * DAY..3 * DAY + 2];
        let between_pauses = Vec::from_iter((0..100).map(|attempt| attempt * 1000..attempt * 1000 + 10));
        for work in [around_a_wait, between_pauses] {
            let axis = axis(&work, work[work.len() - 1].end + 4 * DAY);
            let widths = Vec::from_iter(work.iter().map(|interval| width(&axis, interval)));
            assert!(widths.iter().sum::<f64>() > 0.7, "{widths:?}");
            assert!(widths.iter().all(|&width| width > 0.1 / work.len() as f64), "{widths:?}");
        }
    }

    #[test]
    fn a_step_that_ends_after_its_run_stays_on_the_axis() {
        let axis = axis(&[0..10, 5000..5010, 9000..9500], 5005);
        assert_eq!(
            [0, 5005, 9500].map(|millis| axis.position(Duration::from_millis(millis))),
            [0.0, 1.0, 1.0]
        );
    }
}

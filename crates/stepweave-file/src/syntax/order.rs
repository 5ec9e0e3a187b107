//! Puts steps in an order in which each follows what it needs, or shows why there is none.

use fixedbitset::FixedBitSet;

use super::Definition;
use crate::reader::{Reader, Spanned};

/// The state of a step in the depth-first search.
#[derive(Clone, Copy, PartialEq)]
enum Visit {
    Never,
    /// The step is on the current path, at this depth.
    OnPath(usize),
    Done,
}

/// A step on the current path.
struct Frame {
    step: usize,
    /// How many of the step's needs have been followed.
    followed: usize,
}

/// Showing every cycle of a tangled file would take quadratic time, and help nobody.
const MAX_CYCLES: usize = 10;

impl Definition {
    /// For each step, all the steps that have ended before it starts.
    pub fn earlier_steps(&self) -> Vec<FixedBitSet> {
        let mut earlier = vec![FixedBitSet::new(); self.steps.len()];
        for &index in &self.order {
            let mut before = FixedBitSet::with_capacity(self.steps.len());
            for need in &self.steps[index].needs {
                before.insert(need.value);
                before.union_with(&earlier[need.value]);
            }
            earlier[index] = before;
        }
        earlier
    }
}

impl Reader<'_> {
    /// Completes each step's `needs`, and fills in the flow's `order`.
    pub(super) fn sort_steps(&mut self, flow: &mut Definition) {
        let first_on_failure = flow.main_steps().len();
        for (index, step) in flow.steps.iter_mut().enumerate() {
            if flow.sequential == Some(true) && index != 0 && index != first_on_failure {
                step.needs.push(Spanned { value: index - 1, span: step.span });
            }
            step.needs.sort_by_key(|need| need.value);
            step.needs.dedup_by_key(|need| need.value);
        }
        let mut visits = vec![Visit::Never; flow.steps.len()];
        let mut cycles = 0;
        for first in 0..flow.steps.len() {
            if visits[first] != Visit::Never {
                continue;
            }
            let mut path = vec![Frame { step: first, followed: 0 }];
            while let Some(&Frame { step, followed }) = path.last() {
                let depth = path.len() - 1;
                visits[step] = Visit::OnPath(depth);
                path[depth].followed += 1;
                let Some(need) = flow.steps[step].needs.get(followed) else {
                    visits[step] = Visit::Done;
                    flow.order.push(step);
                    path.pop();
                    continue;
                };
                match visits[need.value] {
                    Visit::Never => path.push(Frame { step: need.value, followed: 0 }),
                    Visit::OnPath(start) if cycles < MAX_CYCLES => {
                        cycles += 1;
                        self.report_cycle(flow, &path[start..]);
                    }
                    Visit::OnPath(_) | Visit::Done => {}
                }
            }
        }
    }

    fn report_cycle(&mut self, flow: &Definition, cycle: &[Frame]) {
        let step = &flow.steps[cycle[0].step];
        let span = step.needs[cycle[0].followed - 1].span;
        if cycle.len() == 1 {
            self.error(span, format!("step `{}` waits for itself", step.name)).help(
                "an undo sees its step's value as `result`, and a repeat sees its last reply as `previous`",
            );
            return;
        }
        let names: Vec<_> =
            cycle.iter().chain([&cycle[0]]).map(|frame| &*flow.steps[frame.step].name).collect();
        let problem =
            self.error(span, format!("these steps wait for each other in a cycle: {}", names.join(" -> ")));
        if flow.sequential == Some(true) {
            problem.help("with `sequential: true`, a step can use only the steps above it");
        }
    }
}

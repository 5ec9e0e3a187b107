//! Turns some of a case's steps into loops, returns and waits. It has dice of its own, so a seed's plain case stays as it is.

use crate::case::{Body, Case, Dice, FlowPlan, SIGNALS, StepPlan, Tries, Wait};

impl Case {
    pub fn with_control(seed: u64) -> Self {
        let dice = &mut Dice::new(!seed);
        let mut case = Self::of(seed);
        let has_waits = dice.one_in(2);
        add_control(dice, &mut case.flow, has_waits);
        for caller in &mut case.callers {
            caller.signals = SIGNALS.map(|_| (!dice.one_in(4)).then(|| dice.time(120)));
        }
        case
    }
}

fn add_control(dice: &mut Dice, flow: &mut FlowPlan, has_waits: bool) {
    for step in &mut flow.steps {
        match &mut step.body {
            Body::Flow(inner) => add_control(dice, inner, has_waits),
            Body::Read if has_waits && dice.one_in(2) => make_wait(dice, step),
            _ => {}
        }
        if dice.one_in(4) {
            make_loop(dice, step);
        }
    }
    if dice.one_in(3) {
        make_return(dice, flow);
    }
}

fn make_wait(dice: &mut Dice, step: &mut StepPlan) {
    let wait = if dice.one_in(2) {
        Wait::Timer(dice.time(150))
    } else {
        step.timeout = Some(5 + dice.time(100));
        Wait::Signal(dice.below(SIGNALS.len() as u64) as usize)
    };
    step.body = Body::Wait(wait);
    step.tries = Tries::Once;
    step.pool = None;
    step.has_breaker = false;
}

/// The step's work becomes the round. The loop keeps the step's place, its condition and its fallback.
fn make_loop(dice: &mut Dice, step: &mut StepPlan) {
    let round = StepPlan {
        body: std::mem::replace(&mut step.body, Body::Read),
        tries: std::mem::replace(&mut step.tries, Tries::Once),
        has_breaker: std::mem::take(&mut step.has_breaker),
        timeout: std::mem::replace(&mut step.timeout, dice.limit(4, 120)),
        has_fallback: dice.one_in(5),
        ..plain_step(&step.name, Body::Read)
    };
    step.body = Body::Loop {
        round: Box::new(round),
        rounds: dice.pick(&[1, 2, 3, 5]),
        every: dice.pick(&[0, 5, 20]),
    };
}

/// Puts a return in place of one step, with every write before or after it.
fn make_return(dice: &mut Dice, flow: &mut FlowPlan) {
    let position = dice.below(flow.steps.len() as u64) as usize;
    let mut needs = flow.steps[position].needs.clone();
    for (other, step) in flow.steps.iter_mut().enumerate().filter(|(_, step)| writes(step)) {
        if other < position && !needs.contains(&other) {
            needs.push(other);
        } else if other > position && !step.needs.contains(&position) {
            step.needs.push(position);
        }
    }
    let step = &mut flow.steps[position];
    *step = StepPlan { needs, is_wanted: !dice.one_in(4), ..plain_step(&step.name, Body::Return) };
}

fn writes(step: &StepPlan) -> bool {
    match &step.body {
        Body::Write { .. } | Body::Commit => true,
        Body::Flow(flow) => flow.steps.iter().any(writes),
        Body::Loop { round, .. } => writes(round),
        Body::Read | Body::Return | Body::Wait(_) => false,
    }
}

fn plain_step(name: &str, body: Body) -> StepPlan {
    StepPlan {
        name: name.to_owned(),
        needs: Vec::new(),
        fan_out: None,
        body,
        is_wanted: true,
        timeout: None,
        tries: Tries::Once,
        pool: None,
        has_breaker: false,
        is_optional: false,
        has_fallback: false,
    }
}

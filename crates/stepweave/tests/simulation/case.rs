//! What a seed stands for, as plain data. Times are milliseconds.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use stepweave::WhenFull;

const DEEPEST: u32 = 2;
const POOLS: usize = 2;
pub const SIGNALS: [&str; 2] = ["first", "second"];

pub struct Dice(Xoshiro256PlusPlus);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.0.random_range(0..limit)
    }

    pub fn one_in(&mut self, odds: u64) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    /// In steps of five, so that many things fall due at the same instant.
    pub fn time(&mut self, longest: u64) -> u64 {
        5 * self.below(longest / 5 + 1)
    }

    pub fn limit(&mut self, odds: u64, longest: u64) -> Option<u64> {
        self.one_in(odds).then(|| 5 + self.time(longest))
    }
}

/// One flow, and a few runs of it that share its pools, breaker and retry budget.
#[derive(Debug)]
pub struct Case {
    pub seed: u64,
    pub flow: FlowPlan,
    pub pools: [PoolPlan; POOLS],
    pub probes: u32,
    pub retry_budget: u32,
    /// One call in this many goes wrong.
    pub fault_odds: u64,
    pub callers: Vec<Caller>,
    /// Its loops drop their rounds.
    pub keeps_last: bool,
}

#[derive(Debug)]
pub struct PoolPlan {
    pub limit: usize,
    pub queue: usize,
    pub when_full: WhenFull,
    /// The least time between two starts.
    pub spacing: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
pub struct Caller {
    pub arrives: u64,
    /// This, and `leaves`, count from its arrival.
    pub deadline: Option<u64>,
    pub leaves: Option<u64>,
    /// It leaves by dropping the run, and not by a signal.
    pub drops: bool,
    /// When it sends each of the [`SIGNALS`].
    pub signals: [Option<u64>; SIGNALS.len()],
}

#[derive(Debug)]
pub struct FlowPlan {
    pub steps: Vec<StepPlan>,
    pub deadline: Option<u64>,
    pub alerts: bool,
}

#[derive(Debug)]
pub struct StepPlan {
    pub name: String,
    pub needs: Vec<usize>,
    pub fan_out: Option<FanOut>,
    pub body: Body,
    pub is_wanted: bool,
    pub timeout: Option<u64>,
    pub tries: Tries,
    pub pool: Option<usize>,
    pub has_breaker: bool,
    pub is_optional: bool,
    pub has_fallback: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct FanOut {
    pub items: usize,
    pub concurrency: usize,
    pub max_failures: Option<usize>,
}

#[derive(Debug)]
pub enum Body {
    Read,
    Write { undo_attempts: u32, undo_timeout: u64 },
    Commit,
    Flow(FlowPlan),
    Loop { round: Box<StepPlan>, rounds: u32, every: u64 },
    Return,
    Wait(Wait),
}

#[derive(Debug, Clone, Copy)]
pub enum Wait {
    Timer(u64),
    /// For one of the [`SIGNALS`].
    Signal(usize),
}

#[derive(Debug, Clone, Copy)]
pub enum Tries {
    Once,
    Retry { attempts: u32, attempt_timeout: Option<u64>, has_budget: bool },
    Hedge { delay: u64 },
}

impl Case {
    pub fn of(seed: u64) -> Self {
        let dice = &mut Dice::new(seed);
        let pool = |dice: &mut Dice| PoolPlan {
            limit: dice.pick(&[1, 2, 4]),
            queue: dice.pick(&[1, 2, 50]),
            when_full: dice.pick(&[WhenFull::Reject, WhenFull::Wait, WhenFull::DropOldest]),
            spacing: dice.limit(5, 10),
        };
        let caller = |dice: &mut Dice| Caller {
            arrives: dice.time(30),
            deadline: dice.limit(8, 150),
            leaves: dice.limit(4, 100),
            drops: dice.one_in(2),
            signals: Default::default(),
        };
        // A flow with nothing to undo is polled in place, and any other is spawned.
        let only_reads = dice.one_in(5);
        Self {
            seed,
            flow: FlowPlan::random(dice, 0, only_reads),
            pools: std::array::from_fn(|_| pool(dice)),
            probes: dice.pick(&[1, 2]),
            retry_budget: dice.pick(&[1, 3]),
            fault_odds: dice.pick(&[2, 5, 12, 40]),
            callers: (0..=dice.below(3)).map(|_| caller(dice)).collect(),
            keeps_last: false,
        }
    }
}

impl FlowPlan {
    fn random(dice: &mut Dice, depth: u32, only_reads: bool) -> Self {
        let steps = 1 + dice.below(if depth == 0 { 7 } else { 3 }) as usize;
        Self {
            steps: (0..steps).map(|position| StepPlan::random(dice, position, depth, only_reads)).collect(),
            deadline: dice.limit(4, 200),
            alerts: !only_reads && dice.one_in(3),
        }
    }
}

impl StepPlan {
    fn random(dice: &mut Dice, position: usize, depth: u32, only_reads: bool) -> Self {
        let body = match dice.below(24) {
            0..4 if depth < DEEPEST => Body::Flow(FlowPlan::random(dice, depth + 1, only_reads)),
            _ if only_reads => Body::Read,
            4 => Body::Commit,
            5..16 => Body::Write { undo_attempts: dice.pick(&[1, 3]), undo_timeout: dice.pick(&[25, 500]) },
            _ => Body::Read,
        };
        let tries = match (&body, dice.below(6)) {
            (Body::Flow(_), _) => Tries::Once,
            (Body::Read, 0) => Tries::Hedge { delay: 5 + dice.time(15) },
            (_, 1..3) => Tries::Retry {
                attempts: dice.pick(&[2, 4]),
                attempt_timeout: dice.limit(3, 30),
                has_budget: dice.one_in(4),
            },
            _ => Tries::Once,
        };
        let (is_optional, has_fallback) = (dice.one_in(5), dice.one_in(4));
        let fan_out = dice.one_in(5).then(|| FanOut {
            items: dice.pick(&[0, 1, 3, 4, if depth == 0 { 12 } else { 2 }]),
            concurrency: dice.pick(&[1, 2, 3, 16]),
            max_failures: dice.pick(&[None, Some(0), Some(1)]).filter(|_| is_optional || has_fallback),
        });
        Self {
            name: format!("s{position}"),
            needs: (0..position).filter(|_| dice.one_in(3)).collect(),
            is_wanted: !dice.one_in(12),
            timeout: dice.limit(4, 70),
            pool: dice.one_in(4).then(|| dice.below(POOLS as u64) as usize),
            has_breaker: !matches!(body, Body::Flow(_)) && dice.one_in(6),
            fan_out,
            body,
            tries,
            is_optional,
            has_fallback,
        }
    }
}

//! Random flows in which nothing races, and whose code notes all that it is shown.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stepweave::unstable::compiler::{Until, keep_all_as, wait_step};
use stepweave::{
    Context, Data, Derived, Flow, FlowBuilder, Handle, Loop, Maybe, Needs, Retry, Round, Step, StepError,
    Task,
};

use crate::flows::Dice;
use crate::scenario::{DAY, HOUR, secs};

/// Each signal's name, and the second at which it is sent, if it ever is. Every wait outlasts them all.
pub const SIGNALS: [(&str, Option<u64>); 4] =
    [("early", Some(0)), ("soon", Some(2)), ("late", Some(30 * HOUR)), ("never", None)];

/// What the engine says of a write that it does not send again.
const NOT_SENT_AGAIN: &str = "its process stopped while it was under way, so its outcome is unknown, and it has no \
                              retry that allows sending it again";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    Work,
    Fallback,
    Undo,
}

/// A step's path, and which of its parts is meant.
pub type Call = (String, Role);

/// What each attempt of each call was shown.
pub type Seen = BTreeMap<Call, Vec<String>>;

#[derive(Clone, Default)]
pub struct Witness(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    seen: Seen,
    /// After this many attempts, these calls act as the engine is meant to treat one that a crash cut off.
    cut_off: BTreeMap<Call, u32>,
    /// The backend has said of these calls that no attempt was applied, and a pause has recorded that.
    settled: BTreeSet<Call>,
}

/// How one call behaves.
#[derive(Clone, Copy)]
struct Script {
    role: Role,
    seed: u64,
    /// Being cut off leaves no doubt about it.
    is_read_only: bool,
    may_repeat: bool,
    /// It fails often, and its pauses are long.
    pauses: bool,
}

/// What a step's fallback takes over from its work.
#[derive(Clone, Copy)]
struct Access {
    is_write: bool,
    /// After a crash.
    may_repeat: bool,
}

impl Access {
    const READ: Self = Self { is_write: false, may_repeat: true };
}

impl Witness {
    pub fn begin(&self, cut_off: BTreeMap<Call, u32>) {
        *self.0.lock().unwrap() = Notes { cut_off, ..Notes::default() };
    }

    pub fn seen(&self) -> Seen {
        self.0.lock().unwrap().seen.clone()
    }

    async fn call(self, cx: Context, script: Script, shown: String) -> Result<u64, StepError> {
        self.call_noting(cx, script, shown, "").await
    }

    /// Its answer follows from the step, the attempt and what it is shown, so it is the same in any process.
    async fn call_noting(
        self,
        cx: Context,
        script: Script,
        shown: String,
        extra: &str,
    ) -> Result<u64, StepError> {
        let call = (cx.step().to_owned(), script.role);
        let cut_off_after = self.0.lock().unwrap().cut_off.get(&call).copied();
        let was_cut_off = cut_off_after.is_some_and(|before| cx.attempt() > before) && !script.is_read_only;
        if was_cut_off && !script.may_repeat {
            return Err(StepError::from(NOT_SENT_AGAIN).outcome_unknown());
        }
        let follows_unknown = was_cut_off || cx.follows_unknown_outcome();
        let note = format!("{shown} {} {} {follows_unknown} {extra}", cx.idempotency_key(), cx.step_key());
        self.0.lock().unwrap().seen.entry(call.clone()).or_default().push(note);
        let mut hasher = DefaultHasher::new();
        (script.seed, cx.step(), cx.attempt(), shown).hash(&mut hasher);
        let dice = &mut Dice(hasher.finish());
        tokio::time::sleep(Duration::from_millis(dice.below(20))).await;
        let error = StepError::from(format!("fault {}", dice.below(100)));
        let error = match dice.below(if script.pauses { 12 } else { 32 }) {
            0 => error,
            1 => error.permanent().with_code("sold_out"),
            2 => error.outcome_unknown(),
            3 => error.no_effect().with_retry_after(Duration::from_millis(30)),
            4 => {
                if script.pauses && was_cut_off {
                    self.0.lock().unwrap().settled.insert(call);
                }
                return Err(error.not_applied());
            }
            5 => error.outcome_unknown().permanent(),
            6 => error.nothing_to_undo(),
            7 => tokio::time::timeout(Duration::ZERO, std::future::pending::<()>()).await.unwrap_err().into(),
            _ => return Ok(dice.below(1000)),
        };
        let is_in_doubt = was_cut_off && !self.0.lock().unwrap().settled.contains(&call);
        Err(if is_in_doubt { error.outcome_unknown() } else { error })
    }

    /// The call is also shown the key of a task, and the marks of that task's error.
    async fn call_with_task(self, cx: Context, script: Script, given: u64) -> Result<u64, StepError> {
        let task = Task::named("task").retry(Retry::attempts(2).backoff(Duration::ZERO)).spawn(async |cx| {
            let error = StepError::from(cx.idempotency_key());
            Err::<(), _>(if cx.attempt() == 1 { error } else { error.permanent() })
        });
        let of_task = describe(task.await.unwrap_err().cause());
        self.call_noting(cx, script, given.to_string(), &of_task).await
    }
}

/// All that a program can ask of an error, but for its type.
pub fn describe(error: &StepError) -> String {
    let marks = (error.is_permanent(), error.is_outcome_unknown(), error.retry_after(), error.code());
    format!("{}: {error} {marks:?}", error.kind())
}

/// Groups of steps follow each other. Only steps that cannot fail the run stand side by side.
pub fn random_flow(dice: &mut Dice, witness: &Witness, depth: u32) -> Flow<u64, u64> {
    let (mut flow, input) = Flow::builder::<u64>("alike");
    let (mut sum, mut history) = (input.map(|input| input), Vec::new());
    let ends_with_return = depth == 0 && dice.below(6) == 0;
    if ends_with_return {
        // This is still waiting when the flow returns or fails.
        flow.add(Step::sleep("beside", secs(300 * DAY)));
    }
    for group in 0..=dice.below(4) {
        let width = if dice.below(4) == 0 { 2 + dice.below(2) } else { 1 };
        let mut values = Vec::new();
        for place in 0..width {
            let maker = Maker { witness, name: format!("s{group}{place}"), depth, races: width > 1 };
            let shown = (sum.clone(), history.clone()).map(|shown| shown);
            values.push(match dice.below(8) {
                0 | 1 => maker.add(&mut flow, dice, shown, Maker::wait),
                2 => maker.add(&mut flow, dice, shown, Maker::rounds),
                _ => maker.add(&mut flow, dice, shown, Maker::step),
            });
        }
        let (values, settled): (Vec<_>, Vec<_>) = values.into_iter().unzip();
        sum = values.map(|values| values.iter().sum());
        history.extend(settled);
        if dice.below(6) == 0 {
            let early = Step::returning(format!("return{group}"), sum.clone().map(|sum| sum + 1));
            let early = flow.add(early.when(sum.clone().map(|sum| sum % 2 == 0)));
            sum = (sum, early).map(|(sum, _)| sum);
        }
    }
    if ends_with_return {
        flow.add(Step::returning("return", sum.clone()));
    }
    if dice.below(2) == 0 {
        let script = Script {
            role: Role::Work,
            seed: dice.below(1 << 20),
            is_read_only: false,
            may_repeat: true,
            pauses: false,
        };
        let (witness, needs) = (witness.clone(), (flow.failure(), history));
        flow.on_failure(Step::new("alert", needs, move |cx, (failure, history)| {
            witness.call(cx, script, format!("{failure} {} {history:?}", describe(failure.cause())))
        }));
    }
    // Only a wait or an outage takes this long.
    let flow = if dice.below(2) == 0 { flow.deadline(secs(DAY)) } else { flow };
    flow.build(sum).unwrap()
}

struct Maker<'a> {
    witness: &'a Witness,
    name: String,
    depth: u32,
    /// It runs beside others, so it must not fail the run or commit it.
    races: bool,
}

type Shown = (u64, Vec<String>);

/// How many kinds of work there are to choose from. The later ones have an undo.
const KINDS: u64 = 10;
const KINDS_WITHOUT_UNDO: u64 = 5;

impl Maker<'_> {
    /// Adds a step, or a fan-out of such steps. Gives its value, and all that later steps can learn of it.
    fn add<V: Data>(
        self,
        flow: &mut FlowBuilder<u64>,
        dice: &mut Dice,
        shown: Derived<Shown>,
        make: impl FnOnce(Self, &mut Dice, Derived<Shown>) -> Step<V, u64, Maybe>,
    ) -> (Derived<u64>, Derived<String>) {
        if self.races || dice.below(4) > 0 {
            let handle = flow.add(make(self, dice, shown));
            let settled = handle.settled().map(|settled| {
                format!("{} {:?} {:?}", settled.outcome, settled.value, settled.error.as_ref().map(describe))
            });
            return (handle.map(Option::unwrap_or_default), settled);
        }
        let (items, concurrency) = (dice.below(4), 1 + dice.below(2) as usize);
        let maker = Maker { races: concurrency > 1, ..self };
        let list = shown.map(move |(sum, _)| Vec::from_iter(sum..sum + items));
        let handle = flow.for_each(list, |item: Handle<u64>| {
            make(maker, dice, item.map(|item| (item, Vec::new()))).concurrency(concurrency)
        });
        let settled = handle.settled().map(|settled| {
            let failures = settled.failures.iter().map(|(index, error)| (index, describe(error)));
            format!("{} {:?}", settled.outcome, Vec::from_iter(failures))
        });
        (handle.map(|values| values.into_iter().flatten().sum()), settled)
    }

    fn wait(self, dice: &mut Dice, needs: Derived<Shown>) -> Step<(), u64, Maybe> {
        let choice = dice.below(7);
        let until = needs.clone().map(move |(sum, _)| match (sum + choice) as usize % 7 {
            4 => Until::Elapsed(secs(1)),
            5 => Until::Elapsed(secs(2 * DAY)),
            6 => Until::Elapsed(secs(4 * DAY)),
            signal => Until::Signal(SIGNALS[signal].0.to_owned()),
        });
        self.with_recovery(dice, wait_step(&self.name, until).timeout(secs(3 * DAY)), needs, Access::READ)
    }

    fn rounds(self, dice: &mut Dice, needs: Derived<Shown>) -> Step<(), u64, Maybe> {
        let every = secs([0, 1, 60][dice.below(3) as usize]);
        let rounds = Loop::until(|value: &u64| value.is_multiple_of(2)).every(every).max_rounds(3);
        let (keeps_last, shown) = (dice.below(2) == 0, needs.clone());
        let round = |round: Handle<Round<u64>>| {
            let shown = (shown, round).map(|((sum, history), round)| {
                (sum + u64::from(round.number) + round.previous.unwrap_or(0), history)
            });
            // Past a commit, a loop with something to undo cannot degrade, and would fail the steps beside it.
            if self.races {
                self.work(dice, shown, KINDS_WITHOUT_UNDO).0
            } else {
                self.work_or_flow(dice, shown).0
            }
        };
        let step = match keeps_last {
            true => rounds.keep_last(round),
            false => keep_all_as(rounds, |values| values.iter().sum(), round),
        };
        self.with_recovery(dice, step, needs, Access::READ)
    }

    fn step(self, dice: &mut Dice, needs: Derived<Shown>) -> Step<u64, u64, Maybe> {
        let (step, access) = self.work_or_flow(dice, needs.clone());
        self.with_recovery(dice, step, needs, access)
    }

    fn work_or_flow(&self, dice: &mut Dice, needs: Derived<Shown>) -> (Step<u64, u64>, Access) {
        if !self.races && self.depth < 2 && dice.below(6) == 0 {
            let flow = random_flow(dice, self.witness, self.depth + 1);
            (Step::nested(&self.name, needs.map(|(sum, _)| sum), &flow), Access::READ)
        } else {
            self.work(dice, needs, KINDS)
        }
    }

    fn with_recovery<V: Data>(
        &self,
        dice: &mut Dice,
        step: Step<V, u64>,
        needs: Derived<Shown>,
        Access { is_write, may_repeat }: Access,
    ) -> Step<V, u64, Maybe> {
        let is_wanted = dice.below(8) > 0;
        let step = step.when(().map(move |()| is_wanted));
        let script = Script {
            role: Role::Fallback,
            seed: dice.below(1 << 20),
            is_read_only: !is_write,
            may_repeat,
            pauses: false,
        };
        let (witness, declines) = (self.witness.clone(), dice.below(4) == 0);
        let step = match dice.below(3) {
            0 => step.recover(needs, async move |cx, shown, error| {
                let value = witness.call(cx, script, format!("{shown:?} {}", describe(&error))).await;
                if declines && !value.as_ref().is_err_and(|own| own.to_string() == NOT_SENT_AGAIN) {
                    Err(error)
                } else {
                    value
                }
            }),
            _ => step,
        };
        if self.races || dice.below(3) == 0 { step.optional() } else { step }
    }

    fn work(&self, dice: &mut Dice, needs: Derived<Shown>, kinds: u64) -> (Step<u64, u64>, Access) {
        let (kind, retries, is_idempotent) = (dice.below(kinds), dice.below(3) == 0, dice.below(4) == 0);
        let (is_read_only, is_write) = (kind == 0, kind > 2);
        let pauses = retries && dice.below(2) == 0;
        let stops_in_doubt = pauses && is_write && !is_idempotent && dice.below(2) == 0;
        let may_repeat = !is_write || (retries && !stops_in_doubt) || is_idempotent;
        let script = Script { role: Role::Work, seed: dice.below(1 << 20), is_read_only, may_repeat, pauses };
        let witness = self.witness.clone();
        // The number that it is given stands for all that it could have been shown.
        let given = needs.map(|shown| {
            let mut hasher = DefaultHasher::new();
            shown.hash(&mut hasher);
            hasher.finish()
        });
        // A task that is not told its step finds it only in a write, or in work that may be repeated.
        let has_task = (is_write || retries) && dice.below(4) == 0;
        let mut step = Step::new(&self.name, given, async move |cx, given| {
            if has_task {
                witness.call_with_task(cx, script, given).await
            } else {
                witness.call(cx, script, given.to_string()).await
            }
        });
        step = match kind {
            0 => step.read_only(),
            1 | 2 => step,
            3 if !self.races => step.commit(),
            3 | 4 => step.writes(),
            _ => self.with_undo(dice, step),
        };
        if is_write && is_idempotent {
            step = step.idempotent();
        }
        if pauses {
            step = step.retry(long_retry(!stops_in_doubt)).timeout(secs(HOUR));
        } else if retries {
            step = step.retry(2);
        }
        (step, Access { is_write, may_repeat })
    }

    fn with_undo(&self, dice: &mut Dice, step: Step<u64, u64>) -> Step<u64, u64> {
        let (witness, may_repeat) = (self.witness.clone(), dice.below(3) > 0);
        let (seed, pauses) = (dice.below(1 << 20), dice.below(3) == 0);
        let script = Script { role: Role::Undo, seed, is_read_only: false, may_repeat, pauses };
        let step = step.undo(async move |cx, given, result| {
            witness.call(cx, script, format!("{given} {result:?}")).await.map(drop)
        });
        if pauses {
            step.undo_retry(long_retry(may_repeat)).undo_timeout(secs(HOUR))
        } else if may_repeat {
            step
        } else {
            step.undo_retry(Retry::until_timeout().when(|error| !error.is_outcome_unknown()))
        }
    }
}

fn long_retry(may_repeat: bool) -> Retry {
    Retry::attempts(4).backoff(secs(60)).when(move |error| may_repeat || !error.is_outcome_unknown())
}

//! Random flows, and the backend that they write to.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stepweave::{Context, Derived, Flow, Maybe, Needs, Step, StepError};

pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % limit
    }
}

#[derive(Clone, Default)]
pub struct World(Arc<Mutex<Books>>);

#[derive(Default)]
struct Books {
    /// By key.
    effects: HashMap<String, String>,
    keys: HashMap<String, String>,
    written: HashSet<String>,
    undone: HashSet<String>,
    finished: HashSet<String>,
    faults: Vec<String>,
    paid: bool,
    mended: bool,
    keeps_no_keys: bool,
    /// The writes that have been sent since the run was last retried.
    sent: HashSet<String>,
}

impl World {
    /// One that applies every write that it gets. Its flows allow no repeats.
    pub fn without_keys() -> Self {
        Self(Arc::new(Mutex::new(Books { keeps_no_keys: true, ..Books::default() })))
    }

    /// An operator has asked for the failed steps to be sent again.
    pub fn expect_repeats(&self) {
        self.0.lock().unwrap().sent.clear();
    }

    /// These steps are in the journal as finished.
    pub fn forbid(&self, finished: HashSet<String>) {
        self.0.lock().unwrap().finished = finished;
    }

    /// From now on nothing fails.
    pub fn mend(&self) {
        self.0.lock().unwrap().mended = true;
    }

    pub fn has_paid(&self) -> bool {
        self.0.lock().unwrap().paid
    }

    pub fn has_written(&self, step: &str) -> bool {
        self.0.lock().unwrap().written.contains(step)
    }

    /// The steps whose writes stand, and the rules that were broken.
    pub fn audit(&self) -> (HashSet<String>, Vec<String>) {
        let books = self.0.lock().unwrap();
        (books.effects.values().cloned().collect(), books.faults.clone())
    }

    async fn call(self, cx: Context, kind: &'static str, millis: u64, fault: u64) -> Result<u64, StepError> {
        let (step, key) = (cx.step().to_owned(), cx.idempotency_key());
        let fault = {
            let mut books = self.0.lock().unwrap();
            if books.finished.contains(&step) || books.undone.contains(&key) {
                books.faults.push(format!("{step} ran after it had finished or been undone"));
            }
            if books.keys.insert(step.clone(), key.clone()).is_some_and(|earlier| earlier != key) {
                books.faults.push(format!("{step} changed its key"));
            }
            if kind != "read" && books.keeps_no_keys && !books.sent.insert(step.clone()) {
                books.faults.push(format!("{step} was sent twice"));
            }
            let fault = if books.mended { u64::MAX } else { fault };
            if kind != "read" && fault != 0 {
                books.written.insert(step.clone());
                books.effects.insert(key, step);
                books.paid |= kind == "pay";
            }
            fault
        };
        tokio::time::sleep(Duration::from_millis(millis)).await;
        match fault {
            0 => Err(StepError::from("refused").no_effect()),
            1 => Err(StepError::from("no reply").outcome_unknown()),
            _ => Ok(millis),
        }
    }

    async fn undo(self, cx: Context, fails: bool) -> Result<(), StepError> {
        {
            let mut books = self.0.lock().unwrap();
            if fails && !books.mended {
                return Err(StepError::from("cannot undo").permanent());
            }
            books.effects.remove(&cx.step_key());
            books.undone.insert(cx.step_key());
        }
        tokio::time::sleep(Duration::from_millis(7)).await;
        Ok(())
    }
}

pub fn random_flow(dice: &mut Dice, world: &World, depth: u32) -> Flow<u64, u64> {
    let (mut flow, input) = Flow::builder::<u64>("random");
    let mut added: Vec<Derived<u64>> = vec![input.map(|input| input)];
    for number in 0..=dice.below(5) {
        let needs = Vec::from_iter(added.iter().filter(|_| dice.below(2) == 0).cloned())
            .map(|values| values.iter().sum());
        added.push(if dice.below(5) == 0 {
            let (items, concurrency) = (dice.below(4), 1 + dice.below(3) as usize);
            let step = |item: stepweave::Handle<u64>| {
                random_step(dice, world, number, item.map(|item| item), depth).concurrency(concurrency)
            };
            flow.for_each(needs.map(move |sum| Vec::from_iter(sum..sum + items)), step)
                .map(|values| values.into_iter().flatten().sum())
        } else {
            flow.add(random_step(dice, world, number, needs, depth)).map(Option::unwrap_or_default)
        });
    }
    if dice.below(3) == 0 {
        let world = world.clone();
        flow.on_failure(Step::new("alert", (), async move |cx, ()| {
            // A retried run alerts again.
            world.0.lock().unwrap().finished.remove(cx.step());
            world.call(cx, "read", 5, 9).await
        }));
    }
    let flow =
        if dice.below(4) == 0 { flow.deadline(Duration::from_millis(40 + dice.below(200))) } else { flow };
    flow.build(added.map(|values| values.iter().sum())).unwrap()
}

fn random_step(
    dice: &mut Dice,
    world: &World,
    number: u64,
    needs: Derived<u64>,
    depth: u32,
) -> Step<u64, u64, Maybe> {
    let kind = match dice.below(16) {
        0 => "pay",
        1..3 if depth < 2 => "flow",
        1..10 => "write",
        _ => "read",
    };
    let (name, own, millis, fault) =
        (format!("{kind}{number}"), world.clone(), dice.below(30), dice.below(14));
    let mut step = match kind {
        "flow" => Step::nested(name, needs, &random_flow(dice, world, depth + 1)),
        _ => Step::new(name, needs, move |cx, _| own.call(cx, kind, millis, fault)),
    };
    let second_bank = world.clone();
    let keeps_keys = !world.0.lock().unwrap().keeps_no_keys;
    let (world, undo_fails, is_wanted) = (world.clone(), dice.below(15) == 0, dice.below(8) > 0);
    // So that some items of a fan-out are undone, and some are not.
    let is_flaky = dice.below(3) == 0;
    step = match kind {
        "write" => step.undo(move |cx, _, _| {
            let fails = undo_fails || (is_flaky && cx.step().ends_with("/1"));
            world.undo(cx, fails)
        }),
        "pay" => step.commit(),
        _ => step,
    };
    if matches!(kind, "write" | "pay") && keeps_keys {
        step = step.idempotent();
    }
    let step = step.when(().map(move |()| is_wanted));
    match dice.below(8) {
        0 => step.optional(),
        1 => step.recover((), async move |_, (), _| {
            second_bank.0.lock().unwrap().paid |= kind == "pay";
            tokio::time::sleep(Duration::from_millis(5)).await;
            Ok(1)
        }),
        2 => step.recover((), async |_, (), error| Err(error)),
        _ => step,
    }
}

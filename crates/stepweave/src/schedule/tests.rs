//! Plays the driver against random graphs, answering in random order, and checks the ordering rules.

use std::collections::HashSet;

use proptest::prelude::*;
use proptest::test_runner::TestRng;

use super::*;
use crate::status::UndoStatus;

struct Dice(TestRng);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0.next_u32() as usize % bound
    }

    fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }
}

fn random_specs(dice: &mut Dice) -> Vec<Spec> {
    let mut specs = vec![plain_spec()];
    specs[0].shape = random_flow(dice, &mut specs, 0);
    specs
}

fn plain_spec() -> Spec {
    Spec {
        shape: Shape::Leaf,
        needs: vec![],
        dependents: vec![],
        can_degrade: false,
        effect: Effect::None,
        fallback_commits: false,
    }
}

fn random_flow(dice: &mut Dice, specs: &mut Vec<Spec>, depth: usize) -> Shape {
    let steps = specs.len()..specs.len() + dice.below(6);
    for position in 0..steps.len() {
        specs.push(Spec { needs: (0..position).filter(|_| dice.one_in(2)).collect(), ..plain_spec() });
    }
    link_dependents(&mut specs[steps.clone()]);
    steps.clone().for_each(|id| fill_in(dice, specs, id, depth + 1));
    let handlers = dice.one_in(3).then(|| {
        let group = specs.len();
        specs.extend([
            Spec { shape: Shape::Handlers { steps: group + 1..group + 2 }, ..plain_spec() },
            plain_spec(),
        ]);
        group
    });
    Shape::Flow { steps, handlers }
}

fn fill_in(dice: &mut Dice, specs: &mut Vec<Spec>, id: SpecId, depth: usize) {
    specs[id].can_degrade = dice.one_in(3);
    match if depth < 4 { dice.below(8) } else { 7 } {
        0 => specs[id].shape = random_flow(dice, specs, depth),
        1 => {
            let item = specs.len();
            specs.push(plain_spec());
            let max_failures = [0, 1, usize::MAX][dice.below(3)];
            specs[id].shape = Shape::FanOut { item, concurrency: 1 + dice.below(3), max_failures };
            fill_in(dice, specs, item, depth + 1);
        }
        _ if dice.one_in(15) => specs[id].effect = Effect::Commit,
        _ if dice.one_in(2) => specs[id].effect = Effect::Undoable,
        _ => {}
    }
}

struct Simulation<'g> {
    dice: Dice,
    schedule: Schedule<'g, ()>,
    unanswered: Vec<Command>,
    started: HashSet<NodeId>,
    announced: HashSet<NodeId>,
    took_effect: HashSet<NodeId>,
    undo_begun: HashSet<NodeId>,
    undone: HashSet<NodeId>,
    committed: bool,
}

impl Simulation<'_> {
    fn run(&mut self) -> Status {
        loop {
            while let Some(command) = self.schedule.next() {
                if let Command::Finish(status) = command {
                    return status;
                }
                self.take(command);
            }
            assert!(!self.unanswered.is_empty(), "the run hangs");
            if self.dice.one_in(40) {
                self.schedule.cancel(false);
                continue;
            }
            let command = self.unanswered.swap_remove(self.dice.below(self.unanswered.len()));
            self.answer(command);
        }
    }

    fn take(&mut self, command: Command) {
        match command {
            Command::Start(id) => self.start(id),
            Command::Close(id) if self.dice.one_in(20) => {
                self.schedule.ended(id, Ending::Failed { outcome_unknown: false })
            }
            Command::Close(id) => self.schedule.ended(id, Ending::Succeeded),
            Command::Withdraw(_) if self.dice.one_in(2) => {}
            Command::Cancel(id) | Command::Withdraw(id) => {
                let recovering = self.unanswered.contains(&Command::Fallback(id));
                assert!(recovering || self.unanswered.contains(&Command::Start(id)), "nothing to stop");
                let has_effect = self.schedule.spec(id).effect != Effect::None;
                assert!(recovering || has_effect == (command == Command::Withdraw(id)), "a write is cut off");
                self.unanswered
                    .retain(|&other| other != Command::Start(id) && other != Command::Fallback(id));
                self.schedule.ended(id, Ending::Cancelled);
            }
            Command::Undo(id) => {
                assert!(self.took_effect.contains(&id) && self.undo_begun.insert(id), "an undo is not due");
                // A step that degraded is undone at once, while the steps after it go on.
                let alone = self.ancestors(id).any(|id| self.schedule.spec(id).can_degrade);
                let later = self.took_effect.iter().filter(|&&other| self.comes_after(other, id));
                assert!(
                    alone || later.into_iter().all(|other| self.undone.contains(other)),
                    "undone too early"
                );
                self.unanswered.push(command);
            }
            Command::Announce(id) => assert!(self.announced.insert(id), "an end is announced twice"),
            Command::Fallback(_) | Command::Finish(_) => self.unanswered.push(command),
        }
    }

    fn start(&mut self, id: NodeId) {
        assert!(self.started.insert(id), "a step starts twice");
        let nodes = self.schedule.nodes();
        let parent = &nodes[nodes[id].parent()];
        let siblings = &nodes[parent.children()];
        let spec = self.schedule.spec(id);
        assert!(
            spec.needs.iter().all(|&need| siblings[need].outcome.lets_dependents_run()),
            "started too early"
        );
        match self.schedule.specs[parent.spec()].shape {
            Shape::FanOut { concurrency, .. } => {
                let outstanding = siblings
                    .iter()
                    .filter(|item| !matches!(item.phase, Phase::Waiting | Phase::Held | Phase::Ended));
                assert!(outstanding.count() <= concurrency, "too many items at once");
            }
            _ if matches!(spec.shape, Shape::Handlers { .. }) => return self.schedule.opened(id, 0),
            _ => {}
        }
        assert!(siblings.iter().all(|sibling| sibling.outcome != Outcome::Failed), "started after a failure");
        match spec.shape {
            _ if id != ROOT && self.dice.one_in(10) => self.schedule.ended(id, Ending::Skipped),
            Shape::Leaf => self.unanswered.push(Command::Start(id)),
            _ => self.schedule.opened(id, self.dice.below(5)),
        }
    }

    fn answer(&mut self, command: Command) {
        let succeeds = !self.dice.one_in(6);
        match command {
            Command::Undo(id) => {
                self.undone.extend(succeeds.then_some(id));
                self.schedule.undone(id, succeeds);
            }
            Command::Start(id) | Command::Fallback(id) => {
                let unknown = self.dice.one_in(2);
                let effect = self.schedule.spec(id).effect;
                if command == Command::Start(id) && effect != Effect::None && (succeeds || unknown) {
                    self.committed |= effect == Effect::Commit;
                    self.took_effect.insert(id);
                }
                let foreseen = command == Command::Start(id) && self.schedule.may_recover(id);
                self.schedule.ended(
                    id,
                    if succeeds { Ending::Succeeded } else { Ending::Failed { outcome_unknown: unknown } },
                );
                let recovers = self.schedule.nodes()[id].phase == Phase::Recovering;
                assert_eq!(recovers, foreseen && !succeeds, "a fallback is not as foreseen");
            }
            _ => unreachable!("answered at once"),
        }
    }

    fn ancestors(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(id), |&id| (id != ROOT).then(|| self.schedule.nodes()[id].parent()))
    }

    fn comes_after(&self, later: NodeId, earlier: NodeId) -> bool {
        self.ancestors(later).any(|id| {
            let first = self.schedule.nodes()[self.schedule.nodes()[id].parent()].children().start;
            let mut needs = self.schedule.spec(id).needs.iter().map(|position| first + position);
            needs.any(|need| self.ancestors(earlier).any(|id| id == need) || self.comes_after(need, earlier))
        })
    }

    fn check_end(&self, status: Status) {
        assert_eq!(self.unanswered, [], "the run ended with work under way");
        let nodes = self.schedule.nodes();
        let undo_failed = self.undo_begun != self.undone;
        let went_well = nodes[ROOT].outcome.lets_dependents_run();
        assert_eq!(status == Status::Stuck, undo_failed || (self.committed && !went_well));
        for &id in &self.took_effect {
            let kept = self.ancestors(id).all(|id| nodes[id].outcome.lets_dependents_run())
                && nodes[id].outcome == Outcome::Succeeded;
            match nodes[id].undo {
                None => assert!(kept || self.committed, "an effect was left behind"),
                Some(UndoStatus::Owed) => assert!(undo_failed),
                Some(_) => assert_ne!(status, Status::Succeeded),
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(5000) })]

    #[test]
    fn random_runs_keep_order_and_leave_nothing_behind(seed: [u8; 32]) {
        let mut dice = Dice(TestRng::from_seed(prop::test_runner::RngAlgorithm::ChaCha, &seed));
        let specs = random_specs(&mut dice);
        let mut simulation = Simulation {
            dice,
            schedule: Schedule::new(&specs),
            unanswered: Vec::new(),
            started: HashSet::new(), announced: HashSet::new(),
            took_effect: HashSet::new(),
            undo_begun: HashSet::new(),
            undone: HashSet::new(),
            committed: false,
        };
        let status = simulation.run();
        simulation.check_end(status);
    }
}

/// A flow whose one step is a loop that keeps its last round. A round is a flow whose one step is a fan-out.
fn loop_of_fan_outs() -> Vec<Spec> {
    let shapes = [
        Shape::Flow { steps: 1..2, handlers: None },
        Shape::Loop { round: 2, keeps_last: true, is_background: false },
        Shape::Flow { steps: 3..4, handlers: None },
        Shape::FanOut { item: 4, concurrency: 4, max_failures: 0 },
        Shape::Leaf,
    ];
    shapes.map(|shape| Spec { shape, ..plain_spec() }).into()
}

#[test]
fn a_loop_that_keeps_its_last_round_reuses_its_nodes_whatever_the_lengths_of_its_fan_outs() {
    let specs = loop_of_fan_outs();
    let mut schedule = Schedule::<()>::new(&specs);
    let mut rounds = 0;
    while let Some(command) = schedule.next() {
        match command {
            Command::Start(id) if matches!(schedule.shape(id), Shape::Leaf) => {
                schedule.ended(id, Ending::Succeeded)
            }
            Command::Start(id) => schedule.opened(id, rounds as usize % 33),
            Command::Close(id) if matches!(schedule.shape(id), Shape::Loop { .. }) && rounds < 10_000 => {
                schedule.open_round(id, rounds, &schedule.nodes_to_drop(id));
                rounds += 1;
            }
            Command::Close(id) => schedule.ended(id, Ending::Succeeded),
            Command::Finish(_) => break,
            _ => {}
        }
    }
    assert_eq!((schedule.status(), rounds), (Status::Succeeded, 10_000));
    assert_eq!(schedule.nodes().len(), 4 + (1 + 2 + 4 + 8 + 16 + 32));
}

//! A loop that drops its rounds gives their nodes to later ones, which must inherit nothing.

use super::*;

const PAY: NodeId = 1;
const LOOP: NodeId = 2;

/// The commit `pay`, and beside it the loop `poll`, whose rounds are flows with the one step `ask`.
fn polling() -> Graph {
    let flow = |start, end| json!({"flow": {"steps": {"start": start, "end": end}, "handlers": null}});
    let vertices = json!([
        {"label": "", "shape": flow(1, 3), "effect": "none"},
        {"label": "pay", "shape": "leaf", "effect": "commit"},
        {"label": "poll", "shape": {"loop": {"round": 3, "keeps_last": true}}, "effect": "none"},
        {"label": "poll/round", "shape": flow(4, 5), "effect": "none"},
        {"label": "poll/round/ask", "shape": "leaf", "effect": "none"},
    ]);
    serde_json::from_value(vertices).unwrap()
}

fn round(number: u32, drops_previous: bool) -> Event {
    serde_json::from_value(json!({"round": {"number": number, "drops_previous": drops_previous}})).unwrap()
}

impl<'g> Harness<'g> {
    /// The run has paid, and the first round has waited for the signal `go` and ended.
    fn after_first_round(graph: &'g Graph, topology: Topology) -> Self {
        let mut run = Self::new(graph, topology);
        run.answer(PAY, event("succeeded"));
        run.answer(LOOP, event("opened"));
        let first = run.answer(LOOP, round(0, false)).unwrap();
        let ask = run.answer(first, event("opened")).unwrap();
        for name in ["waiting", "woke", "wait_ended"] {
            run.answer(ask, event(name));
        }
        run.answer(first, event("closed"));
        run
    }

    /// Applies an event as a live run does, which looks up no path. Gives the node of the action that follows, if any.
    fn answer(&mut self, id: NodeId, event: Event) -> Option<NodeId> {
        let entry = Entry::new(Moment::START, self.machine.path(&self.schedule, id), event);
        self.machine.apply(&mut self.schedule, id, &entry, Origin::ThisExecutor).unwrap();
        if let [NewAction(next)] = self.commands()[..] { Some(next) } else { None }
    }
}

#[test]
fn a_round_is_dropped_only_by_the_checkpoint_that_directly_follows_it() {
    let graph = polling();
    let run = Harness::after_first_round(&graph, Topology::Local);
    let dropped = |event| nodes_dropped_by(&run.schedule, LOOP, &event).len();
    assert_eq!([round(1, true), round(1, false), round(5, true)].map(dropped), [2, 0, 0]);
}

#[test]
fn no_path_leads_to_the_nodes_of_a_dropped_round() {
    let graph = polling();
    for was_looked_up in [false, true] {
        let mut run = Harness::after_first_round(&graph, Topology::Local);
        if was_looked_up {
            assert!(run.machine.find(&run.schedule, "poll/0/ask").is_some());
        }
        let second = run.answer(LOOP, round(1, true));
        let found = ["poll/0", "poll/0/ask", "poll/1"].map(|path| run.machine.find(&run.schedule, path));
        assert_eq!(found, [None, None, second]);
        let paths = BTreeSet::from_iter(run.machine.by_path.keys().map(String::as_str));
        assert_eq!(paths, ["pay", "poll", "poll/1"].into());
    }
}

#[test]
fn a_local_run_is_told_once_which_signals_a_dropped_round_waited_for() {
    let graph = polling();
    for (topology, dropped) in
        [(Topology::Local, vec![(LOOP, "go".to_owned())]), (Topology::Distributed, vec![])]
    {
        let mut run = Harness::after_first_round(&graph, topology);
        run.answer(LOOP, round(1, true));
        assert_eq!([(); 2].map(|()| run.machine.take_dropped_signals()), [dropped, vec![]]);
    }
}

#[test]
fn a_retry_does_not_reopen_the_signal_of_a_dropped_round() {
    let graph = polling();
    let mut run = Harness::after_first_round(&graph, Topology::Distributed);
    let second = run.answer(LOOP, round(1, true)).unwrap();
    let ask = run.answer(second, event("opened")).unwrap();
    run.answer(ask, event("failed"));
    assert_eq!(run.signal_changes(), [SignalChange::CloseAll, SignalChange::ReopenAtRetry(vec![])]);
}

//! Matches a pattern a few bytes at a time, so that a long search can be interrupted.
//!
//! A search by the `regex` crate cannot be, and takes up to the text's length times the compiled pattern's size.

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::{Input, MatchKind};

use crate::interrupt::checkpoint;

/// The `regex` crate's own limit on a compiled pattern.
pub(super) const LARGEST_PROGRAM: usize = 10 << 20;

const BYTES_PER_CHECKPOINT: usize = 64;

const NEVER_GIVES_UP: &str = "it has no quit bytes, and no limit on how often its cache is cleared";

/// A DFA whose states are built as they are met.
pub(super) struct Automaton {
    dfa: DFA,
    cache: Cache,
}

impl Automaton {
    /// Gives `None` if the pattern, which must be well formed, compiles to more than [`LARGEST_PROGRAM`].
    pub fn new(pattern: &str) -> Option<Self> {
        let program = thompson::Config::new()
            .nfa_size_limit(Some(LARGEST_PROGRAM))
            .which_captures(thompson::WhichCaptures::None);
        // Searching goes on past a match that ends inside a character.
        let search = DFA::config().match_kind(MatchKind::All).skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(search).thompson(program).build(pattern).ok()?;
        Some(Self { cache: dfa.create_cache(), dfa })
    }

    pub fn is_match(&mut self, text: &str) -> bool {
        let Self { dfa, cache } = self;
        let mut state = dfa.start_state_forward(cache, &Input::new(text)).expect(NEVER_GIVES_UP);
        let mut cache_size = cache.memory_usage();
        for (at, byte) in text.bytes().enumerate() {
            if at % BYTES_PER_CHECKPOINT == 0 {
                // The time goes into building states, which is in proportion to their size.
                let built = std::mem::replace(&mut cache_size, cache.memory_usage()).abs_diff(cache_size);
                checkpoint(BYTES_PER_CHECKPOINT / 8 + built);
            }
            // A match shows one byte late, so it ends at `at`.
            state = dfa.next_state(cache, state, byte).expect(NEVER_GIVES_UP);
            if state.is_dead() || (state.is_match() && text.is_char_boundary(at)) {
                return state.is_match();
            }
        }
        dfa.next_eoi_state(cache, state).expect(NEVER_GIVES_UP).is_match()
    }
}

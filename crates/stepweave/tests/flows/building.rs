use stepweave::{Flow, FlowBuilder, Handle, Needs, Step};

use crate::support::*;

fn step(name: &str, needs: impl Needs) -> Step<(), ()> {
    Step::new(name, needs.map(drop), async |_, ()| Ok(()))
}

fn refusal<T>(mistake: impl FnOnce(&mut FlowBuilder<Vec<u8>>, Handle<Vec<u8>>) -> T) -> String {
    let (mut flow, input) = Flow::builder("f");
    mistake(&mut flow, input);
    flow.build(()).unwrap_err().to_string()
}

#[test]
fn what_the_types_cannot_rule_out_is_a_build_error_that_names_the_step() {
    let (_, foreign) = Flow::builder::<()>("other");
    let inner = Flow::builder::<()>("inner").0.build(()).unwrap();
    let refusals = [
        (refusal(|flow, _| flow.add(step("a", foreign))), "a handle from another builder"),
        (
            refusal(|flow, _| (flow.add(step("a", ())), flow.on_failure(step("a", ())))),
            "another step has this name",
        ),
        (refusal(|flow, _| flow.add(step("a/b", ()))), "cannot be empty or contain `/`"),
        (refusal(|flow, _| flow.add(step("a", ()).retry(0))), "at least 1 attempt"),
        (refusal(|flow, _| flow.add(Events::new().write("a", (), 1).commit())), "cannot have an undo"),
        (refusal(|flow, _| flow.add(Step::nested("a", (), &inner).retry(2))), "a nested flow takes no"),
        (refusal(|flow, _| flow.add(step("a", ()).concurrency(2))), "only to a step added with `for_each`"),
        (refusal(|flow, list| flow.for_each(list, |item| step("a", item).concurrency(0))), "at least 1"),
        (refusal(|flow, _| flow.add(step("a", flow.failure()))), "only on_failure steps"),
        (refusal(|flow, _| flow.on_failure(step("a", ()).commit())), "an on_failure step cannot"),
    ];
    for (refusal, reason) in refusals {
        assert!(refusal.starts_with("flow `f`: step `a") && refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn a_handle_cannot_be_used_where_its_value_may_not_exist() {
    let smuggled = refusal(|flow, list| {
        let mut kept = None;
        flow.for_each(list, |item| step("each", *kept.insert(item)));
        flow.add(step("a", kept.unwrap()))
    });
    assert!(smuggled.contains("outside that item's step"), "{smuggled}");
    let unsettled = refusal(|flow, _| {
        let earlier = flow.add(step("earlier", ()));
        flow.on_failure(step("a", earlier))
    });
    assert!(unsettled.contains("settled()"), "{unsettled}");
}

#[test]
fn nesting_that_doubles_at_each_level_is_refused_before_it_fills_memory() {
    let wrap = |inner: Flow<(), ()>, _| {
        let (mut flow, _) = Flow::builder::<()>("double");
        flow.add(Step::nested("left", (), &inner));
        flow.add(Step::nested("right", (), &inner));
        flow.build(())
    };
    let error = (0..40).try_fold(Flow::builder::<()>("leaf").0.build(()).unwrap(), wrap).unwrap_err();
    assert!(error.to_string().contains("more than 200000 steps"), "{error}");
}

#[test]
fn wrong_wires_do_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/wrong_wires/*.rs");
}

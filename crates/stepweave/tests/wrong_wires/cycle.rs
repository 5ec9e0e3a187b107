use stepweave::Flow;

fn main() {
    let (mut flow, _) = Flow::builder::<()>("flow");
    let first = flow.step("first", second, async |_, ()| Ok(()));
    let second = flow.step("second", first, async |_, ()| Ok(()));
    let _ = flow.build(second);
}

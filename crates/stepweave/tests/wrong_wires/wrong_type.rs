use stepweave::{Context, Flow, StepError};

async fn greet(_: Context, name: String) -> Result<String, StepError> {
    Ok(name)
}

fn main() {
    let (mut flow, user_id) = Flow::builder::<u64>("flow");
    flow.step("greet", user_id, |cx, value| greet(cx, value));
}

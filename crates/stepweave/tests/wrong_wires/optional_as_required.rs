use stepweave::{Flow, Step};

#[derive(Clone)]
struct Total {
    coupons: u32,
}

fn main() {
    let (mut flow, _) = Flow::builder::<()>("flow");
    let coupons = flow.add(Step::new("coupons", (), async |_, ()| Ok(3u32)).optional());
    flow.step("total", coupons, async |_, coupons| Ok(Total { coupons }));
}

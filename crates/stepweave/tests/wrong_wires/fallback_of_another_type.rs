use stepweave::Step;

fn main() {
    let _ = Step::new("coupons", (), async |_, ()| Ok(3u32)).fallback(|_| "none");
}

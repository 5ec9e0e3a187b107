//! A flow file whose steps are this program's own typed functions.
//!
//! Run it with `cargo run -p stepweave-file --example quote`.

use serde::{Deserialize, Serialize};
use serde_json::json;
use stepweave::{Context, StepError};
use stepweave_file::Loader;

#[derive(Deserialize)]
struct Wanted {
    sku: String,
    quantity: u32,
}

#[derive(Debug, Serialize, Deserialize)]
struct Line {
    sku: String,
    amount: f64,
}

#[derive(Deserialize)]
struct Quote {
    lines: Vec<Line>,
    total: f64,
}

async fn price_line(_cx: Context, wanted: Wanted) -> Result<Line, StepError> {
    let price = match wanted.sku.as_str() {
        "teapot" => 24.5,
        "mug" => 7.25,
        other => return Err(StepError::from(format!("there is no product `{other}`")).permanent()),
    };
    Ok(Line { sku: wanted.sku, amount: price * f64::from(wanted.quantity) })
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut loader = Loader::new()
        .function("price_line", price_line)
        .function("tax_rate", async |_cx, country: String| Ok(if country == "DE" { 0.19 } else { 0.2 }));
    let flow = loader.load(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/quote.yaml"))?;

    let basket = json!({"basket": [{"sku": "teapot", "quantity": 1}, {"sku": "mug", "quantity": 4}]});
    let quote: Quote = flow.run(&basket)?.await.into_result()?.parse()?;
    println!("{:?} come to {} with tax", quote.lines, quote.total);
    Ok(())
}

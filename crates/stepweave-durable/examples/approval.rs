//! An expense that waits for a manager's decision, through a restart.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stepweave::{Flow, Needs, Signal, Step};
use stepweave_durable::{Recipient, Registered, Store, Submit};

type Failure = Box<dyn std::error::Error>;

#[derive(Clone, Serialize, Deserialize)]
struct Expense {
    number: String,
    cents: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Decision {
    approved: bool,
}

const DECISION: Signal<Decision> = Signal::new("decision");

/// The output says whether the expense was paid. With no decision in three days, it is not.
fn expense_flow() -> Result<Flow<Expense, bool>, Failure> {
    let (mut flow, expense) = Flow::builder::<Expense>("expense");
    let ask = Step::new("ask", expense, async |_cx, expense| {
        println!("asking the manager about {}", expense.number);
        Ok(())
    });
    let ask = flow.add(ask.writes());
    let decision = Step::signal("decision", &DECISION, Duration::from_hours(72));
    let decision = flow.add(decision.after(ask).fallback(|_| Decision { approved: false }));
    let approved = decision.map(|decision| decision.approved);
    let pay = Step::new("pay", expense, async |cx, expense| {
        println!("paying {} cents with key {}", expense.cents, cx.idempotency_key());
        Ok(())
    });
    flow.add(pay.retry(3).commit().when(approved.clone()));
    Ok(flow.deadline(Duration::from_secs(30)).build(approved)?)
}

async fn open(path: &Path) -> Result<(Store, Registered<Expense>), Failure> {
    let mut store = Store::sqlite(path).value::<Decision>();
    let expenses = store.register(&expense_flow()?)?;
    Ok((store.open().await?, expenses))
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("expenses.db");

    let (store, expenses) = open(&path).await?;
    let expense = Expense { number: "E-7".into(), cents: 12_000 };
    let id = store.submit(&expenses, &expense, Submit::new().key(&expense.number)).await?;
    if let Some(waiting) = &store.wait_while_active(id).await?.waiting {
        println!("waiting for {:?}, with no task and no memory", waiting.signals);
    }
    store.shutdown(Duration::from_secs(5)).await;
    println!("-- the process stops, and another opens the store --");

    // The manager knows the expense's number, and not the run's id.
    let (store, _) = open(&path).await?;
    let id = store.signal(Recipient::key("expense", "E-7"), &DECISION, &Decision { approved: true }).await?;
    println!("paid: {}", store.wait(id).await?.output::<bool>()?);

    let second_thoughts = store.signal(id, &DECISION, &Decision { approved: false }).await;
    println!("{}", second_thoughts.expect_err("a run has one value for each signal"));
    store.shutdown(Duration::from_secs(5)).await;
    Ok(())
}

//! A run that kills each process that takes it.

use std::time::Duration;

use stepweave::{Flow, Step};
use stepweave_durable::{Action, RunStatus, Submit};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::cable::{Cable, State};
use crate::histories::{history, save_if_asked};
use crate::shop::Shop;
use crate::support::*;

/// Each death takes Temporal 10 s to notice.
#[apply(store_test!)]
async fn a_run_that_kills_five_processes_is_set_aside_and_one_that_was_lost_beside_it_finishes() {
    let (place, shop, (kill, mut killed)) = (Place::new(), Shop::default(), mpsc::unbounded_channel());
    let (mut flow, sku) = Flow::builder::<String>("import");
    let lock = flow.add(shop.undoable("lock", sku));
    let backend = shop.clone();
    let read = Step::new("read", sku, async move |cx, sku| {
        if sku == "poison" {
            kill.send(())?;
            std::future::pending::<()>().await;
        }
        backend.write(cx).await
    });
    let read = flow.add(read.after(lock));
    let flow = flow.build(read).unwrap();

    let mut cable = Cable::to(&place).await;
    let mut store = cable.open(&flow).await;
    shop.hold("read");
    let neighbour = store.start().await;
    shop.receives("read", 1).await;
    let poison = store.submit(&store.flow, &"poison".to_owned(), Submit::new()).await.unwrap();
    let mut cut_cables = Vec::new();
    for deaths in 1..=5 {
        timeout(Duration::from_secs(60), killed.recv()).await.unwrap();
        if deaths == 2 {
            shop.receives("read", 2).await;
        }
        // Temporal hears nothing more of the process, as if it had been killed.
        cable.state.send_replace(State::Cut);
        drop(store);
        cut_cables.push(std::mem::replace(&mut cable, Cable::to(&place).await));
        store = cable.open(&flow).await;
        if deaths == 2 {
            shop.release("read");
        }
    }
    let wait = async |id| timeout(Duration::from_secs(60), store.wait(id)).await.unwrap().unwrap();
    let run = wait(poison).await;
    assert_ended(&run, RunStatus::Stuck, "has died 5 times while the run made no progress, in `read`");
    assert!(run.error.as_ref().unwrap().is_set_aside());
    assert_eq!(wait(neighbour).await.status, RunStatus::Succeeded);

    store.act(poison, &Action::Cancel).await.unwrap();
    assert_eq!(wait(poison).await.status, RunStatus::Cancelled);
    assert!(killed.is_empty() && shop.calls_of("undo lock").len() == 1);
    save_if_asked(&history(&place, poison).await, "set-aside");
}

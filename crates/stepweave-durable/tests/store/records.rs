//! The named texts in which schedules keep their state.

use stepweave_durable::unstable::host::{Record, read_record, swap_record};

use crate::support::*;

#[apply(store_test!)]
async fn a_record_is_replaced_only_by_a_writer_who_knows_its_version_and_outlasts_a_restart() {
    let place = Place::new();
    let store = place.builder().open().await.unwrap();
    let swap =
        async |version, text: &str| soon(swap_record(&store, "nightly", version, text.into())).await.unwrap();
    assert_eq!(read_record(&store, "nightly").await, Ok(None));
    assert!(!swap(1, "too early").await);
    assert!(swap(0, "first").await && !swap(0, "also first").await);
    assert!(swap(1, "second").await && !swap(1, "also second").await && !swap(u64::MAX, "last").await);
    crash(&store).await;

    let store = place.builder().open().await.unwrap();
    assert_eq!(read_record(&store, "nightly").await, Ok(Some(Record { version: 2, text: "second".into() })));
    assert_eq!(read_record(&store, "hourly").await, Ok(None));
}

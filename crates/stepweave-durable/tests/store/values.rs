//! A Rust flow's values are the same in a stored run as in memory.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};
use stepweave::{Data, Flow, Needs, RunId, Step, StepError};
use stepweave_durable::{RunStatus, StoreErrorKind, StoredRun, Submit};

use crate::shop::Shop;
use crate::support::*;

trait Stored: Data + Debug + Serialize + DeserializeOwned {}

impl<T: Data + Debug + Serialize + DeserializeOwned> Stored for T {}

/// `make` returns `value`, and after the call `wait` the output is the input and that value, as they print.
fn printing<I: Stored, T: Stored>(shop: &Shop, value: Option<T>, version: u32) -> Flow<I, (String, String)> {
    let (mut flow, input) = Flow::builder::<I>("values");
    let made = flow.step("make", (), async move |_, ()| Ok(value.ok_or("it was made before the crash")?));
    let shop = shop.clone();
    flow.add(Step::new("wait", (), async move |cx, ()| shop.write(cx).await).after(made));
    let printed = (input, made).map(|(input, made)| (format!("{input:?}"), format!("{made:?}")));
    flow.version(version).build(printed).unwrap()
}

async fn run<I: Stored, O: Stored, T: Stored>(flow: &Flow<I, O>, input: I) -> StoredRun {
    let place = Place::new();
    let mut builder = place.builder().value::<T>();
    let flow = builder.register(flow).unwrap();
    let store = builder.open().await.unwrap();
    ended(&store, store.submit(&flow, &input, Submit::new()).await.unwrap()).await
}

/// A run that stopped in `wait`.
struct Crashed {
    place: Place,
    shop: Shop,
    id: RunId,
}

impl Crashed {
    async fn with<I: Stored, T: Stored>(input: I, value: T) -> Self {
        let (place, shop) = (Place::new(), Shop::default());
        let mut builder = place.builder().value::<T>();
        let flow = builder.register(&printing::<I, T>(&shop, Some(value), 1)).unwrap();
        let store = builder.open().await.unwrap();
        shop.hold("wait");
        let id = store.submit(&flow, &input, Submit::new()).await.unwrap();
        shop.receives("wait", 1).await;
        crash(&store).await;
        shop.release("wait");
        Self { place, shop, id }
    }

    /// Resumes it in a program whose input and value have these types.
    async fn resume_as<I: Stored, T: Stored>(&self) -> StoredRun {
        let mut builder = self.place.builder().value::<T>();
        builder.register(&printing::<I, T>(&self.shop, None, 1)).unwrap();
        let store = builder.open().await.unwrap();
        let run = ended(&store, self.id).await;
        crash(&store).await;
        run
    }
}

#[track_caller]
fn printed(run: &StoredRun) -> (String, String) {
    run.output().unwrap()
}

/// As an input, a step's value and an output, with and without a restart.
async fn assert_kept<T: Stored>(value: T) {
    let text = format!("{value:?}");
    let expected = (text.clone(), text.clone());
    let flow = printing::<T, T>(&Shop::default(), Some(value.clone()), 1);
    assert_eq!(printed(&run::<T, _, T>(&flow, value.clone()).await), expected);
    assert_eq!(
        printed(&Crashed::with(value.clone(), value.clone()).await.resume_as::<T, T>().await),
        expected
    );

    let (echo, input) = Flow::builder::<T>("echo");
    let output = run::<T, T, T>(&echo.build(input).unwrap(), value).await.output::<T>().unwrap();
    assert_eq!(format!("{output:?}"), text);
}

/// What a value of the old type prints as in a program with the new one, or why the run is stuck. It is the same for
/// an input.
async fn after_change<Old: Stored, New: Stored>(old: Old) -> Result<String, String> {
    let as_value = Crashed::with((), old.clone()).await.resume_as::<(), New>().await;
    let as_input = Crashed::with(old, ()).await.resume_as::<New, ()>().await;
    if as_value.status == RunStatus::Succeeded {
        assert_eq!(printed(&as_value).1, printed(&as_input).0);
        return Ok(printed(&as_value).1);
    }
    assert_ended(&as_value, RunStatus::Stuck, "step `make` left a value that cannot be read");
    assert_ended(&as_input, RunStatus::Stuck, "its input cannot be read");
    Err(as_value.error.as_ref().unwrap().to_string())
}

#[track_caller]
fn assert_stuck(result: Result<String, String>, words: &str) {
    assert!(result.as_ref().is_err_and(|why| why.contains(words)), "{result:?}");
}

macro_rules! stored_types {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, Serialize, Deserialize)]
        $item
    )*};
}

stored_types! {
    struct Done;

    struct Wrapped(Option<()>);

    enum External {
        Plain,
        New(Option<()>),
        Pair(u8, Option<Done>),
        Named { note: Option<Option<String>> },
    }

    #[serde(tag = "kind")]
    enum Tagged<T> {
        One { inner: T },
    }

    struct Flattened<T> {
        id: u8,
        #[serde(flatten)]
        rest: T,
    }

    struct Patch {
        note: Option<Option<String>>,
    }

    struct Coupon {
        cents: u64,
        coupon: Option<String>,
    }

    struct Voucher {
        cents: u64,
        voucher: Option<String>,
    }

    #[serde(rename_all(deserialize = "camelCase"))]
    struct Cart {
        coupon_code: Option<String>,
    }

    struct Price {
        #[serde(deserialize_with = "from_dollars")]
        cents: u64,
    }
}

fn from_dollars<'de, D: Deserializer<'de>>(dollars: D) -> Result<u64, D::Error> {
    Ok(u64::deserialize(dollars)? * 100)
}

fn coupon() -> Coupon {
    Coupon { cents: 1999, coupon: Some("HALF".into()) }
}

#[apply(store_test!)]
async fn a_some_around_nothing_is_kept_at_any_depth() {
    assert_kept(Some(())).await;
    assert_kept(Some(None::<u8>)).await;
    assert_kept((
        vec![None, Some(None), Some(Some(None)), Some(Some(Some(())))],
        (Some(Value::Null), Some(Done), Some(Wrapped(None)), Wrapped(Some(()))),
        BTreeMap::from([(7_u8, Some(())), (8, None)]),
        [External::Plain, External::New(Some(())), External::Pair(1, Some(Done))],
        Some(External::Named { note: Some(None) }),
        Tagged::One { inner: Patch { note: Some(None) } },
        Flattened { id: 1, rest: Patch { note: Some(None) } },
        (u128::MAX, 0.1 + 0.2, "null".to_owned()),
    ))
    .await;
}

#[apply(store_test!)]
async fn an_optional_step_with_no_value_of_its_own_is_seen_to_have_run() {
    let (mut flow, _) = Flow::builder::<()>("notify");
    let sent = flow.add(Step::new("sent", (), async |_, ()| Ok(())).optional());
    let lost = flow.add(Step::new("lost", (), async |_, ()| Err::<(), StepError>("down".into())).optional());
    let run = run::<_, _, ()>(&flow.build((sent, lost)).unwrap(), ()).await;
    assert_eq!(run.output(), Ok((Some(()), None::<()>)));
    assert_eq!(run.output(), Ok(json!([null, null])));
}

#[apply(store_test!)]
async fn a_type_that_tells_null_from_absent_by_itself_still_does() {
    fn present<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Option<String>>, D::Error> {
        Option::deserialize(field).map(Some)
    }
    stored_types! {
        struct Own {
            #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
            note: Option<Option<String>>,
        }
    }
    assert_kept([None, Some(None), Some(Some("a".into()))].map(|note| Own { note })).await;
}

#[apply(store_test!)]
async fn data_that_looks_like_a_mark_stays_data() {
    assert_kept((json!({"$stepweave.some": null}), "marked:null".to_owned())).await;
}

#[apply(store_test!)]
async fn numbers_keep_every_bit() {
    let doubles = vec![-0.0, 0.1 + 0.2, 5e-324, f64::MAX, 2.225_073_858_507_201e-308, 1e23];
    let floats = vec![7.038_531e-26_f32, f32::MIN_POSITIVE, 16_777_215.0];
    assert_kept((doubles, floats, u128::MAX, i128::MIN, BTreeMap::from([(i128::MIN, u64::MAX)]))).await;
}

#[apply(store_test!)]
async fn a_value_that_cannot_come_back_is_refused_at_once() {
    async fn assert_unfit<T: Stored>(value: T, words: &str) {
        let (place, shop) = (Place::new(), Shop::default());
        let run = run::<_, _, T>(&printing::<(), T>(&shop, Some(value.clone()), 1), ()).await;
        assert_ended(&run, RunStatus::Failed, words);
        assert!(shop.calls().is_empty());

        let mut builder = place.builder();
        let flow = builder.register(&printing::<T, ()>(&shop, Some(()), 1)).unwrap();
        let store = builder.open().await.unwrap();
        assert_refused(store.submit(&flow, &value, Submit::new()).await, StoreErrorKind::Invalid, words);
    }
    assert_unfit(Some(f64::NAN), "it holds the number NaN").await;
    assert_unfit(vec![Some(f32::NEG_INFINITY)], "it holds the number -inf").await;
    assert_unfit(HashMap::from([((1, 2), 3)]), "key must be a string").await;
    assert_unfit(Tagged::One { inner: u128::MAX }, "does not read as").await;

    let cart = || Cart { coupon_code: Some("TEN".into()) };
    assert_unfit(cart(), "would read back altered at `coupon_code`").await;
    assert_unfit(Price { cents: 1999 }, "would read back altered at `cents`").await;
    assert_unfit(Price { cents: 1999 }, "Its `Deserialize` must give back what its `Serialize` wrote").await;
    let among_others = (HashSet::<u32>::from_iter(0..100), vec![Cart { coupon_code: None }, cart()]);
    assert_unfit(among_others, "altered at `[][].coupon_code`").await;
    stored_types! {
        struct Seen {
            #[serde(skip_deserializing)]
            ids: Vec<u8>,
        }

        #[serde(untagged)]
        enum Reply {
            Bare { id: u32 },
            Noted { id: u32, note: String },
        }

        #[serde(untagged)]
        enum Number {
            Float(f64),
            Whole(u64),
        }
    }
    assert_unfit(Seen { ids: vec![1] }, "altered at `ids`").await;
    assert_unfit(Reply::Noted { id: 1, note: "x".into() }, "put the fuller variants first").await;
    assert_unfit(Number::Whole(u64::MAX), "would read back altered.").await;
    assert_kept((Reply::Bare { id: 1 }, Cart { coupon_code: None })).await;
}

#[apply(store_test!)]
async fn so_is_a_list_or_an_output_that_would_come_back_altered() {
    let (mut flow, input) = Flow::builder::<u64>("prices");
    let prices = input.map(|cents| vec![Price { cents }]);
    flow.for_each(prices, |price| Step::new("charge", price, async |_, price| Ok(price.cents)));
    let ended = run::<_, _, Price>(&flow.build(()).unwrap(), 1999).await;
    assert_ended(&ended, RunStatus::Failed, "its list cannot be journalled");

    let (flow, input) = Flow::builder::<u64>("price");
    let ended = run::<_, _, ()>(&flow.build(input.map(|cents| Price { cents })).unwrap(), 1999).await;
    assert_ended(&ended, RunStatus::Failed, "would read back altered at `cents`");
}

#[apply(store_test!)]
async fn a_run_whose_output_cannot_be_stored_is_undone_and_does_not_succeed_if_that_is_mended_meanwhile() {
    let (place, shop) = (Place::new(), Shop::default());
    let open = async |ratio: f64| {
        let (mut flow, sku) = Flow::builder::<String>("ratio");
        let lock = flow.add(shop.undoable("lock", sku));
        let mut builder = place.builder();
        let flow = builder.register(&flow.build(lock.map(move |_| ratio)).unwrap()).unwrap();
        (builder.open().await.unwrap(), flow)
    };
    let (store, flow) = open(f64::NAN).await;
    let submit = async || store.submit(&flow, &"teapot".to_owned(), Submit::new()).await.unwrap();
    assert_ended(&ended(&store, submit().await).await, RunStatus::Failed, "its output cannot be stored");
    assert_eq!(shop.calls(), ["lock", "undo lock"]);

    shop.hold("undo lock");
    let id = submit().await;
    shop.receives("undo lock", 2).await;
    crash(&store).await;
    shop.release("undo lock");
    let status = ended(&open(0.5).await.0, id).await.status;
    assert!(matches!(status, RunStatus::Failed | RunStatus::Stuck), "{status}");
}

#[apply(store_test!)]
async fn a_run_is_stuck_if_its_new_type_would_alter_what_is_stored() {
    stored_types! {
        struct OldPrice {
            cents: u64,
        }

        struct OldCart {
            coupon_code: Option<String>,
        }
    }
    assert_stuck(after_change::<_, Price>(OldPrice { cents: 1999 }).await, "altered at `cents`");
    let cart = OldCart { coupon_code: Some("TEN".into()) };
    assert_stuck(after_change::<_, Cart>(cart).await, "data at `coupon_code`");
}

#[apply(store_test!)]
async fn sets_and_maps_may_come_back_in_another_order() {
    type Stock = HashMap<String, HashSet<u32>>;
    let stock = Stock::from_iter((0..50).map(|shelf| (shelf.to_string(), HashSet::from_iter(0..shelf))));
    let (echo, input) = Flow::builder::<Stock>("echo");
    assert_eq!(run::<_, _, ()>(&echo.build(input).unwrap(), stock.clone()).await.output(), Ok(stock));
}

#[apply(store_test!)]
async fn what_serde_does_not_write_is_missing_after_a_restart() {
    stored_types! {
        struct Cached {
            #[serde(skip)]
            hits: u8,
        }

        #[serde(untagged)]
        enum Amount {
            Cents(u64),
            Points(u64),
        }
    }
    let value = (Cached { hits: 3 }, Amount::Points(5));
    assert_eq!(value.0.hits, 3);
    let resumed = Crashed::with((), value).await.resume_as::<(), (Cached, Amount)>().await;
    assert_eq!(printed(&resumed).1, "(Cached { hits: 0 }, Cents(5))");
}

#[apply(store_test!)]
async fn a_run_is_stuck_if_a_field_that_has_data_is_renamed_or_dropped() {
    stored_types! {
        struct Quiet {
            cents: u64,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            voucher: Option<String>,
        }

        struct Defaulted {
            #[serde(default)]
            price: u64,
            coupon: Option<String>,
        }

        struct Dropped {
            cents: u64,
        }
    }
    assert_stuck(after_change::<_, Voucher>(coupon()).await, "data at `coupon`");
    assert_stuck(after_change::<_, Quiet>(coupon()).await, "data at `coupon`");
    assert_stuck(after_change::<_, Defaulted>(coupon()).await, "data at `cents`");
    assert_stuck(after_change::<_, Dropped>(coupon()).await, "data at `coupon`");
}

#[apply(store_test!)]
async fn so_it_is_wherever_that_field_lies() {
    let list = vec![Coupon { cents: 1, coupon: None }, coupon()];
    assert_stuck(after_change::<_, Vec<Voucher>>(list).await, "data at `[].coupon`");
    assert_stuck(after_change::<_, Tagged<Voucher>>(Tagged::One { inner: coupon() }).await, "`inner.coupon`");
    assert_stuck(
        after_change::<_, Flattened<Voucher>>(Flattened { id: 1, rest: coupon() }).await,
        "`coupon`",
    );

    let beside = (HashSet::<u32>::from_iter(0..100), u128::MAX, Some(()), coupon());
    assert_stuck(after_change::<_, (HashSet<u32>, u128, Option<()>, Voucher)>(beside).await, "`[].coupon`");
    stored_types! {
        struct Renamed {
            remark: Option<Option<String>>,
        }
    }
    assert_stuck(after_change::<_, Renamed>(Patch { note: Some(None) }).await, "data at `note`");
}

#[apply(store_test!)]
async fn a_run_is_stuck_if_its_variant_would_fall_into_a_catch_all() {
    stored_types! {
        enum Old {
            Denied,
        }

        #[serde(tag = "kind")]
        enum OldTagged {
            Denied,
        }

        #[serde(tag = "kind")]
        enum NewTagged {
            Refused,
            #[serde(other)]
            Unknown,
        }

        enum Aliased {
            #[serde(alias = "Denied")]
            Refused,
        }
    }
    assert_stuck(after_change::<_, NewTagged>(OldTagged::Denied).await, "data at `kind`");
    assert_eq!(after_change::<_, Aliased>(Old::Denied).await.unwrap(), "Refused");
}

#[apply(store_test!)]
async fn a_change_that_loses_no_data_is_harmless() {
    stored_types! {
        struct Grown {
            #[serde(default)]
            points: u8,
            #[serde(alias = "coupon")]
            voucher: Option<String>,
            gift: Option<bool>,
            cents: u128,
        }
    }
    assert_eq!(
        after_change::<_, Grown>(coupon()).await.unwrap(),
        r#"Grown { points: 0, voucher: Some("HALF"), gift: None, cents: 1999 }"#
    );
    assert_eq!(
        after_change::<_, Voucher>(Coupon { cents: 5, coupon: None }).await.unwrap(),
        "Voucher { cents: 5, voucher: None }"
    );
}

#[apply(store_test!)]
async fn a_run_ends_on_its_own_version_beside_a_newer_one() {
    let Crashed { place, shop, id } = Crashed::with((), coupon()).await;
    let old = printing::<(), Coupon>(&shop, None, 1);
    let new = |version| printing::<(), _>(&shop, Some(Voucher { cents: 5, voucher: None }), version);
    let builder = || place.builder().value::<Coupon>().value::<Voucher>();

    let mut only_new = builder();
    only_new.register(&new(2)).unwrap();
    let store = only_new.open().await.unwrap();
    let words = "it began on version 1 of flow `values`, which is not registered (registered: 2)";
    assert_ended(&ended(&store, id).await, RunStatus::Stuck, words);
    crash(&store).await;

    let mut both = builder();
    both.register(&old).unwrap();
    assert_refused(both.register(&new(1)), StoreErrorKind::Invalid, "Give the newer one a higher `version`");
    let new = both.register(&new(2)).unwrap();
    let store = both.open().await.unwrap();
    store.retry(id).await.unwrap();
    assert_eq!(printed(&ended(&store, id).await).1, format!("{:?}", coupon()));
    let fresh = store.submit(&new, &(), Submit::new()).await.unwrap();
    assert_eq!(printed(&ended(&store, fresh).await).1, "Voucher { cents: 5, voucher: None }");
}

#[apply(store_test!)]
async fn the_tasks_of_a_step_have_the_same_keys_after_a_crash() {
    let (place, shop) = (Place::new(), Shop::default());
    let (mut flow, _) = Flow::builder::<String>("payouts");
    let writer = shop.clone();
    let pay = flow.step("pay", (), async move |_, ()| {
        let start = |payee| {
            let writer = writer.clone();
            stepweave::Task::named("payout").item(payee).spawn(move |cx| writer.write(cx))
        };
        Ok(start("ann").await? + start("bob").await?)
    });
    let flow = flow.build(pay).unwrap();
    shop.hold("payout/bob");
    let store = place.open(&flow).await;
    let id = store.start().await;
    shop.receives("payout/bob", 1).await;
    crash(&store).await;

    shop.release("payout/bob");
    assert_eq!(ended(&*place.open(&flow).await, id).await.status, RunStatus::Succeeded);
    assert_eq!([shop.times_and_keys("payout/ann"), shop.times_and_keys("payout/bob")], [(2, 1); 2]);
    assert_eq!(shop.written(), ["payout/ann", "payout/bob"]);
}

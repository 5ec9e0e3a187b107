//! The shop's state, and how a backend makes retries and undos safe.
//!
//! 1. A write is stored under its idempotency key. The same key again gives the same answer, and does nothing.
//! 2. An undo remembers the key even if no such write has arrived, and that key is refused from then on. This
//!    is what stops a slow write from landing after its own undo.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use axum::http::StatusCode;
use serde::Serialize;

/// The status of an error response, and the code in its body.
pub type ApiError = (StatusCode, &'static str);

const NO_SUCH_INVOICE: ApiError = (StatusCode::NOT_FOUND, "no_such_invoice");
const MAX_ABANDONED_READS: usize = 20;

/// Everything that the shop knows. `GET /books` gives it as JSON.
#[derive(Default, Serialize)]
pub struct ShopState {
    /// How many of each product are neither locked nor sold.
    pub stock: BTreeMap<String, u32>,
    /// Locks and orders are stored by their idempotency keys.
    pub locks: BTreeMap<String, Lock>,
    pub orders: BTreeMap<String, Order>,
    pub alerts: Vec<String>,
    pub notified: BTreeSet<u64>,
    pub warehouse: BTreeSet<u64>,
    pub shipped: BTreeSet<u64>,
    /// What each mail was about. Mails, payouts and invoices are stored by their idempotency keys too.
    pub mails: BTreeMap<String, String>,
    pub payouts: BTreeMap<String, f64>,
    pub invoices: BTreeMap<String, Invoice>,
    pub refused_unlocks: BTreeSet<String>,
    pub crm_logins: u64,
    pub crm_lookups: u64,
    /// The product of each of the legacy backend's holds, by its caller's reference.
    pub holds: BTreeMap<String, String>,
    pub charges: Vec<Charge>,
    abandoned: VecDeque<AbandonedRead>,
    /// The keys that an undo has named.
    undone: BTreeSet<String>,
    #[serde(skip)]
    last_id: u64,
}

#[derive(Clone, Serialize)]
pub struct Lock {
    pub id: u64,
    pub sku: String,
    pub quantity: u32,
}

#[derive(Clone, Serialize)]
pub struct Order {
    pub id: u64,
    pub lock_id: u64,
    pub sku: String,
}

#[derive(Clone, Serialize)]
pub struct Invoice {
    pub reference: String,
    /// `open` or `paid`.
    pub status: &'static str,
}

#[derive(Serialize)]
pub struct Charge {
    pub id: usize,
    pub reference: String,
    pub amount: f64,
}

/// A read whose caller closed the connection before the answer was ready.
#[derive(Serialize)]
pub struct AbandonedRead {
    pub path: String,
    pub after_ms: u128,
    pub needed_ms: u64,
}

impl ShopState {
    pub fn with_stock(stock: impl IntoIterator<Item = (String, u32)>) -> Self {
        Self { stock: stock.into_iter().collect(), ..Self::default() }
    }

    pub fn lock(&mut self, key: &str, sku: &str, quantity: u32) -> Result<Lock, ApiError> {
        self.refuse_if_undone(key)?;
        if let Some(lock) = self.locks.get(key) {
            return Ok(lock.clone());
        }
        let stock = self.stock.get_mut(sku).ok_or((StatusCode::NOT_FOUND, "no_such_product"))?;
        *stock = stock.checked_sub(quantity).ok_or((StatusCode::CONFLICT, "no_stock"))?;
        let lock = Lock { id: self.next_id(), sku: sku.into(), quantity };
        Ok(self.locks.entry(key.into()).or_insert(lock).clone())
    }

    pub fn unlock(&mut self, key: &str) -> Result<(), ApiError> {
        if self.locks.get(key).is_some_and(|lock| self.orders.values().any(|order| order.lock_id == lock.id))
        {
            return Err((StatusCode::CONFLICT, "lock_has_an_order"));
        }
        self.undone.insert(key.into());
        let lock = self.locks.remove(key).ok_or((StatusCode::NOT_FOUND, "no_such_lock"))?;
        *self.stock.entry(lock.sku).or_default() += lock.quantity;
        Ok(())
    }

    pub fn locked_sku(&self, lock_id: u64) -> Option<&str> {
        self.locks.values().find(|lock| lock.id == lock_id).map(|lock| &*lock.sku)
    }

    pub fn order(&mut self, key: &str, lock_id: u64) -> Result<Order, ApiError> {
        self.refuse_if_undone(key)?;
        if let Some(order) = self.orders.get(key) {
            return Ok(order.clone());
        }
        let sku = self.locked_sku(lock_id).ok_or((StatusCode::CONFLICT, "no_such_lock"))?.to_owned();
        let order = Order { id: self.next_id(), lock_id, sku };
        Ok(self.orders.entry(key.into()).or_insert(order).clone())
    }

    pub fn cancel_order(&mut self, key: &str) -> Result<(), ApiError> {
        self.undone.insert(key.into());
        self.orders.remove(key).map(drop).ok_or((StatusCode::NOT_FOUND, "no_such_order"))
    }

    pub fn invoice(&mut self, key: &str, reference: String) -> Result<Invoice, ApiError> {
        self.refuse_if_undone(key)?;
        Ok(self.invoices.entry(key.into()).or_insert(Invoice { reference, status: "open" }).clone())
    }

    /// Takes an invoice back, which stands for a refund if it was paid.
    pub fn void_invoice(&mut self, key: &str) -> Result<(), ApiError> {
        self.undone.insert(key.into());
        self.invoices.remove(key).map(drop).ok_or(NO_SUCH_INVOICE)
    }

    pub fn find_invoice(&mut self, reference: &str) -> Result<&mut Invoice, ApiError> {
        self.invoices.values_mut().find(|invoice| invoice.reference == reference).ok_or(NO_SUCH_INVOICE)
    }

    pub fn pay(&mut self, reference: &str) -> Result<Invoice, ApiError> {
        let invoice = self.find_invoice(reference)?;
        invoice.status = "paid";
        Ok(invoice.clone())
    }

    pub fn note_abandoned(&mut self, read: AbandonedRead) {
        self.abandoned.push_front(read);
        self.abandoned.truncate(MAX_ABANDONED_READS);
    }

    pub fn last_abandoned(&self) -> Option<&AbandonedRead> {
        self.abandoned.front()
    }

    fn refuse_if_undone(&self, key: &str) -> Result<(), ApiError> {
        if self.undone.contains(key) { Err((StatusCode::CONFLICT, "key_was_undone")) } else { Ok(()) }
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state() -> ShopState {
        ShopState::with_stock([("mug".into(), 5)])
    }

    #[test]
    fn a_key_takes_effect_once() {
        let mut state = state();
        let lock = state.lock("a", "mug", 2).unwrap().id;
        assert_eq!(state.lock("a", "mug", 2).unwrap().id, lock);
        assert_eq!(state.order("b", lock).unwrap().id, state.order("b", lock).unwrap().id);
        assert_eq!((state.stock["mug"], state.locks.len(), state.orders.len()), (3, 1, 1));
    }

    #[test]
    fn a_write_that_arrives_after_its_undo_is_refused() {
        let mut state = state();
        assert_eq!(state.unlock("a").unwrap_err().0, StatusCode::NOT_FOUND);
        assert_eq!(state.lock("a", "mug", 2).err(), Some((StatusCode::CONFLICT, "key_was_undone")));
        let lock = state.lock("b", "mug", 2).unwrap().id;
        assert_eq!(state.cancel_order("c").unwrap_err().0, StatusCode::NOT_FOUND);
        assert_eq!(state.order("c", lock).err(), Some((StatusCode::CONFLICT, "key_was_undone")));
        state.unlock("b").unwrap();
        assert_eq!((state.stock["mug"], state.locks.len(), state.orders.len()), (5, 0, 0));
    }
}

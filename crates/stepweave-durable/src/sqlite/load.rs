//! Reads a run that is about to be executed, as the budget for memory allows.
//!
//! A small run is read at once, on the writer's thread, unless it has only just been submitted. Any other waits on its own task until it has reserved all that its
//! replay needs, and holds nothing meanwhile. Its journal is then read a few parts at a time, so that the whole text is never
//! in memory beside the entries.

use rusqlite::{Connection, params};
use stepweave::unstable::journal::{BYTES_PER_ITEM, Entry};
use stepweave::unstable::memory::{Account, MemoryError, Reservation, Wait};

use super::columns::RunNumber;
use super::damage::is_damage;
use super::readers::Readers;
use crate::backend::NewRun;
use crate::error::StoreErrorKind;
use crate::program::{Definition, ResumeError};

const SMALL_RUN_BYTES: usize = 64 << 10;
/// One read ends with the part that takes it past this size, so that its snapshot is short.
const BYTES_PER_READ: usize = 4 << 20;

/// What the file holds of a run, apart from what may be large.
pub(super) struct RunRow {
    run: RunNumber,
    pub definition: Definition,
    pub cancel_wanted: bool,
    pub submitted_at: i64,
    pub started_at: i64,
    pub trace: String,
    pub last_part: i64,
    pub size: Size,
    /// Set if the run is small, and there was memory for it.
    texts: Option<Texts>,
    reservation: Reservation,
}

/// A copy of the row of a small run that begins as it is submitted.
pub(super) struct NewRow {
    definition: Definition,
    submitted_at: i64,
    trace: String,
    input: String,
    private: Option<String>,
}

/// How many bytes a run has in the file.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    /// Of its input and its private data.
    pub request: usize,
    pub journal: usize,
    largest_part: usize,
}

struct Texts {
    input: String,
    private: Option<String>,
    parts: Vec<String>,
}

/// A run that is ready to be replayed.
pub(super) struct Loaded {
    pub input: String,
    pub private: Option<String>,
    pub entries: Vec<Entry>,
    /// It has room for the replay, after which [`Size::once_replayed`] is enough.
    pub reservation: Reservation,
}

impl Size {
    /// The values take the place of the entries. The request stays both as text and as a value.
    pub fn once_replayed(self) -> usize {
        2 * self.request + self.journal
    }

    /// The least memory in which the run can be replayed. The entries before a retry are replayed from a copy.
    fn least(self, entries: &[Entry]) -> usize {
        self.once_replayed() + if entries.iter().any(Entry::is_retry) { self.journal } else { 0 }
    }

    /// The same, with the copies of the value that is being read, and the nodes of the run's fan-outs.
    fn wanted(self, entries: &[Entry]) -> usize {
        let items: usize = entries.iter().map(Entry::items_opened).fold(0, usize::saturating_add);
        (self.least(entries) + 2 * self.largest_part).saturating_add(items.saturating_mul(BYTES_PER_ITEM))
    }
}

impl NewRow {
    pub fn if_small(run: &NewRun, trace: String, submitted_at: i64) -> Option<Self> {
        let NewRun { definition, input, private, .. } = run;
        (request_bytes(input, private.as_deref()) <= SMALL_RUN_BYTES).then(|| Self {
            definition: definition.clone(),
            submitted_at,
            trace,
            input: input.clone(),
            private: private.clone(),
        })
    }
}

fn request_bytes(input: &str, private: Option<&str>) -> usize {
    input.len() + private.map_or(0, str::len)
}

impl RunRow {
    pub fn new(run: RunNumber, row: NewRow, account: &Account) -> Self {
        let NewRow { definition, submitted_at, trace, input, private } = row;
        let size = Size { request: request_bytes(&input, private.as_deref()), ..Size::default() };
        let mut reservation = account.reservation();
        let texts =
            reservation.try_grow(size.wanted(&[])).then(|| Texts { input, private, parts: Vec::new() });
        Self {
            run,
            definition,
            cancel_wanted: false,
            submitted_at,
            started_at: submitted_at,
            trace,
            last_part: 0,
            size,
            texts,
            reservation,
        }
    }

    pub fn read(db: &Connection, run: RunNumber, account: &Account) -> Result<Self, ResumeError> {
        Self::try_read(db, run, account).map_err(|error| unreadable_row(&error))
    }

    /// Like [`read`](Self::read), from the run's own task.
    pub async fn read_again(
        readers: &Readers,
        run: RunNumber,
        account: Account,
    ) -> Result<Self, ResumeError> {
        read(readers, move |db| Self::try_read(db, run, &account)).await
    }

    fn try_read(db: &Connection, run: RunNumber, account: &Account) -> rusqlite::Result<Self> {
        let bytes = |count: i64| usize::try_from(count).unwrap_or(0);
        let sql = "SELECT coalesce(max(part), 0), coalesce(sum(octet_length(entries)), 0), coalesce(max(octet_length(entries)), 0)
                   FROM journal WHERE run = ?";
        let (last_part, journal, largest_part) =
            db.prepare_cached(sql)?.query_row([run], |row| row.try_into())?;
        let sql = "SELECT kind, flow, text, hash, cancel_wanted, submitted_at, started_at, trace,
                       coalesce(octet_length(input), 0) + coalesce(octet_length(private), 0)
                   FROM runs JOIN definitions ON hash = definition WHERE number = ?";
        let (kind, flow, text, hash, cancel_wanted, submitted_at, started_at, trace, request) =
            db.prepare_cached(sql)?.query_row([run], |row| row.try_into())?;
        let size =
            Size { request: bytes(request), journal: bytes(journal), largest_part: bytes(largest_part) };

        let mut reservation = account.reservation();
        let mut texts = None;
        if size.request + size.journal <= SMALL_RUN_BYTES && reservation.try_grow(size.wanted(&[])) {
            let (input, private) = read_request(db, run)?;
            let parts = if last_part == 0 { Vec::new() } else { read_parts(db, run, 0)?.0 };
            texts = Some(Texts { input, private, parts });
        }
        let definition = Definition { kind, flow, text, hash };
        Ok(Self {
            run,
            definition,
            cancel_wanted,
            submitted_at,
            started_at,
            trace,
            last_part,
            size,
            texts,
            reservation,
        })
    }

    /// Waits for memory, and reads the rest of the run. Fails if the run can never fit.
    pub async fn load(&mut self, readers: &Readers) -> Result<Loaded, ResumeError> {
        let mut reservation = self.reservation.split(usize::MAX);
        let mut needs = Needs { least: self.size.least(&[]), wanted: self.size.wanted(&[]) };
        self.reservation.shrink_to(0);
        loop {
            let (input, private, entries) = match self.texts.take() {
                Some(Texts { input, private, parts }) => (input, private, parse(&parts)?),
                None => {
                    needs.reserve(&mut reservation).await?;
                    self.read_large(readers).await?
                }
            };
            // Only the entries tell of retries and fan-outs. If those need more than is free, the run begins again.
            needs = Needs { least: self.size.least(&entries), wanted: self.size.wanted(&entries) };
            if needs.try_reserve(&mut reservation)? {
                return Ok(Loaded { input, private, entries, reservation });
            }
            drop((input, private, entries));
            reservation.shrink_to(0);
        }
    }

    async fn read_large(
        &self,
        readers: &Readers,
    ) -> Result<(String, Option<String>, Vec<Entry>), ResumeError> {
        let run = self.run;
        let (input, private) = read(readers, move |db| read_request(db, run)).await?;
        let mut entries = Vec::new();
        let mut last_read = 0;
        while last_read < self.last_part {
            let parts = read(readers, move |db| {
                read_parts(db, run, last_read).map(|(parts, last)| (parse(&parts), last))
            });
            let (parsed, last) = parts.await?;
            entries.extend(parsed?);
            last_read = last;
        }
        Ok((input, private, entries))
    }
}

/// How much memory a replay needs.
#[derive(Clone, Copy)]
struct Needs {
    least: usize,
    wanted: usize,
}

impl Needs {
    /// How much to wait for. A run that nearly fills the budget would never find all of it free, so it is let past the limit
    /// for the rest. That is also the room that its undos' entries have.
    fn to_wait_for(self, reservation: &Reservation) -> Result<usize, ResumeError> {
        let account = reservation.account();
        let (limit, capacity) = (account.budget().limit(), Account::stored(&account.budget()).room());
        if self.least > limit.saturating_add(limit / 4) {
            let error = MemoryError::TooLarge { needed: self.least, capacity, limit };
            return Err(ResumeError::NotDeployed(format!("its journal does not fit in memory: {error}")));
        }
        Ok(self.wanted.min(capacity - capacity / 8))
    }

    /// `reservation` must be empty.
    async fn reserve(self, reservation: &mut Reservation) -> Result<(), ResumeError> {
        let bytes = self.to_wait_for(reservation)?;
        // A stored run has no time limit, and is refused only so that others can get out of a deadlock.
        while reservation.grow(bytes, Wait::until(None)).await.is_err() {
            tokio::task::yield_now().await;
        }
        reservation.resize(bytes.max(self.least));
        Ok(())
    }

    fn try_reserve(self, reservation: &mut Reservation) -> Result<bool, ResumeError> {
        if self.wanted <= reservation.bytes() {
            return Ok(true);
        }
        let missing = self.to_wait_for(reservation)?.saturating_sub(reservation.bytes());
        let fits = reservation.try_grow(missing);
        if fits {
            reservation.resize(reservation.bytes().max(self.least));
        }
        Ok(fits)
    }
}

fn read_request(db: &Connection, run: RunNumber) -> rusqlite::Result<(String, Option<String>)> {
    db.prepare_cached("SELECT input, private FROM runs WHERE number = ?")?
        .query_row([run], |row| row.try_into())
}

/// The next few parts of a journal, and the number of the last. That is the largest number if there are no more.
fn read_parts(db: &Connection, run: RunNumber, after: i64) -> rusqlite::Result<(Vec<String>, i64)> {
    let mut statement =
        db.prepare_cached("SELECT part, entries FROM journal WHERE run = ? AND part > ? ORDER BY part")?;
    let mut rows = statement.query(params![run, after])?;
    let (mut parts, mut bytes) = (Vec::new(), 0);
    while let Some(row) = rows.next()? {
        let part: String = row.get(1)?;
        bytes += part.len();
        parts.push(part);
        if bytes > BYTES_PER_READ {
            return Ok((parts, row.get(0)?));
        }
    }
    Ok((parts, i64::MAX))
}

fn parse(parts: &[String]) -> Result<Vec<Entry>, ResumeError> {
    let lines = parts.iter().flat_map(|part| part.lines());
    lines.map(serde_json::from_str).collect::<Result<_, _>>().map_err(unreadable_json)
}

fn unreadable_row(error: &rusqlite::Error) -> ResumeError {
    let message = format!("it cannot be read: {error}");
    if is_damage(error) { ResumeError::Damaged(message) } else { ResumeError::Unavailable(message) }
}

async fn read<T: Send + 'static>(
    readers: &Readers,
    query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
) -> Result<T, ResumeError> {
    match readers.read(move |db| Ok(query(db))).await {
        Ok(result) => result.map_err(|error| unreadable_row(&error)),
        // The run's task is about to be aborted, and the next process goes on with it.
        Err(error) if error.kind() == StoreErrorKind::ShutDown => std::future::pending().await,
        Err(error) => Err(ResumeError::Unavailable(format!("it cannot be read: {error}"))),
    }
}

/// Valid JSON of an unknown shape was written by a later release.
pub(super) fn unreadable_json(error: serde_json::Error) -> ResumeError {
    ResumeError::unreadable(format!("its journal is damaged: {error}"), !error.is_data())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_no_deployment_or_retry_could_read_is_damaged() {
        let entry = |json| unreadable_json(serde_json::from_str::<Entry>(json).unwrap_err());
        assert!(matches!(entry(r#"{"at_us":1,"event":"of_a_later_release"}"#), ResumeError::NotDeployed(_)));
        assert!(matches!(entry(r#"{"at_us":1,"ev"#), ResumeError::Damaged(_)));
        let io_error =
            rusqlite::Error::SqliteFailure(rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_IOERR), None);
        assert!(matches!(unreadable_row(&io_error), ResumeError::Unavailable(_)));
        assert!(matches!(unreadable_row(&rusqlite::Error::QueryReturnedNoRows), ResumeError::Damaged(_)));
    }
}

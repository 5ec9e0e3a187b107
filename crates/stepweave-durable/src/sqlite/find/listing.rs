//! Finds and counts runs by flow, status and time. `run_counts` says which blocks can have a match, and only those parts
//! of `listing` are read.

use rusqlite::ToSql;

use super::search::{Numbers, Search, contains, highest_first};
use crate::sqlite::columns::RunNumber;
use crate::sqlite::lookup::BLOCK_BITS;

impl Search<'_> {
    /// Up to `wanted` runs. With `among`, only runs that it has are taken.
    pub fn listed(
        &self,
        numbers: &Numbers,
        wanted: usize,
        among: Option<&[RunNumber]>,
    ) -> rusqlite::Result<Vec<RunNumber>> {
        let sql = format!(
            "SELECT DISTINCT block, status, flow FROM run_counts
             WHERE latest >= :since AND earliest < :until {} AND block BETWEEN :first AND :last ORDER BY block DESC",
            self.flow_and_status()
        );
        let (first, last) = (numbers.start() >> BLOCK_BITS, numbers.end() >> BLOCK_BITS);
        let mut found = Vec::new();
        let mut previous_block = None;
        self.for_each_row(&sql, &[(":first", &first), (":last", &last)], |row| {
            let (block, status, flow): (i64, String, String) = row.try_into()?;
            // Within a block, any flow and status may have the newest runs.
            if previous_block.replace(block) != Some(block) && found.len() >= wanted {
                return Ok(false);
            }
            let low = (block << BLOCK_BITS).max(*numbers.start());
            let high = ((block << BLOCK_BITS) | ((1 << BLOCK_BITS) - 1)).min(*numbers.end());
            let sql = "SELECT run FROM listing WHERE status = :status AND flow = :flow AND run BETWEEN :low AND :high
                           AND submitted_at >= :since AND submitted_at < :until ORDER BY run DESC";
            let values: [(&str, &dyn ToSql); 2] = [(":status", &status), (":flow", &flow)];
            let runs = self.numbers(sql, &(low..=high), &values, among.map_or(wanted, |_| usize::MAX))?;
            found.extend(runs.into_iter().filter(|run| among.is_none_or(|among| contains(among, *run))));
            Ok(true)
        })?;
        Ok(highest_first(found, wanted))
    }

    /// Counts single runs only in the blocks that lie across an end of the range of times.
    pub fn count_listed(&self) -> rusqlite::Result<u64> {
        let sql = format!(
            "SELECT sum(CASE WHEN earliest >= :since AND latest < :until THEN runs ELSE (
                 SELECT count(*) FROM listing WHERE status = counts.status AND flow = counts.flow
                     AND run >= block << {BLOCK_BITS} AND run < (block + 1) << {BLOCK_BITS}
                     AND submitted_at >= :since AND submitted_at < :until) END)
             FROM (SELECT status, flow, block, sum(runs) AS runs, min(earliest) AS earliest, max(latest) AS latest
                   FROM run_counts WHERE latest >= :since AND earliest < :until {}
                   GROUP BY status, flow, block) AS counts",
            self.flow_and_status()
        );
        Ok(self.value::<i64>(&sql, &[])?.map_or(0, i64::cast_unsigned))
    }
}

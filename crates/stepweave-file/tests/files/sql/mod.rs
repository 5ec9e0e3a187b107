//! `sql` steps. The tests that need a database are ignored, and `.ci/databases.sh` starts one of each kind for them.

#[cfg(all(feature = "postgres", feature = "mysql"))]
mod database;
#[cfg(all(feature = "postgres", feature = "mysql"))]
mod faults;
#[cfg(all(feature = "postgres", feature = "mysql"))]
mod json_table;
mod mocks;
mod statements;
#[cfg(all(feature = "postgres", feature = "mysql"))]
mod transactions;
#[cfg(all(feature = "postgres", feature = "mysql"))]
mod values;

const SERVICES: &str = "services: {db: {url: '${env.DB}'}}";

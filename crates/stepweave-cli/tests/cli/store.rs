//! `stepweave store`.

use std::fs;

use crate::daemon::*;
use crate::gate::{Gate, ORDER};
use crate::support::*;

#[track_caller]
fn assert_ended(ended: Ended, code: i32, words: &str) {
    assert!(ended.code == code && (ended.out.contains(words) || ended.err.contains(words)), "{ended:?}");
}

#[tokio::test]
async fn a_server_started_on_the_backup_of_a_running_one_finishes_its_runs() {
    for token in ["", "secret"] {
        let mut gate = Gate::open().await;
        let mut workdir = Workdir::with(&[("order.yaml", ORDER)]).env("URL", &gate.url);
        if !token.is_empty() {
            workdir = workdir.env("STEPWEAVE_ADMIN_TOKEN", token);
        }
        let server = Daemon::serve(&workdir, &["--max-running", "1"]);
        for _ in 0..2 {
            let order = client().post(format!("{}/flows/order", server.url().await));
            assert_eq!(ask(order.header("prefer", "respond-async")).await.0, 202);
        }
        let _in_flight = gate.expect("/lock").await;
        let admin = server.admin_url().await;
        let back_up = async |file| workdir.run(&["store", "backup", file, "--admin", &admin]).await;
        assert_ended(back_up("copy.db").await, 0, "The backup is in copy.db");
        assert_ended(back_up("copy.db").await, 2, "replaces no file");
        assert_ended(back_up("stepweave.db").await, 2, "replaces no file");
        assert_ended(workdir.run(&["store", "check", "stepweave.db"]).await, 2, "Check a backup of it");
        assert_ended(
            workdir.run(&["store", "backup", "x", "--store", "stepweave.db"]).await,
            2,
            "Leave out --store",
        );
        assert_ended(
            workdir.run(&["store", "check", "copy.db"]).await,
            0,
            "copy.db is sound. It has 2 runs.",
        );
        let mut names =
            Vec::from_iter(fs::read_dir(workdir.path("")).unwrap().map(|entry| entry.unwrap().file_name()));
        names.sort();
        assert_eq!(names, ["copy.db", "order.yaml", "stepweave.db", "stepweave.db-wal"]);
        #[cfg(unix)]
        assert_eq!(
            std::os::unix::fs::MetadataExt::mode(&fs::metadata(workdir.path("copy.db")).unwrap()) & 0o77,
            0
        );
        drop(server);

        // The write that was in flight has no `retry`, so its run is undone.
        let _restored = Daemon::serve(&workdir, &["--max-running", "1", "--store", "copy.db"]);
        for path in ["/unlock", "/lock", "/create"] {
            gate.expect(path).await.answer(200);
        }
    }
}

#[tokio::test]
async fn a_file_that_is_not_in_use_is_copied_and_checked() {
    let workdir = Workdir::with(&[("v.yaml", "output: 1")]);
    assert_ended(workdir.run(&["run", "v.yaml", "--store", "runs.db", "--key", "k"]).await, 0, "1");
    assert_ended(workdir.run(&["store", "backup", "copy.db", "--store", "runs.db"]).await, 0, "copy.db");
    let check = async |path| workdir.run(&["store", "check", path]).await;
    assert_ended(check("copy.db").await, 0, "It has 1 run.");
    let mut bytes = fs::read(workdir.path("copy.db")).unwrap();
    bytes[4096..8192].fill(0xAB);
    fs::write(workdir.path("copy.db"), bytes).unwrap();
    assert_ended(check("copy.db").await, 1, "the store copy.db is damaged");
    assert_ended(check("v.yaml").await, 2, "not a stepweave store");
    assert_ended(check("missing.db").await, 2, "cannot check the store missing.db");
    assert_ended(check("temporal://127.0.0.1:7233/default").await, 2, "takes a store's file");
}

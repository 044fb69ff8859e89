//! Each event is delivered once, wherever its poll is cut off. The database holds a poll at a step.

use super::*;
use crate::cluster::group::{Group, audited_ids, name};

on_both! {
    a_crash_between_any_two_steps_delivers_each_event_once,
    another_member_settles_the_xids_of_one_that_was_lost,
    each_event_is_delivered_once_through_kills_at_any_time,
    the_xid_of_another_poller_is_shown_and_left_alone,
}

const STAMPED: &str = "SELECT count(*) FROM aftercommit_events WHERE event_status = 3 AND xid IS NOT NULL";

/// The step that a poll cannot take.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Stamp,
    Journal,
    Delete,
}

impl Shop {
    /// Commits three events from `first` on, and returns once their poll is held before `step`.
    async fn hold(&self, step: Step, first: i64) -> Session {
        let mut holder = self.session().await;
        self.insert(first..first + 3).await;
        let values: Vec<_> = (first..first + 3).map(|id| format!("('t', 'Create', 'id={id}', 9)")).collect();
        let columns = "object_name, object_function, object_key, event_status";
        self.rows(&format!("INSERT INTO aftercommit_events ({columns}) VALUES {}", values.join(","))).await;
        let guard = |operation: &str, when: &str| {
            match self {
            Shop::Postgres(..) => format!(
                "CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {when}; RETURN coalesce(new, old); END';
                 CREATE TRIGGER gate BEFORE {operation} ON aftercommit_events FOR EACH ROW EXECUTE FUNCTION gate()"
            ),
            Shop::MariaDb(_) => format!("CREATE TRIGGER gate BEFORE {operation} ON aftercommit_events FOR EACH ROW {when}"),
        }
        };
        match step {
            Step::Stamp => {
                holder.run(self.either("SELECT pg_advisory_lock(1)", "DO GET_LOCK('gate', 999)")).await;
                let wait = self.either(
                    "IF new.event_status = 3 THEN PERFORM pg_advisory_xact_lock(1); END IF",
                    "IF NEW.event_status = 3 THEN DO GET_LOCK('gate', 999), RELEASE_LOCK('gate'); END IF",
                );
                self.rows(&guard("UPDATE", wait)).await;
            }
            Step::Journal => holder.run(self.either("BEGIN; LOCK t", "LOCK TABLES t WRITE")).await,
            Step::Delete => {
                drop(self.rows(&guard("DELETE", self.either("RAISE ''held''", "SIGNAL SQLSTATE '45000'"))).await)
            }
        }
        self.rows("UPDATE aftercommit_events SET event_status = 0").await;
        let waiting = self.either(
            "SELECT count(*) * 3 FROM pg_locks WHERE NOT granted",
            "SELECT count(*) * 3 FROM information_schema.processlist WHERE state = 'User lock'",
        );
        self.wait_for_rows(if step == Step::Stamp { waiting } else { STAMPED }, &["3"]).await;
        holder
    }

    async fn release(&self, mut holder: Session) {
        holder
            .run(self.either("ROLLBACK; SELECT pg_advisory_unlock_all()", "UNLOCK TABLES; DO RELEASE_LOCK('gate')"))
            .await;
        holder.run(self.either("DROP FUNCTION IF EXISTS gate CASCADE", "DROP TRIGGER IF EXISTS gate")).await;
    }
}

async fn delivered_ids(server: &Server) -> Vec<i64> {
    events(server).await;
    audited_ids(server)
}

async fn a_crash_between_any_two_steps_delivers_each_event_once(shop: Shop) {
    let mut server = shop.polled("", "").await;
    for (first, step) in [(0, Step::Stamp), (3, Step::Journal), (6, Step::Delete)] {
        let holder = shop.hold(step, first).await;
        if step != Step::Stamp {
            let admin = server.client().await;
            let shown = async || admin.rows("SELECT * FROM sys.pending_transactions").await.concat();
            eventually("the XID to be shown", async || shown().await.contains("aftercommit:")).await;
        }
        if step == Step::Delete {
            eventually("the journaled events", async || audited(&server).len() == 9).await;
        }
        server.kill();
        shop.release(holder).await;
        server.launch().await;
        assert_eq!(delivered_ids(&server).await, Vec::from_iter(0..first + 3));
    }
    server.wait_for_log("will be polled again").await;
    server.wait_for_log("were journaled already").await;

    let admin = server.client().await;
    admin.wait_for_rows("SELECT * FROM sys.pending_transactions", &[]).await;
    admin.run("CALL SYS.STOP_ASYNC_EVENT_LISTENER('audit')").await;
    shop.watch("t").await;
    shop.insert(9..12).await;
    shop.wait_for_rows("SELECT count(*) FROM aftercommit_events", &["0"]).await;
    server.crash_and_restart().await;
    server.client().await.run("CALL SYS.START_ASYNC_EVENT_LISTENER('audit')").await;
    assert_eq!(delivered_ids(&server).await, Vec::from_iter(0..12));
}

async fn another_member_settles_the_xids_of_one_that_was_lost(shop: Shop) {
    let mut group = Group::start(&["pollers", "pollers", "writer"]).await;
    let admin = group[2].client().await;
    admin.run(&format!("{AUDIT} SERVER GROUPS (writer)")).await;
    admin.run(&format!("{} SERVER GROUPS (pollers)", shop.create_source("", ""))).await;
    for (first, step) in [(0, Step::Journal), (3, Step::Delete)] {
        let holder = shop.hold(step, first).await;
        if step == Step::Delete {
            eventually("the journaled events", async || audited(&group[2]).len() == 6).await;
        }
        let poller = usize::from(admin.value("SELECT member FROM sys.sources").await == "B");
        // It is only paused, so it wakes in the middle of a poll that is no longer its own.
        group[poller].signal(Signal::STOP);
        admin.wait_for_rows("SELECT member FROM sys.sources", &[&name(1 - poller)]).await;
        shop.release(holder).await;
        assert_eq!(delivered_ids(&group[2]).await, Vec::from_iter(0..first + 3));
        group[poller].signal(Signal::CONT);
        group.wait_until_whole().await;
    }
    assert_eq!(delivered_ids(&group[2]).await, Vec::from_iter(0..6));
}

async fn each_event_is_delivered_once_through_kills_at_any_time(mut shop: Shop) {
    shop.watch("t").await;
    let mut server = shop.polled("", "POLLQUANTITY 25").await;
    for round in 0..6 {
        shop.insert(round * 600..(round + 1) * 600).await;
        eventually("polling to be under way", async || audited(&server).len() as i64 > round * 600).await;
        match &mut shop {
            Shop::MariaDb(mariadb) if round == 3 => mariadb.crash_and_restart().await,
            Shop::Postgres(postgres, client) if round == 3 => {
                postgres.crash_and_restart().await;
                *client = postgres.client("postgres").await;
            }
            _ => server.crash_and_restart().await,
        }
    }
    let mut ids = delivered_ids(&server).await;
    ids.sort();
    assert!(ids.iter().copied().eq(0..3600), "{} events", ids.len());
}

async fn the_xid_of_another_poller_is_shown_and_left_alone(shop: Shop) {
    shop.rows(
        "INSERT INTO aftercommit_events (object_name, object_function, object_key, event_status, xid)
         VALUES ('t', 'Delete', '1', 3, 'websphere-17')",
    )
    .await;
    let server = shop.polled("", "").await;
    let admin = server.client().await;
    admin.wait_for_rows("SELECT xid FROM sys.pending_transactions", &["websphere-17"]).await;
    assert_eq!(shop.rows(STAMPED).await, ["1"]);
    shop.rows("UPDATE aftercommit_events SET event_status = 0").await;
    assert_eq!(changes(&server).await, ["D 1"]);
}

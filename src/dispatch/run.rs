//! One run of a listener on its primary: reaching the target, and what is done about each failure.
//!
//! | Failure | Then |
//! |---|---|
//! | Unavailable, blocked | A new listener is made after a pause, for ever. |
//! | A batch is rejected | Its events go again, carefully, to find the one at fault. |
//! | An event is rejected | It is retried after a pause, until it passes or is to be parked. |

use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::parking::Parking;
use super::primary::{Deposed, Primary, Role};
use super::pump::{Interruption, Outlet, Pump, lease_lost};
use super::reader::Reader;
use super::router::Router;
use crate::cluster::{Alarm, Backoff, Cluster};
use crate::connect::postgres::quote_literal;
use crate::error::{Code, Error};
use crate::listener::{Classes, Failure, Resume, Setup};
use crate::state::{DeliveryStep, Health, ListenerStatus};

/// How long a batch in flight, and then each step of closing, may hold up a stop.
const GRACE: Duration = Duration::from_secs(5);
/// An outage that lasts this long is alerted.
const LONG_OUTAGE: Duration = Duration::from_secs(30);
const NONE_CAREFUL: RangeInclusive<u64> = 0..=0;

pub async fn deliver(cluster: Arc<Cluster>, classes: Classes, role: Role, stop: CancellationToken) {
    let primary = Primary { cluster, role, stop, done: watch::Sender::default() };
    let Some(Ok(mut run)) = primary.stop.run_until_cancelled(Run::open(&primary, &classes)).await else { return };
    let trouble = run.trouble.clone();
    tokio::select! {
        _ = run.keep_delivering() => {}
        _ = primary.acknowledge_continually() => {}
        _ = report(&primary, &trouble) => {}
        () = async { primary.stop.cancelled().await; sleep(GRACE).await } => {}
    }
    run.close_outlet().await;
    if let Some(sent) = run.sent {
        let close = async {
            primary.acknowledge().await?;
            primary.journal(DeliveryStep::Close { sent }).await
        };
        // If the journal never hears of it, the next run takes more events for possible duplicates.
        timeout(GRACE, close).await.ok();
    }
}

/// The listener's status, and the sequence whose delivery shows that all is well again.
#[derive(Clone, Default)]
struct Trouble {
    status: ListenerStatus,
    until: u64,
}

struct Run<'a> {
    primary: &'a Primary,
    classes: &'a Classes,
    epoch: u64,
    /// Whether the last run that sent anything was on this member.
    same_member: bool,
    outlet: Option<Outlet>,
    /// The last event that may have left. `None` while the pump has it.
    sent: Option<u64>,
    /// The last event that the target may have, which is less where it has said so.
    in_doubt_through: u64,
    careful: RangeInclusive<u64>,
    /// The event that is being rejected, and how often it has been.
    rejections: (u64, u32),
    backoff: Backoff,
    trouble: watch::Sender<Trouble>,
}

impl<'a> Run<'a> {
    async fn open(primary: &'a Primary, classes: &'a Classes) -> Result<Run<'a>, Deposed> {
        primary.journal(DeliveryStep::Open).await?;
        let ledger = primary.queue(|queue| queue.ledger().clone())?;
        if ledger.run.placement_epoch != primary.role.placement_epoch {
            return Err(Deposed);
        }
        primary.done.send_replace(ledger.acknowledged);
        let status = ListenerStatus { start: primary.role.listener.starts, ..ListenerStatus::default() };
        Ok(Run {
            primary,
            classes,
            epoch: ledger.run.number,
            same_member: ledger.sender == *primary.cluster.name(),
            outlet: None,
            sent: Some(ledger.in_doubt_through),
            in_doubt_through: ledger.in_doubt_through,
            careful: NONE_CAREFUL,
            rejections: (0, 0),
            backoff: Backoff::default(),
            trouble: watch::Sender::new(Trouble { status, until: ledger.acknowledged.through + 1 }),
        })
    }

    async fn keep_delivering(&mut self) -> Result<Infallible, Deposed> {
        loop {
            let (orders, through) = (self.primary.orders()?, self.primary.done.borrow().through);
            let Err(interruption) = self.attempt().await;
            self.close_outlet().await;
            match interruption {
                Interruption::Stopped => return Err(Deposed),
                Interruption::Renumbered => (self.careful, self.rejections) = (NONE_CAREFUL, (0, 0)),
                Interruption::Failed(failure) => {
                    if self.primary.done.borrow().through > through {
                        self.backoff.reset();
                    }
                    let health =
                        if matches!(failure, Failure::Unavailable(_)) { Health::Retrying } else { Health::Blocked };
                    self.set_trouble(health, failure.error(), None);
                    self.pause(orders).await?;
                }
            }
        }
    }

    /// Makes a listener and delivers through it, dealing with rejections on the way.
    async fn attempt(&mut self) -> Result<Infallible, Interruption> {
        let primary = self.primary;
        primary.stop.run_until_cancelled(primary.lease_is(true)).await.ok_or(Interruption::Stopped)?;
        let setup = self.classes.setup(&primary.cluster.state().catalog(), &primary.role.listener, self.epoch);
        let lost = || primary.queue(|queue| queue.ledger().lost);
        let setup = Setup { lost: lost()?, stored: primary.done.borrow().stored, ..setup };
        let listener = self.classes.create(&setup).map_err(Failure::Blocked)?;
        let traits = listener.traits();
        let router = Router::new(primary.role.mappings.clone(), &setup, &traits);
        let outlet =
            self.outlet.insert(Outlet { listener, router, parking: Parking::new(traits.error_file.clone()), traits });
        let mut resume =
            primary.stop.run_until_cancelled(outlet.listener.init()).await.ok_or(Interruption::Stopped)??;
        self.trouble.send_modify(|trouble| trouble.status.reached = true);
        loop {
            let (orders, generation) = (self.primary.orders()?, self.resume(resume).await?);
            if lost()? != setup.lost {
                return Err(Interruption::Renumbered);
            }
            let outlet = self.outlet.as_mut().expect("made above");
            let sent = self.sent.take().expect("no pump has it");
            let mut pump = Pump::new(primary, outlet, generation, self.in_doubt_through, self.careful.clone());
            let interruption = tokio::select! {
                interruption = pump.run() => interruption,
                () = primary.lease_is(false) => lease_lost().into(),
            };
            (self.sent, self.in_doubt_through) = (Some(sent.max(pump.sent)), pump.sent);
            let Interruption::Failed(Failure::Rejected { sequence, error }) = interruption else {
                return Err(interruption);
            };
            // A transaction may fail only at its commit, where no one event can be named.
            let in_careful_batch = pump.last_batch_was_careful.then(|| sequence.unwrap_or(pump.taken.stored));
            let culprit = in_careful_batch
                .or(pump.sole_event.filter(|&sole| sole == pump.taken.through && sequence.is_none_or(|it| it == sole)));
            let suspects = primary.done.borrow().through + 1..=pump.taken.through;
            let is_exact = !outlet.traits.transactional && !primary.role.listener.options.conflation;
            resume = outlet.listener.recover().await?;
            self.careful = match sequence.filter(|named| is_exact && suspects.contains(named)) {
                Some(named) => named..=named,
                None => *suspects.start()..=*suspects.end().max(self.careful.end()),
            };
            match culprit.filter(|culprit| suspects.contains(culprit)) {
                Some(culprit) => self.reject(culprit, error, orders).await?,
                // No event was on its way, so none can be at fault.
                None if suspects.is_empty() || in_careful_batch.is_some() => return Err(Failure::Blocked(error).into()),
                None => {}
            }
        }
    }

    /// Sets out from what the journal and the target know. Returns the queue's generation.
    async fn resume(&mut self, resume: Resume) -> Result<u64, Interruption> {
        self.primary.acknowledge().await?;
        let (ledger, last) = self.primary.queue(|queue| (queue.ledger().clone(), queue.last_sequence()))?;
        let mut done = ledger.acknowledged;
        match resume {
            Resume::Unrecorded => {}
            Resume::Recorded(position) | Resume::Durable(position) if Some(position) > self.sent => {
                return Err(Failure::Blocked(target_is_ahead(position)).into());
            }
            Resume::Durable(position) if position < done.stored => {
                return Err(Failure::Blocked(self.target_is_behind(position, done.stored)).into());
            }
            Resume::Recorded(position) | Resume::Durable(position) => {
                if position >= done.stored && (self.same_member || matches!(resume, Resume::Durable(_))) {
                    self.in_doubt_through = position;
                }
                if position > done.through {
                    let parked = ledger.passed_over.range(..=position).count() as u64;
                    done.delivered += position - done.through - parked;
                    (done.through, done.stored, done.next_time) = (position, position, None);
                }
            }
        }
        // No sooner, or a crash would make a target that is ahead look as if this run had put it there.
        if !ledger.run.is_sending {
            self.primary.journal(DeliveryStep::BeginSending).await?;
        }
        // With nothing to deliver, reaching the target is all the proof there can be.
        self.trouble.send_modify(|trouble| trouble.until = trouble.until.min(last));
        self.primary.done.send_replace(done);
        Ok(ledger.generation)
    }

    async fn reject(&mut self, sequence: u64, error: Error, orders: u64) -> Result<(), Interruption> {
        if self.rejections.0 != sequence {
            self.rejections = (sequence, 0);
            self.backoff.reset();
        }
        self.rejections.1 += 1;
        let traits = &self.outlet.as_ref().expect("it has just rejected").traits;
        let retries = self.primary.role.listener.options.max_retry_attempts.or(traits.max_retry_attempts);
        let is_skipped = self.primary.queue(|queue| queue.ledger().skip == Some(sequence))?;
        if is_skipped || retries.is_some_and(|retries| self.rejections.1 > retries) {
            return self.park(sequence, error).await;
        }
        let name = quote_literal(self.primary.name().as_str());
        let remedy = format!("Correct the target, or park the event with CALL SYS.SKIP_EVENT({name}).");
        let hint = error.hint.as_ref().map_or(remedy.clone(), |hint| format!("{hint} {remedy}"));
        let health = if retries.is_some() { Health::Retrying } else { Health::Blocked };
        self.set_trouble(
            health,
            &error.context(format!("event {sequence} was rejected")).with_hint(hint),
            Some(sequence),
        );
        Ok(self.pause(orders).await?)
    }

    async fn park(&mut self, sequence: u64, error: Error) -> Result<(), Interruption> {
        let mut reader = Reader::from(sequence);
        reader.load(self.primary.queue(|queue| reader.next_pieces(queue))?).await.map_err(Failure::Blocked)?;
        let Some(event) = reader.take().filter(|event| event.sequence == sequence) else {
            return Err(Interruption::Renumbered);
        };
        self.outlet.as_mut().expect("it has just rejected").parking.park(self.primary, &event, error).await
    }

    fn set_trouble(&self, health: Health, error: &Error, rejected: Option<u64>) {
        let until = rejected.unwrap_or(self.primary.done.borrow().through + 1);
        self.trouble.send_modify(|trouble| {
            trouble.status = ListenerStatus { health, last_error: Some(error.clone()), rejected, ..trouble.status };
            trouble.until = until;
        });
    }

    /// Waits before another try, but not past a user's next order.
    async fn pause(&mut self, orders: u64) -> Result<(), Deposed> {
        let (pause, changed) = (self.backoff.next_pause(), self.primary.queue(|queue| queue.changed())?);
        let primary = self.primary;
        let next_order = async {
            while primary.orders().is_ok_and(|now| now == orders) {
                changed.notified().await;
            }
        };
        self.primary.stop.run_until_cancelled(timeout(pause, next_order)).await.map(drop).ok_or(Deposed)
    }

    async fn close_outlet(&mut self) {
        if let Some(outlet) = &mut self.outlet {
            timeout(GRACE, outlet.listener.close()).await.ok();
        }
        self.outlet = None;
    }

    fn target_is_behind(&self, position: u64, stored: u64) -> Error {
        let message = format!(
            "the target stands at event {position}, behind event {stored} that it once had: it was restored or replaced"
        );
        let name = quote_literal(self.primary.name().as_str());
        let hint = format!("Copy its tables again with CALL SYS.BACKFILL({name}, '*', true).");
        Error::new(Code::WRONG_STATE, message).with_hint(hint)
    }
}

fn target_is_ahead(position: u64) -> Error {
    let message =
        format!("the target has event {position}, which this queue never sent: the server was restored from a backup");
    Error::new(Code::WRONG_STATE, message)
        .with_hint("Drop the listener and create it again, then copy its tables with SYS.BACKFILL.")
}

/// Tells the log, the alerts and the journal whenever the listener's status changes.
async fn report(primary: &Primary, trouble: &watch::Sender<Trouble>) -> Result<Infallible, Deposed> {
    let subject = format!("listener {}", primary.name());
    let [mut blocked, mut outage] =
        ["blocked", "unavailable"].map(|kind| Alarm::new(&primary.cluster, subject.clone(), kind));
    let (mut troubles, mut progress) = (trouble.subscribe(), primary.done.subscribe());
    let mut reported = ListenerStatus { start: primary.role.listener.starts, ..ListenerStatus::default() };
    let mut since = Instant::now();
    loop {
        let through = progress.borrow_and_update().through;
        let mut is_well = false;
        trouble.send_if_modified(|Trouble { status, until }| {
            is_well = status.reached && through >= *until;
            if is_well {
                *status = ListenerStatus { start: status.start, reached: true, ..ListenerStatus::default() };
            }
            false
        });
        let status = troubles.borrow_and_update().status.clone();
        match (status.health, &status.last_error) {
            (Health::Blocked, Some(error)) => blocked.raise(&primary.cluster, format!("blocked: {error}")),
            (_, Some(error)) if reported.health != Health::Working && since.elapsed() > LONG_OUTAGE => {
                outage.raise(&primary.cluster, error)
            }
            (_, Some(error)) if reported.last_error.as_ref() != Some(error) => {
                tracing::warn!("{subject} is retrying: {error}")
            }
            (_, None) if is_well => {
                [&mut blocked, &mut outage].into_iter().for_each(|alarm| alarm.clear(&primary.cluster))
            }
            _ => {}
        }
        if status != reported {
            if reported.health == Health::Working {
                since = Instant::now();
            }
            if status.health == Health::Working {
                tracing::info!("{subject} is delivering");
            }
            primary.journal(DeliveryStep::Report(status.clone())).await?;
            reported = status;
        }
        tokio::select! {
            _ = troubles.changed() => {}
            _ = progress.changed(), if !is_well || reported.health != Health::Working => {}
        }
    }
}

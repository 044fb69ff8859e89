//! Which messages the brokers have confirmed. Reports come on librdkafka's thread, in any order.

use std::collections::VecDeque;

use parking_lot::{Mutex, MutexGuard};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message};
use tokio::sync::Notify;

#[derive(Default)]
pub struct Receipts {
    ledger: Mutex<Ledger>,
    changed: Notify,
}

/// Messages are numbered from 0, in the order of their sending.
#[derive(Default)]
pub struct Ledger {
    /// All before this one are confirmed.
    pub confirmed: usize,
    /// The last event that is confirmed, with all before it.
    pub through: u64,
    /// The size of `waiting`.
    pub bytes: usize,
    waiting: VecDeque<Receipt>,
    /// Why a message failed, and its topic.
    pub failure: Option<(RDKafkaErrorCode, String)>,
    /// librdkafka's last word on a connection, which explains a timeout.
    pub trouble: Option<(RDKafkaErrorCode, String)>,
    /// Whoever waits is woken when `bytes` falls to this.
    wake_at: usize,
}

struct Receipt {
    bytes: usize,
    /// The event's sequence, on its last message.
    completes: Option<u64>,
    is_confirmed: bool,
}

impl Receipts {
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    /// Returns the number of the message that is about to be sent, and the bytes that then wait.
    pub fn expect(&self, bytes: usize, completes: Option<u64>) -> (usize, usize) {
        let mut ledger = self.ledger();
        ledger.bytes += bytes;
        ledger.waiting.push_back(Receipt { bytes, completes, is_confirmed: false });
        (ledger.confirmed + ledger.waiting.len() - 1, ledger.bytes)
    }

    /// Takes back the last [`Receipts::expect`].
    pub fn withdraw(&self) {
        let mut ledger = self.ledger();
        ledger.bytes -= ledger.waiting.pop_back().map_or(0, |receipt| receipt.bytes);
    }

    /// Returns once no more than `bytes` wait, or a message has failed.
    pub async fn wait(&self, bytes: usize) {
        self.ledger().wake_at = bytes;
        while !self.ledger().is_worth_waking() {
            self.changed.notified().await;
        }
    }
}

impl Ledger {
    fn is_worth_waking(&self) -> bool {
        self.bytes <= self.wake_at || self.failure.is_some()
    }
}

impl ClientContext for Receipts {
    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown);
        if code != RDKafkaErrorCode::AllBrokersDown {
            self.ledger().trouble = Some((code, reason.to_owned()));
        }
    }

    /// What matters of it reaches the log as a failure of the listener.
    fn log(&self, _: rdkafka::config::RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility}: {message}");
    }
}

impl ProducerContext for Receipts {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        let ledger = &mut *self.ledger();
        match result {
            Ok(_) => {
                ledger.waiting[number - ledger.confirmed].is_confirmed = true;
                while let Some(receipt) = ledger.waiting.pop_front_if(|receipt| receipt.is_confirmed) {
                    ledger.confirmed += 1;
                    ledger.bytes -= receipt.bytes;
                    ledger.through = receipt.completes.unwrap_or(ledger.through);
                }
            }
            Err((error, message)) => {
                let code = error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown);
                ledger.failure.get_or_insert_with(|| (code, message.topic().to_owned()));
            }
        }
        if ledger.is_worth_waking() {
            self.changed.notify_one();
        }
    }
}

//! A user's program as a listener. It gets one request a line, as JSON, and answers each in turn.
//!
//! The protocol is in `docs/listeners/program.md`. A crash or a hang is an outage, so dispatch
//! starts the program again.

mod executable;
mod running;

use std::path::PathBuf;
use std::time::Duration;

pub use executable::command;
pub use running::Group;
use running::Running;
use serde::Deserialize;
use serde_json::json;

use super::{Batch, Failure, Listener, Progress, Resume, Setup, async_trait};
use crate::connect::{HIDDEN, Params};
use crate::error::{Code, Error, Result};
use crate::format::JsonEncoder;
use crate::sql::Name;

const PROTOCOL_VERSION: u32 = 1;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const BUILT_IN: [&str; 5] = ["DBSynchronizer", "FileWriter", "KafkaPublisher", "CacheSynchronizer", "Webhook"];

pub fn create(setup: &Setup) -> Result<Box<dyn Listener>> {
    command(&setup.listener_dir, &setup.class_name).map_err(|error| match error.code {
        Code::UNDEFINED_FILE => unknown_class(&setup.class_name, error),
        _ => error,
    })?;
    let params = Params::free_form(&setup.init_params, &setup.secret_key)?;
    let init = json!({
        "type": "init", "id": 0, "protocol": PROTOCOL_VERSION, "listener": setup.name.to_string(),
        "init_params": setup.init_params, "params": serde_json::Map::from_iter(params.into_iter().map(|(key, value)| (key, value.into()))),
        "position_key": setup.position_key, "epoch": setup.epoch,
    });
    Ok(Box::new(Program {
        listener: setup.name.clone(),
        directory: setup.listener_dir.clone(),
        name: setup.class_name.clone(),
        running: None,
        request: format!("{init}\n").into_bytes(),
        id: 0,
        awaits_answer: false,
        timeout: DEFAULT_TIMEOUT,
        encoder: JsonEncoder::default(),
    }))
}

pub fn redact(init_params: &str) -> String {
    if init_params.is_empty() { String::new() } else { HIDDEN.to_owned() }
}

fn unknown_class(class_name: &str, missing: Error) -> Error {
    let short_name = class_name.rsplit('.').next().unwrap_or_default().to_lowercase();
    let likeness = |name: &&str| (strsim::jaro_winkler(&short_name, &name.to_lowercase()) * 100.0) as u32;
    let advice = match BUILT_IN.into_iter().max_by_key(likeness).filter(|name| likeness(name) >= 80) {
        Some(nearest) => format!("Did you mean '{nearest}'?"),
        None => format!("The built-in classes are {}.", BUILT_IN.join(", ")),
    };
    Error::new(Code::UNDEFINED_OBJECT, format!("listener class {class_name:?} does not exist"))
        .with_detail(&missing.message)
        .with_hint(format!("{advice} Any other class is an executable in --listener-dir."))
}

#[derive(Deserialize)]
struct Answer {
    /// Shows that a stray or doubled line is not taken for the answer to a later batch.
    id: u64,
    #[serde(flatten)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Status {
    Ok(Accepted),
    Retry { error: String },
    Reject { error: String, sequence: Option<u64> },
}

/// Only an answer to `init` has these.
#[derive(Deserialize)]
struct Accepted {
    position: Option<u64>,
    timeout: Option<f64>,
}

struct Program {
    listener: Name,
    directory: PathBuf,
    name: String,
    running: Option<Running>,
    /// The line to send, and its id.
    request: Vec<u8>,
    id: u64,
    awaits_answer: bool,
    timeout: Duration,
    encoder: JsonEncoder,
}

impl Program {
    async fn ask(&mut self) -> Result<Accepted, Failure> {
        self.awaits_answer = true;
        let line = self.running.as_mut().expect("init comes first").ask(&self.request, self.timeout).await;
        let line = line.map_err(|error| Failure::Unavailable(self.blame(error)))?;
        // The line itself may hold the program's secrets.
        let answer = serde_json::from_slice::<Answer>(&line).ok().filter(|answer| answer.id == self.id);
        let answer = answer
            .ok_or_else(|| self.misbehaved(format!("it printed a line that is no answer to request {}", self.id)))?;
        self.awaits_answer = false;
        match answer.status {
            Status::Ok(accepted) => Ok(accepted),
            Status::Reject { error, sequence } if self.id > 0 => {
                Err(Failure::Rejected { sequence, error: self.blame(Error::new(Code::DATA_EXCEPTION, error)) })
            }
            Status::Retry { error } | Status::Reject { error, .. } => {
                Err(Failure::Unavailable(self.blame(Error::new(Code::CONNECTION_FAILURE, error))))
            }
        }
    }

    fn blame(&self, error: Error) -> Error {
        error.context(format_args!("program {}", self.name))
    }

    fn misbehaved(&self, message: String) -> Failure {
        let hint = format!(
            "Answer with one line such as {{\"id\":{},\"status\":\"ok\"}}, and print all else to standard error.",
            self.id
        );
        Failure::Blocked(self.blame(Error::new(Code::PROTOCOL_VIOLATION, message)).with_hint(hint))
    }
}

#[async_trait]
impl Listener for Program {
    async fn init(&mut self) -> Result<Resume, Failure> {
        let running =
            command(&self.directory, &self.name).and_then(|command| Running::start(command, self.listener.clone()));
        self.running = Some(running.map_err(|error| Failure::Blocked(self.blame(error)))?);
        let accepted = self.ask().await?;
        if let Some(seconds) = accepted.timeout {
            let limit = Duration::try_from_secs_f64(seconds).ok().filter(|limit| !limit.is_zero());
            self.timeout = limit.ok_or_else(|| self.misbehaved(format!("its timeout of {seconds} s is impossible")))?;
        }
        Ok(accepted.position.map_or(Resume::Unrecorded, Resume::Recorded))
    }

    async fn process_events(&mut self, batch: Batch) -> Result<Progress, Failure> {
        self.id += 1;
        self.request.clear();
        self.request.extend(format!("{{\"type\":\"batch\",\"id\":{},\"events\":[", self.id).bytes());
        for event in &batch.events {
            self.encoder.write(event, &mut self.request);
            self.request.push(b',');
        }
        self.request.pop();
        self.request.extend(b"]}\n");
        match self.ask().await {
            Ok(_) => Ok(Progress::Delivered),
            Err(Failure::Rejected { sequence, error }) => {
                let named =
                    batch.events.iter().find(|event| Some(event.sequence) == sequence || batch.events.len() == 1);
                Err(match named {
                    Some(event) => Failure::rejected(event, error),
                    None => Failure::Rejected { sequence: None, error },
                })
            }
            Err(failure) => Err(failure),
        }
    }

    async fn idle(&mut self) -> Result<(), Failure> {
        let alive = self.running.as_mut().map_or(Ok(()), Running::check_alive);
        alive.map_err(|error| Failure::Unavailable(self.blame(error)))
    }

    async fn close(&mut self) {
        // One that is in the middle of a request is only killed.
        if let Some(running) = self.running.take().filter(|_| !self.awaits_answer) {
            running.stop(b"{\"type\":\"close\"}\n").await;
        }
    }
}

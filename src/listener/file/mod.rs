//! `FileWriter`: JSON lines or Avro containers, with no torn record and no repeat after a crash.
//!
//! Events are encoded into [`buffers`] while a blocking thread commits the ones before them to
//! [`disk`], so one sync serves many batches.

mod append;
mod buffers;
mod disk;
mod names;

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use buffers::{Buffers, Rotation};
use disk::{Disk, Piece};
use names::Template;
use rustix::fs::Access;
use tokio::task::{JoinHandle, spawn_blocking};

use super::{Batch, Failure, Listener, Progress, Resume, Setup, async_trait};
use crate::connect::{Keys, Params};
use crate::error::{Code, Error, Result};
use crate::format::{Format, TextEncoder};

const KEYS: Keys = Keys { shown: &["path", "format", "schemas", "decimals", "serverName"], ..Keys::NONE };

/// Under backlog a commit starts at this size or this age, if the last one is over.
const COMMIT_BYTES: usize = 2 << 20;
const COMMIT_AGE: Duration = Duration::from_millis(100);
/// Past this, events wait for the disk.
const MAX_BUFFERED_BYTES: usize = 8 << 20;
const AVRO_DELAY: Duration = Duration::from_secs(3600);

pub fn create(setup: &Setup) -> Result<Box<dyn Listener>> {
    let params = Params::parse(&setup.init_params, &KEYS, &setup.secret_key)?;
    let path = params.required("path")?;
    let path = path.strip_prefix("file://").unwrap_or(path);
    let refuse = |message: &str| {
        Err(Error::new(Code::INVALID_PARAMETER, message)
            .with_hint("Name files, as in path=out/*.jsonl or path=out/*.avro."))
    };
    let format = match (path, Format::of(&params)?) {
        ("-", Format::Text(encoder)) => return Ok(Box::new(Stdout { encoder })),
        ("-", Format::Avro(_)) => return refuse("Avro cannot be written to standard output"),
        _ if path.contains("://") => return refuse("parameter \"path\" must be a local path"),
        _ if matches!(path.rsplit('/').next(), Some("" | "." | "..")) => {
            return refuse("parameter \"path\" names a directory");
        }
        (_, format) => format,
    };
    let options = &setup.options;
    let mut rotation = Rotation { bytes: options.rotate_bytes, delay: options.rotate_seconds.map(Duration::from_secs) };
    if matches!(format, Format::Avro(_)) {
        rotation.delay.get_or_insert(AVRO_DELAY);
    }
    Ok(Box::new(FileWriter {
        private_dir: setup.private_dir.clone(),
        buffers: Buffers::new(Template::new(path)?, format, rotation),
        disk: None,
        running: None,
        started: Instant::now(),
        taken: 0,
        safe: 0,
    }))
}

pub fn redact(init_params: &str) -> String {
    KEYS.redact(init_params)
}

/// What a commit hands back.
type Committed = (Disk, Vec<Piece>);

struct FileWriter {
    private_dir: PathBuf,
    buffers: Buffers,
    /// Lent to `running` for as long as that lasts, and gone after a failure.
    disk: Option<Disk>,
    running: Option<JoinHandle<Result<Committed>>>,
    /// When the last commit began.
    started: Instant,
    /// The last sequence that is encoded, and the last that is on disk.
    taken: u64,
    safe: u64,
}

impl FileWriter {
    /// Waits for the running commit, if there is one.
    async fn settle(&mut self) -> Result<(), Failure> {
        if let Some(running) = &mut self.running {
            let outcome = running.await;
            self.running = None;
            let outcome = outcome.unwrap_or_else(|cause| Err(Error::new(Code::INTERNAL, cause.to_string())));
            let (disk, pieces) = outcome.map_err(Failure::Unavailable)?;
            self.safe = self.disk.insert(disk).through();
            self.buffers.recycle(pieces);
        }
        Ok(())
    }

    async fn start_commit(&mut self) -> Result<(), Failure> {
        self.settle().await?;
        let (mut pieces, through) = (self.buffers.take(), self.taken);
        if !pieces.is_empty() || through > self.safe {
            let mut disk = self.disk.take().expect("a failed listener is only closed");
            self.running = Some(spawn_blocking(move || disk.commit(&mut pieces, through).map(|()| (disk, pieces))));
            self.started = Instant::now();
        }
        Ok(())
    }
}

/// Fails now for what would fail the first write.
fn check_target(template: &Template) -> Result<()> {
    append::create_directory(&template.directory)?;
    let file = template.single_file().filter(|file| file.exists());
    file.as_deref().map(append::length_of).transpose()?;
    let target = file.as_ref().unwrap_or(&template.directory);
    rustix::fs::access(target, Access::WRITE_OK).map_err(|cause| Error::io(target, cause.into()))
}

#[async_trait]
impl Listener for FileWriter {
    async fn init(&mut self) -> Result<Resume, Failure> {
        let (template, private_dir) = (self.buffers.template().clone(), self.private_dir.clone());
        let extension = self.buffers.rotates().then(|| template.extension().to_owned());
        self.running = Some(spawn_blocking(move || {
            check_target(&template)?;
            Ok((Disk::open(private_dir, extension)?, Vec::new()))
        }));
        self.settle().await?;
        self.buffers.reset(self.disk.iter().flat_map(|disk| disk.ahead().clone()).collect());
        self.taken = self.safe;
        Ok(Resume::Recorded(self.safe))
    }

    async fn process_events(&mut self, batch: Batch) -> Result<Progress, Failure> {
        for event in &batch.events {
            self.buffers.push(event).map_err(|error| Failure::rejected(event, error))?;
            self.taken = event.sequence;
        }
        if self.running.as_ref().is_some_and(JoinHandle::is_finished) {
            self.settle().await?;
        }
        let is_due = self.buffers.bytes() >= COMMIT_BYTES || self.started.elapsed() >= COMMIT_AGE;
        if (is_due && self.running.is_none()) || self.buffers.bytes() >= MAX_BUFFERED_BYTES {
            self.start_commit().await?;
        }
        Ok(Progress::Through(self.safe))
    }

    async fn flush(&mut self) -> Result<(), Failure> {
        self.start_commit().await?;
        self.settle().await
    }

    async fn idle(&mut self) -> Result<(), Failure> {
        self.flush().await
    }

    async fn recover(&mut self) -> Result<Resume, Failure> {
        self.close().await;
        self.init().await
    }

    async fn close(&mut self) {
        let mut outcome = self.settle().await.map_err(|failure| failure.error().clone());
        if let Some(disk) = self.disk.take() {
            outcome = spawn_blocking(|| disk.finish_all()).await.unwrap_or(outcome);
        }
        if let Err(error) = outcome {
            tracing::warn!("output files are left for the next start to finish: {error}");
        }
    }
}

struct Stdout {
    encoder: TextEncoder,
}

#[async_trait]
impl Listener for Stdout {
    async fn init(&mut self) -> Result<Resume, Failure> {
        Ok(Resume::Unrecorded)
    }

    async fn process_events(&mut self, batch: Batch) -> Result<Progress, Failure> {
        let mut lines = Vec::new();
        for event in &batch.events {
            self.encoder.write_all(event, b'\n', &mut lines).map_err(|error| Failure::rejected(event, error))?;
        }
        // Under the lock, so that the lines of two listeners do not mix.
        let written = spawn_blocking(move || std::io::stdout().lock().write_all(&lines))
            .await
            .unwrap_or_else(|cause| Err(cause.into()));
        written.map_err(|cause| Failure::Unavailable(Error::from(cause).context("standard output")))?;
        Ok(Progress::Delivered)
    }
}

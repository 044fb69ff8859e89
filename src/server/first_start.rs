//! What happens once in the life of a cluster: the user `admin` is made, and `--init` runs.
//!
//! No client is served until all of it has succeeded. What a failed or interrupted attempt left is
//! undone, slots at sources included, so that the next start runs the script from its top.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::data_dir::DataDir;
use super::{ADMIN, Config};
use crate::catalog::{Catalog, User};
use crate::cluster::Cluster;
use crate::error::{Code, Error, Result};
use crate::event::RowBuilder;
use crate::exec::{Login, Outcome, Services, Session, Settings, Status};
use crate::source;
use crate::sql::{self, Role, Statement};

/// Returns once the first start's work is done, whether here, elsewhere or long ago.
pub async fn complete(config: &Config, data_dir: &DataDir, services: &Services) -> Result<()> {
    let cluster = &services.cluster;
    let is_done = || cluster.state().catalog().identity.initialized;
    let mut attempts = 0;
    while !is_done() {
        // Only the whole journal shows that nobody has done it.
        if config.cluster.join.is_empty() && cluster.catch_up().await.is_ok() && !is_done() {
            return initialize(config, data_dir, services).await;
        }
        attempts += 1;
        if attempts == 20 {
            tracing::info!("waiting for the cluster to finish its first start");
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    if let Some(script) = &config.init {
        tracing::info!("{} is not run, since this is not the cluster's first start", script.display());
    }
    Ok(())
}

async fn initialize(config: &Config, data_dir: &DataDir, services: &Services) -> Result<()> {
    let cluster = &services.cluster;
    undo(cluster).await?;
    let password = config.password.clone().map_or_else(|| data_dir.make_up_password(), Ok)?;
    let admin = Arc::new(User::new(ADMIN, Role::Admin, &password)?);
    cluster.define(|catalog| Ok(catalog.users.insert(ADMIN.into(), admin.clone()))).await?;
    if let Some(script) = &config.init
        && let Err(error) = run_script(script, services).await
    {
        if let Err(cause) = undo(cluster).await {
            tracing::warn!("the script's work is left for the next start to undo: {cause}");
        }
        return Err(error);
    }
    cluster
        .define(|catalog| {
            catalog.identity.initialized = true;
            Ok(())
        })
        .await
}

async fn undo(cluster: &Arc<Cluster>) -> Result<()> {
    for name in cluster.state().catalog().sources.keys() {
        source::drop(cluster, name).await?.iter().for_each(|notice| tracing::warn!("{notice}"));
    }
    let keep_only_the_cluster = |catalog: &mut Catalog| {
        let Catalog { version, edits, identity, members, placements, schemas, .. } = catalog.clone();
        *catalog = Catalog { version, edits, identity, members, placements, schemas, ..Catalog::default() };
        Ok(())
    };
    cluster.define(keep_only_the_cluster).await
}

/// As psql would with `ON_ERROR_STOP`: each statement commits unless a `BEGIN` is open.
async fn run_script(path: &Path, services: &Services) -> Result<()> {
    let script = String::from_utf8(std::fs::read(path).map_err(|cause| Error::io(path, cause))?).map_err(|cause| {
        let line = cause.as_bytes()[..cause.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count();
        Error::new(Code::INVALID_CHARACTER, format!("{}, line {line}: this is not UTF-8", path.display()))
            .with_hint("Save the file as UTF-8.")
    })?;
    let script = script.trim_start_matches('\u{feff}');
    let locate = |error: Error, start: usize| {
        let before = error.position.map_or(start, |position| position - 1);
        let line = 1 + script.chars().take(before).filter(|&letter| letter == '\n').count();
        error.context(format_args!("{}, line {line}", path.display()))
    };
    let login = Login { user: ADMIN.into(), database: "aftercommit".into(), settings: Settings::new(ADMIN) };
    let mut session = Session::new(services, login, CancellationToken::new());
    for statement in sql::parse(script).map_err(|error| locate(error, 0))? {
        let start = statement.offset;
        let result = run_statement(&mut session, statement).await;
        for notice in session.take_notices() {
            match notice.code {
                Code::NOTICE => tracing::info!("{}: {notice}", path.display()),
                _ => tracing::warn!("{}: {notice}", path.display()),
            }
        }
        result.map_err(|error| locate(error, start))?;
    }
    if session.status() != Status::Implicit {
        return Err(Error::new(Code::ACTIVE_TRANSACTION, format!("{} ends within a transaction", path.display()))
            .with_hint("Add the missing COMMIT."));
    }
    Ok(())
}

async fn run_statement(session: &mut Session, statement: Statement) -> Result<()> {
    let prepared = session.prepare_plain(statement).await?;
    if let Outcome::CopyIn { .. } = session.execute(&prepared, &RowBuilder::default().finish()).await? {
        let hint = "Use INSERT, or load the rows with psql afterwards.";
        return Err(Error::new(Code::NOT_SUPPORTED, "--init cannot run COPY FROM STDIN").with_hint(hint));
    }
    session.sync().await
}

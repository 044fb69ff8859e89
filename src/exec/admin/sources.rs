//! `CREATE`, `ALTER` and `DROP SOURCE`. The work at the source's database is in [`crate::source`].

use super::{Admin, check_groups, taken};
use crate::catalog::{Catalog, SourceDefinition, SourceKind, default_group};
use crate::error::{Code, Error, Result};
use crate::source;
use crate::sql::Name;
use crate::sql::admin::{Settings, SourceOption, SourceType};

impl Admin {
    pub(super) async fn create_source(
        &mut self,
        name: &Name,
        source_type: SourceType,
        settings: &Settings<SourceOption>,
    ) -> Result<()> {
        let catalog = self.cluster.state().catalog();
        if catalog.sources.contains_key(name) {
            return Err(taken("source", name));
        }
        let kind = match source_type {
            SourceType::Postgres => SourceKind::Postgres(Default::default()),
            SourceType::EventTable => SourceKind::EventTable(Default::default()),
        };
        let mut definition = SourceDefinition::new(name.clone(), String::new(), kind);
        definition.groups.insert(default_group());
        configure(&catalog, &mut definition, settings)?;
        self.warn_of_hidden_values(settings.init_params.as_deref());
        self.notices.extend(source::create(&self.cluster, &self.classes, definition).await?);
        Ok(())
    }

    pub(super) async fn alter_source(&mut self, name: &Name, settings: &Settings<SourceOption>) -> Result<()> {
        let catalog = self.cluster.state().catalog();
        self.warn_of_hidden_values(settings.init_params.as_deref());
        let edit = |source: &mut SourceDefinition| configure(&catalog, source, settings);
        self.notices.extend(source::alter(&self.cluster, &self.classes, name, edit).await?);
        Ok(())
    }

    pub(super) async fn drop_source(&mut self, name: &Name) -> Result<()> {
        self.notices.extend(source::drop(&self.cluster, name).await?);
        Ok(())
    }
}

fn configure(catalog: &Catalog, source: &mut SourceDefinition, settings: &Settings<SourceOption>) -> Result<()> {
    use SourceKind::{EventTable, Postgres};
    if let Some(init_params) = &settings.init_params {
        source.init_params = init_params.clone();
    }
    if let Some(groups) = &settings.groups {
        check_groups(catalog, groups)?;
        source.groups = groups.clone();
    }
    for option in &settings.options {
        match (option, &mut source.kind) {
            (SourceOption::Listeners(names), _) => {
                names.iter().try_for_each(|name| catalog.listener(name).map(drop))?;
                source.listeners = names.clone();
            }
            (SourceOption::Include(patterns), _) => source.filter.include = patterns.clone(),
            (SourceOption::Exclude(patterns), _) => source.filter.exclude = patterns.clone(),
            (SourceOption::InsertOnly(patterns), Postgres(options)) => options.insert_only = patterns.clone(),
            (SourceOption::ExcludeColumns(patterns), Postgres(options)) => options.exclude_columns = patterns.clone(),
            (SourceOption::Snapshot(snapshot), Postgres(options)) => options.snapshot = Some(*snapshot),
            (SourceOption::PollPeriod(ms), EventTable(options)) => options.poll_period_ms = *ms,
            (SourceOption::PollQuantity(rows), EventTable(options)) => options.poll_quantity = *rows,
            (SourceOption::Ordered(ordered), EventTable(options)) => options.ordered = *ordered,
            (SourceOption::AssuredOnce(once), EventTable(options)) => options.assured_once = *once,
            (SourceOption::FilterFutureEvents(filter), EventTable(options)) => options.filter_future_events = *filter,
            (_, Postgres(_)) => {
                return Err(foreign(
                    "postgres",
                    "POLLPERIOD, POLLQUANTITY, DELIVERYTYPE, ASSUREDONCEDELIVERY or FILTERFUTUREEVENTS",
                ));
            }
            (_, EventTable(_)) => return Err(foreign("eventtable", "INSERTONLY, EXCLUDECOLUMNS or SNAPSHOT")),
        }
    }
    if matches!(source.kind, Postgres(_)) && source.filter.include.is_empty() {
        return Err(Error::new(Code::INVALID_PARAMETER, "a source of type 'postgres' needs INCLUDE")
            .with_hint("Name the tables to capture, as in INCLUDE 'public.*, sales.order*'."));
    }
    Ok(())
}

fn foreign(source_type: &str, options: &str) -> Error {
    Error::new(Code::INVALID_PARAMETER, format!("a source of type '{source_type}' takes no {options}"))
}

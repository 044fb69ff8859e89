//! Queries on rows that are not a hosted table's, such as those of a view.

use super::Settings;
use super::plan::{Action, Plan, Planner, RowAction};
use super::transaction::Snapshot;
use crate::catalog::Catalog;
use crate::error::{Code, Error, Result};
use crate::event::{self, Row};
use crate::exec::{Description, Outcome};
use crate::sql::hosted::{Statement, Type};
use crate::table::{Key, Range, time_zone};

const MAX_RESULT_BYTES: u64 = 1 << 30;

pub struct Relation {
    pub columns: Vec<RelationColumn>,
    pub rows: Vec<Row>,
}

pub struct RelationColumn {
    pub name: String,
    pub type_oid: u32,
    /// Whether it holds names that compare without case.
    pub ignore_case: bool,
}

impl Relation {
    /// Describes a `SELECT` or `COPY TO` that reads these rows, whichever table it names.
    pub fn describe(&self, statement: &Statement, parameter_oids: &[u32]) -> Result<Description> {
        Ok(self.plan(statement, parameter_oids)?.description)
    }

    pub async fn query(
        &self,
        statement: &Statement,
        parameter_oids: &[u32],
        parameters: &Row,
        settings: &Settings,
    ) -> Result<Outcome> {
        let plan = self.plan(statement, parameter_oids)?;
        let Action::Rows(RowAction::Query(query, format)) = &plan.action else {
            return Err(Error::new(Code::WRONG_OBJECT_TYPE, "a view can only be read"));
        };
        let zone = settings.time_zone.as_deref().map_or(Ok(None), time_zone)?;
        let environment = plan.environment(Some(parameters), settings, zone.as_ref(), event::now())?;
        let snapshot =
            Snapshot::of((0..).zip(&self.rows).map(|(place, row)| (Key::of_place(place), Some(row.clone()))).collect());
        let rows = query.read(&snapshot, &environment, MAX_RESULT_BYTES).await?;
        Ok(query.outcome(rows, format.as_ref()))
    }

    fn plan(&self, statement: &Statement, parameter_oids: &[u32]) -> Result<Plan> {
        let (catalog, search_path) = (Catalog::default(), ["public".to_owned()]);
        let mut planner = Planner::new(&catalog, &search_path);
        planner.relation = Some(self);
        planner.plan(statement, parameter_oids)
    }

    pub(super) fn range(&self, name: &str) -> Range {
        let typed = |column: &RelationColumn| {
            (column.name.clone(), if column.ignore_case { Type::Name } else { Type::from_oid(column.type_oid) }.into())
        };
        Range::new(name, self.columns.iter().map(typed).collect())
    }
}

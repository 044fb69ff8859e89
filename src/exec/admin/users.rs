//! `CREATE`, `ALTER` and `DROP USER`. One admin always remains.

use std::sync::Arc;

use super::{Admin, taken};
use crate::catalog::{Catalog, User};
use crate::error::{Code, Error, Result};
use crate::sql::Role;

impl Admin {
    /// Without a password the user gets one that nobody knows.
    pub(super) async fn create_user(&mut self, name: &str, password: Option<&str>, role: Role) -> Result<()> {
        let unknown = hex::encode(rand::random::<[u8; 32]>());
        let user = Arc::new(User::new(name, role, password.unwrap_or(&unknown))?);
        let edit = |catalog: &mut Catalog| match catalog.users.insert(name.to_owned(), user.clone()) {
            Some(_) => Err(taken("user", name)),
            None => Ok(()),
        };
        self.cluster.define(edit).await
    }

    pub(super) async fn alter_user(&mut self, name: &str, password: Option<&str>, role: Option<Role>) -> Result<()> {
        let edit = |catalog: &mut Catalog| {
            let mut user = User::clone(find(catalog, name)?);
            user.role = role.unwrap_or(user.role);
            password.map(|password| user.set_password(password)).transpose()?;
            catalog.users.insert(name.to_owned(), Arc::new(user));
            keep_an_admin(catalog, name)
        };
        self.cluster.define(edit).await
    }

    pub(super) async fn drop_user(&mut self, name: &str) -> Result<()> {
        let edit = |catalog: &mut Catalog| {
            find(catalog, name)?;
            catalog.users.remove(name);
            keep_an_admin(catalog, name)
        };
        self.cluster.define(edit).await
    }
}

pub fn find<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a Arc<User>> {
    catalog.users.get(name).ok_or_else(|| {
        Error::new(Code::UNDEFINED_OBJECT, format!("user \"{name}\" does not exist"))
            .with_hint("SELECT * FROM SYS.USERS lists those that do.")
    })
}

fn keep_an_admin(catalog: &Catalog, changed: &str) -> Result<()> {
    if catalog.users.values().any(|user| user.role == Role::Admin) {
        return Ok(());
    }
    Err(Error::new(Code::OBJECT_IN_USE, format!("\"{changed}\" is the last admin"))
        .with_hint("Give another user the role admin first."))
}

//! The outbox's own tables: endpoints and messages. Its deliveries are jobs of the queue.
//!
//! Tenants and ids are written as fields of a key, and every text here is ASCII.

mod endpoints;
mod health;
mod messages;

use std::sync::Arc;

use tokio::sync::OnceCell;

pub(crate) use self::{
    endpoints::{EndpointRecord, EndpointRow, Reach},
    health::{Failing, Target},
    messages::{NewMessage, Publication, Stored},
};
pub(crate) use super::filter::AFTER_KEYS;
use super::{
    backend::{Backend, Fragments},
    driver::SqlDriver,
    rows::Columns,
    statement::{Binds, Sql},
};
use crate::{
    queue::{Access, DriverFuture},
    util::batcher::DatabaseError,
};

/// Statements in one transaction.
const MAX_STATEMENTS: usize = 3;

type Result<T> = std::result::Result<T, DatabaseError>;
type Rows = Vec<Box<dyn Columns>>;

/// The outbox's queries, over one connection. Each method is one durable transaction.
#[derive(Clone)]
pub(crate) struct Tables {
    connection: Arc<dyn Connection>,
    sql: &'static Fragments,
    schema: Arc<OnceCell<String>>,
}

/// A [`Backend`] whose type is erased.
trait Connection: Send + Sync {
    fn another(&self, access: Access) -> Arc<dyn Connection>;

    /// Gives the rows of the last statement.
    fn execute(&self, access: Access, statements: Vec<Sql>) -> DriverFuture<'_, Rows>;

    fn publish<'a>(&'a self, publication: Publication<'a>) -> DriverFuture<'a, Stored>;
}

impl Tables {
    pub(super) fn on<B: Backend<DB: Binds>>(connection: Arc<B>) -> Self {
        Self { connection: Arc::new(SqlDriver(connection)), sql: &B::SQL, schema: Arc::default() }
    }

    /// Tables that these do not hold up, unless the database would anyway.
    pub(crate) fn new_connection(&self, access: Access) -> Self {
        Self { connection: self.connection.another(access), ..self.clone() }
    }

    /// The schema that has the tables. It is looked up once for each store.
    pub(crate) async fn schema(&self) -> Result<&str> {
        let look_up = || async {
            let rows = self.new_connection(Access::Read).read(Sql::new(self.sql.schema)).await?;
            text(&**rows.first().ok_or(sqlx::Error::RowNotFound)?, "name")
        };
        self.schema.get_or_try_init(look_up).await.map(String::as_str)
    }

    async fn read(&self, select: Sql) -> Result<Rows> {
        self.connection.execute(Access::Read, vec![select]).await
    }

    async fn write<const N: usize>(&self, statements: [Sql; N]) -> Result<Rows> {
        const { assert!(N <= MAX_STATEMENTS) };
        self.connection.execute(Access::Write, statements.into()).await
    }
}

impl<B: Backend<DB: Binds>> Connection for SqlDriver<B> {
    fn another(&self, access: Access) -> Arc<dyn Connection> {
        Arc::new(Self(self.0.new_connection(access)))
    }

    fn execute(&self, access: Access, mut statements: Vec<Sql>) -> DriverFuture<'_, Rows> {
        let mut padded = [const { None }; MAX_STATEMENTS];
        padded.iter_mut().rev().for_each(|place| *place = statements.pop());
        self.run(access, padded, |[.., rows]| {
            Ok(rows.into_iter().map(|row| Box::new(row) as Box<dyn Columns>).collect())
        })
    }

    fn publish<'a>(&'a self, publication: Publication<'a>) -> DriverFuture<'a, Stored> {
        Box::pin(self.0.publish(publication))
    }
}

fn text(row: &dyn Columns, column: &str) -> Result<String> {
    Ok(row.text(column)?.unwrap_or_default().into())
}

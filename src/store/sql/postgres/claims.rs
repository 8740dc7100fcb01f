//! A batch of the store's calls, as one simple query.

use std::fmt::Write;

use super::{
    Connection,
    literal::{array, literal},
};
use crate::{
    store::sql::{
        claims::{Answer, Call, Kind},
        rows,
    },
    util::batcher::DatabaseError,
};

pub(super) async fn run(
    connection: &Connection,
    calls: &[&Call],
) -> Result<Vec<Answer>, DatabaseError> {
    let sql = match calls {
        [call] if matches!(call.action.kind(), Kind::Claim | Kind::Complete) => write_one(call),
        _ => in_lists(calls),
    };
    rows::answers(calls.len(), &connection.write_in_one_trip(&sql).await?)
}

/// Most batches are of one claim or one completion, unless the store is busy.
fn write_one(Call { key, action }: &Call) -> String {
    format!(
        "CALL tower_webhook_write_one_3(wanted_key => {}, wanted_token => {}, wanted_path => {}, millis => {},
            call => 1, answer => NULL, path => NULL)",
        literal(key),
        literal(action.token()),
        literal(action.path()),
        literal(action.lifetime())
    )
}

/// A statement for each kind of action.
fn in_lists(calls: &[&Call]) -> String {
    let (mut sql, mut before) = (String::new(), 0);
    for group in calls.chunk_by(|a, b| a.action.kind() == b.action.kind()) {
        let actions = || group.iter().map(|call| call.action);
        let keys = array(group.iter().map(|call| &call.key));
        let tokens = || array(actions().map(|action| action.token()));
        let paths = || array(actions().map(|action| action.path()));
        let millis = || array(actions().map(|action| action.lifetime()));
        let function = match group[0].action.kind() {
            Kind::Claim => format!(
                "claim_3(keys => {keys}, tokens => {}, paths => {}, millis => {})",
                tokens(),
                paths(),
                millis()
            ),
            Kind::Complete => {
                format!("complete_3(keys => {keys}, paths => {}, millis => {})", paths(), millis())
            }
            Kind::Peek => format!("peek_3(keys => {keys}, are_own_keys => false)"),
            Kind::Remove => format!("remove_3(keys => {keys}, tokens => {})", tokens()),
        };
        let _ = write!(
            sql,
            "SELECT call + {before} AS call, answer, path FROM tower_webhook_{function};"
        );
        before += group.len();
    }
    sql
}

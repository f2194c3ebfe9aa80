//! Opening a SQLite file that several processes share.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior};

use crate::error::{At, Result, ensure, err};
use crate::files;

const VERSION: i64 = 1;

/// Opens the database, and creates it from `schema` if it is new.
pub fn open(path: &Path, schema: &str) -> Result<Connection> {
    let folder = base::files::folder_of(path);
    std::fs::create_dir_all(folder).at(folder)?;
    // SQLite does not wait for a rival that is switching the same new file to WAL.
    let _lock = files::lock_folder(folder)?;
    let set_up = || {
        let mut db = Connection::open(path)?;
        db.busy_timeout(Duration::from_secs(60))?;
        db.pragma_update(None, "synchronous", "FULL")?;
        let version: i64 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version == 0 {
            db.pragma_update(None, "journal_mode", "WAL")?;
            let change = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            change.execute_batch(schema)?;
            change.pragma_update(None, "user_version", VERSION)?;
            change.commit()?;
        }
        db.set_transaction_behavior(TransactionBehavior::Immediate);
        Ok((db, version))
    };
    let shown = path.display();
    let (db, version) =
        set_up().map_err(|error: rusqlite::Error| err!(StorageError, "{shown}: {error}"))?;
    ensure!(
        version <= VERSION,
        StorageError,
        "{shown} has format {version}, which is newer than this driver; upgrade the driver"
    );
    Ok(db)
}

/// Seconds since the epoch.
pub fn now() -> f64 {
    jiff::Timestamp::now().as_duration().as_secs_f64()
}

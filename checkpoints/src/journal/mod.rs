//! The SQLite journal: sessions, intents, checks and timings.
//!
//! A lost journal is rebuilt from the checkpoint, the ledger and git. The journal lies in the git
//! folder, so it can in turn restore what `git stash` or `git clean` takes out of the ledger.

mod evidence;
mod records;

pub use crate::ledger::Durability;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use evidence::*;
use parking_lot::Mutex;
pub use records::*;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, TransactionBehavior, params};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

const VERSION: i64 = 1;

const TABLES: &str = "
    CREATE TABLE sessions (id TEXT PRIMARY KEY, unit TEXT NOT NULL, record TEXT NOT NULL);
    CREATE INDEX sessions_by_unit ON sessions (unit);
    CREATE TABLE checks (inputs TEXT NOT NULL, passed INTEGER NOT NULL, unit TEXT, record TEXT NOT NULL);
    CREATE INDEX checks_by_inputs ON checks (inputs);
    CREATE TABLE waits (record TEXT NOT NULL);
    CREATE TABLE orders (record TEXT NOT NULL);
    CREATE TABLE rules (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE facts (name TEXT PRIMARY KEY, record TEXT NOT NULL);";

#[derive(Debug, thiserror::Error)]
#[error("the journal {}: {fault}", path.display())]
pub struct Error {
    path: PathBuf,
    fault: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("{0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("a record is damaged ({0})")]
    Record(#[from] serde_json::Error),
    #[error("it is damaged ({0})")]
    Damaged(String),
    #[error("it has version {0}, from a later release; upgrade the driver")]
    Newer(i64),
}

impl Error {
    /// Whether the file is corrupt, so that rebuilding the journal would help.
    pub fn is_damage(&self) -> bool {
        match &self.fault {
            Cause::Sqlite(
                rusqlite::Error::Utf8Error(..)
                | rusqlite::Error::FromSqlConversionFailure(..)
                | rusqlite::Error::InvalidColumnType(..),
            ) => true,
            Cause::Sqlite(error) => {
                matches!(
                    error.sqlite_error_code(),
                    Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
                )
            }
            Cause::Record(_) | Cause::Damaged(_) => true,
            Cause::Newer(_) => false,
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

pub struct Journal {
    path: PathBuf,
    connection: Mutex<Connection>,
}

impl Journal {
    /// Makes the file if it is missing.
    pub fn open(path: &Path) -> Result<Self> {
        let journal = Self::connect(path, OpenFlags::default())?;
        journal.with(|connection| Ok(connection.pragma_update(None, "journal_mode", "WAL")?))?;
        journal.write(Durability::Lazy, |connection| {
            if version_of(connection)? == 0 {
                connection.execute_batch(TABLES)?;
                connection.pragma_update(None, "user_version", VERSION)?;
            }
            Ok(())
        })?;
        Ok(journal)
    }

    /// `None` if the job has not run here.
    pub fn open_existing(path: &Path) -> Result<Option<Self>> {
        if !path.exists() {
            return Ok(None);
        }
        let journal = Self::connect(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE)?;
        Ok((journal.with(|connection| version_of(connection))? > 0).then_some(journal))
    }

    /// A journal in memory, for work that must leave no record.
    pub fn in_memory() -> Result<Self> {
        Self::open(Path::new(":memory:"))
    }

    fn connect(path: &Path, flags: OpenFlags) -> Result<Self> {
        let connection = Connection::open_with_flags(path, flags)
            .and_then(|connection| {
                connection
                    .busy_timeout(Duration::from_secs(30))
                    .map(|()| connection)
            })
            .map_err(|error| Error {
                path: path.to_owned(),
                fault: error.into(),
            })?;
        Ok(Self {
            path: path.to_owned(),
            connection: Mutex::new(connection),
        })
    }

    /// Reads every page and record, to find damage before a run relies on the file.
    pub fn examine(&self) -> Result<()> {
        self.with(|connection| {
            match connection
                .query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))?
            {
                verdict if verdict == "ok" => Ok(()),
                verdict => Err(Cause::Damaged(verdict)),
            }
        })?;
        self.sessions()?;
        self.checks()?;
        self.waits()?;
        self.commands()?;
        self.rules()?;
        self.records::<IgnoredAny>("SELECT record FROM facts", [])
            .map(drop)
    }

    pub fn save<'a>(
        &self,
        sessions: impl IntoIterator<Item = &'a Session>,
        durability: Durability,
    ) -> Result<()> {
        self.write(durability, |connection| {
            let mut save = connection.prepare_cached(
                "INSERT INTO sessions VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE SET record = ?3",
            )?;
            for session in sessions {
                save.execute(params![session.id, session.unit, serde_json::to_string(session)?])?;
            }
            Ok(())
        })
    }

    /// Marks closed sessions whose verdicts are now in the ledger and the checkpoint.
    pub fn mark_recorded(&self, sessions: &[String]) -> Result<()> {
        self.write(Durability::Lazy, |connection| {
            let mut mark = connection.prepare_cached(
                "UPDATE sessions SET record = json_set(record, '$.stage', 'recorded') WHERE id = ?",
            )?;
            Ok(sessions
                .iter()
                .try_for_each(|id| mark.execute([id]).map(drop))?)
        })
    }

    pub fn forget<'a>(&self, sessions: impl IntoIterator<Item = &'a str>) -> Result<()> {
        self.write(Durability::Lazy, |connection| {
            let mut forget = connection.prepare_cached("DELETE FROM sessions WHERE id = ?")?;
            Ok(sessions
                .into_iter()
                .try_for_each(|id| forget.execute([id]).map(drop))?)
        })
    }

    /// Oldest first, as are all lists here.
    pub fn sessions(&self) -> Result<Vec<Session>> {
        self.records("SELECT record FROM sessions ORDER BY rowid", [])
    }

    pub fn sessions_of(&self, unit: &str) -> Result<Vec<Session>> {
        self.records(
            "SELECT record FROM sessions WHERE unit = ? ORDER BY rowid",
            [unit],
        )
    }

    pub fn add_check(&self, check: &CheckRun) -> Result<()> {
        self.write(Durability::Lazy, |connection| {
            let values = params![
                check.inputs,
                check.passed,
                check.unit,
                serde_json::to_string(check)?
            ];
            Ok(connection
                .prepare_cached("INSERT INTO checks VALUES (?, ?, ?, ?)")?
                .execute(values)
                .map(drop)?)
        })
    }

    pub fn checks(&self) -> Result<Vec<CheckRun>> {
        self.records("SELECT record FROM checks ORDER BY rowid", [])
    }

    /// The latest run on these inputs.
    pub fn check_on(&self, inputs: &str) -> Result<Option<CheckRun>> {
        Ok(self
            .records(
                "SELECT record FROM checks WHERE inputs = ? ORDER BY rowid DESC LIMIT 1",
                [inputs],
            )?
            .pop())
    }

    pub fn forget_checks(&self) -> Result<()> {
        self.with(|connection| {
            Ok(connection.execute_batch("DELETE FROM checks; DELETE FROM waits")?)
        })
    }

    /// Forgets all but people's waiting commands and the fact named `kept`.
    pub fn clear(&self, kept: &str) -> Result<()> {
        self.write(Durability::Synced, |connection| {
            connection.execute_batch(
                "DELETE FROM sessions; DELETE FROM checks; DELETE FROM waits; DELETE FROM rules",
            )?;
            connection.execute("DELETE FROM facts WHERE name != ?", [kept])?;
            Ok(())
        })
    }

    /// Writes a whole copy to `path`, which must not exist.
    pub fn copy_to(&self, path: &Path) -> Result<()> {
        let path = path.to_string_lossy();
        self.with(|connection| Ok(connection.execute("VACUUM INTO ?", [path]).map(drop)?))
    }

    pub fn add_wait(&self, wait: &Wait) -> Result<()> {
        self.insert("INSERT INTO waits VALUES (?)", wait, Durability::Lazy)
    }

    pub fn waits(&self) -> Result<Vec<Wait>> {
        self.records("SELECT record FROM waits ORDER BY rowid", [])
    }

    pub fn add_command(&self, command: &UserCommand) -> Result<()> {
        self.insert("INSERT INTO orders VALUES (?)", command, Durability::Synced)
    }

    pub fn commands(&self) -> Result<Vec<UserCommand>> {
        self.records("SELECT record FROM orders ORDER BY rowid", [])
    }

    pub fn forget_first_commands(&self, count: usize) -> Result<()> {
        let oldest =
            "DELETE FROM orders WHERE rowid IN (SELECT rowid FROM orders ORDER BY rowid LIMIT ?)";
        self.with(|connection| {
            Ok(connection
                .execute(oldest, [i64::try_from(count).unwrap_or(i64::MAX)])
                .map(drop)?)
        })
    }

    /// The job and its settings as they were last accepted.
    pub fn rules(&self) -> Result<BTreeMap<String, String>> {
        self.with(|connection| {
            let mut all = connection.prepare("SELECT name, value FROM rules")?;
            Ok(all
                .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
                .collect::<rusqlite::Result<_>>()?)
        })
    }

    /// Sets these rules, and with `only_these` removes all others.
    pub fn set_rules<'a>(
        &self,
        rules: impl IntoIterator<Item = (&'a String, &'a String)>,
        only_these: bool,
    ) -> Result<()> {
        self.write(Durability::Lazy, |connection| {
            if only_these {
                connection.execute("DELETE FROM rules", [])?;
            }
            let mut set =
                connection.prepare_cached("INSERT OR REPLACE INTO rules VALUES (?, ?)")?;
            Ok(rules
                .into_iter()
                .try_for_each(|rule| set.execute(rule).map(drop))?)
        })
    }

    /// A single named value, such as why the last run stopped.
    pub fn fact<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        Ok(self
            .records::<Option<T>>("SELECT record FROM facts WHERE name = ?", [name])?
            .pop()
            .flatten())
    }

    pub fn set_fact<T: Serialize>(&self, name: &str, value: Option<&T>) -> Result<()> {
        self.write(Durability::Lazy, |connection| {
            let values = params![name, serde_json::to_string(&value)?];
            Ok(connection
                .execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", values)
                .map(drop)?)
        })
    }

    fn insert(
        &self,
        statement: &str,
        record: &impl Serialize,
        durability: Durability,
    ) -> Result<()> {
        self.write(durability, |connection| {
            Ok(connection
                .execute(statement, [serde_json::to_string(record)?])
                .map(drop)?)
        })
    }

    fn records<T: DeserializeOwned>(&self, query: &str, values: impl Params) -> Result<Vec<T>> {
        self.with(|connection| {
            let mut query = connection.prepare_cached(query)?;
            let texts = query.query_map(values, |row| row.get::<_, String>(0))?;
            texts
                .map(|text| Ok(serde_json::from_str(&text?)?))
                .collect()
        })
    }

    fn write(
        &self,
        durability: Durability,
        change: impl FnOnce(&Connection) -> std::result::Result<(), Cause>,
    ) -> Result<()> {
        self.with(|connection| {
            let level = if durability == Durability::Synced {
                "FULL"
            } else {
                "NORMAL"
            };
            connection.pragma_update(None, "synchronous", level)?;
            // Take the write lock up front: a read that turns into a write does not wait for
            // another process's lock.
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            change(&transaction)?;
            Ok(transaction.commit()?)
        })
    }

    fn with<T>(
        &self,
        work: impl FnOnce(&mut Connection) -> std::result::Result<T, Cause>,
    ) -> Result<T> {
        let mut connection = self.connection.lock();
        work(&mut connection).map_err(|fault| Error {
            path: self.path.clone(),
            fault,
        })
    }
}

fn version_of(connection: &Connection) -> std::result::Result<i64, Cause> {
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        version if version > VERSION => Err(Cause::Newer(version)),
        version => Ok(version),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_session_keeps_its_place() {
        let journal = Journal::in_memory().unwrap();
        let session = |id: &str, stage| Session {
            id: id.into(),
            unit: "a'; --".into(),
            stage,
            ..Session::default()
        };
        journal
            .save(
                [&session("2", Stage::Started), &session("1", Stage::Started)],
                Durability::Lazy,
            )
            .unwrap();
        journal
            .save([&session("2", Stage::Closed)], Durability::Synced)
            .unwrap();
        assert_eq!(
            journal.sessions_of("a'; --").unwrap(),
            [session("2", Stage::Closed), session("1", Stage::Started)]
        );
    }

    #[test]
    fn a_later_release_is_not_taken_for_damage() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        Connection::open(&path)
            .unwrap()
            .pragma_update(None, "user_version", VERSION + 1)
            .unwrap();
        let error = Journal::open(&path).err().unwrap();
        assert!(
            !error.is_damage() && error.to_string().contains("upgrade"),
            "{error}"
        );

        std::fs::write(&path, [b'x'; 4096]).unwrap();
        assert!(Journal::open(&path).err().unwrap().is_damage());
    }
}

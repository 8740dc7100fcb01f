//! The files of a database, the check that they are still there, and the upkeep of its log.
//!
//! On Unix, SQLite goes on writing to a file that has been deleted or replaced, and what it commits
//! there is lost when the process ends. So a commit counts only if the files are still the same.

use std::{
    fs::{self, Metadata},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use sqlx::{SqliteConnection, query_scalar, raw_sql};
use tokio::sync::Mutex;

use super::disk::{Disk, Refill, Write};
use crate::{error::StoreError, util::batcher::DatabaseError};

/// The log is cut back once it is larger than this. It grows for as long as a reader stays, and
/// SQLite by itself reuses it but never shrinks it.
const MAX_LOG_BYTES: u64 = 16 << 20;

/// What the connections of one store share.
pub(super) struct Files {
    main: File,
    /// The write-ahead log, and its index.
    log: File,
    index: File,
    disk: Disk,
    /// Stays open for the life of the store, and makes its checkpoints. While it is open, SQLite
    /// keeps the log and the index, and a log that someone deletes can still be read.
    keeper: Mutex<SqliteConnection>,
    /// Set for good once a file has gone. Reopening could corrupt what other connections still use.
    lost: OnceLock<StoreError>,
    /// Whether the log has been copied into the main file since then.
    is_rescued: AtomicBool,
}

/// A path, and the file that it led to when the store was opened, if any.
struct File {
    path: PathBuf,
    identity: Option<Identity>,
}

/// What tells one file from another.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Identity {
    device: u64,
    inode: u64,
}

/// The file that a path leads to now.
struct Found {
    identity: Identity,
    bytes: u64,
}

/// The room that one transaction has on the disk.
pub(super) struct Room<'a> {
    /// If not, the transaction may use only the file's free pages.
    pub(super) may_grow: bool,
    _refill: Option<Refill<'a>>,
}

impl Files {
    /// Notes the files that a connection has open. It must have read from the database.
    pub(super) async fn of(mut keeper: SqliteConnection) -> sqlx::Result<Self> {
        // A checkpoint holds up all writers while it waits for a reader, so it does not wait.
        raw_sql("PRAGMA busy_timeout = 0").execute(&mut keeper).await?;
        let path = path_of(&mut keeper).await?;
        Ok(Self {
            log: File::at(with_suffix(&path, "-wal")),
            index: File::at(with_suffix(&path, "-shm")),
            disk: Disk::of(&path),
            main: File::at(path),
            keeper: Mutex::new(keeper),
            lost: OnceLock::new(),
            is_rescued: AtomicBool::new(false),
        })
    }

    /// Whether the database is in WAL mode, as it is once a server has opened it.
    pub(super) fn has_log(&self) -> bool {
        self.log.identity.is_some()
    }

    /// Fails if a file has been deleted or replaced, now or earlier.
    pub(super) async fn check(&self) -> Result<(), StoreError> {
        for file in [&self.main, &self.log, &self.index] {
            self.size_of(file).await?;
        }
        Ok(())
    }

    /// Readies the disk for a write, and shrinks a log that has grown large.
    pub(super) async fn make_room(&self, write: Write) -> Result<Room<'_>, DatabaseError> {
        let mut log_bytes = self.size_of(&self.log).await?;
        if log_bytes > MAX_LOG_BYTES {
            self.check().await?;
            // After a failure the log is as it was, and the next write tries again.
            let _ = checkpoint(&mut *self.keeper.lock().await).await;
            log_bytes = self.size_of(&self.log).await?;
        }
        if self.disk.has_ample_room(write, log_bytes) {
            return Ok(Room { may_grow: true, _refill: None });
        }
        self.check().await?;
        let (mut keeper, refill) = (self.keeper.lock().await, Refill(&self.disk));
        self.disk.release();
        let _ = checkpoint(&mut keeper).await;
        let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        let size: u64 = query_scalar(size).fetch_one(&mut *keeper).await?;
        drop(keeper);
        // The pages that a reader kept the checkpoint from adding to the main file.
        let owed = size.saturating_sub(self.size_of(&self.main).await?);
        Ok(Room { may_grow: self.disk.allows_growth(write, owed), _refill: Some(refill) })
    }

    /// The size of a file. It fails if this one is no longer the same, or if any has been lost before.
    async fn size_of(&self, file: &File) -> Result<u64, StoreError> {
        let path = file.path.display();
        let lost = match (self.lost.get(), Found::at(&file.path)) {
            (Some(lost), _) => lost,
            (None, _) if file.identity.is_none() => return Ok(0),
            (None, Ok(found)) if file.identity == Some(found.identity) => return Ok(found.bytes),
            (None, Err(error)) if error.kind() != ErrorKind::NotFound => {
                return Err(StoreError::new(format!("cannot tell if {path} is there: {error}")));
            }
            (None, _) => self.lost.get_or_init(|| {
                StoreError::new(format!(
                    "{path} has been deleted or replaced; restart this process"
                ))
            }),
        };
        self.rescue().await;
        Err(lost.clone())
    }

    /// Moves what was acknowledged from the log into the main file, through the handles that are
    /// still open. It also keeps SQLite from applying the log to a file that replaced the main one.
    async fn rescue(&self) {
        let mut keeper = self.keeper.lock().await;
        if !self.is_rescued.load(Ordering::Relaxed) {
            let is_complete = checkpoint(&mut keeper).await.unwrap_or(false);
            self.is_rescued.store(is_complete, Ordering::Relaxed);
        }
    }
}

impl File {
    fn at(path: PathBuf) -> Self {
        Self { identity: Found::at(&path).ok().map(|found| found.identity), path }
    }
}

impl Found {
    /// Asks for no times where it can. Once they have been read, Linux gives the next write a time of
    /// its own, and so each commit would have to flush the log's inode too.
    fn at(path: &Path) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
            let wanted = StatxFlags::INO | StatxFlags::SIZE;
            // An old kernel or a sandbox may refuse this call, so only the usual one's error counts.
            if let Ok(file) = statx(CWD, path, AtFlags::empty(), wanted)
                && StatxFlags::from_bits_retain(file.stx_mask).contains(wanted)
            {
                let device = makedev(file.stx_dev_major, file.stx_dev_minor);
                let identity = Identity { device, inode: file.stx_ino };
                return Ok(Self { identity, bytes: file.stx_size });
            }
        }
        fs::metadata(path).map(|file| Self { identity: identity(&file), bytes: file.len() })
    }
}

/// Copies the log into the main file and empties it. Gives `false` if another connection kept it
/// from doing all of that.
async fn checkpoint(connection: &mut SqliteConnection) -> sqlx::Result<bool> {
    let is_blocked: bool =
        query_scalar("PRAGMA wal_checkpoint(TRUNCATE)").fetch_one(connection).await?;
    Ok(!is_blocked)
}

#[cfg(unix)]
fn identity(file: &Metadata) -> Identity {
    use std::os::unix::fs::MetadataExt;
    Identity { device: file.dev(), inode: file.ino() }
}

/// Outside Unix, a file that is open cannot be deleted or replaced.
#[cfg(not(unix))]
fn identity(_: &Metadata) -> Identity {
    Identity::default()
}

/// The path of one of the files that go with a database.
pub(super) fn with_suffix(database: &Path, suffix: &str) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// The absolute path of a connection's database, which is empty if it is in memory.
pub(super) async fn path_of(connection: &mut SqliteConnection) -> sqlx::Result<PathBuf> {
    query_scalar::<_, String>("SELECT file FROM pragma_database_list WHERE name = 'main'")
        .fetch_one(connection)
        .await
        .map(Into::into)
}

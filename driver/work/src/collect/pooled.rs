//! A session in a private clone. Whatever is to outlast the workspace must be copied out of it.

use std::fs;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use base::files;
use checkpoints::journal::{Failure, KeptWork, Outcome};
use repo::git::CommitRange;
use repo::workspace::{clone, job_files, stash, submodules};

use super::{Collector, JOB_FILES_RECORD, Source, Taken, refused};

pub(super) struct Pooled;

impl Source for Pooled {
    fn was_deleted(&self, collector: &Collector, missing: usize, all: usize) -> Result<bool> {
        let repo = collector.repo();
        let folder = collector.workspace.folder();
        let first = collector.session.first_head;
        // If the clone is sound, the session itself deleted the files.
        if let Some(head) = clone::head(folder)
            && clone::import(&collector.workspace.tree, head, first)?
            && repo.merge_base(head, first)?.is_some()
        {
            return Ok(false);
        }
        let started = UNIX_EPOCH + Duration::from_millis(collector.session.started_ms);
        let made = folder.metadata().and_then(|meta| meta.created());
        Ok(2 * missing >= all || made.is_ok_and(|made| made > started))
    }

    fn find_commits(&self, collector: &Collector) -> Result<Taken> {
        let tree = &collector.workspace.tree;
        let session = collector.session;
        let refs = collector.cx.project.reference("commits");
        let unpushed = submodules::import(tree, session.first_head, &refs)?;
        let warnings = unpushed.iter().map(|path| {
            let path = path.display();
            format!("it committed in the submodule {path}, where that is kept under {refs}/; push it before you share the branch")
        });
        let mut head = clone::head(&tree.folder).filter(|head| *head != session.first_head);
        if let Some(id) = head
            && !clone::import(tree, id, session.tip)?
        {
            head = None;
        }
        let committed = collector.commits_up_to(head)?;
        let mut declared = submodules::declared(tree)?;
        let unpublished = submodules::unpublished(tree, &declared, committed.base)?;
        declared.retain(|path| !unpublished.contains(path));
        Ok(Taken {
            committed,
            unfinished: clone::unfinished_operation(&tree.folder.join(".git")),
            submodules: declared,
            unpublished,
            warnings: warnings.collect(),
            ..Taken::default()
        })
    }

    fn take_the_rest(&self, collector: &Collector, taken: &mut Taken) -> Result<()> {
        if collector.session.outcome != Outcome::Unproven {
            let tree = &collector.workspace.tree;
            taken.tree = stash::apply(tree, taken.committed.base, taken.tree)?;
        }
        taken.is_reset_afterwards = true;
        collector.read_notes_and_submodules(taken)
    }

    /// A check starts from the tracked files alone.
    fn check_sees_unlanded(&self, _: &Collector, _: &Taken, _: &Path) -> Result<bool> {
        Ok(false)
    }

    fn take_commits_off(&self, _: &Collector, _: CommitRange) -> Result<()> {
        Ok(())
    }
}

impl Collector<'_> {
    /// What collecting now would give, but with no hook run and none of the unit's refs moved.
    pub fn preview(&self) -> Result<Result<KeptWork, Failure>> {
        if self.is_lost()? {
            return Ok(Err(refused("the workspace was deleted".into(), "")));
        }
        let mut taken = self.take()?;
        self.read_notes_and_submodules(&mut taken)?;
        let (work, refusal) = self.apply_rules(&taken, drop)?;
        Ok(refusal.map_or(Ok(work), Err))
    }

    fn read_notes_and_submodules(&self, taken: &mut Taken) -> Result<()> {
        let Self { cx, workspace, .. } = self;
        taken.edited_submodules = submodules::edited(&workspace.tree, taken.tree)?;
        // `git clean -x` takes the job's whole folder with it, and nobody means to delete the briefs.
        if let Some(job_folder) = &cx.workspace_config.job_files
            && files::is_real_folder_in(workspace.folder(), &job_folder.folder)
        {
            let before = fs::read(workspace.private_file(JOB_FILES_RECORD)).unwrap_or_default();
            let after = job_folder.scan(self.repo(), workspace.folder())?;
            taken.notes = job_files::difference(&job_files::decode(&before), &after);
            taken.notes.retain(|note| {
                let deletes_own_file = note.new.is_none() && self.protection.is_own(&note.path);
                !deletes_own_file && !cx.workspace_config.copies.contains(&note.path)
            });
        }
        Ok(())
    }
}

//! The changes that a transaction can make. They act on the document, so all else in it is kept.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::json::items;
use serde_json::{Value, json};

use super::v1::{self, Briefs, V1Form};
use super::{no_such_unit, unit_id};
use crate::job::{HistoryEntry, Question, RepoState, RetroEntry, Status, Unit};
use crate::ledger::Line;
use crate::problem::{Error, quoted};

const HISTORY_LENGTH: usize = 5;
/// After this many look-ups by scanning, the editor builds an index of the units.
const MOST_SCANS: usize = 4;

#[derive(Default)]
pub struct Editor {
    pub(super) document: Arc<Value>,
    pub(super) cursor_fallback: Option<String>,
    pub(super) tolerates_graph_faults: bool,
    pub(super) lines: Vec<Line>,
    pub(super) briefs: Briefs,
    /// The indexes of the units that were changed or added.
    pub(super) touched: BTreeSet<usize>,
    pub(super) is_changed: bool,
    scans: usize,
    folder: PathBuf,
    places: Option<HashMap<String, usize>>,
    form: Option<V1Form>,
}

impl Editor {
    pub(super) fn new(document: Arc<Value>, folder: &Path) -> Self {
        Self {
            document,
            folder: folder.to_owned(),
            ..Self::default()
        }
    }

    pub fn set_status(&mut self, id: &str, status: Status) -> Result<(), Error> {
        self.set_in_unit(id, "status", status.as_str().into(), &json!("todo"))
    }

    pub fn set_commits(&mut self, id: &str, commits: &[String]) -> Result<(), Error> {
        self.set_in_unit(id, "commits", commits.into(), &json!([]))
    }

    pub fn add_dependency(&mut self, id: &str, dependency: &str) -> Result<(), Error> {
        self.place(dependency)?;
        let place = self.place(id)?;
        if !items(&self.units()[place]["depends_on"]).contains(&dependency.into()) {
            list(&mut self.edit_unit(place)["depends_on"]).push(dependency.into());
        }
        Ok(())
    }

    /// Appends a unit. In a complete v1 file its `brief` becomes a file under `briefs/`.
    ///
    /// A file that is strictly v1 loses the unit's `touches` and `reviews`, which are only advice,
    /// and refuses a unit without `verify`, or with any other key that v1 lacks.
    pub fn add_unit(&mut self, unit: &Unit) -> Result<(), Error> {
        if self.place(&unit.id).is_ok() {
            let message = format!("the plan has a unit {} already", quoted(&unit.id));
            return Err(Error::Refused(message));
        }
        let stored = self.stored_form(unit)?;
        let place = self.units().len();
        if let Some(places) = &mut self.places {
            places.insert(unit.id.clone(), place);
        }
        self.touched.insert(place);
        list(&mut self.edit()["plan"]["units"]).push(stored);
        Ok(())
    }

    /// Replaces the `todo` unit of the same id, under the rules of [`Self::add_unit`].
    pub fn replace_unit(&mut self, unit: &Unit) -> Result<(), Error> {
        let place = self.place(&unit.id)?;
        let status = self.units()[place]["status"].as_str().unwrap_or("todo");
        if status != "todo" {
            let id = quoted(&unit.id);
            let message = format!("unit {id} is {status}, and only a todo unit can be replaced");
            return Err(Error::Refused(message));
        }
        let stored = self.stored_form(unit)?;
        if self.units()[place] != stored {
            *self.edit_unit(place) = stored;
        }
        Ok(())
    }

    /// Takes these units out of the plan, and out of the others' `depends_on`.
    pub fn remove_units(&mut self, ids: &HashSet<&str>) {
        let is_removed = |id: &Value| id.as_str().is_some_and(|id| ids.contains(id));
        let units = list(&mut self.edit()["plan"]["units"]);
        units.retain(|unit| !is_removed(&unit["id"]));
        for unit in units.iter_mut() {
            if let Some(Value::Array(needs)) = unit.get_mut("depends_on") {
                needs.retain(|id| !is_removed(id));
            }
        }
        self.touched = (0..units.len()).collect();
        self.places = None;
    }

    /// Applies the cursor rule once all other changes are made. `last` is for a finished plan.
    pub fn advance_cursor(&mut self, last: &str) {
        self.cursor_fallback = Some(last.to_owned());
    }

    pub fn set_repo(&mut self, repo: &RepoState) {
        for (key, value) in [
            ("branch", json!(repo.branch)),
            ("head_sha", json!(repo.head_sha)),
            ("dirty", json!(repo.dirty)),
        ] {
            if self.document["state"]["repo"][key] != value {
                self.edit()["state"]["repo"][key] = value;
            }
        }
    }

    /// `index` is the entry's place in `state.external`.
    pub fn set_external_status(&mut self, index: usize, status: &str) -> Result<(), Error> {
        let missing = || Error::Refused(format!("state.external has no entry {index}"));
        let entry = self.document["state"]["external"].get(index);
        if entry.ok_or_else(missing)?["status"] != status {
            self.edit()["state"]["external"][index]["status"] = status.into();
        }
        Ok(())
    }

    /// Only the last five entries are kept.
    pub fn push_history(&mut self, entry: &HistoryEntry) {
        self.push_history_value(json!(entry));
    }

    /// As [`Self::push_history`], for an entry whose shape is yet to be checked.
    pub fn push_history_value(&mut self, entry: Value) {
        let history = list(&mut self.edit()["history"]);
        history.push(entry);
        history.drain(..history.len().saturating_sub(HISTORY_LENGTH));
    }

    pub fn clear_history(&mut self) {
        self.remove("/history", |_: &Value| true);
    }

    pub fn push_retro(&mut self, entry: &RetroEntry) {
        list(&mut self.edit()["retro"]).push(json!(entry));
    }

    /// Returns how many entries were removed.
    pub fn remove_retro(&mut self, matches: impl FnMut(&RetroEntry) -> bool) -> usize {
        self.remove("/retro", matches)
    }

    pub fn set_next_action(&mut self, text: &str) {
        if !text.is_empty() {
            self.set_handoff("next_action", text.into());
        }
    }

    pub fn set_notes(&mut self, text: &str) {
        self.set_handoff("notes", text.into());
    }

    /// Does nothing if the text is empty or there already.
    pub fn add_do_not(&mut self, mistake: &str) {
        if !mistake.is_empty() {
            self.add_to_handoff("do_not", mistake.into());
        }
    }

    /// Does nothing if the same question is open already.
    pub fn add_question(&mut self, question: &Question) {
        self.add_to_handoff("open_questions", json!(question));
    }

    /// Returns how many questions were removed.
    pub fn remove_questions(&mut self, matches: impl FnMut(&Question) -> bool) -> usize {
        self.remove("/handoff/open_questions", matches)
    }

    /// Replaces one key of `handoff` whole, with a value whose shape is yet to be checked.
    pub fn set_handoff(&mut self, key: &str, value: Value) {
        if self.document["handoff"].get(key) != Some(&value) {
            self.edit()["handoff"][key] = value;
        }
    }

    /// Appends to the ledger just before the file is replaced, and only if the change is valid.
    /// If the replacement then fails, an `uncommitted` line follows.
    pub fn log(&mut self, line: Line) {
        self.lines.push(line);
    }

    /// Lets a change through that leaves the plan with a cycle or an unknown dependency, as
    /// reopening a finished unit can.
    pub fn tolerate_graph_faults(&mut self) {
        self.tolerates_graph_faults = true;
    }

    /// Moving the cursor counts as a change, even if nothing else was edited.
    pub(super) fn settle_cursor(&mut self, job: &crate::job::Job) {
        if !self.is_changed
            && let Some(last) = self.cursor_fallback.take()
        {
            let next = crate::graph::next_cursor(job).unwrap_or(&last);
            if next != job.cursor {
                self.edit()["plan"]["cursor"] = next.into();
            }
        }
    }

    fn edit(&mut self) -> &mut Value {
        self.is_changed = true;
        Arc::make_mut(&mut self.document)
    }

    fn edit_unit(&mut self, place: usize) -> &mut Value {
        self.touched.insert(place);
        &mut self.edit()["plan"]["units"][place]
    }

    fn units(&self) -> &[Value] {
        items(&self.document["plan"]["units"])
    }

    fn stored_form(&mut self, unit: &Unit) -> Result<Value, Error> {
        let form = *self.form.get_or_insert_with(|| V1Form::of(&self.document));
        v1::stored_unit(unit, form, &self.folder, &mut self.briefs)
    }

    fn place(&mut self, id: &str) -> Result<usize, Error> {
        if self.scans < MOST_SCANS {
            self.scans += 1;
            let place = self.units().iter().position(|unit| unit["id"] == id);
            return place.ok_or_else(|| no_such_unit(id));
        } else if self.places.is_none() {
            let ids = self.units().iter().map(|unit| unit_id(unit).to_owned());
            self.places = Some(ids.zip(0..).collect());
        }
        let place = self.places.as_ref().and_then(|places| places.get(id));
        place.copied().ok_or_else(|| no_such_unit(id))
    }

    fn set_in_unit(
        &mut self,
        id: &str,
        key: &str,
        value: Value,
        default: &Value,
    ) -> Result<(), Error> {
        let place = self.place(id)?;
        if *self.units()[place].get(key).unwrap_or(default) != value {
            self.edit_unit(place)[key] = value;
        }
        Ok(())
    }

    fn add_to_handoff(&mut self, key: &str, item: Value) {
        if !items(&self.document["handoff"][key]).contains(&item) {
            list(&mut self.edit()["handoff"][key]).push(item);
        }
    }

    fn remove<T: serde::de::DeserializeOwned>(
        &mut self,
        pointer: &str,
        mut matches: impl FnMut(&T) -> bool,
    ) -> usize {
        let items = self.document.pointer(pointer).map_or(&[][..], items);
        let is_kept = |item: &&Value| !T::deserialize(*item).is_ok_and(|item| matches(&item));
        let kept: Vec<_> = items.iter().filter(is_kept).cloned().collect();
        let removed = items.len() - kept.len();
        if removed > 0
            && let Some(items) = self.edit().pointer_mut(pointer)
        {
            *items = kept.into();
        }
        removed
    }
}

/// The array at a place that the short form may have left out.
fn list(place: &mut Value) -> &mut Vec<Value> {
    match place {
        Value::Array(items) => items,
        _ => {
            *place = json!([]);
            list(place)
        }
    }
}

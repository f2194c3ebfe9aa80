//! Checking an edited document. Units that no edit touched were sound before, and are not read again.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use serde_json::Value;

use crate::job::Job;
use crate::problem::{Error, RawProblem, in_one_line};
use crate::read::MAX_DEPTH;
use crate::schema::MAX_UNITS;
use crate::{check, schema};

/// The job that `document` holds. Units outside the `touched` indexes are reused from `former`.
pub(super) fn job_after(
    document: &mut Value,
    touched: &BTreeSet<usize>,
    former: Arc<Job>,
) -> Result<Job, Error> {
    let all = document["plan"]["units"].take();
    let count = all.as_array().map_or(0, Vec::len);
    document["plan"]["units"] = touched.iter().map(|&place| all[place].clone()).collect();
    let (mut job, faults) = examine(document);
    let is_too_deep = base::json::exceeds_depth(document, MAX_DEPTH);
    document["plan"]["units"] = all;
    if !faults.is_empty() || count > MAX_UNITS {
        // Check the whole document again, so that each fault gets its true path.
        return Err(Error::Refused(in_one_line(&examine(document).1)));
    } else if is_too_deep {
        return Err(Error::Refused(format!(
            "values would be nested more than {MAX_DEPTH} deep"
        )));
    }
    let revised = mem::replace(&mut job.units, Arc::unwrap_or_clone(former).units);
    job.units.truncate(count);
    for (&place, unit) in touched.iter().zip(revised) {
        match job.units.get_mut(place) {
            Some(old) => *old = unit,
            None => job.units.push(unit),
        }
    }
    Ok(job)
}

fn examine(document: &Value) -> (Job, Vec<RawProblem>) {
    let mut faults = schema::JOB.check(document);
    (check::job_of(document, &mut faults), faults)
}

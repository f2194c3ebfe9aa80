//! A score from 0 to 100 for an installed skill, with the reason for every point.

use serde::Serialize;
use serde_json::{Value, json};

use super::history::Runs;
use super::market::Reputation;
use super::{Skill, Skills};
use crate::database::now;
use crate::error::Result;

const JUDGED_RUNS: usize = 50;
const DAY_SECONDS: f64 = 86_400.0;

#[derive(Serialize)]
struct Dimension {
    name: &'static str,
    score: i32,
    max: i32,
    reasons: Vec<String>,
}

impl Dimension {
    fn new<const N: usize>(name: &'static str, max: i32, points: [(i32, &str); N]) -> Self {
        let reason = |(points, why): (i32, &str)| format!("{why} ({points:+})");
        Self {
            name,
            score: points.iter().map(|(points, _)| points).sum(),
            max,
            reasons: points.map(reason).into(),
        }
    }
}

/// The points if `holds`, else none, each with its reason.
fn either(holds: bool, points: i32, yes: &'static str, no: &'static str) -> (i32, &'static str) {
    if holds { (points, yes) } else { (0, no) }
}

fn trust(reputation: &Reputation, has_source: bool) -> Dimension {
    let vetting = if reputation.verified {
        (12, "verified publisher")
    } else if reputation.moderation_clean {
        (7, "passed the market's moderation")
    } else {
        (0, "not vetted by a market")
    };
    let adoption = match (reputation.downloads, reputation.stars) {
        (Some(1000..), _) | (_, Some(50..)) => (9, "widely used"),
        (Some(100..), _) | (_, Some(10..)) => (5, "somewhat used"),
        (None, None) => (4, "use unknown"),
        _ => (0, "little used"),
    };
    let source = either(has_source, 4, "known source", "no recorded source");
    Dimension::new("trust", 25, [vetting, adoption, source])
}

fn dimensions(skill: &Skill) -> [Dimension; 5] {
    let manifest = &skill.manifest;
    let origin = skill.origin.as_ref();
    let reputation = origin.map(|it| it.reputation.clone()).unwrap_or_default();
    let has_version = manifest.version.is_some() || origin.is_some_and(|it| it.version.is_some());
    let description = match skill.description().trim().chars().count() {
        0 => (0, "no description"),
        1..40 => (3, "short description"),
        _ => (6, "full description"),
    };
    let is_permissive = |name: &str| {
        let mut words = name.split(|c: char| !c.is_alphabetic());
        words.any(|it| ["mit", "apache", "bsd", "isc"].contains(&it))
    };
    let licence = match manifest.license.as_ref().or(reputation.license.as_ref()) {
        Some(name) if is_permissive(&name.to_lowercase()) => (4, "permissive licence"),
        Some(_) => (2, "another licence"),
        None => (0, "no licence"),
    };
    let age = match reputation
        .updated_at
        .map(|time| (now() - time) / DAY_SECONDS)
    {
        None => (5, "last update unknown"),
        Some(..=90.0) => (12, "updated within 90 days"),
        Some(..=365.0) => (7, "updated within a year"),
        Some(_) => (2, "not updated for over a year"),
    };
    let programs = match manifest.missing_programs()[..] {
        [] => (8, "no required program is missing"),
        _ => (0, "a required program is missing"),
    };
    let capabilities = manifest.capabilities();
    let risk = if capabilities.contains(&"exec") && capabilities.contains(&"network") {
        (-3, "both runs programs and uses the network")
    } else {
        (0, "no risky mix of capabilities")
    };
    let version = |points| either(has_version, points, "has a version", "no version");
    let completeness = [(10, "has SKILL.md"), description, version(4)];
    [
        trust(&reputation, origin.is_some()),
        Dimension::new("completeness", 20, completeness),
        Dimension::new("host fit", 30, [(18, "base"), programs, licence]),
        Dimension::new("maintenance", 15, [age, version(3)]),
        Dimension::new("safety", 10, [(10, "base"), risk]),
    ]
}

impl Skills {
    pub fn health(&self, name: &str) -> Result<Value> {
        let skill = Skill::read(&self.folder(name)?)?;
        let dimensions = dimensions(&skill);
        let mut score: i32 = dimensions.iter().map(|it| it.score).sum();
        let missing = skill.manifest.missing_programs().into_iter();
        let mut blockers = Vec::from_iter(missing.map(|it| format!("the program {it} is missing")));
        blockers.extend(skill.manifest.problem.clone());
        if let Err(error) = skill.check_pin().and_then(|()| self.procedure(&skill)) {
            blockers.push(error.message);
        }

        let history = self.runs(Runs {
            slug: Some(name.to_owned()),
            limit: JUDGED_RUNS,
            only_failed: false,
        })?;
        let summary = &history["summary"];
        let reliability = summary["success_rate"].as_f64().map(|rate| {
            let change = match rate {
                0.9.. => 5,
                0.6.. => 0,
                _ => -8,
            };
            let note = format!(
                "{} of the last {} runs passed ({change:+})",
                summary["ok"], summary["total"]
            );
            score += change;
            blockers.extend((change < 0).then(|| note.clone()));
            json!({"total": summary["total"], "success_rate": rate, "note": note})
        });
        let score = score.clamp(0, 100);
        let grade = match score {
            85.. => "A",
            70.. => "B",
            50.. => "C",
            _ => "D",
        };
        let recommendation = match (score, blockers.is_empty()) {
            (75.., true) => "recommended",
            (..50, true) => "not_recommended",
            _ => "caution",
        };
        Ok(json!({
            "score": score, "grade": grade, "recommendation": recommendation, "dimensions": dimensions,
            "blockers": blockers, "capabilities": skill.manifest.capabilities(), "reliability": reliability,
        }))
    }
}

//! Filling the templates of prompts.

use std::sync::LazyLock;

use anyhow::Result;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::Value;

/// Fills a template of `assets/prompts`.
pub fn fill(template: &str, values: &Value) -> Result<String> {
    static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| {
        let mut environment = Environment::new();
        environment.set_syntax(
            minijinja::syntax::SyntaxConfig::builder()
                .trim_blocks(true)
                .build()
                .unwrap_or_default(),
        );
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment
    });
    Ok(ENVIRONMENT.render_str(template, minijinja::value::Serde(values))?)
}

/// In a fence that the text cannot close.
pub fn fenced(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end())
}

//! Fixed facts about each CLI.

use checkpoints::settings::Agent;

#[derive(Debug)]
pub struct Profile {
    /// The program's usual name.
    pub program: &'static str,
    /// The command that installs it.
    pub install: &'static str,
    /// What to do when its login is refused.
    pub login: &'static str,
    /// The hosts that it must reach, unless a base URL is set.
    pub api_hosts: &'static [&'static str],
    /// Variables that may hold its key or token.
    pub credential_vars: &'static [&'static str],
    /// Variables that may send it to another server.
    pub base_url_vars: &'static [&'static str],
    /// Whether a session's cost can be known without a price list.
    pub reports_cost: bool,
    /// It reports its cost when ended by SIGINT but not by SIGTERM, so send SIGINT first.
    pub reports_on_interrupt: bool,
}

pub fn profile(agent: &Agent) -> &'static Profile {
    match agent {
        Agent::Claude => &Profile {
            program: "claude",
            install: "npm install -g @anthropic-ai/claude-code",
            login: "run `claude auth login`, or set ANTHROPIC_API_KEY",
            api_hosts: &["api.anthropic.com"],
            credential_vars: &[
                "ANTHROPIC_API_KEY",
                "ANTHROPIC_AUTH_TOKEN",
                "CLAUDE_CODE_OAUTH_TOKEN",
            ],
            base_url_vars: &["ANTHROPIC_BASE_URL"],
            reports_cost: true,
            reports_on_interrupt: true,
        },
        Agent::Codex => &Profile {
            program: "codex",
            install: "npm install -g @openai/codex",
            login: "run `codex login`, or set CODEX_API_KEY",
            api_hosts: &["api.openai.com", "auth.openai.com", "chatgpt.com"],
            credential_vars: &["CODEX_API_KEY", "OPENAI_API_KEY"],
            base_url_vars: &["OPENAI_BASE_URL"],
            reports_cost: false,
            reports_on_interrupt: false,
        },
        Agent::Gemini => &Profile {
            program: "gemini",
            install: "npm install -g @google/gemini-cli",
            login: "sign in by running `gemini`, or set GEMINI_API_KEY",
            api_hosts: &[
                "generativelanguage.googleapis.com",
                "cloudcode-pa.googleapis.com",
                "oauth2.googleapis.com",
            ],
            credential_vars: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
            base_url_vars: &["GOOGLE_GEMINI_BASE_URL"],
            reports_cost: false,
            reports_on_interrupt: false,
        },
        Agent::Opencode => &Profile {
            program: "opencode",
            install: "npm install -g opencode-ai",
            login: "run `opencode auth login`, or set your provider's API key",
            api_hosts: &[
                "opencode.ai",
                "models.dev",
                "api.anthropic.com",
                "api.openai.com",
                "generativelanguage.googleapis.com",
                "openrouter.ai",
            ],
            credential_vars: &[
                "OPENCODE_API_KEY",
                "ANTHROPIC_API_KEY",
                "OPENAI_API_KEY",
                "GOOGLE_GENERATIVE_AI_API_KEY",
                "OPENROUTER_API_KEY",
            ],
            base_url_vars: &["ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"],
            reports_cost: true,
            reports_on_interrupt: false,
        },
        // It may give its cost in DRIVER_RESULT, which cannot be known beforehand.
        Agent::Command(_) => &Profile {
            program: "sh",
            install: "",
            login: "",
            api_hosts: &[],
            credential_vars: &[],
            base_url_vars: &[],
            reports_cost: true,
            reports_on_interrupt: false,
        },
    }
}

//! Which forge holds the repository, from the remote's address and the setting `forge`.

use base::exit::Refusal;
use checkpoints::settings::{ForgeKind, ForgeSettings};
use url::Url;

#[derive(Debug, PartialEq)]
pub struct Address {
    pub kind: ForgeKind,
    /// The site's root.
    pub url: Url,
    /// Such as `owner/name`.
    pub repository: String,
}

const EXAMPLE: &str = r#"add to driver.json: "forge": {"kind": "gitea", "url": "https://git.example.com", "repository": "owner/name"}, with the kind github, gitlab or gitea"#;

impl Address {
    pub fn find(remote: &str, remote_url: &str, settings: &ForgeSettings) -> Result<Self, Refusal> {
        let unknown = |key: &str| {
            let reason =
                format!("the address of the remote {remote} does not tell the forge's {key}");
            Refusal::bad_input(reason, EXAMPLE)
        };
        let (site, path) = split(remote_url).unzip();
        let url = match &settings.url {
            Some(text) => site_of(text)?,
            None => site.ok_or_else(|| unknown("url"))?,
        };
        let kind = settings.kind.or_else(|| kind_of(url.host_str()?));
        // A forge that is served below a path has that path in its HTTP remotes too.
        let below = format!("{}/", url.path().trim_matches('/'));
        let path = path
            .as_deref()
            .map(|it| it.strip_prefix(&below).unwrap_or(it));
        let repository = settings.repository.as_deref().or(path).map(bare_path);
        let is_sound = |it: &&str| {
            it.contains('/') && it.split('/').all(|part| !matches!(part, "" | "." | ".."))
        };
        Ok(Self {
            kind: kind.ok_or_else(|| unknown("kind"))?,
            repository: repository
                .filter(is_sound)
                .ok_or_else(|| unknown("repository"))?
                .to_owned(),
            url,
        })
    }

    /// With its port, as the forges' CLIs name a log-in.
    pub fn host(&self) -> &str {
        self.url.authority()
    }

    /// The host, if it is GitHub's own service and not a GitHub Enterprise Server.
    pub fn github_cloud(&self) -> Option<&str> {
        let host = self.host().trim_start_matches("www.");
        Some(host.trim_start_matches("api."))
            .filter(|it| *it == "github.com" || it.ends_with(".ghe.com"))
    }

    /// The site's root with no slash at its end.
    pub fn site(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }
}

fn site_of(text: &str) -> Result<Url, Refusal> {
    let is_site = |url: &Url| url.scheme().starts_with("http") && !url.authority().contains('@');
    let site = text.trim().trim_end_matches('/');
    let api = ["/api/v1", "/api/v3", "/api/v4"]
        .iter()
        .find_map(|end| site.strip_suffix(end));
    Url::parse(api.unwrap_or(site))
        .ok()
        .filter(is_site)
        .ok_or_else(|| {
            let fix = "write it as https://git.example.com, with no log-in";
            Refusal::bad_input("the url in the setting forge is not a site's address", fix)
        })
}

fn bare_path(path: &str) -> &str {
    let path = path.trim().trim_matches('/');
    path.strip_suffix(".git").unwrap_or(path)
}

/// The site and the path of a URL, or of `user@host:path`.
fn split(remote: &str) -> Option<(Url, String)> {
    let url = match remote.split_once(':')? {
        (_, rest) if rest.starts_with("//") => Url::parse(remote),
        (host, _) if host.contains('/') => return None,
        (host, path) => Url::parse(&format!("ssh://{host}/{path}")),
    };
    let url = url.ok()?;
    let host = url.host_str()?;
    let site = match (url.scheme(), url.port()) {
        (scheme @ ("http" | "https"), Some(port)) => format!("{scheme}://{host}:{port}"),
        (scheme @ ("http" | "https"), None) => format!("{scheme}://{host}"),
        _ if host == "ssh.github.com" || host.starts_with("github.com-") => {
            "https://github.com".into()
        }
        _ if host == "altssh.gitlab.com" => "https://gitlab.com".into(),
        // A name with no dot is an alias of `~/.ssh/config`.
        _ if !host.contains('.') => return None,
        _ => format!("https://{host}"),
    };
    Some((Url::parse(&site).ok()?, bare_path(url.path()).to_owned()))
}

fn kind_of(host: &str) -> Option<ForgeKind> {
    match host.trim_start_matches("www.").split('.').next()? {
        "github" => Some(ForgeKind::GitHub),
        "gitlab" => Some(ForgeKind::GitLab),
        "gitea" | "forgejo" | "codeberg" => Some(ForgeKind::Gitea),
        _ => host.ends_with(".ghe.com").then_some(ForgeKind::GitHub),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn found(remote: &str, settings: Value) -> String {
        match Address::find("origin", remote, &serde_json::from_value(settings).unwrap()) {
            Ok(it) => format!("{:?} {} {}", it.kind, it.site(), it.repository),
            Err(refusal) => refusal.reason,
        }
    }

    #[test]
    fn remotes_are_read_as_people_write_them() {
        for (remote, expected) in [
            ("git@github.com:a/b.git", "GitHub https://github.com a/b"),
            ("git@github.com-work:a/b", "GitHub https://github.com a/b"),
            (
                "ssh://git@ssh.github.com:443/a/b.git",
                "GitHub https://github.com a/b",
            ),
            (
                "https://x:secret@github.com/a/b/",
                "GitHub https://github.com a/b",
            ),
            (
                "ssh://git@gitlab.corp.example:2222/a/b/c.git",
                "GitLab https://gitlab.corp.example a/b/c",
            ),
            (
                "http://gitea.lan:3000/a/b.git",
                "Gitea http://gitea.lan:3000 a/b",
            ),
            ("https://codeberg.org/a/b", "Gitea https://codeberg.org a/b"),
        ] {
            assert_eq!(found(remote, json!({})), expected);
        }
        for (remote, key) in [
            ("../a:b.git", "url"),
            ("work:a/b", "url"),
            ("https://git.example.com/a/b", "kind"),
        ] {
            assert!(found(remote, json!({})).ends_with(key), "{remote}");
        }
    }

    #[test]
    fn the_setting_says_what_the_remote_does_not() {
        let settings = json!({"kind": "forgejo", "url": "https://example.com/git/api/v1/"});
        assert_eq!(
            found("https://example.com/git/a/b.git", settings),
            "Gitea https://example.com/git a/b"
        );
        assert!(
            found("git@github.com:a/b", json!({"url": "github.com"}))
                .contains("not a site's address")
        );
        assert!(
            found("git@github.com:a/b", json!({"repository": "a/../c"})).ends_with("repository")
        );
    }
}

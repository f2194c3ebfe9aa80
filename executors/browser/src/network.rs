//! Where the browser may connect.
//!
//! Both limits here are proxy settings, since Chromium applies those to every kind of request:
//! pages, workers, new tabs and WebSockets alike.

use base::pattern;
use checkpoints::job::{Network, Sandbox};
use executors::outcome::Fault;
use serde_json::{Value, json};
use url::Url;

use super::action::with_port;

/// A proxy that cannot be reached, since `.invalid` never resolves.
pub(super) const BLOCKING_PROXY: &str = "blocked.invalid";

/// The origins that pages may reach; `None` allows all.
#[derive(Clone, Debug)]
pub(super) struct Origins(Option<Vec<Url>>);

impl Origins {
    pub fn parse(written: Option<&[String]>) -> Result<Self, Fault> {
        let origin = |written: &String| {
            plain_origin(written).ok_or_else(|| {
                let fix = "Write a scheme, a host and perhaps a port, such as https://example.com.";
                Fault::bad_call(format!("{written:?} is not an origin."), fix)
            })
        };
        let origins = written.map(|list| list.iter().map(origin).collect());
        Ok(Self(origins.transpose()?))
    }

    pub fn add(&mut self, app: &Url) {
        if let Some(origins) = &mut self.0 {
            origins.push(app.clone());
        }
    }

    pub fn allows(&self, url: &Url) -> bool {
        self.0.as_ref().is_none_or(|origins| {
            url.as_str() == "about:blank" || origins.iter().any(|o| o.origin() == url.origin())
        })
    }

    /// The proxy settings of the run's browser context.
    ///
    /// A browser that we launch has that unreachable proxy as its own, which silences its background
    /// services. The run's context then needs the user's proxy, or none, set explicitly.
    pub fn proxy_settings(&self, launched: bool) -> Value {
        match &self.0 {
            Some(origins) => {
                // Chromium exempts loopback addresses unless it is told not to.
                let mut bypass = String::from("<-loopback>");
                for origin in origins {
                    let host = origin.host_str().unwrap_or_default();
                    let port = origin.port_or_known_default().unwrap_or_default();
                    for scheme in [origin.scheme(), &origin.scheme().replace("http", "ws")] {
                        bypass += &format!(";{scheme}://{host}:{port}");
                    }
                }
                json!({"proxyServer": BLOCKING_PROXY, "proxyBypassList": bypass})
            }
            None if launched => users_proxy(|name| std::env::var(name).ok()),
            None => json!({}),
        }
    }
}

/// Accepts only a plain origin. Anything else could be read as a pattern or a second rule in the
/// bypass list.
fn plain_origin(written: &str) -> Option<Url> {
    let plain = pattern!(r"^https?://[\w\[-][\w.:\[\]-]*/$");
    (Url::parse(written).ok()).filter(|url| plain.is_match(url.as_str()))
}

/// The origins for the pages of a sandboxed app, which must not have the host's network in place of
/// the sandbox's: those that the sandbox allows, and those that the steps themselves go to.
pub fn sandbox_origins(sandbox: &Sandbox, actions: &[Value], port: u16) -> Option<Vec<String>> {
    let hosts = match &sandbox.network {
        Some(Network::Enabled(true)) => return None,
        Some(Network::Allow { allow }) => allow.as_slice(),
        Some(Network::Enabled(false)) | None => &[],
    };
    let allowed = hosts
        .iter()
        .flat_map(|host| ["http", "https"].map(|s| format!("{s}://{host}")));
    let visited = actions.iter().filter_map(|action| {
        let address = action["goto"].as_str().or(action["goto"][0].as_str())?;
        Some(with_port(address, port))
    });
    let origins = allowed.chain(visited).filter_map(|address| {
        let origin = Url::parse(&address).ok()?.origin().ascii_serialization();
        plain_origin(&origin).map(|_| origin)
    });
    Some(origins.collect())
}

fn users_proxy(variable: impl Fn(&str) -> Option<String>) -> Value {
    let setting = |name: &str| {
        variable(name)
            .or_else(|| variable(&name.to_uppercase()))
            .filter(|value| !value.is_empty())
    };
    let rule = |scheme: &str| {
        let proxy = setting(&format!("{scheme}_proxy")).or_else(|| setting("all_proxy"))?;
        Some(format!("{scheme}={}", proxy.trim_end_matches('/')))
    };
    let rules: Vec<String> = ["http", "https"].into_iter().filter_map(rule).collect();
    if rules.is_empty() {
        return json!({"proxyServer": "direct://"});
    }
    let bypass = setting("no_proxy").unwrap_or_default();
    json!({"proxyServer": rules.join(";"), "proxyBypassList": bypass})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_origins_are_accepted() {
        let parse = |origin: &str| Origins::parse(Some(&[origin.to_owned()]));
        for bad in ["a.test", "https://*.test", "https://a.test/x", "http://a;b"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
        let origins = parse("https://a.test").unwrap();
        assert!(origins.allows(&"https://a.test:443/x".parse().unwrap()));
        assert!(!origins.allows(&"http://a.test/".parse().unwrap()));
        assert!(!origins.allows(&"file:///page.html".parse().unwrap()));
    }

    #[test]
    fn a_sandboxed_apps_pages_get_the_sandboxs_network() {
        let actions = [
            json!({"goto": "/"}),
            json!({"goto": ["http://localhost:$PORT/a", 404]}),
        ];
        let origins = |network| {
            let sandbox = serde_json::from_value(json!({"image": "a", "network": network}));
            sandbox_origins(&sandbox.unwrap(), &actions, 7)
        };
        assert_eq!(origins(json!(true)), None);
        assert_eq!(origins(json!(null)).unwrap(), ["http://localhost:7"]);
        assert_eq!(
            origins(json!({"allow": ["a.test", "*.b.test"]})).unwrap(),
            ["http://a.test", "https://a.test", "http://localhost:7"]
        );
    }

    #[test]
    fn the_users_proxy_is_kept() {
        let set = |name: &str| (name == "HTTPS_PROXY").then(|| "http://p.test:3128/".to_owned());
        assert_eq!(users_proxy(set)["proxyServer"], "https=http://p.test:3128");
        assert_eq!(users_proxy(|_| None)["proxyServer"], "direct://");
    }
}

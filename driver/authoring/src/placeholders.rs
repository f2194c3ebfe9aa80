//! Putting a file's name into a brief or a shell command, where it must stay text.

use std::path::Path;

/// The parts of a path that `{file}`, `{dir}`, `{name}` and `{stem}` stand for.
pub struct Parts([(&'static str, String); 4]);

/// The placeholder stands in a nested script, where a file's name would be parsed again as code,
/// whatever its quoting.
#[derive(Debug, PartialEq, Eq)]
pub struct InsideScript;

impl Parts {
    pub fn of(file: &str) -> Self {
        let (dir, name) = file.rsplit_once('/').unwrap_or((".", file));
        let stem = Path::new(name).file_stem().unwrap_or_default();
        Self([
            ("{file}", file.into()),
            ("{dir}", dir.into()),
            ("{name}", name.into()),
            ("{stem}", stem.to_string_lossy().into()),
        ])
    }

    pub fn appear_in(&self, template: &str) -> bool {
        (template.match_indices('{')).any(|(at, _)| self.at(template, at).is_some())
    }

    /// The placeholder at this offset, and its value. `${file}` is the shell's own.
    fn at(&self, template: &str, at: usize) -> Option<(&'static str, &str)> {
        let (key, value) = (self.0.iter()).find(|(key, _)| template[at..].starts_with(key))?;
        (!template[..at].ends_with('$')).then_some((key, value))
    }

    pub fn fill_text(&self, template: &str) -> String {
        let mut filled = String::new();
        let mut done = 0;
        for (at, _) in template.match_indices('{') {
            if let Some((key, value)) = self.at(template, at) {
                filled.extend([&template[done..at], value]);
                done = at + key.len();
            }
        }
        filled + &template[done..]
    }

    /// Quotes each value to suit the quotes, if any, that its placeholder stands in.
    pub fn fill_command(&self, template: &str) -> Result<String, InsideScript> {
        let read_twice = template.contains('`')
            || template.contains("<<")
            || template.split_whitespace().any(|word| word == "eval");
        let mut filled = String::new();
        let mut quote = None;
        let mut opened = 0;
        let mut escaped = false;
        let mut done = 0;
        for (at, c) in template.char_indices() {
            if at < done {
                continue;
            }
            if !escaped && let Some((key, value)) = self.at(template, at) {
                done = at + key.len();
                let starts_word = (filled.trim_end_matches(['"', '\'']).chars().next_back())
                    .is_none_or(char::is_whitespace);
                if value.starts_with('-') && starts_word && matches!(key, "{file}" | "{dir}") {
                    filled.push_str("./");
                }
                if is_plain(value) {
                    filled.push_str(value);
                } else if read_twice || quote.is_some_and(|q| is_script(&template[opened..], q)) {
                    return Err(InsideScript);
                } else {
                    filled.extend(quote);
                    filled.push_str(&format!("'{}'", value.replace('\'', r"'\''")));
                    filled.extend(quote);
                }
                continue;
            }
            filled.push(c);
            match (c, quote) {
                _ if escaped => escaped = false,
                ('\\', None | Some('"')) => escaped = true,
                ('"' | '\'', None) => (quote, opened) = (Some(c), at + 1),
                _ if quote == Some(c) => quote = None,
                _ => {}
            }
        }
        Ok(filled)
    }
}

pub fn is_plain(text: &str) -> bool {
    (text.chars()).all(|c| c.is_alphanumeric() || "/._-+@".contains(c))
}

/// Whether a quoted string holds more than a path, as the argument of `sh -c` does.
fn is_script(from_opening: &str, quote: char) -> bool {
    let string = from_opening.split(quote).next().unwrap_or_default();
    string.contains(|c: char| c.is_whitespace() || "();|&<>".contains(c))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_real_shell_sees_the_name_as_one_word_in_any_quotes() {
        let names = [
            "a b",
            "it's",
            "$(echo x)",
            "`echo x`",
            "a\"b\\",
            "a\nb",
            "*",
            "{stem}",
        ];
        for name in names {
            for slot in ["x/{file}", "\"x/{file}\"", "'x/{file}'", "\"x\"/{name}"] {
                let command = Parts::of(name).fill_command(&format!("printf '[%s]' {slot}"));
                let shell = Command::new("sh").args(["-c", &command.unwrap()]).output();
                let seen = String::from_utf8(shell.unwrap().stdout).unwrap();
                assert_eq!(seen, format!("[x/{name}]"), "{slot}");
            }
        }
    }

    #[test]
    fn an_odd_name_is_refused_inside_a_nested_script() {
        for template in ["sh -c 'cat {file}'", "eval cat {file}", "echo `cat {file}`"] {
            assert_eq!(Parts::of("a;b").fill_command(template), Err(InsideScript));
            let plain = Parts::of("a.rs").fill_command(template);
            assert_eq!(plain.unwrap(), template.replace("{file}", "a.rs"));
        }
    }

    #[test]
    fn a_name_never_becomes_an_option_and_shell_variables_are_left_alone() {
        let command = Parts::of("-rf.tar.gz").fill_command("ls {file} ${file} t_{stem} {dir}");
        assert_eq!(command.unwrap(), "ls ./-rf.tar.gz ${file} t_-rf.tar .");
    }
}
